"""`RobotSpace`: variations of the user's own robot, within a budget of mass and of motors.

A genome has the logarithms of each link's factors, and the limbs that are removed and copied.
Links go by their number in the robot's model, and a link's genes serve its mirror image too.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.random import Generator

from gnnpolicy.config.schema import SearchConfig
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.mutation import nudged, pick
from gnnpolicy.evolution.spaces.trees import (
    COARSE_STEP,
    FINE_RESHAPE_CHANCE,
    FINE_STEP,
    RESHAPE_CHANCE,
)
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators import reshape, variations
from gnnpolicy.robots.generators.parts import name_task

LinkGenome = dict[str, Any]
"""`links`: the genes by link. `removed`: links. `copied`: pairs of a link and its copy's shift."""

_SIZE_GENES = ("length", "thickness")
_MOTOR_GENES = ("strength",)
_MAX_EDITS = 4  # of each kind: limbs removed, and limbs copied
_UNDO_CHANCE = 0.5  # that a change of topology takes an earlier one back
_MAX_SHIFT = 0.5  # of a copy, in sizes of the robot
_BISECTIONS = 12
_BUDGET_TOLERANCE = 1e-9
_TWIN_TOLERANCE = 0.02  # of the robot's size for places, and of a limb's mass


class _Edits(NamedTuple):
    """What a genome does to the robot's model, mirror images included."""

    changes: dict[int, reshape.Change]
    removed: list[int]
    copied: list[tuple[int, float]]
    """Each with its shift, in m."""


class RobotSpace:
    """Changes a robot's limb lengths, thicknesses and motors, and if asked its topology."""

    def __init__(self, body: Body, config: SearchConfig) -> None:
        model = body.model
        self._body = body
        self._config = config
        self._max_log_factor = float(np.log(config.scale))
        self._twins = _twins(body, config.symmetry != "off")
        self._link_masses = np.bincount(model.body_weldid, model.body_mass, model.nbody)
        self._link_strengths = _motor_strengths(body)
        rigid_links = reshape.rigid_links(body)
        self.notes = variations.rigid_notes(body, rigid_links)

        links = {}
        for link, twins in self._twins.items():
            genes: list[str] = []
            if rigid_links.keys().isdisjoint(twins):
                genes += _SIZE_GENES
            if self._link_strengths[link]:
                genes += _MOTOR_GENES
            links[str(link)] = dict.fromkeys(genes, 0.0)
        self.design: LinkGenome = {"links": links, "removed": [], "copied": []}
        removable = variations.removable(body) if config.topology == "free" else []
        self._removable = [link for link in removable if link in self._twins]

        if not any(links.values()) or not self._max_log_factor:
            raise Error(f"Nothing in {body.name} can change. It needs a limb and search.scale > 1.")
        if not self._within_budget(self.design):
            raise Error(
                f"Even at its smallest, {body.name} is over the budget. "
                "Raise --search.mass-budget, --search.motor-budget or --search.scale."
            )

    def sample(self, rng: Generator) -> LinkGenome:
        step = 1.0 if self._config.start == "random" else COARSE_STEP
        return self._mutated(self.design, rng, reshape_chance=0.0, step=step)

    def mutate(self, genome: LinkGenome, rng: Generator) -> LinkGenome:
        return self._mutated(genome, rng, RESHAPE_CHANCE, COARSE_STEP)

    def refine(self, genome: LinkGenome, rng: Generator) -> LinkGenome:
        return self._mutated(genome, rng, FINE_RESHAPE_CHANCE, FINE_STEP)

    def cross(self, genome: LinkGenome, others: Sequence[LinkGenome], rng: Generator) -> LinkGenome:
        links = {
            link: {name: pick(others, rng)["links"][link][name] for name in genes}
            for link, genes in genome["links"].items()
        }
        return self._within_budget(genome | {"links": links}) or genome

    def _mutated(
        self, genome: LinkGenome, rng: Generator, reshape_chance: float, step: float
    ) -> LinkGenome:
        child = copy.deepcopy(genome)
        if self._removable and rng.random() < reshape_chance:
            self._change_topology(child, rng)
        else:
            gene_range = (-self._max_log_factor, self._max_log_factor)
            bounds = dict.fromkeys(_SIZE_GENES + _MOTOR_GENES, gene_range)
            for link, genes in genome["links"].items():
                child["links"][link] = nudged(genes, bounds, rng, step)
        return self._within_budget(child) or self._within_budget(genome) or genome

    def _change_topology(self, genome: LinkGenome, rng: Generator) -> None:
        """Remove or copy a limb, or take back an earlier such edit, in place."""
        link = pick(self._removable, rng)
        kind = pick(["removed", "copied"], rng)
        edits = genome[kind]
        if edits and (rng.random() < _UNDO_CHANCE or len(edits) >= _MAX_EDITS):
            edits.pop(rng.integers(len(edits)))
        elif kind == "removed":
            edits.append(link)
        else:
            edits.append([link, rng.uniform(-_MAX_SHIFT, _MAX_SHIFT)])

    def _within_budget(self, genome: LinkGenome) -> LinkGenome | None:
        """Shrink all sizes alike, and all motors alike, by as little as the budgets need."""
        max_mass = self._config.mass_budget * self._body.mass
        max_strength = self._config.motor_budget * self._link_strengths.sum()
        light_enough = self._shrunk_to_fit(genome, _SIZE_GENES, self._mass, max_mass)
        if not light_enough:
            return None
        return self._shrunk_to_fit(light_enough, _MOTOR_GENES, self._strength, max_strength)

    def _shrunk_to_fit(
        self,
        genome: LinkGenome,
        gene_names: Sequence[str],
        total_of: Callable[[LinkGenome], float],
        limit: float,
    ) -> LinkGenome | None:
        """Bisect for the least fall of these genes that keeps a total within its limit."""

        def fits(candidate: LinkGenome) -> bool:
            return total_of(candidate) <= limit * (1 + _BUDGET_TOLERANCE)

        if fits(genome):
            return genome
        too_little = 0.0
        enough = 2 * self._max_log_factor
        if not fits(self._shrunk(genome, gene_names, enough)):
            return None
        for _ in range(_BISECTIONS):
            middle = (too_little + enough) / 2
            if fits(self._shrunk(genome, gene_names, middle)):
                enough = middle
            else:
                too_little = middle
        return self._shrunk(genome, gene_names, enough)

    def _shrunk(self, genome: LinkGenome, gene_names: Sequence[str], amount: float) -> LinkGenome:
        links = {link: dict(genes) for link, genes in genome["links"].items()}
        for genes in links.values():
            for name in genes.keys() & gene_names:
                genes[name] = max(genes[name] - amount, -self._max_log_factor)
        return genome | {"links": links}

    def _mass(self, genome: LinkGenome) -> float:
        return self._total(genome, self._link_masses, lambda change: change.mass)

    def _strength(self, genome: LinkGenome) -> float:
        return self._total(genome, self._link_strengths, lambda change: change.strength)

    def _total(
        self,
        genome: LinkGenome,
        by_link: np.ndarray,
        factor_of: Callable[[reshape.Change], float],
    ) -> float:
        """Return the sum over a genome's links of a quantity, of which `by_link` is `[nbody]`."""
        edits = self._edits(genome)
        counts = np.isin(np.arange(len(by_link)), self._body.robot.bodies).astype(float)
        for link in edits.removed:
            counts[reshape.beneath(self._body, link)] = 0
        for link, _ in edits.copied:
            counts[reshape.beneath(self._body, link)] += 1
        factors = np.ones(len(by_link))
        for link, change in edits.changes.items():
            factors[link] = factor_of(change)
        return (counts * factors) @ by_link

    def _edits(self, genome: LinkGenome) -> _Edits:
        changes = {}
        for link, genes in genome["links"].items():
            factors = {name: float(np.exp(log_factor)) for name, log_factor in genes.items()}
            for twin in self._twins[int(link)]:
                changes[twin] = reshape.Change(**factors)
        removed = {twin for link in genome["removed"] for twin in self._twins[link]}
        below_removed = {
            below
            for link in removed
            for below in reshape.beneath(self._body, link)
            if below != link
        }
        copied = [
            (twin, shift * self._body.size)
            for link, shift in genome["copied"]
            for twin in self._twins[link]
            if twin not in below_removed
        ]
        return _Edits(changes, sorted(removed - below_removed), copied)

    def build(self, genome: LinkGenome) -> mujoco.MjSpec:
        edits = self._edits(genome)
        spec = reshape.reshaped(self._body, edits.changes, edits.removed, copied=edits.copied)
        name_task(spec, self._body.origin.task)
        return spec


def _motor_strengths(body: Body) -> np.ndarray:
    """Return `[nbody]`: the summed strength of the motors at each link's joints."""
    strengths = np.zeros(body.model.nbody)
    for action in body.actions:
        node = body.nodes[action.node]
        if node.joint >= 0:
            strengths[node.body] += np.linalg.norm(action.effect)
    return strengths


def _twins(body: Body, symmetric: bool) -> dict[int, list[int]]:
    """Group the limbs that are one another's mirror images, or copies, under the first of them."""
    if not symmetric:
        return {link: [link] for link in reshape.limbs(body)}
    home = body.home
    # Each link's origin and centre of mass, `[nbody, 2, 3]`, with the right folded onto the left.
    points = (np.stack([home.data.xpos, home.data.xipos], axis=1) - body.nodes[0].com) @ home.frame
    points[..., 1] = np.abs(points[..., 1])
    mass = body.model.body_subtreemass

    def are_twins(first: int, second: int) -> bool:
        same_place = np.allclose(points[first], points[second], atol=_TWIN_TOLERANCE * body.size)
        return same_place and bool(np.isclose(mass[first], mass[second], rtol=_TWIN_TOLERANCE))

    groups: dict[int, list[int]] = {}
    for link in reshape.limbs(body):
        first_twin = next((first for first in groups if are_twins(first, link)), link)
        groups.setdefault(first_twin, []).append(link)
    return groups
