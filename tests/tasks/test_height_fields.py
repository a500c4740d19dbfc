"""A user's height field is read at its full depth, or refused with the cause."""

import time
from pathlib import Path

import numpy as np
import png
import pytest
from support import DEMO, task_for

from gnnpolicy import Error, load_body
from gnnpolicy.config.task import TerrainConfig
from gnnpolicy.tasks.plausibility import implausible_settings
from gnnpolicy.tasks.terrain.height_field import read_heights

RAMP = np.tile(np.arange(64), (4, 1))
NONE = np.zeros_like(RAMP)


def picture(mode, *planes):
    png.from_array(np.stack(planes, axis=-1).reshape(4, -1).tolist(), mode).save("map.png")
    return read_heights(TerrainConfig(file="map.png", width=4, height=0.63))


@pytest.mark.parametrize(
    ("mode", "planes"),
    [
        ("L;16", [RAMP]),
        ("L;16", [1000 + 3 * RAMP]),
        ("LA", [RAMP, 255 - RAMP]),
        ("RGB", [NONE, RAMP, NONE]),
        ("RGB", [255 - RAMP, RAMP, RAMP]),
        ("RGB;16", [RAMP, RAMP, RAMP]),
        ("RGBA;16", [NONE, NONE, RAMP, NONE + 9]),
    ],
)
def test_a_ramp_that_grows_lighter_rises_by_a_centimetre_a_cell(mode, planes):
    assert picture(mode, *planes) == pytest.approx(RAMP / 100)


def test_a_flat_picture_is_refused():
    with pytest.raises(Error, match="would be flat"):
        picture("RGBA", NONE, NONE, NONE, RAMP)


def test_a_huge_picture_is_refused_from_its_header():
    header = (16000).to_bytes(4) * 2 + bytes([8, 0, 0, 0, 0])
    with Path("huge.png").open("wb") as file:
        png.write_chunks(file, [(b"IHDR", header), (b"IDAT", b"never read"), (b"IEND", b"")])
    began = time.monotonic()
    with pytest.raises(Error, match="256,000,000 cells"):
        read_heights(TerrainConfig(file="huge.png", width=4, height=1))
    assert time.monotonic() - began < 2


@pytest.mark.parametrize("save", [np.savez, np.savetxt])
def test_another_format_under_the_name_npy_is_named(save):
    with Path("table.npy").open("wb") as file:
        save(file, RAMP)
    with pytest.raises(Error, match=r"Save the heights with numpy\.save"):
        read_heights(TerrainConfig(file="table.npy", width=4))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"task.payload": 2000}, "in kg"),
        ({"task.commands.vx": [0, 50]}, "in m/s"),
        ({"task.max_turn": 90}, "in rad/s"),
        ({"task.latency": 0.5}, "in seconds"),
        ({"task.terrain.file": "gaps.npy", "task.terrain.width": 4}, "-9999"),
        ({"task.terrain.file": "mm.npy", "task.terrain.width": 4}, "in metres"),
        ({"task.terrain.file": "m.npy", "task.terrain.width": 4, "task.payload": 2}, None),
    ],
)
def test_a_slip_of_the_unit_is_noted(config, words):
    np.save("gaps.npy", np.where(RAMP == 9, -9999, RAMP / 1000))
    np.save("mm.npy", RAMP)
    np.save("m.npy", RAMP / 1000)
    doubts = implausible_settings(task_for(DEMO, "walk", config))
    assert [words in doubt for doubt in doubts] == ([True] if words else [])


def test_terrain_sticks_as_the_floor_does():
    spec = load_body(DEMO).source
    [floor] = spec.worldbody.geoms
    floor.adhesion = 0.25
    model = task_for(spec, "walk", {"task.terrain.kind": "stairs"}).body.model
    tile = model.geom("gnnpolicy/terrain-1").id
    assert model.geom_adhesion[tile] == 0.25
