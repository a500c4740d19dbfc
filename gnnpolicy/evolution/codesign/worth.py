"""What each change of a design is worth, and the design without those that are worth nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gnnpolicy.evolution.codesign.verdict import Merit
from gnnpolicy.evolution.spaces.robot_designs import RobotDesigns
from gnnpolicy.evolution.spaces.space import Genome

_NOTHING = 0.01  # of the original's score: a smaller loss is not worth a change


class Explained(NamedTuple):
    genome: Genome
    changes: list[dict[str, Any]]
    """The fields of each `Change`, its `worth`, and what else it is `needed_for`, if anything."""
    undone: list[str]


def explain(
    space: RobotDesigns, genome: Genome, play: Callable[[Sequence[Genome]], list[Merit]]
) -> Explained:
    """Undo the changes from the least valuable on, for as long as the design is no worse.

    A change's *worth* is what the design loses when that change alone is undone, as a share of the
    original's score. `play` scores genomes on the same fresh episodes.
    """
    names = [change.name for change in space.separate_changes(genome)]
    if not names:
        return Explained(genome, [], [])
    whole, *without = play([genome, *(_undone(space, genome, [name]) for name in names)])
    losses = {
        name: whole.penalised - merit.penalised for name, merit in zip(names, without, strict=True)
    }

    # Two changes may stand in for each other, so they are undone together before they are dropped.
    doubtful: list[str] = []
    for name in sorted(names, key=losses.__getitem__):
        if losses[name] < 2 * _NOTHING and space.keeps_budgets(
            _undone(space, genome, [*doubtful, name])
        ):
            doubtful.append(name)
    doubtful = doubtful[: len(names) - 1]  # the final needs something to compare
    undone: list[str] = []
    if doubtful:
        simpler = [_undone(space, genome, doubtful[:count]) for count in range(len(doubtful) + 1)]
        merits = [merit.penalised for merit in play(simpler)]
        count = max(count for count, merit in enumerate(merits) if merit >= max(merits) - _NOTHING)
        undone = doubtful[:count]
    if undone:
        genome = _undone(space, genome, undone)
        names = [name for name in names if name not in undone]
        whole, *without = play([genome, *(_undone(space, genome, [name]) for name in names)])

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


def _undone(space: RobotDesigns, genome: Genome, names: Sequence[str]) -> Genome:
    return genome | {name: space.original[name] for name in names}
