"""Measured against simulated joints, with a panel for each."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gnnpolicy.errors import require
from gnnpolicy.identification.findings import Finding
from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.rollouts import WINDOW, Rollouts
from gnnpolicy.output import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".png", ".svg", ".pdf")
_SHOWN_WINDOWS = 6
_PANEL = (3.8, 1.7)  # inches
_LEAST_RANGE = 0.05  # rad, so that a joint at rest does not fill its panel with noise
_MOST_FINDINGS = 6
_STYLE = {"text.parse_math": False, "text.usetex": False, "font.size": 9}


def plot_joints(rig: Rig, rollouts: Rollouts, findings: Sequence[Finding], path: Path) -> None:
    """Write the first windows. The name of a joint with a fault is red."""
    matplotlib = require("matplotlib", "viz", "Plotting")
    from matplotlib.figure import Figure

    columns = min(len(rig.names), 3 if len(rig.names) <= 18 else 4)
    rows = math.ceil(len(rig.names) / columns)
    faulty = {name for finding in findings for name in finding.joints}
    title = f"Each simulation starts from the measured state, and runs for {WINDOW} s."
    if findings:
        texts = " ".join(finding.text for finding in findings[:_MOST_FINDINGS])
        title = f"{texts} The curves are with the faults undone. {title}"
    with matplotlib.rc_context(_STYLE), replacing(path) as scratch:
        size = (_PANEL[0] * max(columns, 2), _PANEL[1] * rows + 1)
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(rows, columns, squeeze=False, sharex=True).ravel()
        for joint, (name, panel) in enumerate(zip(rig.names, panels, strict=False)):
            _draw_joint(panel, rollouts, joint)
            panel.set_title(name, color="tab:red" if name in faulty else "black")
            if joint % columns == 0:
                panel.set_ylabel("rad")
            if joint >= len(rig.names) - columns:
                panel.set_xlabel("seconds")
                panel.tick_params(labelbottom=True)
        for panel in panels[len(rig.names) :]:
            panel.set_visible(False)
        figure.suptitle(textwrap.fill(title, 42 * max(columns, 2)))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        figure.savefig(scratch, dpi=110)


def _draw_joint(panel: "Axes", rollouts: Rollouts, joint: int) -> None:
    is_shown = rollouts.windows < _SHOWN_WINDOWS
    time = rollouts.time[is_shown]
    target = rollouts.target[is_shown, joint]
    panel.step(time, target, where="post", color="0.8", linewidth=0.8, label="target")
    panel.plot(time, rollouts.measured[is_shown, joint], color="black", label="measured")
    restarts = np.flatnonzero(np.diff(rollouts.windows[is_shown])) + 1
    for angles, colour, label in (
        (rollouts.of_file, "tab:orange", "simulated, as in the file"),
        (rollouts.fitted, "tab:blue", "simulated, as fitted"),
    ):
        broken = [np.insert(values, restarts, np.nan) for values in (time, angles[is_shown, joint])]
        panel.plot(*broken, color=colour, linewidth=1, label=label)
    low, high = panel.get_ylim()
    margin = max(_LEAST_RANGE - (high - low), 0) / 2
    panel.set_ylim(low - margin, high + margin)
