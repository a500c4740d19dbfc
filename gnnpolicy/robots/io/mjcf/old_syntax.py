"""Read what MuJoCo has dropped: global coordinates, `<option collision>`, and old flags.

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
_OBSOLETE = {
    "flag": ("sensornoise", "solverstat"),
    "option": ("apirate",),
    "compiler": ("convexhull",),
    "quality": ("numarrows",),
}
"""By tag, the attributes that did nothing to a robot's motion."""
_RENAMED = {
    ("flag", "passive"): ("spring", "damper"),
    ("option", "mpr_iterations"): ("ccd_iterations",),
    ("option", "mpr_tolerance"): ("ccd_tolerance",),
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
        self._exact_meshes = _last_value(elements, "compiler", "exactmeshinertia") == "true"
        self._dropped: dict[str, None] = {}  # in order, without repeats
        self._renamed: dict[str, None] = {}
        self._attributes: dict[Element, dict[str, str]] = {}
        for element in elements:
            self._modernise(element)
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

    @property
    def edits(self) -> dict[Element, Edit]:
        """Those that let today's MuJoCo parse the text."""
        return {element: retagged(element, new) for element, new in self._attributes.items()}

    def _modernise(self, element: Element) -> None:
        """Drop an element's obsolete attributes, and give the renamed ones their new names."""
        for attribute, value in element.attributes.items():
            written = f"<{element.tag} {attribute}>"
            if attribute in _OBSOLETE.get(element.tag, ()):
                self._dropped[written] = None
                self._drop(element, attribute)
            elif new_names := _RENAMED.get((element.tag, attribute)):
                self._renamed[f"{written} as {' and '.join(new_names)}"] = None
                self._drop(element, attribute, dict.fromkeys(new_names, value))
            elif written == "<camera orthographic>":
                self._renamed[f"{written} as projection"] = None
                projection = attribute if value == "true" else "perspective"
                self._drop(element, attribute, {"projection": projection})
            elif written == "<compiler exactmeshinertia>":
                self._renamed[f"{written} as each mesh's inertia"] = None
                self._drop(element, attribute)

    def _drop(self, element: Element, attribute: str, added: dict[str, str] | None = None) -> None:
        """Take an attribute out of an element, and put any others in its place."""
        attributes = self._attributes.get(element, element.attributes)
        kept = {key: value for key, value in attributes.items() if key != attribute}
        self._attributes[element] = (added or {}) | kept

    def _cut_fraction(self, body: Element) -> None:
        """Read `pos="0.13/2 0 0.1"`, from Gym's hopper, as old MuJoCo did: up to the slash."""
        if match := _FRACTION.fullmatch(body["pos"]):
            numbers = match[1].split()
            pos = " ".join(numbers + ["0"] * (3 - len(numbers)))
            self._drop(body, "pos", {"pos": pos})
            self._fractions.append(f'"{body["pos"]}" as "{pos}"')

    def restore(
        self,
        spec: mujoco.MjSpec,
        compile_spec: Callable[[mujoco.MjSpec], mujoco.MjModel],
        notes: list[str],
    ) -> None:
        """Give the spec of the edited text the meaning that the edits took away."""
        if self._dropped:
            dropped = listed(list(self._dropped))
            notes.append(f"These are from an old MuJoCo, move nothing, and are dropped: {dropped}.")
        if self._renamed:
            notes.append(f"These are from an old MuJoCo. Read: {listed(list(self._renamed))}.")
        if self._exact_meshes:
            for mesh in spec.meshes:
                mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_EXACT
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
