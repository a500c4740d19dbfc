"""What the tests of design parameters share."""

import struct
import tomllib
import zlib
from pathlib import Path

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.robots.design.design import Design


def _chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + zlib.crc32(kind + content).to_bytes(4)


PNG = (  # two by two black pixels
    b"\x89PNG\r\n\x1a\n"
    + _chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 2, 8, 0, 0, 0, 0))
    + _chunk(b"IDAT", zlib.compress(bytes(6)))
    + _chunk(b"IEND", b"")
)


def design_of(robot, toml="", hips=False):
    """Return a design whose front and rear may differ. Its hips stay unless asked, to save time."""
    given = {"search.design.alike": False} | settings.read(tomllib.loads(toml))
    if not hips and "search.design.vary" not in given:
        given = {"search.design.frozen": ("*.hips_*",)} | given
    config = settings.apply(Config(), given)
    return Design(robot, config.body, config.search)


def saved(content, name="robot.urdf"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def values(design, **changes):
    """Return the original's values but for some, whose names have `__` for the dot."""
    wanted = {name.replace("__", "."): value for name, value in changes.items()}
    found = [wanted.pop(one.name, one.was) for one in design.parameters]
    assert not wanted
    return found
