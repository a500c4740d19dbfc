"""`EvalCommands`: the speeds and loads that designs are tried at, which follow what they manage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnnpolicy.evolution.codesign.objectives import OBJECTIVES, Result
from gnnpolicy.evolution.evaluation.episodes import Condition

_FIRST_TOP = 2.5  # times the cruising speed
_RAMP_START = 0.65  # times `top`: the first command of a `fast` episode
_RAMP_END = 1.25  # and its last
_LOAD_END = 2  # times `load`: what is carried at the end of a `loaded` episode
_SPEED_LEVEL_RATIO = 1.25
_MAX_COMMAND_OVER_SPEED = 2.0  # far beyond its limit, a robot only stumbles
_TRAINING_SPEEDS = (0.7, 1.15)  # times `top`: the steady commands that a policy learns on
_TASK_COMMAND_SHARE = 0.25  # of training keeps the task's own commands, lest those be forgotten
_LEADERS_QUANTILE = 0.75
_MIN_KEPT_SHARE = 0.6  # of `top` or `load` in one update, so one unlucky trial cannot undo many


@dataclass(frozen=True)
class EvalCommands:
    """How hard the episodes are. Checkpoints store these fields by name."""

    cruise: float
    """The steady command, in m/s."""
    top: float
    """The command at which designs are fastest, in m/s. A weak robot makes far less than that."""
    load: float
    """What designs can carry, in kg."""

    @staticmethod
    def initial(cruise: float, mass: float) -> "EvalCommands":
        """Return the first guess for a robot of this mass, in kg."""
        return EvalCommands(cruise, _FIRST_TOP * cruise, mass)

    def conditions(self, objectives: Sequence[str], follows_commands: bool) -> list[Condition]:
        """Return the episodes that each body plays for these objectives."""
        kinds = {kind for name in objectives for kind in OBJECTIVES[name].episode_kinds}
        final_load = _LOAD_END * self.load
        if follows_commands:
            every_kind = [
                _speed_ramp(self.top),
                Condition("cruise", self.cruise),
                Condition("loaded", self.cruise, load=final_load),
                Condition("task"),
            ]
            return [condition for condition in every_kind if condition.kind in kinds]
        conditions = []
        if kinds != {"loaded"}:
            conditions.append(Condition("task"))
        if "loaded" in kinds:
            conditions.append(Condition("loaded", load=final_load))
        return conditions

    def training_condition(self, scored: Condition, rng: np.random.Generator) -> Condition:
        """Return an episode to learn from, which is like one that is scored."""
        if scored.speed is not None and rng.random() < _TASK_COMMAND_SHARE:
            return Condition("task")
        if scored.kind == "fast":
            return Condition("fast", self.top * rng.uniform(*_TRAINING_SPEEDS))
        return scored._replace(load=scored.load * rng.random())

    def fitted_to(self, results: Sequence[Result]) -> "EvalCommands":
        """Return the commands for bodies like the better ones among these."""

        def updated(current: float, key: str) -> float:
            values = [result.get(key, current) for result in results] or [current]
            achieved = np.quantile(values, _LEADERS_QUANTILE)
            return float(max(achieved, _MIN_KEPT_SHARE * current))

        top_command = updated(self.top, "top_command")
        top_speed = updated(self.top / _MAX_COMMAND_OVER_SPEED, "speed")
        top = min(top_command, _MAX_COMMAND_OVER_SPEED * top_speed)
        return EvalCommands(self.cruise, max(top, self.cruise), updated(self.load, "payload"))

    def at_speed_levels(self, levels: range) -> list[Condition]:
        """Return `fast` episodes for slower and faster bodies. Level 0 is the usual one."""
        return [_speed_ramp(self.top * _SPEED_LEVEL_RATIO**level) for level in levels]


def _speed_ramp(top: float) -> Condition:
    return Condition("fast", _RAMP_START * top, rise=(_RAMP_END - _RAMP_START) * top)
