"""`Simulation`: the batches of several robots as one, with tensors in and out."""

import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.sim.batch import RobotBatch

MAX_SPEED = 1e4
"""MuJoCo notices a blow-up only at 1e10, and only on the next step. No robot moves this fast."""


class Simulation:
    """Equally many simulations of each robot. Row `robot * sims + sim` is one *environment*.

    A field is `[num_envs, ...]`. Where robots differ in size, it is padded with zeros.
    """

    def __init__(
        self,
        batches: Sequence[RobotBatch],
        cache: dict[Hashable, Any] | None = None,
    ) -> None:
        self.batches = list(batches)
        self.sims = batches[0].sims
        self.num_envs = self.sims * len(batches)
        self.cache = {} if cache is None else cache
        """What has been read or derived since the physics last changed."""
        self._gatherers: dict[str, _Gatherer] = {}

    def part(self, robots: slice) -> "Simulation":
        """Return a view of some of the robots."""
        return Simulation(self.batches[robots], self.cache)

    def read(self, name: str) -> Tensor:
        """Return a field of `MjData`, or one of `RobotBatch`'s own. Clone it to keep it."""
        key = (id(self), name)
        if key not in self.cache:
            gatherer = self._gatherers.get(name)
            if gatherer is None:
                gatherer = _Gatherer([batch.array(name) for batch in self.batches])
                if self.batches[0].is_live(name):
                    self._gatherers[name] = gatherer
            self.cache[key] = gatherer.gather()
        return self.cache[key]

    def write(self, name: str, env_ids: np.ndarray, values: Tensor) -> None:
        """Set a field of the state in some environments, from `[len(env_ids), padded width]`."""
        numbers = values.numpy()
        for batch, sims, rows in self._by_batch(env_ids):
            array = batch.array(name)
            array[sims] = numbers[rows, : array.shape[1]]
        self.changed()

    def set_controls(self, controls: Tensor) -> None:
        """Write each robot's own channels, from `[num_envs, most channels]`."""
        by_robot = controls.numpy().reshape(len(self.batches), self.sims, -1)
        for batch, robot_controls in zip(self.batches, by_robot, strict=True):
            batch.set_controls(robot_controls)
        self.changed()

    def step(
        self, substeps: Sequence[int], leave_stale: Sequence[bool], record: bool = False
    ) -> np.ndarray:
        """Step each robot as `RobotBatch.step` does, and return who diverged, `[num_envs]`."""
        each = zip(self.batches, substeps, leave_stale, strict=True)
        failed = np.concatenate([batch.step(count, stale, record) for batch, count, stale in each])
        self.changed()
        is_sound = self.read("qvel").abs().amax(dim=1) < MAX_SPEED
        return failed | ~is_sound.numpy()

    def catch_up(self, diverged: np.ndarray) -> None:
        """Bring up to date what a step has left stale, except where it diverged."""
        for batch, lost in zip(self.batches, diverged.reshape(-1, self.sims), strict=True):
            if batch.is_stale:
                batch.forward(~lost)
                self.changed()

    def put_home(self, env_ids: np.ndarray) -> None:
        """Reset some environments to the home pose. `forward` must follow."""
        for batch, sims, _ in self._by_batch(env_ids):
            batch.put_home(sims)
        self.changed()

    def forward(self, env_ids: np.ndarray) -> None:
        """Bring derived positions and velocities up to date, after writes to the state."""
        for batch, sims, _ in self._by_batch(env_ids):
            batch.forward(sims)
        self.changed()

    def changed(self) -> None:
        """Forget what has been read. Call this after writing to a batch's arrays."""
        self.cache.clear()

    def split(self, env_ids: np.ndarray) -> Iterator[tuple[int, np.ndarray, slice]]:
        """Yield each robot among ascending `env_ids`, its simulations, and their place there."""
        starts = np.searchsorted(env_ids, self.sims * np.arange(len(self.batches) + 1)).tolist()
        for robot in range(len(self.batches)):
            rows = slice(starts[robot], starts[robot + 1])
            if rows.start < rows.stop:
                yield robot, env_ids[rows] - robot * self.sims, rows

    def _by_batch(self, env_ids: np.ndarray) -> Iterator[tuple[RobotBatch, np.ndarray, slice]]:
        for robot, sims, rows in self.split(env_ids):
            yield self.batches[robot], sims, rows


class _Gatherer:
    """Copies one field of several batches into a padded tensor. One batch needs no copy."""

    def __init__(self, sources: list[np.ndarray]) -> None:
        self._copies: list[tuple[np.ndarray, np.ndarray]] = []
        joined = sources[0]
        if len(sources) > 1:
            shape = np.max([source.shape for source in sources], axis=0)
            padded = np.zeros((len(sources), *shape), sources[0].dtype)
            for target, source in zip(padded, sources, strict=True):
                self._copies.append((target[tuple(map(slice, source.shape))], source))
            joined = padded.reshape(len(sources) * shape[0], *shape[1:])
        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors
            self._tensor = torch.from_numpy(joined)

    def gather(self) -> Tensor:
        for target, source in self._copies:
            target[...] = source
        return self._tensor
