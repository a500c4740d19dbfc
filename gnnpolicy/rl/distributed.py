"""The ranks that train one policy together, and each one's share of the simulations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnpolicy.errors import Error

# With this many bodies a rank, dealing them out is even enough, and saves each rank a Python step
# for every body that it does not hold.
_BODIES_TO_DEAL = 4


class RankLost(Error):
    """Another rank has gone."""


class ProcessGroup:
    """Sums and messages between ranks. Every rank must make the same calls in the same order."""

    def __init__(self, group: Any = None, local_rank: int = 0, local_size: int = 1) -> None:
        """Wrap a gloo process group. Without one, this process is the only rank."""
        self.group, self.local_rank, self.local_size = group, local_rank, local_size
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
        own = torch.arange(self.size) == self.rank
        lengths = self.sum(own * len(content)).tolist()
        buffers = [_padded(b"", max(lengths)) for _ in lengths if self.rank == 0]
        self._call("gather", buffers, _padded(content, max(lengths)), 0)
        return [buffer[:n].numpy().tobytes() for buffer, n in zip(buffers, lengths, strict=False)]

    def _call(self, method: str, *arguments: Any) -> None:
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
    count, size = len(costs), pg.size
    if count > max(most, size):
        at_once = min(-(-most // size), count // size)
        each = -(-sims // (at_once * size))
        hand = list(range(pg.rank, count, size))
        return Shard(pg, hand, each, size * at_once * each, at_once, True)
    each = -(-sims // count)
    if count >= _BODIES_TO_DEAL * size or each < size <= count:
        hands: list[list[int]] = [[] for _ in range(size)]
        for body in sorted(range(count), key=lambda body: -costs[body]):
            min(hands, key=lambda hand: sum(costs[held] for held in hand)).append(body)
        return Shard(pg, sorted(hands[pg.rank]), each, count * each, len(hands[pg.rank]), True)
    each = max(each, size)
    own = len(range(pg.rank, each, size))
    return Shard(pg, list(range(count)), own, count * each, count, size == 1)
