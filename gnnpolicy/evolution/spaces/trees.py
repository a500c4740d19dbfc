"""`TreeSpace`: what the built-in design spaces share. To the search, it is any other `Space`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import mujoco
import numpy as np
from numpy.random import Generator

from gnnpolicy.config.schema import SHARING, SearchConfig
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces import mutation
from gnnpolicy.evolution.spaces.genome import Limb
from gnnpolicy.robots.generators.parts import name_task
from gnnpolicy.robots.scene import floor

TreeGenome = dict[str, Any]
"""What `Limb.to_json` returns."""
COARSE_STEP = 1 / 4
"""A gene's standard deviation in `mutate`, as a share of its range."""
FINE_STEP = 1 / 12
"""The same in `refine`."""
RESHAPE_CHANCE = 0.2
"""That `mutate` changes the topology, and not the genes."""
FINE_RESHAPE_CHANCE = 0.05
_PUBLISHED_RESHAPE_CHANCE = 0.4  # for the methods with a policy for each body
_MAX_FIRST_MUTATIONS = 8  # mutations from the hand-made design, in the first generation
_RESHAPINGS = {
    mutation.add_limb: 0.3,
    mutation.copy_subtree: 0.15,
    mutation.delete_subtree: 0.3,
    mutation.move_subtree: 0.25,
}
_RESIZE_CHANCE = 0.5
_RESIZE_STEP = 1 / 5
_MOVE_LEG_CHANCE = 0.5  # in a relative of the hand-made design
_START_CLEARANCE = 0.05  # m, between the floor and a body's lowest point


class TreeSpace:
    """Bodies that are a fixed torso with a tree of limbs."""

    rules: mutation.Rules
    task: ClassVar[str]
    design: ClassVar[Limb | None] = None
    """The hand-made body."""

    def __init__(self, config: SearchConfig) -> None:
        self._fixed_topology = config.topology == "fixed"
        self._start = self.design if config.start == "design" else None
        symmetric = self.rules.symmetric if config.symmetry == "auto" else config.symmetry == "on"
        self.rules = replace(self.rules, max_limbs=config.limbs, symmetric=symmetric)
        shares_policy = config.method in SHARING
        self._reshape_chance = RESHAPE_CHANCE if shares_policy else _PUBLISHED_RESHAPE_CHANCE
        self._never_mutates = config.method == "random"
        if config.start == "design":
            self._include_design()
        elif symmetric and min(self.rules.max_on_torso, config.limbs) < 2:
            raise Error("There is no room for a pair of limbs. Use --search.symmetry off.")

    def _include_design(self) -> None:
        """Widen the rules, so that the first mutation does not clip the design."""
        if not self.design:
            raise Error("This space has no hand-made design. Leave --search.start out.")
        genes = {}
        for name, bounds in self.rules.genes.items():
            values = [*bounds, *(limb.genes[name] for limb in self.design.descendants())]
            genes[name] = (min(values), max(values))
        max_limbs = max(self.rules.max_limbs, self.design.size - 1)
        self.rules = replace(self.rules, genes=genes, max_limbs=max_limbs)

    def sample(self, rng: Generator) -> TreeGenome:
        if self._start:
            return self._relative_of(self._start, rng)
        limbs = self.rules.initial_limbs
        if self._never_mutates:  # it grows no body, so its draws must cover the larger ones too
            limbs += int(rng.integers(limbs + 1))
        return mutation.sample(replace(self.rules, initial_limbs=limbs), rng).to_json()

    def _relative_of(self, design: Limb, rng: Generator) -> TreeGenome:
        """Return a part of the design, mutated. Whole ones all settle on the design's own gait."""
        tree = mutation.perturb(design, self.rules, rng, FINE_STEP)
        if not self._fixed_topology:
            limbs = rng.integers(min(2, tree.size - 1), tree.size)
            while tree.size - 1 > limbs:
                tree = mutation.delete_tip(tree, rng)
            if rng.random() < _MOVE_LEG_CHANCE:
                tree = mutation.move_subtree(tree, self.rules, rng)
        genome = tree.to_json()
        for _ in range(rng.integers(_MAX_FIRST_MUTATIONS + 1)):
            genome = self.mutate(genome, rng)
        return genome

    def mutate(self, genome: TreeGenome, rng: Generator) -> TreeGenome:
        return self._mutated(genome, rng, self._reshape_chance, COARSE_STEP)

    def refine(self, genome: TreeGenome, rng: Generator) -> TreeGenome:
        return self._mutated(genome, rng, FINE_RESHAPE_CHANCE, FINE_STEP)

    def cross(self, genome: TreeGenome, others: Sequence[TreeGenome], rng: Generator) -> TreeGenome:
        mates = [Limb.from_json(other) for other in others]
        return mutation.cross(Limb.from_json(genome), mates, rng).to_json()

    def _mutated(
        self, genome: TreeGenome, rng: Generator, reshape_chance: float, step: float
    ) -> TreeGenome:
        tree = Limb.from_json(genome)
        changed = tree
        if not self._fixed_topology and rng.random() < reshape_chance:
            operators = list(_RESHAPINGS)
            operator = operators[rng.choice(len(operators), p=list(_RESHAPINGS.values()))]
            changed = operator(tree, self.rules, rng)
        elif rng.random() < _RESIZE_CHANCE:
            changed = mutation.resize(tree, self.rules, rng, _RESIZE_STEP)
        while changed == tree:
            changed = mutation.perturb(tree, self.rules, rng, step)
        return changed.to_json()

    def build(self, genome: TreeGenome) -> mujoco.MjSpec:
        spec, torso = self.begin()
        name_task(spec, self.task)

        def grow(body: mujoco.MjsBody, parent: Limb, side: int) -> None:
            for limb in parent.children:
                for limb_side in (1, -1) if limb.paired else (side,):
                    suffix = "_twin" if limb_side < 0 else ""
                    limb_body = body.add_body(name=f"limb{limb.id}{suffix}")
                    grow(self.attach(spec, limb_body, limb, parent, limb_side), limb, limb_side)

        grow(torso, Limb.from_json(genome), 1)
        if spec.option.gravity.any():
            _lift_clear(spec, torso)
        return spec

    def begin(self) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
        """Return the world, and the torso in it."""
        raise NotImplementedError

    def attach(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, parent: Limb, side: int
    ) -> mujoco.MjsBody:
        """Make an empty body into a limb, mirrored if `side` is -1, and return it."""
        raise NotImplementedError


def chain(first_id: int, names: Sequence[str], *rows: Sequence[float]) -> Limb:
    """Return limbs that hang one from another. Each row has a limb's genes, by `names`."""
    first_row, *other_rows = rows
    genes = {name: float(value) for name, value in zip(names, first_row, strict=True)}
    children = (chain(first_id + 1, names, *other_rows),) if other_rows else ()
    return Limb(first_id, genes, children)


def _lift_clear(spec: mujoco.MjSpec, torso: mujoco.MjsBody) -> None:
    """Raise the torso, if need be, so that no part starts in the floor."""
    model = spec.compile()
    data = floor.posed(model, model.qpos0)
    robot_geoms = np.flatnonzero(model.geom_bodyid).tolist()
    lowest = min(floor.lowest_point(model, data, geom) for geom in robot_geoms)
    torso.pos[2] += max(0.0, _START_CLEARANCE - lowest)
