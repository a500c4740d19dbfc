"""What a robot's design is judged by: the episodes that each objective needs, and its score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.body import GRAVITY


class Objective(NamedTuple):
    """A score of a design."""

    key: str
    """Where a result has it."""
    title: str
    sign: int
    """1 if more is better, and -1 if less is."""
    needs: tuple[str, ...]
    """The kinds of episode, for a robot that follows commands."""


OBJECTIVES = {
    "speed": Objective("speed", "speed, m/s", 1, ("fast",)),
    "energy": Objective("cost_of_transport", "cost of transport", -1, ("cruise",)),
    "payload": Objective("payload", "payload, kg", 1, ("loaded",)),
    "return": Objective("return_mean", "return", 1, ("task",)),
    "fitness": Objective("fitness", "your fitness", 1, ("fast", "cruise", "task")),
}
RAMP = (0.65, 1.25)
"""The first and the last speed that a `fast` episode asks, over `Demands.top`."""
_MOST_ASKED = 2.0  # times the speed made. Far beyond its limit, a robot only flounders.
_RUNG = 1.25
_PRACTICE = (0.7, 1.15)  # the same for the steady speeds that are practised
_ORDINARY = 0.25  # of the simulations practise the task's own commands, lest those be forgotten
WORST_COST = 100.0
"""The cost of transport of a robot that gets nowhere."""
_KEEPING_UP = 0.9  # of the speed asked


class Condition(NamedTuple):
    """One kind of episode."""

    kind: str
    speed: float | None = None
    """The command ahead, in m/s. At None the task draws its own."""
    rise: float = 0.0
    """What is added to that by the end of the episode."""
    load: float = 0.0
    """The kilograms on the trunk by the end of the episode."""


def _ramp(top: float) -> Condition:
    first, last = RAMP
    return Condition("fast", first * top, (last - first) * top)


@dataclass(frozen=True)
class Demands:
    """How hard the episodes are. `top` and `load` follow what the robots have managed."""

    cruise: float
    """In m/s."""
    top: float
    """The command at which they are fastest, in m/s. A weak robot makes far less than that."""
    load: float
    """In kg."""

    def conditions(self, objectives: Sequence[str], commanded: bool) -> list[Condition]:
        """Return the episodes that each body plays."""
        kinds = {kind for name in objectives for kind in OBJECTIVES[name].needs}
        if not commanded:
            loaded = [Condition("loaded", load=2 * self.load)] * ("loaded" in kinds)
            return [Condition("task")] * (kinds != {"loaded"}) + loaded
        every = [
            _ramp(self.top),
            Condition("cruise", self.cruise),
            Condition("loaded", self.cruise, load=2 * self.load),
            Condition("task"),
        ]
        return [one for one in every if one.kind in kinds]

    def practice(self, scored: Condition, rng: np.random.Generator) -> Condition:
        """Return an episode to learn from, which is like one that is scored."""
        if scored.speed is not None and rng.random() < _ORDINARY:
            return Condition("task")
        if scored.kind == "fast":
            return Condition("fast", self.top * rng.uniform(*_PRACTICE))
        return scored._replace(load=scored.load * rng.random())

    def after(self, results: Sequence[Mapping[str, Any]]) -> "Demands":
        """Return the demands for bodies like the better ones among these."""

        def moved(now: float, key: str) -> float:
            made = np.quantile([one.get(key, now) for one in results] or [now], 0.75)
            return float(max(made, 0.6 * now))  # one unlucky trial must not undo many

        top = min(
            moved(self.top, "top_command"), _MOST_ASKED * moved(self.top / _MOST_ASKED, "speed")
        )
        return Demands(self.cruise, max(top, self.cruise), moved(self.load, "payload"))

    def ladder(self, rungs: range) -> list[Condition]:
        """Return `fast` episodes for slower and faster bodies. Rung 0 is the usual one."""
        return [_ramp(self.top * _RUNG**rung) for rung in rungs]


@dataclass(frozen=True)
class Played:
    """One episode with mean actions. What comes after a fall counts as standing still."""

    reward: float
    steps: float
    """Until it ended. This and `reward` are scaled up to an episode of the task's length."""
    top_speed: float
    """The highest that it held for a while, and did not fall soon after, in m/s."""
    top_command: float
    """What it was being asked for when it got there."""
    speed: float
    """The mean. This and the next two are for the time after the robot has got going."""
    power: float
    """The motors' mechanical power, in W. Braking costs as driving does."""
    peak_torques: dict[str, float]
    load: float
    """The most that it carried, in kg."""
    mass: float
    fell: bool
    diverged: bool


def checked(names: Sequence[str], with_fitness: bool) -> tuple[str, ...]:
    """Return objectives' names as they are stored. The user's fitness is one, if there is any."""
    clean = [word for name in names for word in name.lower().replace(",", " ").split()]
    clean += ["fitness"] * with_fitness
    for name in clean:
        if name not in OBJECTIVES:
            raise Error(f"There is no objective '{name}'. {suggest(name, OBJECTIVES)}")
    return tuple(dict.fromkeys(clean))


def result_of(
    played: Mapping[Condition, Sequence[Played]], dt: float, weighed: float
) -> dict[str, Any]:
    """Sum up a body's episodes. A user's fitness gets this.

    An entry whose own kind of episode was not played is taken from the first kind that was.
    `weighed` is the mass, in kg, that the cost of transport is reckoned for.
    """
    kinds, first = {one.kind: one for one in played}, next(iter(played))
    usual, cruise = played[kinds.get("task", first)], kinds.get("cruise", kinds.get("task", first))
    steps, steady = fmean(one.steps for one in usual), played[cruise]
    watts, cruising = fmean(one.power for one in steady), fmean(one.speed for one in steady)
    rungs = [episodes for one, episodes in played.items() if one.kind == "fast"]
    fast = max(rungs, key=lambda episodes: sum(one.top_speed for one in episodes), default=())
    speed = fmean(one.top_speed for one in fast) if fast else cruising
    every = [one for episodes in played.values() for one in episodes]
    peaks = {name: max(x.peak_torques[name] for x in every) for name in every[0].peak_torques}
    # The other kinds go on until the robot fails.
    calm = [x for kind in ("cruise", "task") if kind in kinds for x in played[kinds[kind]]]
    result = {
        "return_mean": fmean(one.reward for one in usual),
        "length": steps,
        "speed": speed,
        "distance": speed * steps * dt,
        "mass": every[0].mass,
        "cruise_speed": cruising,
        "power": watts,
        "energy": watts * steps * dt,
        "cost_of_transport": cost_of_transport(watts, cruising, weighed, cruise.speed),
        "peak_torque": max(peaks.values(), default=0.0),
        "peak_torques": peaks,
        "episodes": len(calm),
        "falls": sum(one.fell for one in calm),
    }
    if fast:
        result["top_command"] = fmean(one.top_command for one in fast)
    if "loaded" in kinds:
        result["payload"] = fmean(one.load for one in played[kinds["loaded"]])
    return result


def cost_of_transport(watts: float, speed: float, mass: float, asked: float | None) -> float:
    """Return power over weight and speed.

    Dawdling must not pay, so below nine tenths of a speed that was `asked`, the cost is raised by
    the square of the shortfall.
    """
    if speed <= 0 or watts <= 0:
        return WORST_COST
    share = min(1.0, speed / (_KEEPING_UP * asked)) if asked else 1.0
    return min(WORST_COST, watts / (mass * GRAVITY * speed) / share**2)


def signed(results: Sequence[Mapping[str, Any]], objectives: Sequence[str]) -> np.ndarray:
    """Return the scores, `[results, objectives]`, so that more is always better."""
    chosen = [OBJECTIVES[name] for name in objectives]
    rows = [[one.sign * result.get(one.key, np.nan) for one in chosen] for result in results]
    return np.array(rows, dtype=float).reshape(-1, len(chosen))


def relative(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return signed scores as gains over a reference: 0.2 is a fifth more speed, or less energy."""
    return (scores - reference) / np.where(reference == 0, 1.0, np.abs(reference))


def emphases(objectives: int) -> np.ndarray:
    """Return a row of weights for each island: all objectives alike, and then each foremost."""
    even = np.full((1, objectives), 1 / objectives)
    return even if objectives == 1 else np.vstack([even, 0.8 * np.eye(objectives) + 0.2 * even])


def pareto(scores: np.ndarray) -> np.ndarray:
    """Return which rows of signed scores no other row beats."""
    ours, theirs = scores[:, None], scores[None]
    beaten_by = (theirs >= ours).all(-1) & (theirs > ours).any(-1)
    return np.asarray(~beaten_by.any(-1))
