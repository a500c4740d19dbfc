"""The look of every table that a command prints."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Column, Table


def make_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int
) -> Table:
    """Return a table whose first `text_columns` are aligned left, and the numbers after right."""
    columns = [
        Column(header, justify="left" if index < text_columns else "right", overflow="fold")
        for index, header in enumerate(headers)
    ]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
    )
    for row in rows:
        table.add_row(*map(str, row))
    return table
