"""`StyleControls`: the viewer's gait, frequency, lift, height and sight."""

from typing import TYPE_CHECKING

import numpy as np

from gnnpolicy.tasks.walking.style import gaits_of, style_ranges, usual_style
from gnnpolicy.viz.viewer.player import Player
from gnnpolicy.viz.viewer.sliders import round_step, snapped, within_range

if TYPE_CHECKING:
    from viser import GuiApi

_AUTO = "auto"
_LABELS = {"frequency": "Frequency, Hz", "lift": "Lift, m", "height": "Height, m"}
_SLIDER_STEPS = 50


class _StyleSlider:
    """One number of the style. It is `auto` until it is moved, and shows what that comes to."""

    def __init__(self, gui: "GuiApi", label: str, asked: float) -> None:
        self._label = label
        self._handle = gui.add_slider(label, 0.0, 1.0, 0.1, 0.0)
        self._shown = self._handle.value
        self._range = (0.0, 1.0)
        self.asked = asked
        """In SI units, with 0 for `auto`."""

    def show(self, limits: tuple[float, float], usual: float) -> None:
        """Take a gait's range, and the value that `auto` has in that gait."""
        handle = self._handle
        low, high = limits
        step = round_step((high - low) / _SLIDER_STEPS)
        self._range = limits
        if self.asked:
            self.asked = float(np.clip(self.asked, low, high))
        self._shown = snapped(self.asked or usual, step)
        handle.min = snapped(low, step)
        handle.max = snapped(high, step)
        handle.step = step
        handle.precision = max(0, -int(np.floor(np.log10(step))))
        handle.value = self._shown  # type: ignore[misc]
        self._show_label()

    def read(self) -> None:
        """Take the slider's value, if the user has moved it."""
        if self._handle.value != self._shown:
            self._shown = within_range(self._handle, self._shown)
            self.asked = float(np.clip(self._shown, *self._range))
            self._show_label()

    def _show_label(self) -> None:
        self._handle.label = self._label if self.asked else f"{self._label} ({_AUTO})"


class StyleControls:
    """They begin as `task.style` and `task.sighted` are set."""

    def __init__(self, gui: "GuiApi", player: Player) -> None:
        self._player = player
        self._gaits = gaits_of(player.body)
        style = player.task.config.style
        self._gait_menu = None
        if self._gaits:
            self._gait_menu = gui.add_dropdown(
                "Gait", [_AUTO, *self._gaits], initial_value=style.gait
            )
        self._sliders = {
            name: _StyleSlider(gui, label, getattr(style, name)) for name, label in _LABELS.items()
        }
        self._sight_box = gui.add_checkbox("Sees the ground", player.sighted)
        self._gait = self._chosen_gait()
        self._show_sliders()

    def reset(self) -> None:
        """Set the whole style to `auto`."""
        if self._gait_menu:
            self._gait_menu.value = _AUTO  # type: ignore[misc]
        self._gait = 0
        for slider in self._sliders.values():
            slider.asked = 0.0
        self._show_sliders()

    def obey(self) -> None:
        """Pass on to the player what the controls ask for."""
        for slider in self._sliders.values():
            slider.read()
        if self._gait != (gait := self._chosen_gait()):
            self._gait = gait
            self._show_sliders()
        self._player.style[:] = self._gait, *(slider.asked for slider in self._sliders.values())
        self._player.sighted = bool(self._sight_box.value)

    def _chosen_gait(self) -> int:
        name = self._gait_menu.value if self._gait_menu else _AUTO
        return self._gaits.index(name) if name in self._gaits else 0  # a client may send any text

    def _show_sliders(self) -> None:
        ranges = style_ranges(self._player.body, self._gait)
        usual = usual_style(self._player.body, self._gait)
        for name, slider in self._sliders.items():
            slider.show(ranges[name], usual[name])
