"""How a search on a robot shares out its steps: generations, screening, worth and validation."""

from dataclasses import dataclass

from gnnpolicy.config.schema import Config
from gnnpolicy.tasks.task import TensorTask

EPISODE_LENGTH = 400
"""In control steps: twenty strides of a limb policy."""
MIN_VERDICT_LENGTH = 200
"""The fewest control steps that give a verdict. In fewer, a score is much a matter of the start."""
_MIN_EPISODE_LENGTH = 6

# Shares of the steps. Validation has the rest.
_GENERATIONS_SHARE = 0.5
_WARM_UP_SHARE = 0.2  # taken from the generations, if the policy starts from nothing
_SCREENING_SHARE = 0.04
_WORTH_SHARE = 0.08  # which goes to the screening, if a design's changes cannot be told apart
_WORTH_PLAYS = 3  # of a body for each parameter
_ROUND_SCORING_SHARE = 0.25  # of a round of validation. The rest is styles and fine-tuning.

# A body gets more than one repeat only if this share of the steps scores so many generations.
_GENERATION_SCORING_SHARE = 0.4
_TARGET_GENERATIONS = 40
_MAX_REPEATS = 16

# The least that a search needs, which sets the episodes' length in a small budget.
_MIN_GENERATIONS = 3
_MIN_FINAL_REPEATS = 40

_ROUNDS = 9
_MOST_ROUNDS = 15
_COUNTED_ROUNDS = 5
_REPEATS_FOR_ALL_ROUNDS = 125  # a budget of fewer whole repeats gets the next two instead
_FEW_ROUNDS = 4
_FEW_COUNTED_ROUNDS = 3
_SCREENED_BASE = 3
_SCREENED_PER_OBJECTIVE = 4


@dataclass(frozen=True)
class Shortfall:
    """How far a search's episodes are from being long enough for a verdict."""

    length: int
    """The control steps of an episode."""
    length_needed: int
    steps_needed: int
    """The smallest budget whose episodes are that long."""
    cut_by_task: bool
    """Whether `task.length` is too short, which no budget makes up for."""

    def explanation(self) -> str:
        """Return the cause and the remedy, in sentences."""
        length_flag = f" and --task.length {self.length_needed}" if self.cut_by_task else ""
        return (
            f"Episodes of {self.length} control steps are too short for a verdict, which needs "
            f"{self.length_needed}. Search with at least --steps {self.steps_needed}{length_flag}."
        )


@dataclass(frozen=True)
class Budget:
    """A *repeat* is one episode of each condition."""

    length: int
    """The control steps of an episode."""
    warm_up_until: int
    generations_until: int
    """This and the one before are counts of the search's steps."""
    generation_repeats: int
    """For each body, as are the next three."""
    screening_repeats: int
    worth_repeats: int
    validation_repeats: int
    """In each round."""
    screened_bodies: int
    """Besides the original."""
    rounds: int
    most_rounds: int
    """With those that are added, beyond the steps, while a finalist still improves."""
    round_steps: int
    """For each finalist."""
    counted_rounds: int
    """The last rounds, whose scores make the verdict."""
    shortfall: Shortfall | None


def plan_budget(
    config: Config, conditions: int, task: TensorTask, pretrained: bool, parameters: int
) -> Budget:
    """Return the budget of `config.steps`. A tiny one gets shorter episodes and fewer rounds.

    `parameters` counts those whose worth can be measured.
    """
    steps = config.steps
    population = config.search.population
    min_episodes = conditions * (_MIN_GENERATIONS * population + _MIN_FINAL_REPEATS)
    length = min(EPISODE_LENGTH, task.length, max(_MIN_EPISODE_LENGTH, steps // min_episodes))
    length_needed = min(MIN_VERDICT_LENGTH, task.default_length)
    shortfall = None
    if length < length_needed:
        steps_needed = length_needed * min_episodes
        shortfall = Shortfall(length, length_needed, steps_needed, task.length < length_needed)

    steps_per_repeat = length * conditions
    affords_all_rounds = steps >= _REPEATS_FOR_ALL_ROUNDS * max(steps_per_repeat, EPISODE_LENGTH)
    rounds = _ROUNDS if affords_all_rounds else _FEW_ROUNDS
    objectives = len(config.search.objectives)
    screened_bodies = min(population, _SCREENED_BASE + _SCREENED_PER_OBJECTIVE * objectives)
    validation_share = 1 - _GENERATIONS_SHARE - _SCREENING_SHARE - _WORTH_SHARE
    steps_per_finalist_round = validation_share * steps / (2 * rounds)
    screening_share = _SCREENING_SHARE + _WORTH_SHARE * (not parameters)
    if not parameters:  # such designs differ more, so more of them may be the best
        screened_bodies = min(population, 2 * screened_bodies)
    scoring_steps_per_generation = _GENERATION_SCORING_SHARE * steps / _TARGET_GENERATIONS

    def repeats_in(steps_per_body: float) -> int:
        return min(_MAX_REPEATS, max(1, round(steps_per_body / steps_per_repeat)))

    return Budget(
        length,
        warm_up_until=0 if pretrained else int(_WARM_UP_SHARE * steps),
        generations_until=int(_GENERATIONS_SHARE * steps),
        generation_repeats=repeats_in(scoring_steps_per_generation / population),
        screening_repeats=repeats_in(screening_share * steps / (1 + screened_bodies)),
        worth_repeats=repeats_in(_WORTH_SHARE * steps / (_WORTH_PLAYS * (1 + parameters))),
        validation_repeats=repeats_in(_ROUND_SCORING_SHARE * steps_per_finalist_round),
        screened_bodies=screened_bodies,
        rounds=rounds,
        most_rounds=_MOST_ROUNDS if affords_all_rounds and not shortfall else rounds,
        round_steps=round(steps_per_finalist_round),
        counted_rounds=_COUNTED_ROUNDS if affords_all_rounds else _FEW_COUNTED_ROUNDS,
        shortfall=shortfall,
    )
