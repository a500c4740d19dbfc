"""Round steps for the viewer's sliders, and values that can be trusted."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from viser import GuiSliderHandle

DECIMALS = 9
"""Sliders' values are rounded, or 0.3 would show as 0.30000000000000004."""


def within_range(slider: "GuiSliderHandle[float]", rest: float) -> float:
    """Return a slider's value. viser passes on any number that a client sends, even NaN."""
    return rest if math.isnan(slider.value) else min(max(slider.value, slider.min), slider.max)


def round_step(rough: float) -> float:
    """Return the nearest of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(rough))
    candidates = [power * factor for factor in (1, 2, 5, 10)]
    return min(candidates, key=lambda step: abs(math.log(step / rough)))


def snapped(value: float, step: float) -> float:
    """Return the nearest multiple of `step`."""
    return round(round(value / step) * step, DECIMALS)
