"""The variations of a user's robot: spaces that also know the original, and what has changed."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.search import SearchConfig
from gnnpolicy.errors import Error
from gnnpolicy.evolution.spaces.robot import LinkGenome, RobotSpace
from gnnpolicy.evolution.spaces.robot_designs import Change, RobotDesigns, few_types
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.bill import Bill
from gnnpolicy.robots.design.catalogue import Catalogue
from gnnpolicy.robots.design.design import Design
from gnnpolicy.robots.design.dimensions import Value
from gnnpolicy.robots.design.motor_types import MotorType
from gnnpolicy.robots.design.parameters import Parameter
from gnnpolicy.robots.robot import label

Values = dict[str, float | str]
_FORMATS = ("xacro", "urdf", "xml")
_NEAR_A_BOUND = 0.02  # of a parameter's range


class DesignSpace(RobotDesigns):
    """A legged robot's named parameters. A genome has each one's value, or its motor's name."""

    def __init__(self, design: Design, name: str) -> None:
        """`name` is that of the body that the design was made from."""
        self._design = design
        self._name = name
        self.notes = design.notes
        self.original = self._named(design.original.tolist())
        nearest_allowed = np.array(design.within_budget(design.original))
        self.original_is_allowed = np.allclose(nearest_allowed, design.original)
        low = np.array([parameter.low for parameter in design.parameters])
        high = np.array([parameter.high for parameter in design.parameters])
        self._is_logarithmic = low > 0
        """A parameter that is always positive is searched by its logarithm."""
        self._low = self._to_search_scale(low)
        self._high = self._to_search_scale(high)
        self._motors = {motor.name: motor for motor in design.catalogue}
        self._choices = {
            index: _choices(parameter, design.catalogue)
            for index, parameter in enumerate(design.parameters)
            if parameter.is_motor and design.catalogue
        }
        """For each motor's parameter, the places in the catalogue that it may take."""
        self.genome(np.zeros(len(low)))  # refuses a catalogue that the budgets cannot hold

    def _named(self, values: Iterable[Value]) -> Values:
        return {
            parameter.name: value.name if isinstance(value, MotorType) else value
            for parameter, value in zip(self._design.parameters, values, strict=True)
        }

    def _values(self, genome: Values) -> list[Value]:
        """A stored genome may lack a parameter that the robot has gained, which then stays."""
        genes = [genome.get(parameter.name, parameter.was) for parameter in self._design.parameters]
        return [self._motors[gene] if isinstance(gene, str) else gene for gene in genes]

    def _to_search_scale(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._is_logarithmic, np.log(np.maximum(values, 1e-12)), values)

    def point(self, genome: Values) -> np.ndarray:
        """Return where a genome lies between its bounds, `[parameters]`, from 0 to 1.

        Each of a parameter's motors has an equal part of that range, and lies in its middle.
        """
        values = self._values(genome)
        span = np.maximum(self._high - self._low, 1e-12)
        point = (self._to_search_scale(np.array(list(map(float, values)))) - self._low) / span
        for index, places in self._choices.items():
            choices = [self._design.catalogue[place] for place in places]
            misfits = [
                (abs(np.log(motor.peak_torque / float(values[index]))), motor != values[index])
                for motor in choices
            ]
            point[index] = (misfits.index(min(misfits)) + 0.5) / len(choices)
        return point

    def genome(self, point: np.ndarray) -> Values:
        """Return the nearest genome within the bounds and the budgets."""
        point = point.clip(0, 1)
        numbers = self._low + point * (self._high - self._low)
        numbers[self._is_logarithmic] = np.exp(numbers[self._is_logarithmic])
        values: list[Value] = numbers.tolist()
        places = {
            index: choices[min(int(point[index] * len(choices)), len(choices) - 1)]
            for index, choices in self._choices.items()
        }
        while True:
            for index, place in zip(places, few_types(list(places.values())), strict=True):
                is_allowed = place in self._choices[index]
                values[index] = self._design.catalogue[place if is_allowed else places[index]]
            try:
                return self._named(self._design.within_budget(values))
            except Error:
                # The links cannot shrink enough, so the strongest motor gives way to a weaker.
                reducible = [index for index in places if places[index] > self._choices[index][0]]
                if not reducible:
                    raise
                places[max(reducible, key=places.__getitem__)] -= 1

    def sample(self, rng: Generator) -> Values:
        return self.genome(rng.random(len(self.original)))

    def build(self, genome: Values) -> Body:
        try:
            return self._design.build(self._values(genome))
        except Error as error:  # the reason is stored, and the file may be a temporary copy
            raise Error(str(error).replace(self._name, Path(self._name).name)) from error

    def bill(self, genome: Values, body: Body) -> Bill:
        """Joints outside the legs keep their motors."""
        return {**super().bill(genome, body), **self._design.bill(self._values(genome))}

    def changes(self, genome: Values) -> list[dict[str, Any]]:
        return self._design.changes(self._values(genome))

    def separate_changes(self, genome: Values) -> list[Change]:
        changes = []
        parameters = self._design.parameters
        for index, (parameter, share) in enumerate(
            zip(parameters, self.point(genome), strict=True)
        ):
            now = genome.get(parameter.name, parameter.was)
            if now == parameter.was:
                continue
            nearness = _NEAR_A_BOUND
            if index in self._choices:
                nearness = 1 / len(self._choices[index])
            bound = "lowest" if share < nearness else "highest" if share > 1 - nearness else None
            parts = len(parameter.members)
            changes.append(Change(parameter.name, parts, parameter.was, now, parameter.unit, bound))
        return changes

    def keeps_budgets(self, genome: Values) -> bool:
        values = self._values(genome)
        is_bounded = all(
            isinstance(value, MotorType) or parameter.allows(value)
            for parameter, value in zip(self._design.parameters, values, strict=True)
        )
        return is_bounded and self._design.keeps_budgets(values)

    def file_name(self, stored: Path) -> str:
        return _plain_stem(self._name) + self._design.suffix

    def write(self, genome: Values, stored: Path, file: Path) -> None:
        """Write the user's own file with other numbers, and its meshes beside it."""
        self._design.write(self._values(genome), file)


def _choices(parameter: Parameter, catalogue: Catalogue) -> range:
    """Return the places of the motors within a parameter's bounds, or else of the nearest one."""
    places = [place for place, motor in enumerate(catalogue) if parameter.allows(motor.peak_torque)]
    if not places:
        torques = np.array([motor.peak_torque for motor in catalogue])
        places = [int(np.abs(np.log(torques / np.sqrt(parameter.low * parameter.high))).argmin())]
    return range(places[0], places[-1] + 1)


class LimbSpace(RobotSpace, RobotDesigns):
    """For a robot without legs, or one whose limbs may come and go."""

    def __init__(self, body: Body, config: SearchConfig) -> None:
        super().__init__(body, config)
        self.original = self.design
        self.original_is_allowed = min(config.mass_budget, config.motor_budget) >= 1

    @staticmethod
    def suits(body: Body, config: SearchConfig) -> bool:
        """Whether a robot is searched in this space, and not by named parameters."""
        return not body.legs or config.topology == "free"

    def changes(self, genome: LinkGenome) -> list[dict[str, Any]]:
        """Return how a body differs from the original. A link stands for its mirror image too."""

        def change(link: int, quantity: str, now: float, unit: str) -> dict[str, Any]:
            link_name = label(self._body.model, "body", link)
            return {"name": f"{link_name}.{quantity}", "was": 1, "now": now, "unit": unit}

        changes = [
            change(int(link), gene, float(np.exp(log_factor)), "times")
            for link, genes in genome["links"].items()
            for gene, log_factor in genes.items()
            if log_factor
        ]
        copied = [link for link, _ in genome["copied"]]
        for link in sorted({*copied, *genome["removed"]}):
            kept = 0 if link in genome["removed"] else 1
            changes.append(change(link, "count", kept + copied.count(link), ""))
        return changes

    def file_name(self, stored: Path) -> str:
        return _plain_stem(self._body.name) + stored.suffix

    def write(self, genome: LinkGenome, stored: Path, file: Path) -> None:
        """Copy the stored body: the user's file has no numbers that would say this."""
        shutil.copy(stored, file)


def _plain_stem(name: str) -> str:
    """Return a robot file's name without its format's suffixes: `dog` for `dog.urdf.xacro`."""
    first, *others = Path(name).stem.split(".")
    return ".".join([first, *(part for part in others if part.lower() not in _FORMATS)])


def pack(space: DesignSpace) -> bytes:
    """Return the original's files as a zip, so that a run outlives them."""
    buffer = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(buffer, "w") as zip_file:
        name = space.file_name(Path())
        space.write(space.original, Path(), Path(folder, name))
        zip_file.comment = name.encode()
        for file in filter(Path.is_file, sorted(Path(folder).rglob("*"))):
            zip_file.writestr(file.relative_to(folder).as_posix(), file.read_bytes())
    return buffer.getvalue()


def unpack(
    archive: bytes, folder: Path, body: BodyConfig, search: SearchConfig, catalogue: Catalogue
) -> DesignSpace:
    """Return the space of what `pack` gave. `folder` must last as long as the space is used."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as zip_file:
            zip_file.extractall(folder)
            file = folder / Path(zip_file.comment.decode()).name
    except zipfile.BadZipFile as error:
        raise ValueError(str(error)) from error
    # The archive is stored by a run, so its main file must not get a name that has it expanded.
    suffix = ".urdf" if file.suffix.lower() == ".urdf" else ".xml"
    plain = file.replace(folder / (_plain_stem(file.name) + suffix))
    return DesignSpace(Design(plain, body, search, catalogue), str(plain))
