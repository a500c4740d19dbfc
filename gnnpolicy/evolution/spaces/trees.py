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
from gnnpolicy.robots.scene import floor as ground

Genome = dict[str, Any]
COARSE, FINE = 1 / 4, 1 / 12
"""Steps of a gene, as shares of its range."""
_FARTHEST_RELATIVE = 8  # mutations from the hand-made design, in the first generation
_RESHAPINGS = {
    mutation.add_limb: 0.3,
    mutation.copy_subtree: 0.15,
    mutation.delete_subtree: 0.3,
    mutation.move_subtree: 0.25,
}
_RESIZING, _RESIZE_STEP = 0.5, 1 / 5


class TreeSpace:
    """Bodies that are a fixed torso with a tree of limbs."""

    rules: mutation.Rules
    task: ClassVar[str]
    design: ClassVar[Limb | None] = None
    """The hand-made body."""

    def __init__(self, config: SearchConfig) -> None:
        rules, self._fixed = self.rules, config.topology == "fixed"
        self._start = self.design if config.start == "design" else None
        symmetric = {"on": True, "off": False}.get(config.symmetry, rules.symmetric)
        self.rules = replace(rules, limbs=config.limbs, symmetric=symmetric)
        self._reshaping = 0.2 if config.method in SHARING else 0.4  # as published
        self._drawn_only = config.method == "random"
        if config.start == "design":
            self._include_design()
        elif symmetric and min(rules.on_torso, config.limbs) < 2:
            raise Error("There is no room for a pair of limbs. Use --search.symmetry off.")

    def _include_design(self) -> None:
        """Widen the rules, so that the first mutation does not clip the design."""
        if not self.design:
            raise Error("This space has no hand-made design. Leave --search.start out.")
        limbs, genes = list(self.design.walk())[1:], {}
        for name, ends in self.rules.genes.items():
            values = [*ends, *(limb.genes[name] for limb in limbs)]
            genes[name] = min(values), max(values)
        most = max(self.rules.limbs, self.design.size - 1)
        self.rules = replace(self.rules, genes=genes, limbs=most)

    def sample(self, rng: Generator) -> Genome:
        if self._start:
            return self._relative(self._start, rng)
        # A random search grows no body, so its draws must cover the larger ones too.
        more = int(rng.integers(self.rules.first + 1)) if self._drawn_only else 0
        return mutation.sample(replace(self.rules, first=self.rules.first + more), rng).to_json()

    def _relative(self, design: Limb, rng: Generator) -> Genome:
        """Return a part of the design, mutated. Whole ones all settle on the design's own gait."""
        tree = mutation.perturb(design, self.rules, rng, FINE)
        if not self._fixed:
            limbs = rng.integers(min(2, tree.size - 1), tree.size)
            while tree.size - 1 > limbs:
                tree = mutation.delete_tip(tree, rng)
            tree = mutation.move_subtree(tree, self.rules, rng) if rng.random() < 0.5 else tree
        genome = tree.to_json()
        for _ in range(rng.integers(_FARTHEST_RELATIVE + 1)):
            genome = self._mutated(genome, rng, self._reshaping, COARSE)
        return genome

    def mutate(self, genome: Genome, rng: Generator) -> Genome:
        return self._mutated(genome, rng, self._reshaping, COARSE)

    def refine(self, genome: Genome, rng: Generator) -> Genome:
        return self._mutated(genome, rng, 0.05, FINE)

    def cross(self, genome: Genome, others: Sequence[Genome], rng: Generator) -> Genome:
        return mutation.cross(Limb.from_json(genome), [*map(Limb.from_json, others)], rng).to_json()

    def _mutated(self, genome: Genome, rng: Generator, reshaping: float, step: float) -> Genome:
        tree = changed = Limb.from_json(genome)
        if not self._fixed and rng.random() < reshaping:
            ways, chances = zip(*_RESHAPINGS.items(), strict=True)
            changed = ways[rng.choice(len(ways), p=chances)](tree, self.rules, rng)
        elif rng.random() < _RESIZING:
            changed = mutation.resize(tree, self.rules, rng, _RESIZE_STEP)
        while changed == tree:
            changed = mutation.perturb(tree, self.rules, rng, step)
        return changed.to_json()

    def build(self, genome: Genome) -> mujoco.MjSpec:
        spec, torso = self.begin()
        name_task(spec, self.task)

        def grow(body: mujoco.MjsBody, parent: Limb, side: int) -> None:
            for limb in parent.children:
                for own in (1, -1) if limb.paired else (side,):
                    name = f"limb{limb.id}{'_twin' * (own < 0)}"
                    grow(self.attach(spec, body.add_body(name=name), limb, parent, own), limb, own)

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
    """Return limbs that hang one from another, for a hand-made design."""
    below = (chain(first_id + 1, names, *rows[1:]),) if rows[1:] else ()
    return Limb(first_id, dict(zip(names, map(float, rows[0]), strict=True)), below)


def _lift_clear(spec: mujoco.MjSpec, torso: mujoco.MjsBody) -> None:
    model = spec.compile()
    data, own = ground.posed(model, model.qpos0), np.flatnonzero(model.geom_bodyid).tolist()
    torso.pos[2] += max(0.0, 0.05 - min(ground.lowest_point(model, data, geom) for geom in own))
