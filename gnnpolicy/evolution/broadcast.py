"""Sending genomes and results between a search's ranks, as JSON."""

import json
from collections.abc import Iterable
from typing import Any

from gnnpolicy.rl.distributed import ProcessGroup


def broadcast_json(pg: ProcessGroup, value: object) -> Any:
    """Return rank 0's value on every rank, rank 0 included, as JSON reads it back."""
    content = json.dumps(value).encode()
    if pg.size > 1:
        content = pg.broadcast(content)
    return json.loads(content)


def all_gather_json(pg: ProcessGroup, items: Iterable[object]) -> list[Any]:
    """Return the items of all ranks on every rank, in the order of the ranks."""
    parts = pg.gather(json.dumps(list(items)).encode())
    return broadcast_json(pg, [item for part in parts for item in json.loads(part)])
