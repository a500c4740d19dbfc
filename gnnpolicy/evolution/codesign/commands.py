"""`EvalCommands`: the speeds and loads that designs are tried at, which follow what they manage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gnnpolicy.evolution.codesign.objectives import Result
from gnnpolicy.evolution.codesign.requirements import Requirements
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeKind
from gnnpolicy.evolution.evaluation.styles import Style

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
    styles: Mapping[str, Style] = field(default_factory=dict)
    """The best so far, for each kind of episode whose style is searched."""

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "EvalCommands":
        """Return what a checkpoint holds, in which a style is a list."""
        commands = EvalCommands(**fields)
        return replace(
            commands, styles={kind: Style(*row) for kind, row in commands.styles.items()}
        )

    @staticmethod
    def initial(cruise: float, mass: float) -> "EvalCommands":
        """Return the first guess for a robot of this mass, in kg."""
        return EvalCommands(cruise, _FIRST_TOP * cruise, mass)

    def conditions(self, kinds: set[EpisodeKind], requirements: Requirements) -> list[Condition]:
        """Return the episodes of these kinds that each body plays."""
        final_load = _LOAD_END * self.load
        if requirements.cruise:
            every_kind = [
                _speed_ramp(self.top),
                Condition("cruise", self.cruise),
                Condition("loaded", self.cruise, load=final_load),
                requirements.mission(),
                Condition("task"),
            ]
            return [self._styled(condition) for condition in every_kind if condition.kind in kinds]
        conditions = []
        if kinds != {"loaded"}:
            conditions.append(Condition("task"))
        if "loaded" in kinds:
            conditions.append(Condition("loaded", load=final_load))
        return conditions

    def _styled(self, condition: Condition) -> Condition:
        return condition._replace(style=self.styles.get(condition.kind))

    def training_condition(self, scored: Condition, rng: np.random.Generator) -> Condition:
        """Return an episode to learn from, which is like one that is scored."""
        if scored.speed is not None and rng.random() < _TASK_COMMAND_SHARE:
            return Condition("task", flight=scored.flight)
        if scored.kind == "fast":
            return scored._replace(speed=self.top * rng.uniform(*_TRAINING_SPEEDS), rise=0.0)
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
        return replace(self, top=max(top, self.cruise), load=updated(self.load, "payload"))

    def at_speed_levels(self, levels: range) -> list[Condition]:
        """Return `fast` episodes for slower and faster bodies. Level 0 is the usual one."""
        return [self._styled(_speed_ramp(self.top * _SPEED_LEVEL_RATIO**level)) for level in levels]


def _speed_ramp(top: float) -> Condition:
    return Condition("fast", _RAMP_START * top, rise=(_RAMP_END - _RAMP_START) * top)
