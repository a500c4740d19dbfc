"""`Style`: a gait, frequency, lift and height that mean the same on robots of any size."""

from typing import NamedTuple

import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.style import (
    GAITS,
    STYLE_NAMES,
    configured_style,
    gaits_of,
    style_ranges,
    usual_style,
)


class Style(NamedTuple):
    """The last three are shares, from 0 to 1, of the range that a robot can be asked for."""

    gait: int
    """A place in `GAITS`."""
    frequency: float
    lift: float
    height: float

    @staticmethod
    def usual(body: Body) -> "Style":
        """Return what `auto` comes to."""
        usual = usual_style(body)
        ranges = style_ranges(body).items()
        return Style(0, *((usual[name] - low) / (high - low) for name, (low, high) in ranges))

    def row(self, task: TensorTask) -> np.ndarray:
        """Return it as a row of `episodes.style`. What the settings fix stays as they say."""
        row = configured_style(task)
        if gaits_to_try(task):
            row[0] = self.gait
        ranges = style_ranges(task.body, int(row[0]))
        for column, name in enumerate(STYLE_NAMES[1:], start=1):
            row[column] = row[column] or np.interp(self[column], [0, 1], ranges[name])
        return row

    def as_settings(self, task: TensorTask) -> dict[str, str | float]:
        """Return the values of `task.style` that ask a robot for it."""
        gait, *numbers, _ = self.row(task).tolist()
        values: dict[str, str | float] = {"gait": GAITS[int(gait)]} if gaits_of(task.body) else {}
        return values | dict(zip(STYLE_NAMES[1:], numbers, strict=True))


def gaits_to_try(task: TensorTask) -> range:
    """Return the places in `GAITS` that a search may choose among, if there is a choice."""
    return range(len(gaits_of(task.body)) if task.config.style.gait == "auto" else 0)
