"""A catalogue of motors, from a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.design.motor_types import MotorLaws, MotorType, unit_price_of
from gnnpolicy.robots.design.motors import FASTEST

SHIPPED_NAME = "robstride"
SHIPPED = Path(str(files("gnnpolicy.assets"))) / "motors" / f"{SHIPPED_NAME}.csv"
Catalogue = tuple[MotorType, ...]
"""From the weakest to the strongest."""

_MOST_BYTES = 1_000_000
_SEPARATORS = ",;\t"
_UNITS = {
    "mass": "kg",
    "peak torque": "N m",
    "rated torque": "N m",
    "top speed": "rad/s",
    "motor constant": "N m/sqrt(W)",
    "rotor inertia": "kg m^2",
}
_COLUMNS = ("name", *_UNITS, "price")
_NEEDED = ("name", "mass", "peak torque", "top speed")
_SLIP_FACTOR = 50  # a mass this far from the law's is taken for another unit
_NUMBER = re.compile(r"[0-9.,]*[0-9][.,]?(e[-+]?[0-9]+)?", re.IGNORECASE)
_GROUPED = r"[1-9][0-9]{0,2}(\%s[0-9]{3})+"
"""Digits in threes, with a mark between them."""
_OTHER_MARK = {".": ",", ",": "."}

_Row = dict[str, str]


def read_catalogue_file(source: str) -> bytes:
    """Return the content of the file that `search.design.catalogue` names."""
    path = SHIPPED if source.strip().lower() == SHIPPED_NAME else Path(source).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise Error(
            f"Cannot read the catalogue {source}: {error.strerror}. Give a CSV file, or "
            f"{SHIPPED_NAME} for the one that is shipped."
        ) from error
    if len(content) > _MOST_BYTES:
        raise Error(f"The catalogue {source} is over 1 MB. Keep only the motors that you may buy.")
    return content


def parse_catalogue(content: bytes, source: str) -> Catalogue:
    """Return a CSV's motors. The laws fill in an empty cell. `source` names it in errors."""
    try:
        return _motors(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Error(
            f"The catalogue {source} is not UTF-8 text. Save it again as CSV UTF-8."
        ) from error
    except (Error, csv.Error) as error:
        raise Error(f"In the catalogue {source}: {error}") from error


def _motors(text: str) -> Catalogue:
    rows, separator = _rows(text)
    names = [row["name"] for row in rows]
    if "" in names or len(set(names)) < len(names):
        raise Error("a name is empty, or used twice. Give each motor one of its own.")
    cells = (cell for row in rows for column, cell in row.items() if column != "name")
    decimal_mark = _decimal_mark(cells, separator)
    figures = [_figures(row, decimal_mark) for row in rows]
    motors = list(map(_motor, names, figures))
    priced = [motor for motor, given in zip(motors, figures, strict=True) if "price" in given]
    laws = MotorLaws(unit_price=unit_price_of(priced))
    motors = [
        motor if motor in priced else replace(motor, price=laws.motor(motor.peak_torque).price)
        for motor in motors
    ]
    return tuple(sorted(motors, key=lambda motor: (motor.peak_torque, motor.mass, motor.name)))


def _rows(text: str) -> tuple[list[_Row], str]:
    """Return each motor's cells by column, and the character that separates them."""
    text = re.sub(r"\A\s*sep=.", "", text, flags=re.IGNORECASE)  # a hint to Excel
    first_line = next((line for line in text.splitlines() if re.search(r"\w", line)), "")
    separator = max(_SEPARATORS, key=first_line.count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    lines = [[cell.strip() for cell in cells] for cells in reader]
    header, *body = [cells for cells in lines if any(cells)] or [[]]
    columns = [_column(title) for title in header]
    if missing := [column for column in _NEEDED if column not in columns]:
        raise Error(
            f"there is no column '{missing[0]}'. The first row must name the columns: "
            f"{', '.join(_COLUMNS)}."
        )
    if repeated := [column for column in _COLUMNS if columns.count(column) > 1]:
        raise Error(f"there are two columns '{repeated[0]}'. Keep one.")
    if not body:
        raise Error("there is no motor. Add a row for each, below the columns' names.")
    named_columns = max(index for index, title in enumerate(header) if title) + 1
    rows = []
    for cells in body:
        if any(cells[named_columns:]):
            raise Error(
                f"the row of {cells[0]} has more cells than there are columns. Put a cell that "
                f"holds {separator!r} in quotes."
            )
        row = dict(zip(columns, cells, strict=False))
        rows.append({column: row.get(column, "") for column in _COLUMNS})
    return rows, separator


def _column(title: str) -> str:
    """Return a title without its unit, in lower case. Refuse another unit than ours."""
    words, _, unit = title.replace("[", "(").partition("(")
    column = " ".join(re.split(r"[\s_-]+", words.strip().lower()))
    if unit and column in _UNITS and _letters(unit) != _letters(_UNITS[column]):
        raise Error(f"the column '{title}' must be in {_UNITS[column]}. Convert its numbers.")
    if column not in _COLUMNS and (meant := next(filter(column.startswith, _UNITS), None)):
        raise Error(f"the column '{title}' is not known. Name it '{meant} ({_UNITS[meant]})'.")
    return column


def _letters(unit: str) -> str:
    return re.sub("sqrt|[^a-z]", "", unit.lower())


def _digits(cell: str) -> str:
    """Return a cell without spaces, apostrophes and signs of currency."""
    return re.sub(r"[\s'\u2019$€£¥]", "", cell)


def _decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """Return the mark that the numbers show to be the decimal one, or None if none shows it."""
    marks = set()
    for cell in filter(_NUMBER.fullmatch, map(_digits, cells)):
        found = re.findall("[.,]", cell)
        if found and not re.fullmatch(_GROUPED % found[-1], cell):
            marks.add(found[-1])
    if len(marks) > 1:
        raise Error("some numbers have a decimal point, and some a comma. Use one of the two.")
    return marks.pop() if marks else {",": "."}.get(separator)


def _figures(row: _Row, decimal_mark: str | None) -> dict[str, float]:
    """Return the numbers of a row that are given."""
    figures = {}
    for column in _COLUMNS[1:]:
        cell = _digits(row[column])
        about = f"the {column} of {row['name']} is '{row[column]}'"
        if not cell and column not in _NEEDED:
            continue
        if not decimal_mark and re.search("[.,]", cell):
            raise Error(f"{about}, whose mark may be for decimals or thousands. Add a decimal.")
        mark = decimal_mark or "."
        whole, _, decimals = cell.partition(mark)
        if re.fullmatch(_GROUPED % _OTHER_MARK[mark], whole):
            whole = whole.replace(_OTHER_MARK[mark], "")
        try:
            figures[column] = float(f"{whole}.{decimals}" if decimals else whole)
        except ValueError:
            figures[column] = 0.0
        if not 0 < figures[column] < float("inf"):
            raise Error(f"{about}. Write a number above 0, without a unit.")
    return figures


def _motor(name: str, figures: dict[str, float]) -> MotorType:
    usual = MotorLaws().motor(figures["peak torque"])
    fields = {column.replace(" ", "_"): figure for column, figure in figures.items()}
    motor = replace(usual, name=name, **fields)
    slips = {
        "its mass is in kg": not 1 / _SLIP_FACTOR < motor.mass / usual.mass < _SLIP_FACTOR,
        f"its top speed is in rad/s, and under {FASTEST:g}": motor.top_speed > FASTEST,
        "its rated torque is at most its peak torque": motor.rated_torque > motor.peak_torque,
    }
    if broken := [rule for rule, is_broken in slips.items() if is_broken]:
        raise Error(f"{name} cannot be right. Check that {listed(broken)}.")
    return motor
