"""`Panel`: the viewer's sliders, keys, buttons and readings."""

import html
import math
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from gnnpolicy.viz.viewer.player import Axis, Player

if TYPE_CHECKING:
    from viser import GuiApi, GuiSliderHandle

# viser moves its camera with W, A, S, D, Q, E and the arrows.
_KEYS = ("I", "K"), ("U", "O"), ("J", "L")
_SHOVES = {"Ahead": 0.0, "Left": np.pi / 2, "Right": -np.pi / 2, "Back": np.pi}
_COLOURS = "#1e6edc", "#2b9348", "#c2255c"
_PRESSES, _SECONDS_PLOTTED = 10, 10.0  # about so many presses of a key cross a slider


class Panel:
    """viser calls back on other threads, so what the user does waits in a queue for `obey`."""

    def __init__(self, gui: "GuiApi", player: Player) -> None:
        self._gui, self._player, self.paused = gui, player, False
        self._orders: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._history: deque[list[float]] = deque()
        self._status = gui.add_html("")
        self._sliders = {
            index: self._add_slider(index, axis)
            for index, axis in enumerate(player.axes)
            if axis.steerable
        }
        if player.steered:
            self._add_button("Reset the command", "space", self._release)
        self._table, self._plot = gui.add_html(""), self._add_plot()
        pace = player.body.pace if player.body.robot.mobile else 4 * player.body.size
        step = _round_step(pace / 20)
        most, usual = (round(share * pace / step) * step for share in (2, 0.3))
        self._strength = gui.add_slider("Shove, m/s", 0.0, round(most, 9), step, round(usual, 9))
        ways = gui.add_button_group("Shove it (P)", list(_SHOVES))
        ways.on_click(lambda event: self._orders.put(partial(self._shove, event.target.value)))
        self._add_key("Shove it to the left", "P", partial(self._shove, "Left"))
        self._add_button("Restart", "R", player.restart)
        self._add_button("Pause or go on", "H", self._hold)

    def _add_slider(self, index: int, axis: Axis) -> Any:
        press = _round_step((axis.high - axis.low) / _PRESSES)
        step, (more, less) = press / 10, _KEYS[index]
        ends = axis.low, axis.high, self._player.rest[index]
        low, high, rest = (round(round(x / step) * step, 9) for x in ends)
        slider = self._gui.add_slider(f"{axis.name} ({more}, {less})", low, high, step, rest)

        def nudge(change: float) -> None:
            moved = round(min(max(slider.value + change, low), high), 9)
            slider.value = moved  # type: ignore[misc]

        self._add_key(f"{axis.name}: more", more, partial(nudge, press))
        self._add_key(f"{axis.name}: less", less, partial(nudge, -press))
        return slider, rest

    def _add_key(self, label: str, key: Any, order: Callable[[], None]) -> None:
        self._gui.add_command(label, hotkey=key).on_trigger(lambda _: self._orders.put(order))

    def _add_button(self, label: str, key: str, order: Callable[[], None]) -> None:
        self._gui.add_button(f"{label} ({key})").on_click(lambda _: self._orders.put(order))
        self._add_key(label, key, order)

    def _add_plot(self) -> Any:
        series: list[Any] = [{}, *({"stroke": colour, "width": 2} for colour in _COLOURS)]
        series += [{"stroke": _COLOURS[index], "dash": (6, 4)} for index in self._sliders]
        return self._gui.add_uplot(
            tuple(np.zeros((len(series), 1))),
            tuple(one | {"points": {"show": False}} for one in series),
            scales={"x": {"time": False}},
            legend={"show": False},
            aspect=2.2,
        )

    def _release(self) -> None:
        for slider, rest in self._sliders.values():
            slider.value = rest

    def _shove(self, way: str) -> None:
        if way in _SHOVES:
            self._player.shove(_within_range(self._strength, 0.0), _SHOVES[way])

    def _hold(self) -> None:
        self.paused = not self.paused

    def obey(self) -> None:
        """Pass on to the player what the user has done."""
        while not self._orders.empty():
            self._orders.get()()
        for index, (slider, rest) in self._sliders.items():
            self._player.asked[index] = _within_range(slider, rest)

    def show(self, about: list[str]) -> None:
        """Update the readings, under some lines of plain text."""
        player, measured, history = self._player, self._player.measured, self._history
        self._status.content = _padded("<br>".join(map(html.escape, about)))
        rows = "".join(
            f'<tr><td style="color: {colour}; text-align: left">{axis.name}, {axis.unit}</td>'
            f"<td>{f'{asked:z.2f}' if axis.steerable else ''}</td><td>{value:z.2f}</td></tr>"
            for colour, axis, asked, value in zip(
                _COLOURS, player.axes, player.asked, measured, strict=True
            )
        )
        self._table.content = _padded(
            '<table style="width: 100%; text-align: right; table-layout: fixed">'
            f"<tr><th></th><th>Asked</th><th>Measured</th></tr>{rows}</table>"
        )
        if not history or history[-1][0] < player.seconds:
            history.append([player.seconds, *measured, *player.asked[list(self._sliders)]])
            while history[0][0] < player.seconds - _SECONDS_PLOTTED:
                history.popleft()
            self._plot.data = tuple(np.array(history).T.copy())


def _within_range(slider: "GuiSliderHandle[float]", rest: float) -> float:
    """Return a slider's value. viser passes on any number that a client sends, even NaN."""
    return rest if math.isnan(slider.value) else min(max(slider.value, slider.min), slider.max)


def _padded(markup: str) -> str:
    style = "padding: 0.3em 0.8em; font-size: 0.85em; overflow-wrap: anywhere"
    return f'<div style="{style}">{markup}</div>'


def _round_step(rough: float) -> float:
    """Return the nearest of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(rough))
    return min((power * x for x in (1, 2, 5, 10)), key=lambda x: abs(math.log(x / rough)))
