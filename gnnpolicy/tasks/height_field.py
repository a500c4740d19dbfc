"""Read a user's height field."""

from pathlib import Path

import mujoco
import numpy as np

from gnnpolicy.config.task import TerrainConfig
from gnnpolicy.errors import Error

MOST_CELLS = 2049**2


def read_heights(config: TerrainConfig) -> np.ndarray:
    """Return heights in metres, `[rows, columns]`. Rows go along +y, and columns along +x."""
    path = Path(config.file).expanduser()
    picture = path.suffix.lower() == ".png"
    if not picture and path.suffix.lower() != ".npy":
        raise Error(f"task.terrain.file must be a .npy or a .png, and {path} is neither.")
    if not path.is_file():
        raise Error(f"There is no file {path}. Correct task.terrain.file, or set it to ''.")
    if not config.width:
        raise Error(f"Say how wide {path.name} is, in metres, with task.terrain.width.")
    if picture != bool(config.height):
        raise Error(
            "A .png needs task.terrain.height, in metres. A .npy holds metres, and takes none."
        )
    try:
        heights = config.height * _read_picture(path) if picture else np.load(path, mmap_mode="r")
        sound = heights.ndim == 2 and min(heights.shape) > 1 and heights.dtype.kind in "fiu"
    except (ValueError, OSError, EOFError, AttributeError) as error:
        raise Error(f"Cannot read {path}: {' '.join(str(error).split())} Save it again.") from error
    if heights.size > MOST_CELLS:
        raise Error(f"{path} has {heights.size:,} cells. Shrink it to {MOST_CELLS:,} or fewer.")
    if not sound or not np.isfinite(heights).all():
        raise Error(f"{path} must hold a table of finite numbers, at least 2 by 2.")
    return np.array(heights, dtype=float)


def _read_picture(path: Path) -> np.ndarray:
    """Return a picture's greys, from 0 to 1, with its top row last."""
    xml = '<mujoco><asset><hfield file="field.png" size="1 1 1 1"/></asset></mujoco>'
    model = mujoco.MjModel.from_xml_string(xml, {"field.png": path.read_bytes()})
    return model.hfield_data.reshape(model.hfield_nrow[0], -1).copy()
