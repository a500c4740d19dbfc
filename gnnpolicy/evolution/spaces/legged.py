"""`LeggedSpace`: whole robots with a catalogue's motors, whose topology evolves with their sizes.

A genome has every gene, also those that its topology does not use, such as a walker's wheels. So
a lineage that loses a part and gains it again has not lost that part's size.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.random import Generator

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.search import SearchConfig
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.mutation import pick
from gnnpolicy.evolution.spaces.robot_designs import RobotDesigns, few_types
from gnnpolicy.robots.body import GRAVITY, Body, Origin
from gnnpolicy.robots.design.bill import Bill, FittedMotor
from gnnpolicy.robots.design.blueprint import Blueprint, Knees, joint_names
from gnnpolicy.robots.design.catalogue import Catalogue
from gnnpolicy.robots.design.files.new_urdf import urdf_of
from gnnpolicy.robots.io.files import read_contents
from gnnpolicy.robots.loading import build, repaired

Genes = dict[str, Any]
FILE_NAME = "legged.urdf"
_TOPOLOGY_GENES = ("legs", "kind", "joints")
_SIZES = {
    "leg_length": (0.12, 1.2),  # thigh and shin together, in m
    "thigh_share": (0.35, 0.6),
    "hips_along": (0.7, 1.6),  # this and the next two are in leg lengths
    "hips_across": (0.35, 0.9),
    "wheel_radius": (0.12, 0.3),
}
_KNEE_GEARS = (1.0, 1.5, 2.0)
# The lever on which each joint carries its leg's load, in leg lengths. It sizes a first motor.
_LEVERS = {
    "yaw": 0.08,
    "roll": 0.12,
    "pitch": 0.15,
    "knee": 0.25,
    "ankle": 0.08,
    "ankle_roll": 0.04,
    "wheel": 0.03,
}
_SIZE_STEP = 0.12  # of a mutation, as the deviation of a size's logarithm
_FINE_STEP = 0.05
_TOPOLOGY_CHANCE = 0.3
_FINE_TOPOLOGY_CHANCE = 0.1
_DISCRETE_CHANCE = 0.5  # that a mutation changes a motor, the knees' gear or their direction
_SIZE_CHANCE = 0.5  # for each size
_SIZING_ROUNDS = 3  # since heavier motors need stronger ones


class LeggedSpace(RobotDesigns):
    """Its original is the robot that a rule of thumb gives: a quadruped, if four legs may be."""

    def __init__(self, config: SearchConfig, body_config: BodyConfig, catalogue: Catalogue) -> None:
        if not config.legs or any(legs % 2 for legs in config.legs):
            raise Error("Legs come in pairs. Give search.legs as some of 2, 4, 6 and 8.")
        self.notes = []
        self._body_config = body_config
        self._catalogue = catalogue
        self._places = {motor.name: place for place, motor in enumerate(catalogue)}
        self._topologies = [
            topology for legs in sorted(set(config.legs)) for topology in _topologies(legs)
        ]
        require = config.require
        # A usual walk is at a Froude number of 0.4, and a usual stair a fifth of the leg high.
        for_speed = (require.get("speed", 0) / 0.4) ** 2 / GRAVITY
        legs = min(config.legs, key=lambda count: abs(count - 4.5))
        self.original = self._with_suited_motors(
            {
                "legs": legs,
                "kind": "mammal",
                "joints": 6 if legs == 2 else 3,
                "knees": "forward" if legs == 2 else "back",
                "leg_length": max(0.35, min(for_speed, 0.6), min(5 * require.get("stair", 0), 1)),
                "thigh_share": 0.5,
                "hips_along": 1.0,
                "hips_across": 0.5,
                "wheel_radius": 0.2,
                "knee_gear": 1.0,
                "payload": require.get("payload", 0.0),
            }
        )

    # Genomes

    def sample(self, rng: Generator) -> Genes:
        """Return any topology and proportions, of about the original's size, and apt motors."""
        genes = self.original | dict(zip(_TOPOLOGY_GENES, pick(self._topologies, rng), strict=True))
        for name, (low, high) in _SIZES.items():
            genes[name] = low * (high / low) ** rng.random()
        genes["leg_length"] = self.original["leg_length"] * np.exp(rng.normal(0, 0.3))
        genes["knees"] = pick(get_args(Knees), rng)
        genes["knee_gear"] = pick(_KNEE_GEARS, rng)
        return self._tidied(self._with_suited_motors(genes, np.exp(rng.normal(0, 0.4))))

    def mutate(self, genome: Genes, rng: Generator) -> Genes:
        return self._mutated(genome, rng, _SIZE_STEP, _TOPOLOGY_CHANCE)

    def refine(self, genome: Genes, rng: Generator) -> Genes:
        return self._mutated(genome, rng, _FINE_STEP, _FINE_TOPOLOGY_CHANCE)

    def cross(self, genome: Genes, others: Sequence[Genes], rng: Generator) -> Genes:
        """Take about half of the genes from a survivor of the same topology."""
        mate = pick([other for other in others if _topology(other) == _topology(genome)], rng)
        return {name: pick([gene, mate[name]], rng) for name, gene in genome.items()}

    def _mutated(self, genome: Genes, rng: Generator, step: float, topology_chance: float) -> Genes:
        genes = dict(genome)
        if rng.random() < topology_chance:
            genes |= zip(_TOPOLOGY_GENES, self._neighbour(_topology(genes), rng), strict=True)
        if rng.random() < _DISCRETE_CHANCE:
            joints = joint_names(genes["kind"], genes["joints"])
            name = pick(["knees", "knee_gear", *(f"{joint}_motor" for joint in joints)], rng)
            if name.endswith("_motor"):
                place = self._places[genes[name]] + pick([-1, 1], rng)
                genes[name] = self._catalogue[int(np.clip(place, 0, len(self._places) - 1))].name
            else:
                genes[name] = pick(get_args(Knees) if name == "knees" else _KNEE_GEARS, rng)
        for name in _SIZES:
            if rng.random() < _SIZE_CHANCE:
                genes[name] *= np.exp(rng.normal(0, step))
        return self._tidied(genes)

    def _neighbour(self, topology: tuple[Any, ...], rng: Generator) -> tuple[Any, ...]:
        """Return a topology with another number of legs, kind or number of joints."""
        gene = rng.integers(len(topology))
        others = [other for other in self._topologies if other[gene] != topology[gene]]
        distances = [sum(a != b for a, b in zip(other, topology, strict=True)) for other in others]
        nearest = [
            other for other, far in zip(others, distances, strict=True) if far == min(distances)
        ]
        return pick(nearest or [topology], rng)

    def _tidied(self, genes: Genes) -> Genes:
        """Return genes within their bounds, to three digits, and with few types of motor."""
        sizes = {name: float(f"{np.clip(genes[name], *ends):.3g}") for name, ends in _SIZES.items()}
        names = [f"{joint}_motor" for joint in joint_names(genes["kind"], genes["joints"])]
        places = few_types([self._places[genes[name]] for name in names])
        motors = [self._catalogue[place].name for place in places]
        return genes | sizes | dict(zip(names, motors, strict=True))

    def _with_suited_motors(self, genes: Genes, reserve: float = 1.0) -> Genes:
        """Give each joint the lightest motor whose rating holds the robot on half of its legs."""
        mass = genes["payload"]
        for _ in range(_SIZING_ROUNDS):
            load = reserve * mass * GRAVITY * 2 / genes["legs"]
            for joint, lever in _LEVERS.items():
                torque = load * lever * genes["leg_length"] / _gear(genes, joint)
                strong = [motor for motor in self._catalogue if motor.rated_torque >= torque]
                motor = min(strong or self._catalogue[-1:], key=lambda motor: motor.mass)
                genes = genes | {f"{joint}_motor": motor.name}
            segments = self._blueprint(genes).segments()
            mass = sum(shape.mass for part in segments for shape in part.solids + part.housings)
        return self._tidied(genes)

    # Bodies

    def _blueprint(self, genes: Genes) -> Blueprint:
        length = genes["leg_length"]
        motors = {
            joint: FittedMotor(
                self._catalogue[self._places[genes[f"{joint}_motor"]]], _gear(genes, joint)
            )
            for joint in joint_names(genes["kind"], genes["joints"])
        }
        return Blueprint(
            legs=genes["legs"],
            kind=genes["kind"],
            joints=genes["joints"],
            knees=genes["knees"],
            thigh=length * genes["thigh_share"],
            shin=length * (1 - genes["thigh_share"]),
            hips_along=length * genes["hips_along"],
            hips_across=length * genes["hips_across"],
            wheel_radius=length * genes["wheel_radius"],
            motors=motors,
            payload=genes["payload"],
        )

    def build(self, genome: Genes) -> Body:
        """Load the URDF's text, so that what is simulated is what that file gives."""
        path = Path(FILE_NAME).absolute()
        parsed = read_contents(path, {path: urdf_of(self._blueprint(genome))})
        repaired(parsed, self._body_config, [])
        body = build(parsed.spec, Origin(FILE_NAME), self._body_config)
        if len(body.legs) != genome["legs"]:
            raise Error("It cannot stand on all its legs.")
        return body

    def bill(self, genome: Genes, body: Body) -> Bill:
        return self._blueprint(genome).bill

    def payload_of(self, genome: Genes) -> float:
        return float(genome["payload"])

    def without_payload(self, genome: Genes) -> Genes:
        return genome | {"payload": 0.0}

    def topology(self, genome: Genes) -> str:
        return "{} {} legs of {} joints".format(*_topology(genome))

    def changes(self, genome: Genes) -> list[dict[str, Any]]:
        """Return every figure of a design, even those that the original shares."""
        before = self._figures(self.original)
        return [
            {"name": name, "was": before.get(name, (None,))[0], "now": value, "unit": unit}
            for name, (value, unit) in self._figures(genome).items()
        ]

    def _figures(self, genes: Genes) -> dict[str, tuple[Any, str]]:
        """Return the values, with their units, of what a design's topology uses."""
        blueprint = self._blueprint(genes)
        lengths = ["thigh", "shin", "hips_across"]
        lengths += ["hips_along"] * (blueprint.legs > 2)
        lengths += ["wheel_radius"] * (blueprint.kind == "wheeled")
        figures = {name: (genes[name], "") for name in _TOPOLOGY_GENES}
        if blueprint.kind != "sprawled":
            figures["knees"] = (blueprint.knees, "")
        return figures | {name: (getattr(blueprint, name), "m") for name in lengths}

    def file_name(self, stored: Path) -> str:
        return FILE_NAME

    def write(self, genome: Genes, stored: Path, file: Path) -> None:
        file.write_bytes(urdf_of(self._blueprint(genome)))


def _topologies(legs: int) -> list[tuple[int, str, int]]:
    """Return each number of legs, kind and number of joints that can walk."""
    joints = {"mammal": (2, 3), "sprawled": (2, 3), "wheeled": (2, 3)}
    if legs == 2:
        return [(2, "mammal", 3), (2, "mammal", 5), (2, "mammal", 6), (2, "wheeled", 3)]
    return [(legs, kind, count) for kind, counts in joints.items() for count in counts]


def _topology(genes: Genes) -> tuple[Any, ...]:
    return tuple(genes[name] for name in _TOPOLOGY_GENES)


def _gear(genes: Genes, joint: str) -> float:
    return float(genes["knee_gear"]) if joint == "knee" else 1.0
