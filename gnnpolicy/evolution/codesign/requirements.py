"""`Requirements`: what a design must meet, and by how much a result falls short of that.

A required speed, payload and stair make one *mission*, which asks for all of them at once. No motor
may pass its rated torque in that, or at cruise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from gnnpolicy.config.field import Table
from gnnpolicy.errors import Error, suggest
from gnnpolicy.evolution.codesign.budget import MIN_VERDICT_LENGTH
from gnnpolicy.evolution.codesign.objectives import OBJECTIVES, Result
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeKind
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.training.agility.stairs import Flight

MISSION_UNITS = {"speed": "m/s", "payload": "kg", "stair": "m"}
MISSION = "mission"
HEAT = "heat"
"""With `MISSION` and the names of scores, the keys of `shortfalls`."""
_SCORES = ("mass", "price", "energy", "return")
_SPEED_RESERVE = 1.08  # the mission's driver aims this far over the speed that is required
_MOST_FALLS = 0.1  # of the mission's episodes
_FALL_WEIGHT = 0.15  # the shortfall of a mission that always ends in a fall, however late
# A search keeps these margins, since its winner is partly lucky and must pass the final too.
_HEAT_MARGIN = 0.06
_SPEED_MARGIN = 0.04
_HIGHEST_STAIR = 1.0  # m
_TREAD = 3.0  # in rises, up to the next
_LONGEST_TREAD = 0.3  # m
_MOST_STEPS = 8


def parse_requirements(table: Mapping[str, float]) -> Table:
    """Return `search.require` as it is stored."""
    parsed = Table()
    for written, value in table.items():
        name = {"stairs": "stair"}.get(written.strip().lower(), written.strip().lower())
        if name not in (*MISSION_UNITS, *_SCORES):
            known = (*MISSION_UNITS, *_SCORES)
            raise Error(f"search.require has no '{written}'. {suggest(name, known)}")
        if name in parsed or value <= 0:
            raise Error(f"search.require needs {name} once, and above 0. Correct it.")
        parsed[name] = value
    if parsed.get("stair", 0) > _HIGHEST_STAIR:
        raise Error(f"A stair of {parsed['stair']:g} m is too high. Give it in m, such as 0.1.")
    return parsed


@dataclass(frozen=True)
class Requirements:
    """For a robot that follows no commands, only scores can be required."""

    table: Mapping[str, float]
    cruise: float | None
    """In m/s, if the robot follows commands."""
    flight: Flight | None = None

    def with_flight(self, task: TensorTask, length: int) -> "Requirements":
        """Return them with as many stairs as an episode of `length` steps goes up and down."""
        rise = self.table.get("stair")
        if not rise:
            return self
        tread = min(_TREAD * rise, max(_LONGEST_TREAD, rise))
        counts = range(1, _MOST_STEPS + 1)
        flights = [Flight(0, rise, tread, task.body.height, steps) for steps in counts]
        crossed = [flight for flight in flights if flight.finish < self.speed * length * task.dt]
        if not crossed and length >= MIN_VERDICT_LENGTH:
            needed = flights[0].finish / (length * task.dt)
            raise Error(
                f"At {self.speed:.2g} m/s, an episode ends before the robot has crossed the stair. "
                f"Require a speed of {1.1 * needed:.2g} or more."
            )
        return replace(self, flight=(crossed or flights[:1])[-1])

    @property
    def speed(self) -> float:
        """That of the mission, in m/s."""
        return self.table.get("speed", self.cruise or 0.0)

    @property
    def payload(self) -> float:
        return self.table.get("payload", 0.0)

    def episode_kinds(self, objectives: Sequence[str]) -> set[EpisodeKind]:
        """Return those that show whether a design meets them, and how it scores."""
        scores = [*objectives, *(name for name in ("energy", "return") if name in self.table)]
        kinds = {kind for name in scores for kind in OBJECTIVES[name].episode_kinds}
        if self.table.keys() & MISSION_UNITS:
            kinds.add("mission")
        return kinds if "mission" in kinds or not self.cruise else kinds | {"cruise"}

    def mission(self) -> Condition:
        return Condition("mission", _SPEED_RESERVE * self.speed, flight=self.flight)

    def without(self, name: str) -> "Requirements":
        """Return them with one part of the mission dropped, or for its speed, halved."""
        table = {other: value for other, value in self.table.items() if other != name}
        if name == "speed":
            table[name] = self.speed / 2
        return Requirements(table, self.cruise, None if name == "stair" else self.flight)

    def shortfalls(self, results: Sequence[Result], is_final: bool = True) -> dict[str, float]:
        """Return what the mean of some results misses, each as a share of what is asked.

        Before the final, every fall counts, and the speed and the motors must keep a margin.
        """

        def mean(key: str) -> float:
            return fmean(result[key] for result in results)

        misses = {}
        scores = _SCORES if self.cruise else (*_SCORES, "speed")
        for name in filter(self.table.__contains__, scores):
            objective = OBJECTIVES[name]
            misses[name] = objective.sign * (1 - mean(objective.key) / self.table[name])
        if self.cruise:
            misses[HEAT] = mean("motor_load") - 1 + (0.0 if is_final else _HEAT_MARGIN)
        if "mission_speed" in results[0]:
            falls = mean("mission_falls")
            needed = 1.0 if is_final else 1 + _SPEED_MARGIN
            misses[MISSION] = max(0.0, needed - mean("mission_speed") / self.speed)
            if falls > _MOST_FALLS * is_final:
                misses[MISSION] += _FALL_WEIGHT * falls + (1 - mean("mission_share_up")) / 2
        return {name: miss for name, miss in misses.items() if miss > 0}

    def violation(self, result: Result) -> float:
        """Return the sum of a result's shortfalls, by which a search ranks it lower."""
        return sum(self.shortfalls([result], is_final=False).values())
