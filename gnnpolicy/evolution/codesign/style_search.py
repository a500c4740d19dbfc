"""The search for the gait, frequency, lift and height at which one body does best.

Each kind of episode has a style of its own, since the fastest gait is not the most frugal.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from gnnpolicy.evolution.codesign.objectives import INVALID_REASON, OBJECTIVES, Result
from gnnpolicy.evolution.codesign.policy_evaluator import Entry, PolicyEvaluator
from gnnpolicy.evolution.codesign.requirements import HEAT, MISSION, Requirements
from gnnpolicy.evolution.codesign.specimens import Specimen
from gnnpolicy.evolution.codesign.verdict import PENALTY
from gnnpolicy.evolution.evaluation.episodes import Condition
from gnnpolicy.evolution.evaluation.styles import Style, gaits_to_try
from gnnpolicy.policies.kinds import kind_of

_CORNERS = (0.1, 0.9)  # of each range, at which a wide search tries each gait
_STEP = 0.2  # of each range
_KEPT = 2  # the best styles of a local step, whose mean is the next
_LOAD_WEIGHT = 0.2  # of a mission's motor load: of two styles that pass, the cooler is better
_OBJECTIVE_OF_KIND = {"fast": "speed", "cruise": "energy", "loaded": "payload"}


def searched_conditions(evaluator: PolicyEvaluator) -> list[Condition]:
    """Return the episodes whose style is searched. One that only checks the heat has the usual."""
    context = evaluator.context
    if not kind_of(context.config.network).takes_style:
        return []
    scores = [*context.config.search.objectives, *context.requirements.table.keys() & {"energy"}]
    kinds = {kind for name in scores for kind in OBJECTIVES[name].episode_kinds} | {"mission"}
    return [condition for condition in evaluator.conditions() if condition.kind in kinds - {"task"}]


def improve_styles(
    evaluator: PolicyEvaluator, specimen: Specimen, key: Sequence[int], is_wide: bool = False
) -> None:
    """Try other styles on one body, all in the same episode, and move to the best.

    A local step tries six neighbours and the other gaits. A wide one also tries the corners of
    the ranges, in each gait.
    """
    rng = np.random.default_rng([evaluator.context.config.seed, *key])
    trials = []
    for condition in searched_conditions(evaluator):
        present = condition.style or Style.usual(specimen.task.body)
        styles = _styles_to_try(present, gaits_to_try(specimen.task), is_wide, rng)
        trials += [condition._replace(style=style) for style in styles]
    if not trials:
        return
    results = evaluator.score([Entry(lambda: specimen, [trial]) for trial in trials], 1, key)
    requirements = evaluator.context.requirements
    merits = [_merit(*pair, requirements) for pair in zip(trials, results, strict=True)]
    ranked = [trials[index] for index in np.argsort(np.negative(merits), kind="stable")]
    best_styles = dict(evaluator.commands.styles)
    for kind in dict.fromkeys(trial.kind for trial in trials):
        best, *others = [trial.style for trial in ranked if trial.kind == kind and trial.style]
        kept = [best, *(style for style in others if style.gait == best.gait and not is_wide)]
        best_styles[kind] = Style(best.gait, *np.mean(kept[:_KEPT], axis=0)[1:].tolist())
    evaluator.commands = replace(evaluator.commands, styles=best_styles)


def _styles_to_try(
    present: Style, gaits: range, is_wide: bool, rng: np.random.Generator
) -> list[Style]:
    directions, _ = np.linalg.qr(rng.normal(size=(3, 3)))
    neighbours = np.clip(present[1:] + _STEP * np.vstack([directions, -directions]), 0, 1)
    styles = [present, *(Style(present.gait, *shares) for shares in neighbours.tolist())]
    styles += [present._replace(gait=gait) for gait in gaits if gait != present.gait]
    if is_wide:
        corners = list(product(_CORNERS, repeat=3))
        styles += [Style(gait, *corner) for gait in gaits or [present.gait] for corner in corners]
    return styles


def _merit(condition: Condition, result: Result, requirements: Requirements) -> float:
    """Return the logarithm of the episode's score, less a penalty for what it misses."""
    if result[INVALID_REASON]:
        return -np.inf
    shortfalls = requirements.shortfalls([result], is_final=False)
    penalty = PENALTY * (shortfalls.get(HEAT, 0.0) + shortfalls.get(MISSION, 0.0))
    if condition.kind == "mission":
        return -_LOAD_WEIGHT * float(result["motor_load"]) - penalty
    objective = OBJECTIVES[_OBJECTIVE_OF_KIND[condition.kind]]
    return float(objective.sign * np.log(max(result[objective.key], 1e-9)) - penalty)
