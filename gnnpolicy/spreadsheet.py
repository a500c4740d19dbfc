"""CSV text for a spreadsheet, in which the user's names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

Cell = str | float | None

# Spreadsheets for East Asian languages take the full-width signs as well.
_FORMULA = r"(?=\s*[-=+@\uff0d\uff1d\uff0b\uff20])"


def as_csv(rows: Iterable[Sequence[Cell]]) -> str:
    """Return rows with every text in quotes, and an apostrophe before what looks like a formula."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell, column) for column, cell in enumerate(row)] for row in rows)
    text = file.getvalue()
    # Excel reads UTF-8 only after a byte order mark. Plain ASCII needs none.
    return text if text.isascii() else "\ufeff" + text


def _inert(cell: Cell, column: int) -> Cell:
    """Put an apostrophe wherever a spreadsheet could take a text for the start of a formula."""
    if not isinstance(cell, str):
        return cell
    # A spreadsheet that splits lines at semicolons or tabs heeds only the first column's quotes.
    starts = r"(?:^|(?<=[;\t\r\n]))" if column else "^"
    return re.sub(starts + _FORMULA, "'", cell)
