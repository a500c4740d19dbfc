"""The ranks that train one policy together, and each one's share of the simulations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gnnpolicy.errors import Error

if TYPE_CHECKING:  # not every build of torch has it
    from torch.distributed import ProcessGroupGloo

# With this many bodies a rank, dealing them out is even enough, and saves each rank a Python step
# for every body that it does not hold.
_BODIES_TO_DEAL = 4


class RankLost(Error):
    """Another rank has gone."""


class ProcessGroup:
    """Sums and messages between ranks. Every rank must make the same calls in the same order."""

    def __init__(
        self, group: "ProcessGroupGloo | None" = None, local_rank: int = 0, local_size: int = 1
    ) -> None:
        """Wrap a gloo process group. Without one, this process is the only rank."""
        self.group = group
        self.local_rank = local_rank
        self.local_size = local_size
        self.rank: int = group.rank() if group else 0
        self.size: int = group.size() if group else 1

    def sum(self, values: Tensor) -> Tensor:
        """Return the sum over the ranks. `values` may be overwritten."""
        if self.size == 1:
            return values
        total = values.cpu().contiguous()
        self._call("allreduce", [total])
        return total.to(values.device)

    def broadcast(self, content: bytes = b"") -> bytes:
        """Return rank 0's `content`."""
        content = content if self.rank == 0 else b""
        [length] = self.sum(torch.tensor([len(content)])).tolist()
        buffer = _padded(content, length)
        self._call("broadcast", buffer, 0)
        return buffer.numpy().tobytes()

    def gather(self, content: bytes) -> list[bytes]:
        """Return every rank's `content` on rank 0, and nothing on the others."""
        if self.size == 1:
            return [content]
        own_length = torch.zeros(self.size, dtype=torch.long)
        own_length[self.rank] = len(content)
        lengths = self.sum(own_length).tolist()
        longest = max(lengths)
        buffers = [_padded(b"", longest) for _ in lengths] if self.rank == 0 else []
        self._call("gather", buffers, _padded(content, longest), 0)
        received = zip(buffers, lengths, strict=False)
        return [buffer[:length].numpy().tobytes() for buffer, length in received]

    def _call(self, method: str, *arguments: object) -> None:
        try:
            getattr(self.group, method)(*arguments).wait()
        except RuntimeError as error:
            raise RankLost(
                f"Rank {self.rank} has lost contact with another rank, whose own output may say "
                "why. The last checkpoint stands: continue from it with --resume."
            ) from error


def _padded(content: bytes, length: int) -> Tensor:
    return torch.frombuffer(bytearray(content.ljust(length)), dtype=torch.uint8)


ALONE = ProcessGroup()


@dataclass(frozen=True)
class Shard:
    """What one rank simulates: some simulations of every body, or all those of some bodies."""

    pg: ProcessGroup
    bodies: list[int]
    sims: int
    """Of each of those bodies."""
    total_sims: int
    """Over all bodies and ranks."""
    at_once: int
    """How many of those bodies are simulated at a time."""
    whole_bodies: bool
    """Whether no other rank simulates those bodies."""

    @property
    def weight(self) -> float:
        """This rank's part of all samples."""
        return self.at_once * self.sims / self.total_sims

    def mean(self, values: Tensor) -> Tensor:
        """Turn means over this rank's samples into means over all samples."""
        return values if self.pg.size == 1 else self.pg.sum(values * self.weight)

    def mean_by_body(self, values: Tensor) -> Tensor:
        """Turn means over this rank's samples of each body into means over all of that body's."""
        return values if self.whole_bodies else self.mean(values)


def partition(pg: ProcessGroup, costs: Sequence[float], sims: int, most: int) -> Shard:
    """Return this rank's share of `sims` simulations, over bodies that cost this much to step.

    Each body gets the same number, rounded up, and each rank at least one. More than `most`
    bodies take turns.
    """
    body_count = len(costs)
    if body_count > max(most, pg.size):
        return _taking_turns(pg, body_count, sims, most)
    sims_per_body = math.ceil(sims / body_count)
    too_few_to_split = sims_per_body < pg.size <= body_count
    if body_count >= _BODIES_TO_DEAL * pg.size or too_few_to_split:
        bodies = _balanced(costs, pg.size)[pg.rank]
        total_sims = body_count * sims_per_body
        return Shard(pg, bodies, sims_per_body, total_sims, len(bodies), whole_bodies=True)
    sims_per_body = max(sims_per_body, pg.size)
    return Shard(
        pg,
        bodies=list(range(body_count)),
        sims=len(range(pg.rank, sims_per_body, pg.size)),
        total_sims=body_count * sims_per_body,
        at_once=body_count,
        whole_bodies=pg.size == 1,
    )


def _taking_turns(pg: ProcessGroup, body_count: int, sims: int, most: int) -> Shard:
    """Assign the bodies to the ranks in rotation. Each simulates only some of its own at a time."""
    at_once = min(math.ceil(most / pg.size), body_count // pg.size)
    sims_per_body = math.ceil(sims / (at_once * pg.size))
    bodies = list(range(pg.rank, body_count, pg.size))
    total_sims = pg.size * at_once * sims_per_body
    return Shard(pg, bodies, sims_per_body, total_sims, at_once, whole_bodies=True)


def _balanced(costs: Sequence[float], ranks: int) -> list[list[int]]:
    """Return each rank's bodies. The costliest goes first, always to the least loaded rank."""
    assigned: list[list[int]] = [[] for _ in range(ranks)]
    for body in sorted(range(len(costs)), key=lambda body: -costs[body]):
        least_loaded = min(assigned, key=lambda bodies: sum(costs[index] for index in bodies))
        least_loaded.append(body)
    return [sorted(bodies) for bodies in assigned]
