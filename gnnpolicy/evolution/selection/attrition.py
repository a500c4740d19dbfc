"""`Attrition`: stop a search that drops nearly all new bodies, before its steps are wasted."""

from collections import Counter, deque
from collections.abc import Iterable

from gnnpolicy.errors import Error
from gnnpolicy.evolution.selection.truncation import Candidate

_WINDOW = 90
"""The latest new bodies that are counted: about three generations of a search on a robot."""
_MAX_DROPPED_SHARE = 0.9


class Attrition:
    """It is not checkpointed, so that a search resumes with a clean slate once it is corrected."""

    def __init__(self, remedy: str) -> None:
        self._remedy = remedy
        self._reasons: deque[str | None] = deque(maxlen=_WINDOW)

    def count(self, newcomers: Iterable[Candidate]) -> None:
        """Take bodies after their first trial, and check once enough have been counted."""
        self._reasons.extend(newcomer.dropped for newcomer in newcomers)
        if len(self._reasons) == _WINDOW:
            self.check()

    def check(self) -> None:
        """Raise an `Error` with the commonest reason, if nearly all were dropped."""
        dropped = Counter(reason for reason in self._reasons if reason)
        if dropped.total() > _MAX_DROPPED_SHARE * len(self._reasons):
            [(reason, count)] = dropped.most_common(1)
            raise Error(
                f"The search has stopped, since it dropped {dropped.total()} of its last "
                f"{len(self._reasons)} new bodies. The reason for {count} of them: "
                f"{reason.rstrip('.')}. {self._remedy}"
            )
