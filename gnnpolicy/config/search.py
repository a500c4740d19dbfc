"""The `search` settings."""

from dataclasses import dataclass, field
from typing import Literal

from gnnpolicy.config.design import DesignConfig
from gnnpolicy.config.field import Table, setting


@dataclass(frozen=True)
class SearchConfig:
    """How `evolve` searches."""

    method: Literal["shared", "nge", "random", "ess", "ess-af"] = setting(
        "shared", "one controller for all bodies, Neural Graph Evolution, or one of its baselines"
    )
    objectives: tuple[str, ...] = setting(
        (),
        "what a robot should be better at: speed, energy, payload, mass, price or return; none is "
        "speed for the tasks walk and run, and else return",
    )
    require: Table = setting(  # noqa: RUF009
        Table(),
        "what a robot must meet: a speed, payload and stair all at once, or a highest mass, price "
        "or energy, as in speed=1,payload=5",
    )
    cruise: float = setting(
        0.0, "m/s at which energy and payload are measured; 0 scales it to the robot"
    )
    population: int = setting(
        32,
        "bodies in a generation",
        1,
        4096,
        auto="32 for a robot or a fish, 16 in other spaces, 8 with a controller each",
    )
    updates: int = setting(
        4, "a controller's updates in a generation, at first", 1, auto="usually 4"
    )
    turnover: float = setting(
        0.5,
        "share of the population replaced in a generation",
        high=0.95,
        auto="0.5, or 0.3 with a controller each",
    )
    islands: int = setting(
        4,
        "groups that compete only within themselves, until they merge",
        1,
        auto="4, or 2 where the population is 16",
    )
    start: Literal["auto", "random", "design"] = setting(
        "auto", "the first bodies: random, or the hand-made design; auto is design for a robot"
    )
    topology: Literal["auto", "free", "fixed"] = setting(
        "auto", "whether limbs may come and go; auto is fixed for a robot"
    )
    symmetry: Literal["auto", "on", "off"] = setting(
        "auto", "whether limbs come in mirrored pairs; auto is on, except in a plane"
    )
    limbs: int = setting(9, "the most limbs of a body in a built-in space", 1, 100)
    legs: tuple[int, ...] = setting(
        (2, 4, 6), "the numbers of legs that the space legged allows", 2, 8
    )
    scale: float = setting(1.5, "a robot's sizes and motors change by at most this factor", 1, 10)
    mass_budget: float = setting(
        1.0,
        "a robot's highest mass, as a share of its own",
        0.01,
        auto="1, or 10 if mass or price is an objective or required",
    )
    motor_budget: float = setting(
        1.0, "the same for the sum of its motors' strengths", 0.01, auto="as for the mass"
    )
    prune: Literal["off", "greedy", "thompson"] = setting(
        "off",
        "how a fitness predictor chooses which new bodies get a trial",
        auto="off, or greedy in the space legged",
    )
    pool: int = setting(3, "with pruning, the bodies drawn for each that is kept", 1, 100)
    design: DesignConfig = field(default_factory=DesignConfig)
