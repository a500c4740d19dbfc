"""`RobotSpace`: variations of the user's own robot, within a budget of mass and of motors.

A genome has the logarithms of each link's factors, and the limbs that are removed and copied.
Links go by their number in the robot's model, and a link's genes serve its mirror image too.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np
from numpy.random import Generator

from gnnpolicy.config.schema import SearchConfig
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.mutation import nudged, pick
from gnnpolicy.evolution.spaces.trees import COARSE, FINE, Genome
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators import reshape, variations
from gnnpolicy.robots.generators.parts import name_task

_SIZES = ("length", "thickness")
_MOST_COPIES = 4


class RobotSpace:
    """Changes a robot's limb lengths, thicknesses and motors, and if asked its topology."""

    def __init__(self, body: Body, config: SearchConfig) -> None:
        self._body, self._config, self._reach = body, config, float(np.log(config.scale))
        self._twins = _twins(body, config.symmetry != "off")
        rigid = reshape.rigid_links(body)
        self.notes = variations.rigid_notes(body, rigid)
        self._masses = np.bincount(body.model.body_weldid, body.model.body_mass, body.model.nbody)
        self._motors = np.zeros(body.model.nbody)
        for action in body.actions:
            if (node := body.nodes[action.node]).joint >= 0:
                self._motors[node.body] += np.linalg.norm(action.effect)
        links = {
            str(link): dict.fromkeys(_SIZES * rigid.keys().isdisjoint(twins), 0.0)
            | dict.fromkeys(["strength"] * bool(self._motors[link]), 0.0)
            for link, twins in self._twins.items()
        }
        self.design: Genome = {"links": links, "removed": [], "copied": []}
        spare = variations.removable(body) if config.topology == "free" else []
        self._spare = [link for link in spare if link in self._twins]
        if not any(links.values()) or not self._reach:
            raise Error(f"Nothing in {body.name} can change. It needs a limb and search.scale > 1.")
        if not self._within_budget(self.design):
            raise Error(
                f"Even at its smallest, {body.name} is over the budget. "
                "Raise --search.mass-budget, --search.motor-budget or --search.scale."
            )

    def sample(self, rng: Generator) -> Genome:
        return self._mutated(self.design, rng, 0, 1 if self._config.start == "random" else COARSE)

    def mutate(self, genome: Genome, rng: Generator) -> Genome:
        return self._mutated(genome, rng, 0.2, COARSE)

    def refine(self, genome: Genome, rng: Generator) -> Genome:
        return self._mutated(genome, rng, 0.05, FINE)

    def cross(self, genome: Genome, others: Sequence[Genome], rng: Generator) -> Genome:
        links = {
            link: {name: pick(others, rng)["links"][link][name] for name in genes}
            for link, genes in genome["links"].items()
        }
        return self._within_budget(genome | {"links": links}) or genome

    def _mutated(self, genome: Genome, rng: Generator, reshaping: float, step: float) -> Genome:
        child = copy.deepcopy(genome)
        if self._spare and rng.random() < reshaping:
            link, kind = pick(self._spare, rng), pick(["removed", "copied"], rng)
            if child[kind] and (rng.random() < 0.5 or len(child[kind]) >= _MOST_COPIES):
                child[kind].pop(rng.integers(len(child[kind])))
            else:
                child[kind].append(link if kind == "removed" else [link, rng.uniform(-0.5, 0.5)])
        else:
            bounds = dict.fromkeys([*_SIZES, "strength"], (-self._reach, self._reach))
            child["links"] = {k: nudged(v, bounds, rng, step) for k, v in child["links"].items()}
        return self._within_budget(child) or self._within_budget(genome) or genome

    def _within_budget(self, genome: Genome) -> Genome | None:
        """Shrink all sizes alike, and all motors alike, by as little as the budgets need."""
        config = self._config
        limits = config.mass_budget * self._body.mass, config.motor_budget * self._motors.sum()
        for index, names in enumerate((_SIZES, ("strength",))):

            def fits(trial: Genome, index: int = index) -> bool:
                return self._totals(trial)[index] <= limits[index] * (1 + 1e-9)

            if fits(genome):
                continue
            low, high = 0.0, 2 * self._reach
            if not fits(self._shrunk(genome, names, high)):
                return None
            for _ in range(12):
                middle = (low + high) / 2
                low, high = (
                    (low, middle) if fits(self._shrunk(genome, names, middle)) else (middle, high)
                )
            genome = self._shrunk(genome, names, high)
        return genome

    def _shrunk(self, genome: Genome, names: Sequence[str], by: float) -> Genome:
        links = {
            link: {name: max(x - by * (name in names), -self._reach) for name, x in genes.items()}
            for link, genes in genome["links"].items()
        }
        return genome | {"links": links}

    def _totals(self, genome: Genome) -> tuple[float, float]:
        """Return the mass and the sum of the motors' strengths."""
        changes, removed, copied = self._edits(genome)
        counts = np.isin(np.arange(len(self._masses)), self._body.robot.bodies).astype(float)
        for link in removed:
            counts[reshape.beneath(self._body, link)] = 0
        for link, _ in copied:
            counts[reshape.beneath(self._body, link)] += 1
        each = [changes.get(link, reshape.Change()) for link in range(len(counts))]
        masses, motors = counts * np.transpose([(one.mass, one.strength) for one in each])
        return masses @ self._masses, motors @ self._motors

    def _edits(
        self, genome: Genome
    ) -> tuple[dict[int, reshape.Change], list[int], list[tuple[int, float]]]:
        changes = {
            twin: replace(reshape.Change(), **{name: float(np.exp(x)) for name, x in genes.items()})
            for link, genes in genome["links"].items()
            for twin in self._twins[int(link)]
        }
        gone = {twin for link in genome["removed"] for twin in self._twins[link]}
        below = {one for link in gone for one in reshape.beneath(self._body, link)[1:]}
        copied = [
            (twin, shift * self._body.size)
            for link, shift in genome["copied"]
            for twin in self._twins[link]
            if twin not in below
        ]
        return changes, sorted(gone - below), copied

    def build(self, genome: Genome) -> mujoco.MjSpec:
        changes, removed, copied = self._edits(genome)
        spec = reshape.reshaped(self._body, changes, removed, copied=copied)
        name_task(spec, self._body.origin.task)
        return spec


def _twins(body: Body, symmetric: bool) -> dict[int, list[int]]:
    """Group the limbs that are one another's mirror images, or copies, under the first of them."""
    home, groups = body.home, dict[int, list[int]]()
    points = (np.stack([home.data.xpos, home.data.xipos], axis=1) - body.nodes[0].com) @ home.frame
    points[..., 1] = np.abs(points[..., 1])
    mass = body.model.body_subtreemass
    for link in reshape.limbs(body):
        alike = (
            first
            for first in groups
            if symmetric
            and np.allclose(points[first], points[link], atol=0.02 * body.size)
            and np.isclose(mass[first], mass[link], rtol=0.02)
        )
        groups.setdefault(next(alike, link), []).append(link)
    return groups
