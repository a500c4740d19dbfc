"""How large a robot may be. Past these, loading stops at once."""

from gnnpolicy.errors import Error

MAX_FILE_BYTES = 20_000_000
MAX_MESH_BYTES = 200_000_000
MAX_ARCHIVE_BYTES = 2_000_000_000
MAX_FILES = 1000
"""That one robot file includes or attaches."""
MAX_FILE_DEPTH = 50
MAX_XACRO_ELEMENTS = 100_000
MAX_XACRO_SECONDS = 20
MAX_XACRO_MEMORY = 1_000_000_000
MAX_REPLICATION = 25_000_000
"""The counts of `<replicate>` times the parts: MuJoCo goes through all parts for each copy."""
MAX_JOINTS = 2000
MAX_BODIES = 20_000
"""In one range of names."""
MAX_PARTS = 50_000
"""Bodies, geoms and sites together."""
MAX_DEPTH = 1010
"""Bodies inside one another, and elements inside one another in a file."""
MAX_STORED_DEPTH = 490
"""The same for a body to train on: a run stores it as MJCF, of which MuJoCo reads 500 levels."""


def check(count: float, limit: int, what: str) -> None:
    """Refuse a count past its limit."""
    if count > limit:
        raise Error(f"It has {count:,.0f} {what}, and the limit is {limit:,}. Simplify the model.")
