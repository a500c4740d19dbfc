"""`Procedure`: what `SearchRunner` needs from a way of scoring bodies and choosing a winner.

There are two. `TrialSearch` scores bodies on the rollouts that their policy learns from.
`PairedSearch` scores a robot's designs on identical episodes, and compares the best with the
original.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.evaluation.policies import ActorCritic
from gnnpolicy.evolution.selection.truncation import Candidate, Generation, Pruning, Selection
from gnnpolicy.runs.bodies import StoredBody

Metrics = dict[str, float]
BodyResult = TypeVar("BodyResult")


class Stage(Enum):
    """The parts of a search, in their order."""

    WARM_UP = auto()
    GENERATION = auto()
    FINAL = auto()
    FINISHED = auto()


class Procedure(ABC, Generic[BodyResult]):
    """Every rank has one. Only rank 0 keeps candidates, so only it selects, judges and saves."""

    cache: BodyCache
    selection: Selection
    steps: int = 0
    """The control steps simulated so far, by all ranks."""
    half_timestep: bool = False
    """Whether the best bodies' files are to have half the timestep."""

    @abstractmethod
    def next_stage(self) -> Stage:
        """Return what comes next. All ranks give the same answer."""

    @abstractmethod
    def is_out_of_steps(self) -> bool:
        """Whether the remaining stages must all run now, since the run ends with this iteration."""

    @abstractmethod
    def reopen(self) -> None:
        """Forget the final of a finished search that has been given more steps."""

    def warm_up(self) -> Metrics:
        """Train the policy before any body is judged, if `next_stage` ever asks for that."""
        raise NotImplementedError

    @abstractmethod
    def ask(self, pruning: Pruning | None) -> Generation:
        """On rank 0, choose the bodies of the next generation."""

    @abstractmethod
    def evaluate(self, generation: Generation) -> tuple[list[BodyResult], Metrics]:
        """On every rank, score a generation's bodies and train the policy on them."""

    @abstractmethod
    def tell(self, results: Sequence[BodyResult]) -> Metrics:
        """On rank 0, rank the generation by what `evaluate` returned."""

    @abstractmethod
    def advance_final(self) -> Metrics:
        """On every rank, run the next part of the stage that decides the winner."""

    @abstractmethod
    def standings(self) -> Metrics:
        """On rank 0, return the leader's id and fitness, for the row of metrics."""

    @abstractmethod
    def best(self) -> list[Candidate]:
        """On rank 0, return the bodies to store, with the winner or the leader first."""

    @abstractmethod
    def policy_of(self, best: Sequence[Candidate]) -> ActorCritic:
        """Return the networks to store with these bodies."""

    def answer(self, bodies: Sequence[StoredBody]) -> dict[str, Any] | None:
        """Return the comparison with the original, if there is one. `bodies` are `best()`'s."""
        return None

    def write_designs(self) -> None:
        """Write the answer's bodies in the user's own format."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return this procedure's keys of a checkpoint."""

    @abstractmethod
    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        """Continue from a whole checkpoint."""

    def close(self) -> None:
        """Release any temporary files."""
