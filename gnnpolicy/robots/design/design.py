"""`Design`: a legged robot's parameters, and the robot and the file that other values give."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.search import SearchConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.dimensions import Dimensions, Values
from gnnpolicy.robots.design.files import package
from gnnpolicy.robots.design.files.assets import Assets
from gnnpolicy.robots.design.files.markup import Revision
from gnnpolicy.robots.design.files.mjcf import MjcfEditor
from gnnpolicy.robots.design.files.ros_control import has_fixed_reduction
from gnnpolicy.robots.design.files.source import open_source
from gnnpolicy.robots.design.files.urdf import UrdfEditor
from gnnpolicy.robots.design.motors import read_motors
from gnnpolicy.robots.design.parameters import choose
from gnnpolicy.robots.design.soundness import flaw, touching
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.robots.robot import label

Numbers = Sequence[float] | np.ndarray
_WEIGHTY = ("length", "hips_along", "hips_across", "motor")


class Design:
    """A candidate is a value for each of `parameters`, in their order and in real units.

    It is made by changing numbers in the robot's text and loading that. So what is simulated is
    what the written file gives, with its stance and its servos' gains found by the same rules.
    """

    def __init__(self, robot: BodySource, config: BodyConfig, search: SearchConfig) -> None:
        body = resolve(robot, config)
        if not body.legs or body.source is None:
            raise Error(f"{body.name} has no legs to design. Give a legged robot's file.")
        self.notes: list[str] = []
        self._source, self._search = open_source(body, self.notes), search
        if self._source.main.path != Path(body.name).expanduser().resolve() or self.notes:
            body = self._source.load(body.origin, body.config)
        self._body = body
        self.body_config = replace(
            body.config, servo=replace(body.config.servo, torque=0.0, speed=0.0)
        )
        """What candidates are loaded with. Limits that the settings gave are in their files."""
        self.suffix = ".urdf" if self._source.is_urdf else ".xml"
        self._assets = Assets(self._source)
        self._dimensions = Dimensions(body, search.design.motor_mass)
        given = body.config.servo.torque or body.config.servo.speed
        others = set(body.hinges.tolist()) - self._dimensions.motors.keys() if given else ()
        self._other_motors = read_motors(body, sorted(others))
        editor = UrdfEditor if self._source.is_urdf else MjcfEditor
        self._editor = editor(self._source, body, search.design.meshes == "stretch")
        self._touching = touching(body)
        self.parameters = choose(self._dimensions, search, self._sound)
        self.original = np.array([one.was for one in self.parameters])
        self._low, self._high = (
            np.array([getattr(one, end) for one in self.parameters]) for end in ("low", "high")
        )
        if not (self._low < self._high).any():
            raise Error(
                f"Nothing in {body.name} can change. Raise search.scale, or free a parameter in "
                "search.design."
            )
        self.notes += self._omissions()
        self.within_budget(self.original)

    def within_budget(self, values: Numbers) -> np.ndarray:
        """Return values within their bounds, and shrunk by as little as the budgets need.

        The motors' budget is for the sum of the legs' motors, at the gearing that the file has.
        """
        search, bodies = self._search, self._body.robot.bodies

        def motors(trial: np.ndarray) -> float:
            found = self._dimensions.motors_at(self._spread(trial)).values()
            own = sum(motor.rated_torque for motor in found) or 1
            return sum(m.rated_torque * m.size for m in found) / own / search.motor_budget

        def mass(trial: np.ndarray) -> float:
            total = self._dimensions.masses_at(self._spread(trial))[bodies].sum()
            return float(total / self._body.mass / search.mass_budget)

        clipped = np.clip(self._checked(values), self._low, self._high)
        return self._shrunk(self._shrunk(clipped, ("motor",), motors), _WEIGHTY, mass)

    def _shrunk(
        self, values: np.ndarray, kinds: Sequence[str], used: Callable[[np.ndarray], float]
    ) -> np.ndarray:
        """Shrink the parameters of some kinds by one factor, until they use at most the budget."""
        if used(values) <= 1 + 1e-9:
            return values
        chosen = [any(m.kind in kinds for m in one.members) for one in self.parameters]

        def scaled(factor: float) -> np.ndarray:
            return np.where(chosen, np.maximum(factor * values, self._low), values)

        if used(scaled(0)) > 1:
            raise Error(
                f"Even at its smallest, {self._body.name} is over the budget. Raise "
                "--search.mass-budget, --search.motor-budget or --search.scale, or lower "
                "search.design.bounds."
            )
        return scaled(brentq(lambda factor: used(scaled(factor)) - 1, 0, 1))

    def build(self, values: Numbers) -> Body:
        """Return the robot that has these values, or raise an `Error` that says why none can."""
        return self._built(self._spread(values))

    def _built(self, spread: Values) -> Body:
        body = self._source.load(self._body.origin, self.body_config, self._revision(spread))
        motors = self._dimensions.motors_at(spread)
        if reason := flaw(body, self._body, motors, self._touching):
            raise Error(f"This design of {self._body.name} is unsound: {reason}.")
        return body

    def _sound(self, spread: Values) -> bool:
        try:
            self._built(spread)
        except Error:
            return False
        return True

    def changes(self, values: Numbers) -> list[dict[str, Any]]:
        """Return what differs from the original, each with `name`, `was`, `now` and `unit`.

        The parameters come first, and then the torques, speeds and masses that follow from them.
        Things that change alike share a row, with commas between their names.
        """
        model, spread = self._body.model, self._spread(values)
        found = [(one.name, one.was, now, one.unit) for one, now in spread.items()]
        for joint, motor in self._dimensions.motors_at(spread).items():
            name = label(model, "joint", joint)
            if motor.gear != 1:
                found.append((f"{name}.torque", motor.rated_torque, motor.torque, "N m"))
                found.append((f"{name}.speed", motor.rated_speed, motor.speed, "rad/s"))
        masses, bodies = self._dimensions.masses_at(spread), self._body.robot.bodies
        for body in bodies:
            name = label(model, "body", body)
            found.append((f"{name}.mass", model.body_mass[body], masses[body], "kg"))
        found.append(("mass", self._body.mass, masses[bodies].sum(), "kg"))
        rows = defaultdict(list)
        for name, was, now, unit in found:
            was, now = float(f"{was:.6g}"), float(f"{now:.6g}")
            if was != now:
                rows[name.rpartition(".")[2], was, now, unit].append(name)
        return [
            {"name": ", ".join(names), "was": was, "now": now, "unit": unit}
            for (_, was, now, unit), names in rows.items()
        ]

    def write(self, values: Numbers, path: str | os.PathLike[str]) -> Path:
        """Write the robot's own file with other numbers, and copy the files that it needs.

        Give each design a folder of its own, since included files keep their names.
        If other programs could not load the original, as with `package://` paths or impossible
        inertias, a mended copy is written too, with `.portable` before the suffix.
        """
        path, source, spread = Path(path).expanduser(), self._source, self._spread(values)
        # The original comes back as it was, without the limits that settings or estimates gave it.
        revised = partial(self._revision, spread) if self.changes(values) else source.revision
        files = package.packed(source, self._assets, revised(), path)
        if isinstance(self._editor, UrdfEditor):
            revision, other = revised(), path.with_suffix(f".portable{path.suffix}")
            self._editor.mend(revision, self._dimensions.parts_at(spread))
            portable = package.packed(source, self._assets, revision, other, portable=True)
            if portable[other] != files[path]:
                files |= portable
        package.write_files(files)
        return path

    def _checked(self, values: Numbers) -> np.ndarray:
        numbers = np.asarray(values, dtype=float)
        if numbers.shape != self.original.shape or not np.isfinite(numbers).all():
            raise Error(f"A design of {self._body.name} is {len(self.parameters)} finite numbers.")
        return numbers

    def _spread(self, values: Numbers) -> Values:
        pairs = zip(self.parameters, self._checked(values).tolist(), strict=True)
        return {
            one: now for parameter, value in pairs for one, now in parameter.spread(value).items()
        }

    def _revision(self, spread: Values) -> Revision:
        if shrunk := [one.name for one, now in spread.items() if one.was and now <= 0]:
            raise Error(f"These must be more than 0: {listed(shrunk)}.")
        revision, motors = self._source.revision(), self._dimensions.motors_at(spread)
        self._editor.edit(revision, self._dimensions.parts_at(spread), self._other_motors | motors)
        return revision

    def _omissions(self) -> list[str]:
        """Return a note on each kind of parameter that this robot lacks, and what is left out."""
        model, motors = self._body.model, self._dimensions.motors
        joints = [joint for leg in self._body.legs for joint in leg.joints]
        bones = [span.head for leg in self._dimensions.bones for span in leg]
        geared = [label(model, "joint", joint) for joint, motor in motors.items() if motor.speed]
        lacking = {
            "These joints have no top torque (--body.servo.torque), so their motors stay": [
                label(model, "joint", joint) for joint in joints if joint not in motors
            ],
            "These joints have no top speed (--body.servo.speed), so their gears stay": [
                label(model, "joint", joint) for joint, motor in motors.items() if not motor.speed
            ],
            "These links are in a loop or under a tendon, so their lengths stay": [
                label(model, "body", head) for head in bones if head in self._dimensions.looped
            ],
            "These joints' <transmission> has no reduction of their own, so adjust it by hand": [
                joint for joint in geared if has_fixed_reduction(self._source.main.root, joint)
            ],
            "These files cannot be read as a mesh or an image, so they are not copied": [
                file.name for file, content in self._assets.originals.items() if content is None
            ],
        }
        return [f"{text}: {listed(names)}." for text, names in lacking.items() if names]
