"""What each change of a design is worth, and the design without those that are worth nothing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gnnpolicy.evolution.codesign.verdict import Merit
from gnnpolicy.evolution.spaces.robot_designs import RobotDesigns
from gnnpolicy.evolution.spaces.space import Genome

Play = Callable[[Sequence[Genome]], list[Merit]]
_PASSES = 3  # that measure each change's worth
_NOTHING = 0.01  # of the original's score: a smaller loss is not worth a change


class Explained(NamedTuple):
    genome: Genome
    changes: list[dict[str, Any]]
    """The fields of each `Change`, its `worth`, and what else it is `needed_for`, if anything."""
    undone: list[str]


def explain(space: RobotDesigns, genome: Genome, play: Play) -> Explained:
    """Undo the changes from the least valuable on, for as long as the design is no worse.

    A change's *worth* is what the design loses when that change alone is undone, as a share of the
    original's score. `play` scores genomes on the same fresh episodes.
    """
    if not space.separate_changes(genome):
        return Explained(genome, [], [])
    undone: list[str] = []
    for passes_left in reversed(range(_PASSES)):
        names = [change.name for change in space.separate_changes(genome)]
        whole, *without = play([genome, *(_undone(space, genome, [name]) for name in names)])
        losses = [whole.penalised - merit.penalised for merit in without]
        needless = passes_left and _needless(
            space, genome, dict(zip(names, losses, strict=True)), play
        )
        if not needless:
            break
        genome = _undone(space, genome, needless)
        undone += needless

    changes = []
    for change, merit in zip(space.separate_changes(genome), without, strict=True):
        needed_for = None
        if merit.gain is None:
            needed_for = "a sound design"
        elif merit.violation > whole.violation + _NOTHING:
            needed_for = "the requirements"
        elif not space.keeps_budgets(_undone(space, genome, [change.name])):
            needed_for = "the budgets"
        worth = None if merit.gain is None or whole.gain is None else whole.gain - merit.gain
        changes.append(change._asdict() | {"worth": worth, "needed_for": needed_for})
    return Explained(genome, changes, undone)


def _needless(
    space: RobotDesigns, genome: Genome, losses: Mapping[str, float], play: Play
) -> list[str]:
    """Return changes that can be undone together. Two may be worthless only one at a time."""
    doubtful: list[str] = []
    # One change stays, so that the final has something to compare.
    for name in sorted(losses, key=losses.__getitem__)[:-1]:
        simpler = _undone(space, genome, [*doubtful, name])
        if losses[name] < 2 * _NOTHING and space.keeps_budgets(simpler):
            doubtful.append(name)
    if not doubtful:
        return []
    genomes = [_undone(space, genome, doubtful[:count]) for count in range(len(doubtful) + 1)]
    merits = [merit.penalised for merit in play(genomes)]
    good = [count for count, merit in enumerate(merits) if merit >= max(merits) - _NOTHING]
    return doubtful[: max(good)]


def _undone(space: RobotDesigns, genome: Genome, names: Sequence[str]) -> Genome:
    return genome | {name: space.original[name] for name in names}
