"""Read what MuJoCo has dropped: `<compiler coordinate="global">` and `<option collision>`.

The attributes are taken out of the text, and what they meant is then done to the parsed spec.
"""

import re
from collections.abc import Callable, Iterable, Sequence

import mujoco

from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.io.mjcf.global_frames import make_local
from gnnpolicy.robots.io.xml_scan import Edit, Element, retagged

_COLLISIONS = {
    "all": "it is what MuJoCo always does now",
    "dynamic": "each <pair> is ignored",
    "predefined": "geoms collide only through <pair>",
}
_ONLY_LOCAL = ("frame", "replicate", "attach", "composite", "flexcomp")
_FRACTION = re.compile(r"([^/]*[\d.])/\d.*", re.DOTALL)


def _last_value(elements: Iterable[Element], tag: str, attribute: str) -> str:
    """Return an attribute as the last element that sets it has it, which is what MuJoCo takes."""
    values = [
        element[attribute] for element in elements if element.tag == tag and element[attribute]
    ]
    return values[-1] if values else ""


class OldMjcf:
    """What is old in a model, which for most is nothing."""

    def __init__(self, elements: Sequence[Element]) -> None:
        """Take a model's elements in the order that MuJoCo reads them, through its includes."""
        self._is_global = _last_value(elements, "compiler", "coordinate") == "global"
        self._collision = _last_value(elements, "option", "collision")
        self._bodies = [element for element in elements if element.tag == "body"]
        self._fractions: list[str] = []
        self.edits: dict[Element, Edit] = {}
        """Those that let today's MuJoCo parse the text."""
        for element in elements:
            if element.tag == "compiler" and element["coordinate"] == "global":
                self._drop(element, "coordinate")
            elif element.tag == "option" and "collision" in element.attributes:
                if element["collision"] not in _COLLISIONS:
                    raise Error(
                        f'Line {element.line} has collision="{element["collision"]}". '
                        f"Write one of: {', '.join(_COLLISIONS)}."
                    )
                self._drop(element, "collision")
            elif self._is_global and element.tag in _ONLY_LOCAL:
                raise Error(
                    f"Line {element.line} has <{element.tag}>, which has no meaning with "
                    'coordinate="global". Write its parts out, or use local coordinates.'
                )
            elif self._is_global and element.tag == "body":
                self._cut_fraction(element)

    def _drop(self, element: Element, attribute: str) -> None:
        kept = {key: value for key, value in element.attributes.items() if key != attribute}
        self.edits[element] = retagged(element, kept)

    def _cut_fraction(self, body: Element) -> None:
        """Read `pos="0.13/2 0 0.1"`, from Gym's hopper, as old MuJoCo did: up to the slash."""
        if match := _FRACTION.fullmatch(body["pos"]):
            numbers = match[1].split()
            pos = " ".join(numbers + ["0"] * (3 - len(numbers)))
            self.edits[body] = retagged(body, body.attributes | {"pos": pos})
            self._fractions.append(f'"{body["pos"]}" as "{pos}"')

    def restore(
        self,
        spec: mujoco.MjSpec,
        compile_spec: Callable[[mujoco.MjSpec], mujoco.MjModel],
        notes: list[str],
    ) -> None:
        """Give the spec of the edited text the meaning that the edits took away."""
        if self._is_global:
            has_positions = [bool(body["pos"].strip()) for body in self._bodies]
            make_local(spec, has_positions, compile_spec)
            notes.append('coordinate="global" is from an old MuJoCo. Its poses are made local.')
        if self._fractions:
            notes.append(
                "A body's pos is read up to its slash, which moves its frame but none of its "
                f"parts: {listed(list(dict.fromkeys(self._fractions)))}."
            )
        if self._collision == "dynamic":
            for pair in spec.pairs:
                spec.delete(pair)
        elif self._collision == "predefined":
            for geom in spec.geoms:
                geom.contype = 0
                geom.conaffinity = 0
        if self._collision:
            meaning = _COLLISIONS[self._collision]
            notes.append(f'collision="{self._collision}" is from an old MuJoCo: {meaning}.')
