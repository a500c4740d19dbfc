"""`Deadlines`: the clock of a control loop, which notices a step that comes late."""

import logging
import time

LATE = 1.5
"""A step is late if it begins this many periods after the one before it."""
log = logging.getLogger("gnnpolicy_runtime")


class Deadlines:
    def __init__(self, period: float) -> None:
        self._period = period
        self._first_start: float | None = None
        self._last_start: float | None = None
        self._next_tick: float | None = None
        self.missed = 0
        self.late = False

    def restart(self) -> None:
        """Excuse the pause before the next step."""
        self._last_start = None
        self._next_tick = None

    def count(self, start: float, duration: float) -> float:
        """Judge a step by its start and its duration, in s. Return its time since the first."""
        if self._first_start is None:
            self._first_start = start
        gap = 0.0 if self._last_start is None else start - self._last_start
        self._last_start = start
        self.late = gap > LATE * self._period or duration > self._period
        self.missed += self.late
        # Printing takes time too, so only the misses 1, 2, 4, 8 and so on are reported.
        if self.late and self.missed.bit_count() == 1:
            log.warning(
                "Missed deadline %d: a step began %.1f ms after the last, and took %.1f ms. "
                "The period is %.1f ms.",
                self.missed,
                1e3 * gap,
                1e3 * duration,
                1e3 * self._period,
            )
        return start - self._first_start

    def wait(self) -> None:
        """Sleep until a period after the last tick. After an overrun, count from now instead."""
        now = time.perf_counter()
        last_tick = now if self._next_tick is None else self._next_tick
        self._next_tick = max(now, last_tick + self._period)
        time.sleep(self._next_tick - now)
