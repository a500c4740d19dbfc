"""`Design`: a legged robot's parameters, and the robot and the file that other values give."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.search import SearchConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.bill import Bill, FittedMotor
from gnnpolicy.robots.design.catalogue import Catalogue
from gnnpolicy.robots.design.dimensions import Dimensions, Value, Values
from gnnpolicy.robots.design.files import package
from gnnpolicy.robots.design.files.assets import Assets
from gnnpolicy.robots.design.files.markup import Revision, spelt
from gnnpolicy.robots.design.files.mjcf import MjcfEditor
from gnnpolicy.robots.design.files.ros_control import has_fixed_reduction
from gnnpolicy.robots.design.files.source import open_source
from gnnpolicy.robots.design.files.urdf import UrdfEditor
from gnnpolicy.robots.design.motor_types import MotorLaws, MotorType, unit_price_of
from gnnpolicy.robots.design.motors import Motor, read_motors
from gnnpolicy.robots.design.parameters import choose
from gnnpolicy.robots.design.soundness import invalid_reason, touching
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.robots.robot import label

Candidate = Sequence[Value] | np.ndarray
_KINDS_WITH_MASS = ("length", "hips_along", "hips_across", "motor")
_BUDGET_TOLERANCE = 1e-9


class _Quantity(NamedTuple):
    """A number of the robot, in the original and in a design."""

    name: str
    was: float
    now: float
    unit: str


class Design:
    """A candidate is a value for each of `parameters`, in their order and in real units.

    A motor's value may be a `MotorType`. A candidate is made by changing numbers in the robot's
    text and loading that. So what is simulated is what the written file gives, with its stance and
    its servos' gains found by the same rules.
    """

    def __init__(
        self, robot: BodySource, config: BodyConfig, search: SearchConfig, catalogue: Catalogue = ()
    ) -> None:
        body = resolve(robot, config)
        if not body.legs or body.source is None:
            raise Error(f"{body.name} has no legs to design. Give a legged robot's file.")
        self.notes: list[str] = []
        self._search = search
        self._source = open_source(body, self.notes)
        is_users_file = self._source.main.path == Path(body.name).expanduser().resolve()
        if not is_users_file or self.notes:
            # MuJoCo wrote the text, with rounded numbers. The original is the robot that it gives.
            body = self._source.load(body.origin, body.config)
        self._body = body
        servo = body.config.servo
        self.body_config = replace(body.config, servo=replace(servo, torque=0.0, speed=0.0))
        """What candidates are loaded with. Limits that the settings gave are in their files."""
        self.suffix = ".urdf" if self._source.is_urdf else ".xml"
        self._assets = Assets(self._source)
        self.catalogue = catalogue
        self._laws = MotorLaws(search.design.motor_mass, unit_price_of(catalogue))
        self._dimensions = Dimensions(body, self._laws)
        # Motors outside the legs do not change, but get the limits that the settings give.
        self._other_motors: dict[int, Motor] = {}
        if servo.torque or servo.speed:
            other_hinges = set(body.hinges.tolist()) - self._dimensions.motors.keys()
            self._other_motors = read_motors(body, sorted(other_hinges))
        editor_class = UrdfEditor if self._source.is_urdf else MjcfEditor
        self._editor = editor_class(self._source, body, search.design.meshes == "stretch")
        self._touching = touching(body)

        self.parameters = choose(self._dimensions, search, self._is_sound)
        self.original = np.array([parameter.was for parameter in self.parameters])
        self._low = np.array([parameter.low for parameter in self.parameters])
        self._high = np.array([parameter.high for parameter in self.parameters])
        if not (self._low < self._high).any():
            raise Error(
                f"Nothing in {body.name} can change. Raise search.scale, or free a parameter in "
                "search.design."
            )
        self.notes += self._omissions()
        self.within_budget(self.original)  # refuses a budget that no design meets

    def within_budget(self, values: Candidate) -> list[Value]:
        """Return values within their bounds, and shrunk by as little as the budgets need.

        The motors' budget is for the sum of the legs' motors, at the gearing that the file has.
        A `MotorType` stays as it is.
        """
        numbers = np.clip(self._checked(values), self._low, self._high).tolist()
        bounded = _with_types_of(values, numbers)
        within_motor_budget = self._shrunk(bounded, ("motor",), self._motor_budget_used)
        return self._shrunk(within_motor_budget, _KINDS_WITH_MASS, self._mass_budget_used)

    def keeps_budgets(self, values: Candidate) -> bool:
        """Whether values are within the budgets of mass and of motors."""
        used = max(self._motor_budget_used(values), self._mass_budget_used(values))
        return used <= 1 + _BUDGET_TOLERANCE

    def _motor_budget_used(self, values: Candidate) -> float:
        """Return the share of the motors' budget that a design takes."""
        motors = self._dimensions.motors_at(self._dimension_values(values)).values()
        original_torque = sum(motor.file_torque for motor in motors) or 1
        torque = sum(motor.file_torque * motor.size for motor in motors)
        return torque / original_torque / self._search.motor_budget

    def _mass_budget_used(self, values: Candidate) -> float:
        """Return the share of the budget of mass that a design takes."""
        masses = self._dimensions.masses_at(self._dimension_values(values))
        mass = masses[self._body.robot.bodies].sum()
        return float(mass / self._body.mass / self._search.mass_budget)

    def _shrunk(
        self, values: list[Value], kinds: Sequence[str], budget_used: Callable[[Candidate], float]
    ) -> list[Value]:
        """Shrink the parameters of some kinds by one factor, until they use at most the budget."""
        if budget_used(values) <= 1 + _BUDGET_TOLERANCE:
            return values
        may_shrink = [
            any(member.kind in kinds for member in parameter.members)
            for parameter in self.parameters
        ]

        numbers = self._checked(values)

        def scaled(factor: float) -> list[Value]:
            shrunk = np.where(may_shrink, np.maximum(factor * numbers, self._low), numbers)
            return _with_types_of(values, shrunk.tolist())

        if budget_used(scaled(0)) > 1:
            raise Error(
                f"Even at its smallest, {self._body.name} is over the budget. Raise "
                "--search.mass-budget, --search.motor-budget or --search.scale, or lower "
                "search.design.bounds."
            )
        return scaled(brentq(lambda factor: budget_used(scaled(factor)) - 1, 0, 1))

    def build(self, values: Candidate) -> Body:
        """Return the robot that has these values, or raise an `Error` that says why none can."""
        return self._built(self._dimension_values(values))

    def _built(self, dimension_values: Values) -> Body:
        revision = self._revision(dimension_values)
        body = self._source.load(self._body.origin, self.body_config, revision)
        motors = self._dimensions.motors_at(dimension_values)
        if reason := invalid_reason(body, self._body, motors, self._touching):
            raise Error(f"This design of {self._body.name} is unsound: {reason}.")
        return body

    def _is_sound(self, dimension_values: Values) -> bool:
        try:
            self._built(dimension_values)
        except Error:
            return False
        return True

    def bill(self, values: Candidate) -> Bill:
        """Return the motor of each joint of the legs."""
        motors = self._dimensions.motors_at(self._dimension_values(values))
        return {
            label(self._body.model, "joint", joint): FittedMotor(
                motor.motor_type(self._laws), motor.gear
            )
            for joint, motor in motors.items()
        }

    def changes(self, values: Candidate) -> list[dict[str, str | float]]:
        """Return what differs from the original, each with `name`, `was`, `now` and `unit`.

        The parameters come first, and then the torques, speeds and masses that follow from them.
        Things that change alike share a row, with commas between their names.
        """
        names_of_row = defaultdict(list)
        for quantity in self._quantities(self._dimension_values(values)):
            was = float(spelt(quantity.was))  # rounded as in the design's file
            now = float(spelt(quantity.now))
            kind = quantity.name.rpartition(".")[2]
            if was != now:
                names_of_row[kind, was, now, quantity.unit].append(quantity.name)
        return [
            {"name": ", ".join(names), "was": was, "now": now, "unit": unit}
            for (_, was, now, unit), names in names_of_row.items()
        ]

    def _quantities(self, dimension_values: Values) -> Iterator[_Quantity]:
        """Yield a design's dimensions, and the torques, speeds and masses that they give."""
        model = self._body.model
        for dimension, value in dimension_values.items():
            yield _Quantity(dimension.name, dimension.was, float(value), dimension.unit)
        for joint, motor in self._dimensions.motors_at(dimension_values).items():
            if motor.gear != 1 or motor.bought:
                name = label(model, "joint", joint)
                yield _Quantity(f"{name}.torque", motor.file_torque, motor.torque, "N m")
                yield _Quantity(f"{name}.speed", motor.file_speed, motor.speed, "rad/s")
        masses = self._dimensions.masses_at(dimension_values)
        bodies = self._body.robot.bodies
        for body in bodies:
            name = label(model, "body", body)
            yield _Quantity(f"{name}.mass", model.body_mass[body], masses[body], "kg")
        yield _Quantity("mass", self._body.mass, masses[bodies].sum(), "kg")

    def write(self, values: Candidate, path: str | os.PathLike[str]) -> Path:
        """Write the robot's own file with other numbers, and copy the files that it needs.

        Give each design a folder of its own, since included files keep their names.
        If other programs could not load the original, as with `package://` paths or impossible
        inertias, a mended copy is written too, with `.portable` before the suffix.
        """
        path = Path(path).expanduser()
        source = self._source
        dimension_values = self._dimension_values(values)
        is_original = not self.changes(values)

        def new_revision() -> Revision:
            # The original comes back as it was, without limits from settings or estimates.
            return source.revision() if is_original else self._revision(dimension_values)

        files = package.packed(source, self._assets, new_revision(), path)
        if isinstance(self._editor, UrdfEditor):
            revision = new_revision()
            portable_path = path.with_suffix(f".portable{path.suffix}")
            self._editor.mend(revision, self._dimensions.parts_at(dimension_values))
            portable = package.packed(source, self._assets, revision, portable_path, portable=True)
            if portable[portable_path] != files[path]:
                files |= portable
        package.write_files(files)
        return path

    def _checked(self, values: Candidate) -> np.ndarray:
        numbers = np.array([float(value) for value in values])
        if numbers.shape != self.original.shape or not np.isfinite(numbers).all():
            raise Error(f"A design of {self._body.name} is {len(self.parameters)} finite numbers.")
        return numbers

    def _dimension_values(self, values: Candidate) -> Values:
        """Return the value of each dimension that the parameters set."""
        dimension_values = {}
        checked = _with_types_of(values, self._checked(values).tolist())
        for parameter, value in zip(self.parameters, checked, strict=True):
            dimension_values.update(parameter.member_values(value))
        return dimension_values

    def _revision(self, dimension_values: Values) -> Revision:
        """Return the changes to the robot's text that give a design."""
        not_positive = [
            dimension.name
            for dimension, value in dimension_values.items()
            if dimension.was and float(value) <= 0
        ]
        if not_positive:
            raise Error(f"These must be more than 0: {listed(not_positive)}.")
        revision = self._source.revision()
        motors = self._dimensions.motors_at(dimension_values)
        parts = self._dimensions.parts_at(dimension_values)
        self._editor.edit(revision, parts, self._other_motors | motors)
        return revision

    def _omissions(self) -> list[str]:
        """Return a note on each kind of parameter that this robot lacks, and what is left out."""
        model = self._body.model
        motors = self._dimensions.motors
        without_torque = []
        for leg in self._body.legs:
            without_torque += [
                label(model, "joint", joint) for joint in leg.joints if joint not in motors
            ]
        without_speed = [
            label(model, "joint", joint) for joint in motors if not motors[joint].speed
        ]
        geared = [label(model, "joint", joint) for joint in motors if motors[joint].speed]
        heads = [span.head for spans in self._dimensions.leg_spans for span in spans]
        looped = [label(model, "body", head) for head in heads if head in self._dimensions.looped]
        fixed_reductions = [
            name for name in geared if has_fixed_reduction(self._source.main.root, name)
        ]
        uncopied = [
            file.name for file, content in self._assets.originals.items() if content is None
        ]
        omissions = [
            (
                "These joints have no top torque (--body.servo.torque), so their motors stay",
                without_torque,
            ),
            (
                "These joints have no top speed (--body.servo.speed), so their gears stay",
                without_speed,
            ),
            ("These links are in a loop or under a tendon, so their lengths stay", looped),
            (
                "These joints' <transmission> has no reduction of their own, so adjust it by hand",
                fixed_reductions,
            ),
            ("These files cannot be read as a mesh or an image, so they are not copied", uncopied),
        ]
        return [f"{text}: {listed(names)}." for text, names in omissions if names]


def _with_types_of(values: Candidate, numbers: list[float]) -> list[Value]:
    """Return the numbers, but for the places where `values` has a type of motor."""
    pairs = zip(values, numbers, strict=True)
    return [value if isinstance(value, MotorType) else number for value, number in pairs]
