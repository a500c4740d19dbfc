"""How a search on a robot shares out its steps: generations, a heat, and the final."""

from dataclasses import dataclass

from gnnpolicy.config.schema import Config
from gnnpolicy.tasks.task import Task

_GENERATIONS, _HEAT = 0.58, 0.04
_WARM_UP = 0.2  # of the steps go to the original alone, if the policy starts from nothing
_SCORING = 0.25  # of the final
EPISODE, _SHORTEST_EPISODE = 400, 6  # control steps. The first is twenty strides of a limb policy.
FAIR_EPISODE = 200
"""The fewest control steps that give a verdict. In fewer, a score is much a matter of the start."""
_SCORED, _GENERATION_COUNT = 0.4, 40
"""A body gets more than one repeat only if this share of the steps scores so many generations."""
_MOST_REPEATS = 16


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
        longer = f" and --task.length {self.length_needed}" if self.cut_by_task else ""
        return (
            f"Episodes of {self.length} control steps are too short for a verdict, which needs "
            f"{self.length_needed}. Search with at least --steps {self.steps_needed}{longer}."
        )


@dataclass(frozen=True)
class Budget:
    """A *repeat* is one episode of each condition."""

    length: int
    """The control steps of an episode."""
    warm_until: int
    search_until: int
    repeats: int
    """For each body of a generation, as the next two are in the heat and a round of the final."""
    heat_repeats: int
    final_repeats: int
    entrants: int
    """The bodies in the heat, besides the original."""
    rounds: int
    counted: int
    """The last rounds, whose scores make the verdict."""
    shortfall: Shortfall | None


def share_out(config: Config, conditions: int, task: Task, trained: bool) -> Budget:
    """Return the budget of `config.steps`. A tiny one gets shorter episodes and fewer rounds."""
    steps, search = config.steps, config.search
    fewest_episodes = conditions * (3 * search.population + 40)  # three generations and the final
    length = min(EPISODE, task.length, max(_SHORTEST_EPISODE, steps // fewest_episodes))
    needed = min(FAIR_EPISODE, task.default_length)
    shortfall = Shortfall(length, needed, needed * fewest_episodes, task.length < needed)
    repeat = length * conditions
    rounds, counted = (9, 5) if steps >= 125 * max(repeat, EPISODE) else (4, 3)
    entrants = min(search.population, 3 + 4 * len(search.objectives))
    each_round = (1 - _GENERATIONS - _HEAT) * steps / (2 * rounds)

    def repeats(share: float) -> int:
        return min(_MOST_REPEATS, max(1, round(share / repeat)))

    return Budget(
        length,
        warm_until=0 if trained else int(_WARM_UP * steps),
        search_until=int(_GENERATIONS * steps),
        repeats=repeats(_SCORED * steps / _GENERATION_COUNT / search.population),
        heat_repeats=repeats(_HEAT * steps / (1 + entrants)),
        final_repeats=repeats(_SCORING * each_round),
        entrants=entrants,
        rounds=rounds,
        counted=counted,
        shortfall=shortfall if length < needed else None,
    )
