"""Read a user's height field."""

import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import png

from gnnpolicy.config.task import TerrainConfig
from gnnpolicy.errors import Error

MOST_CELLS = 2049**2
_HIGHEST_RELIEF = 1e6  # m
_LUMA = np.array([0.299, 0.587, 0.114])
"""How much red, green and blue each add to a colour's lightness (ITU-R BT.601)."""


def read_heights(config: TerrainConfig) -> np.ndarray:
    """Return heights in metres above the lowest, `[rows, columns]`.

    Rows go along +y, and columns along +x.
    """
    path = Path(config.file).expanduser()
    is_picture = path.suffix.lower() == ".png"
    if not is_picture and path.suffix.lower() != ".npy":
        raise Error(f"task.terrain.file must be a .npy or a .png, and {path} is neither.")
    if not path.is_file():
        raise Error(f"There is no file {path}. Correct task.terrain.file, or set it to ''.")
    if not config.width:
        raise Error(f"Say how wide {path.name} is, in metres, with task.terrain.width.")
    if is_picture != bool(config.height):
        raise Error(
            "A .png needs task.terrain.height, in metres. A .npy holds metres, and takes none."
        )
    heights = _read_picture(path) if is_picture else _read_table(path)
    relief = float(heights.max()) - float(heights.min())
    if not relief:
        raise Error(
            f"{path} is the same everywhere, so the ground would be flat. Give a field with "
            "different heights, or leave task.terrain.file out."
        )
    if relief > _HIGHEST_RELIEF:
        raise Error(
            f"The heights of {path} span {relief:.3g} m. Write them in metres, and fill in any "
            "cells that mark missing data."
        )
    heights = heights - heights.min()
    return heights * config.height / relief if is_picture else heights


def _read_table(path: Path) -> np.ndarray:
    try:
        table = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise Error(
            f"Cannot read {path}: it is not one array of numbers in NumPy's .npy format. "
            "Save the heights with numpy.save, and not with savez or savetxt."
        ) from error
    _check_size(path, table.shape)
    if table.dtype.kind not in "fiu" or not np.isfinite(table).all():
        raise Error(f"{path} must hold finite numbers. Fill in its other cells.")
    return np.array(table, dtype=float)


def _read_picture(path: Path) -> np.ndarray:
    """Return each pixel's lightness, in the file's full depth, with the top row last."""
    content = path.read_bytes()
    try:
        header = png.Reader(bytes=content)
        header.preamble()
        _check_size(path, (header.height, header.width))
        return _lightness(content)
    except (png.Error, zlib.error, EOFError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise Error(f"Cannot read {path}: {cause} Save it again as a PNG.") from error


@lru_cache(maxsize=1)  # every body of a run is put on the same field
def _lightness(content: bytes) -> np.ndarray:
    width, height, rows, layout = png.Reader(bytes=content).asDirect()
    pixels = np.array([np.asarray(row) for row in rows]).reshape(height, width, layout["planes"])
    lightness = pixels[..., 0].astype(float) if layout["greyscale"] else pixels[..., :3] @ _LUMA
    return lightness[::-1]


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or min(shape) < 2:
        raise Error(f"{path} has the shape {list(shape)}. Give a table of at least 2 by 2.")
    if (cells := shape[0] * shape[1]) > MOST_CELLS:
        raise Error(f"{path} has {cells:,} cells. Shrink it to {MOST_CELLS:,} or fewer.")
