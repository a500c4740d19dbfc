"""`Panel`: the viewer's sliders, keys, buttons and readings."""

import html
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gnnpolicy.viz.viewer.player import Axis, Player
from gnnpolicy.viz.viewer.sliders import DECIMALS, round_step, snapped, within_range
from gnnpolicy.viz.viewer.style_controls import StyleControls

if TYPE_CHECKING:
    from viser import GuiApi, GuiSliderHandle, GuiUplotHandle

# For each axis, the keys for more and for less. viser's camera takes W, A, S, D, Q, E and arrows.
_KEYS = ("I", "K"), ("U", "O"), ("J", "L")
# Radians to the left of the robot's heading.
_SHOVES = {"Ahead": 0.0, "Left": np.pi / 2, "Right": -np.pi / 2, "Back": np.pi}
_COLOURS = "#1e6edc", "#2b9348", "#c2255c"
_PRESSES = 10  # about so many presses of a key cross a slider
_SECONDS_PLOTTED = 10.0
# Seconds before the present. viser loses a range that it must derive from changing data.
_TIME_SCALE: Any = {"time": False, "range": (-_SECONDS_PLOTTED, 0.0)}
# A shove's speed, in units of the body's own scale of speed.
_USUAL_SHOVE = 0.6
_USUAL_BIPED_SHOVE = 0.25
_STRONGEST_SHOVE = 2
_SMALLEST_PLOTTED = 0.25  # so that the plot of a robot at rest does not magnify noise
# viser's box beside a slider drops the sign of a typed -0.2, and keeps the keys to itself.
_READ_ONLY_BOXES = "<style>.mantine-NumberInput-root { pointer-events: none }</style>"


class _Slider(NamedTuple):
    handle: "GuiSliderHandle[float]"
    rest: float
    """Its value at the start, and after a reset."""


class Panel:
    """viser calls back on other threads, so what the user does waits in a queue for `obey`."""

    def __init__(
        self, gui: "GuiApi", player: Player, reset_view: Callable[[], None] = lambda: None
    ) -> None:
        self._gui = gui
        self._player = player
        self.paused = False
        self._orders: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._history: deque[list[float]] = deque()
        """The plot's rows: the time, the three measured values, and each slider's command."""
        gui.add_html(_READ_ONLY_BOXES)
        self._status = gui.add_html("")
        self._sliders = {
            index: self._add_slider(index, axis)
            for index, axis in enumerate(player.axes)
            if axis.steerable
        }
        if player.steered:
            self._add_button("Reset the command", "space", self._reset_command)
        self._shove_speed = self._add_shove_controls()
        self._table = gui.add_html("")
        self._plot = self._add_plot()
        self._style = None
        if player.takes_style:
            with gui.add_folder("Style"):
                self._style = StyleControls(gui, player)
                self._add_button("Set the style to auto", "N", self._style.reset)
        self._add_button("Restart", "R", player.restart)
        self._add_button("Pause or go on", "H", self._toggle_pause)
        self._add_button("Reset the view", "V", reset_view)

    def _add_shove_controls(self) -> "GuiSliderHandle[float]":
        """Add the slider of a shove's speed, which is returned, and the buttons that shove."""
        body = self._player.body
        speed_scale = body.pace if body.robot.mobile else 4 * body.size  # m/s
        step = round_step(speed_scale / 20)
        strongest = snapped(_STRONGEST_SHOVE * speed_scale, step)
        usual = snapped(
            (_USUAL_BIPED_SHOVE if len(body.legs) == 2 else _USUAL_SHOVE) * speed_scale, step
        )
        slider = self._gui.add_slider("Shove, m/s", 0.0, strongest, step, usual)
        buttons = self._gui.add_button_group("Shove it (P)", list(_SHOVES))
        buttons.on_click(lambda event: self._orders.put(partial(self._shove, event.target.value)))
        self._add_key("Shove it to the left", "P", partial(self._shove, "Left"))
        return slider

    def _add_slider(self, index: int, axis: Axis) -> _Slider:
        """Add the slider of one axis of the command, and the two keys that move it."""
        per_press = round_step((axis.high - axis.low) / _PRESSES)
        step = per_press / 10
        more_key, less_key = _KEYS[index]
        low = snapped(axis.low, step)
        high = snapped(max(axis.high, axis.sprint), step)
        rest = snapped(self._player.rest[index], step)
        slider = self._gui.add_slider(
            f"{axis.name} ({more_key}, {less_key})", low, high, step, rest
        )

        def nudge(change: float) -> None:
            moved = round(min(max(slider.value + change, low), high), DECIMALS)
            slider.value = moved  # type: ignore[misc]

        self._add_key(f"{axis.name}: more", more_key, partial(nudge, per_press))
        self._add_key(f"{axis.name}: less", less_key, partial(nudge, -per_press))
        return _Slider(slider, rest)

    def _add_key(self, label: str, key: Any, order: Callable[[], None]) -> None:
        self._gui.add_command(label, hotkey=key).on_trigger(lambda _: self._orders.put(order))

    def _add_button(self, label: str, key: str, order: Callable[[], None]) -> None:
        self._gui.add_button(f"{label} ({key})").on_click(lambda _: self._orders.put(order))
        self._add_key(label, key, order)

    def _add_plot(self) -> "GuiUplotHandle":
        """Add a plot against time, with solid lines as measured and dashed ones as commanded."""
        series: list[Any] = [{}, *({"stroke": colour, "width": 2} for colour in _COLOURS)]
        series += [{"stroke": _COLOURS[index], "dash": (6, 4)} for index in self._sliders]
        return self._gui.add_uplot(
            tuple(np.zeros((len(series), 1))),
            tuple(style | {"points": {"show": False}} for style in series),
            scales={"x": _TIME_SCALE},
            legend={"show": False},
            aspect=2.2,
        )

    def _reset_command(self) -> None:
        for slider in self._sliders.values():
            slider.handle.value = slider.rest  # type: ignore[misc]

    def _shove(self, direction: str) -> None:
        if direction in _SHOVES:  # a client may send any text
            self.paused = False  # or shoves would add up unseen
            self._player.shove(within_range(self._shove_speed, 0.0), _SHOVES[direction])

    def _toggle_pause(self) -> None:
        self.paused = not self.paused

    def obey(self) -> None:
        """Pass on to the player what the user has done."""
        while not self._orders.empty():
            order = self._orders.get()
            order()
        for index, (slider, rest) in self._sliders.items():
            self._player.asked[index] = within_range(slider, rest)
        if self._style:
            self._style.obey()

    def show(self, status_lines: list[str]) -> None:
        """Update the readings, under some lines of plain text."""
        self._status.content = _padded("<br>".join(map(html.escape, status_lines)))
        measured = self._player.measured
        self._update_table(measured)
        self._update_plot(measured)

    def _update_table(self, measured: np.ndarray) -> None:
        rows = ""
        for index, axis in enumerate(self._player.axes):
            command = f"{self._player.asked[index]:z.2f}" if axis.steerable else ""
            rows += (
                f'<tr><td style="color: {_COLOURS[index]}; text-align: left">'
                f"{axis.name}, {axis.unit}</td>"
                f"<td>{command}</td><td>{measured[index]:z.2f}</td></tr>"
            )
        self._table.content = _padded(
            '<table style="width: 100%; text-align: right; table-layout: fixed">'
            f"<tr><th></th><th>Asked</th><th>Measured</th></tr>{rows}</table>"
        )

    def _update_plot(self, measured: np.ndarray) -> None:
        now = self._player.seconds
        history = self._history
        if history and history[-1][0] >= now:  # no time has been simulated since the last row
            return
        history.append([now, *measured, *self._player.asked[list(self._sliders)]])
        while history[0][0] < now - _SECONDS_PLOTTED:
            history.popleft()
        columns = np.array(history).T.copy()
        columns[0] -= now
        largest = max(_SMALLEST_PLOTTED, np.abs(columns[1:]).max())
        limit = 2.0 ** float(np.ceil(np.log2(largest)))  # so that it seldom changes
        scales: Any = {"x": _TIME_SCALE, "y": {"range": (-limit, limit)}}
        self._plot.scales = scales
        self._plot.data = tuple(columns)


def _padded(markup: str) -> str:
    style = "padding: 0.3em 0.8em; font-size: 0.85em; overflow-wrap: anywhere"
    return f'<div style="{style}">{markup}</div>'
