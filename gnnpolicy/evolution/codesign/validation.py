"""`Finalist`: a body in validation, which gets a policy and styles of its own."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

from gnnpolicy.evolution.codesign.limits import joint_rows, limit_of
from gnnpolicy.evolution.codesign.objectives import OBJECTIVES, Result
from gnnpolicy.evolution.codesign.policy_evaluator import Entry, PolicyEvaluator
from gnnpolicy.evolution.codesign.results import Episodes
from gnnpolicy.evolution.codesign.specimens import Specimen
from gnnpolicy.evolution.codesign.style_search import improve_styles
from gnnpolicy.evolution.evaluation.episodes import FRAME_SECONDS, Condition
from gnnpolicy.evolution.spaces.space import Genome

ORDINARY_OBJECTIVES = ("energy", "return")
"""Their episodes show how a finalist does at ordinary commands."""
FIRST_SPEED_LEVELS = range(-3, 6)
"""Around the first guess of the top speed."""
_LIMIT_SPEED_LEVELS = range(-6, 2)
_LIMIT_REPEATS_DIVISOR = 4  # a repeat that seeks the limit has eight speed levels, so it gets fewer
_REPORTED = (
    *("mass", "price", "cruise_speed", "power", "mechanical_power", "heat", "peak_torque"),
    *("return_mean", "falls", "episodes"),
)


class Conclusion(NamedTuple):
    """What is measured of a finalist after its last round."""

    at_half_timestep: Result
    figures: dict[str, Any]
    """For the verdict's table: those at ordinary commands, its `styles`, and its `limit`."""
    pictures: dict[str, Any]
    """For the report: its `joints`, and a `clip`."""


class Finalist(NamedTuple):
    """Each method takes the key of its random numbers. Both finalists get the same."""

    genome: Genome
    specimen: Specimen
    evaluator: PolicyEvaluator

    def _build(self) -> Specimen:
        return self.specimen

    def explore(self, repeats: int, key: Sequence[int]) -> None:
        """Find the command at which it is fastest, and try all styles."""
        if self.evaluator.measures_top_speed():
            limit_repeats = max(1, repeats // _LIMIT_REPEATS_DIVISOR)
            self.evaluator.find_speed_limit(self._build, _LIMIT_SPEED_LEVELS, limit_repeats, key)
        improve_styles(self.evaluator, self.specimen, key, is_wide=True)

    def score(self, repeats: int, key: Sequence[int]) -> Result:
        """Score it, and fit its next commands to what it has managed."""
        evaluator = self.evaluator
        [result] = evaluator.score([Entry(self._build, evaluator.conditions())], repeats, key)
        evaluator.commands = evaluator.commands.fitted_to([result])
        return result

    def conclusion_episodes(self) -> int:
        """Return how many `conclude` plays for each repeat, at least."""
        evaluator = self.evaluator
        return len(evaluator.conditions()) + len(evaluator.conditions(ORDINARY_OBJECTIVES))

    def conclude(self, repeats: int, key: Sequence[int]) -> Conclusion:
        """Play it at half the timestep, and then in detail, also at ordinary commands."""
        evaluator = self.evaluator
        specimen = self.specimen
        finer = Entry(specimen.at_half_timestep, evaluator.conditions())
        [at_half_timestep] = evaluator.score([finer], repeats, key)
        conditions = evaluator.conditions(ORDINARY_OBJECTIVES)
        episodes = evaluator.play_in_detail(specimen, conditions, repeats, key)
        ordinary = {
            condition: played
            for condition, played in episodes.items()
            if condition.kind in ("cruise", "task")
        }
        result = evaluator.result(ordinary, specimen)
        main = self._main_condition(conditions)
        styles = evaluator.commands.styles.items()
        figures = {key: result[key] for key in _REPORTED} | {
            "top_speed": self._top_speed(key),
            "styles": {kind: style.as_settings(specimen.task) for kind, style in styles},
            "limit": limit_of(episodes, main, specimen.bill),
        }
        pictures = {
            "joints": joint_rows(episodes, specimen.bill),
            "clip": self._clip(episodes, main),
        }
        return Conclusion(at_half_timestep, figures, pictures)

    def _main_condition(self, conditions: Sequence[Condition]) -> Condition:
        """Return the episode of the first objective."""
        objective = OBJECTIVES[self.evaluator.context.config.search.objectives[0]]
        main = (condition for condition in conditions if condition.kind in objective.episode_kinds)
        return next(main, conditions[0])

    def _top_speed(self, key: Sequence[int]) -> float | None:
        """Return it at the usual style, if it is no objective. A design may have given it up."""
        evaluator = self.evaluator
        if evaluator.measures_top_speed() or not evaluator.context.requirements.cruise:
            return None
        entry = Entry(self._build, evaluator.commands.at_speed_levels(FIRST_SPEED_LEVELS))
        [result] = evaluator.score([entry], 1, key)
        return float(result["speed"])

    def _clip(self, episodes: Episodes, main: Condition) -> dict[str, Any]:
        """Return the `poses` of the episode that stayed up longest, and the `flight` under them."""
        episode = max(episodes[main], key=lambda episode: episode.share_up)
        dt = self.specimen.task.dt
        return {
            "poses": episode.poses,
            "frame_seconds": dt * max(1, round(FRAME_SECONDS / dt)),
            "flight": astuple(main.flight) if main.flight else None,
        }
