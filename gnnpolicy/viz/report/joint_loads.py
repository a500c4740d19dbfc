"""Each joint's loads on a plot of torque against speed, beside what its motor can give."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnnpolicy.evolution.evaluation.joint_loads import SPEED_STEP
from gnnpolicy.viz.report import charts

JointRow = Mapping[str, Any]
"""What `joint_rows` gives."""


def torque_speed_plots(bodies: Sequence[Sequence[JointRow]]) -> list[tuple[str, str]]:
    """Return a name and a picture for each of the last body's joints, with any namesakes."""
    by_name = [{row["name"]: row for row in rows} for rows in bodies]
    return [(name, _plot([joints.get(name) for joints in by_name])) for name in by_name[-1]]


def _plot(rows: Sequence[JointRow | None]) -> str:
    axes = charts.new_axes(3.2, 2.4)
    for index, row in enumerate(rows):
        if row is None:
            continue
        colour = charts.colour(index)
        speeds = SPEED_STEP * np.arange(len(row["envelope"]) + 1)
        axes.stairs(row["envelope"], speeds, fill=True, color=colour, alpha=0.3, lw=0)
        if row["top_speed"]:
            axes.plot([0, row["top_speed"]], [row["peak_torque"], 0], color=colour)
        else:
            axes.axhline(row["peak_torque"], color=colour)
        axes.axhline(row["rated_torque"], color=colour, ls=":")
        if row["rms_torque"] is not None:
            axes.plot(0, row["rms_torque"], "o", color=colour, clip_on=False, zorder=3)
    axes.set(xlabel="speed, rad/s", ylabel="torque, N m", xlim=(0, None), ylim=(0, None))
    return charts.data_uri(axes)
