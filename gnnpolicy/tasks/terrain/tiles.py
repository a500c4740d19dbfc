"""Rough ground, slopes and stairs, added to a robot's scene.

They are square tiles, with a row for each kind, which grow harder along +x. They lie well to the
side of the robot's home, where the floor stays flat. Sizes are in the root's standing height h.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from mujoco import MjsGeom, mjtGeom

from gnnpolicy.config.task import TOP_LEVEL, TerrainConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.loading import build
from gnnpolicy.robots.scene.surface import Surface
from gnnpolicy.tasks.terrain.height_field import read_heights

LEVELS = TOP_LEVEL + 1
_TILE = 14.0  # its width
_PLATFORM = 2.0  # the width of a pyramid's top
_STEPS = 5
_CELL = 0.5  # of a height field
_AWAY = 30.0  # from home to the first tile
_SUNK = 0.02  # a field's flat parts lie this far under the floor, or feet would touch both
FLOOR_PROPERTIES = ("condim", "friction", "solref", "solimp", "margin", "gap", "adhesion")
# In turn, or from above one stair could not be told from the next.
_GEOM_PREFIX = "gnnpolicy/terrain-"
_COLOURS = (0.62, 0.58, 0.5, 1.0), (0.5, 0.46, 0.39, 1.0)


class Terrain(NamedTuple):
    """Where episodes may start."""

    centres: np.ndarray
    """Of the tiles, `[levels, kinds, 2]`, in m. The last level is the hardest."""
    reach: np.ndarray
    """How far a start may be from a centre, along x and y."""
    relief: float = 0.0
    """Of a user's height field: its highest point over its lowest, in m."""
    starts: np.ndarray | None = None
    """In place of random ones, each simulation's x, y and turn from home, `[sims, 3]`."""


def is_on(config: TerrainConfig) -> bool:
    """Whether the settings ask for any terrain."""
    return config.kind != "flat" or bool(config.file)


def lay_terrain(
    body: Body, config: TerrainConfig, sized_for: Body | None = None
) -> tuple[Body, Terrain]:
    """Return a body whose scene has the terrain, and where that is. It may fit another body."""
    if body.robot.root != "free" or not body.stands or body.source is None:
        raise Error(
            f"Terrain needs the file of a robot that moves freely on a floor, and {body.name} "
            "is not that. Leave task.terrain out."
        )
    if config.file and config.kind != "flat":
        raise Error("Give task.terrain.file or task.terrain.kind, and not both.")
    surface = Surface(body)
    if config.kind == "scene":
        return body, _scene_ground(body, surface)
    if not surface.flat or not len(surface.geoms):
        raise Error(
            f"Terrain is laid on a level plane, and {body.name} has other ground. "
            "Use --task.terrain.kind scene, or give the robot's file without its scene."
        )
    floor = int(surface.geoms[body.home.data.geom_xpos[surface.geoms, 2].argmax()])
    site = Site(body, floor, sized_for or body)
    terrain = _from_file(site, config) if config.file else _generated(site, config)
    return replace(build(site.spec, body.origin, body.config), notes=body.notes), terrain


class Site:
    """A copy of a body's spec, to which ground is added that feels like its floor."""

    def __init__(self, body: Body, floor: int, sized_for: Body) -> None:
        self.spec = editable(body)
        self.h = sized_for.height
        self._level = body.level
        distance = _AWAY * max(self.h, sized_for.size)
        self.corner = sized_for.nodes[0].com[:2] + np.array([0, distance])
        self._floor = self.spec.geoms[floor]
        # An earlier site may have added to this body, and no name may repeat.
        self._count = sum(geom.name.startswith(_GEOM_PREFIX) for geom in self.spec.geoms)
        name = self._floor.name
        self._pairs = [pair for pair in self.spec.pairs if name in (pair.geomname1, pair.geomname2)]

    def add_plane(self) -> None:
        """Add an endless plane at the floor's height."""
        self._add(np.zeros(2), 0.0, type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])

    def add_block(self, centre: np.ndarray, half_width: float, top: float) -> None:
        size = [half_width, half_width, top]
        self._add(centre, 0.0, type=mjtGeom.mjGEOM_BOX, size=size)

    def add_box(
        self, centre: np.ndarray, height: float, half_sizes: list[float], heading: float
    ) -> None:
        """Add a box whose middle is `height` above the floor, turned about the vertical."""
        box = self._add(centre, height, type=mjtGeom.mjGEOM_BOX, size=half_sizes)
        box.quat = [np.cos(heading / 2), 0, 0, np.sin(heading / 2)]

    def add_field(self, centre: np.ndarray, width: float, heights: np.ndarray) -> None:
        """Add heights `[rows, columns]` above the floor, on square cells."""
        rows, columns = heights.shape
        name = f"gnnpolicy/field-{self._count}"
        size = [width / 2, width / 2 * (rows - 1) / (columns - 1), np.ptp(heights) or 1e-6, self.h]
        self.spec.add_hfield(
            name=name, size=size, nrow=rows, ncol=columns, userdata=heights.ravel()
        )
        self._add(centre, heights.min(), type=mjtGeom.mjGEOM_HFIELD, hfieldname=name)

    def _add(self, centre: np.ndarray, base: float, **shape: Any) -> MjsGeom:
        self._count += 1
        geom = self.spec.worldbody.add_geom(name=f"{_GEOM_PREFIX}{self._count}", **shape)
        # The file's own defaults may describe something else, such as a mesh that is only seen.
        geom.pos = [*centre, self._level + base]
        geom.quat = [1, 0, 0, 0]
        geom.fromto = [np.nan] * 6
        geom.group = 0
        geom.meshname = ""
        geom.material = ""
        geom.rgba = _COLOURS[self._count % 2]
        for name in (*FLOOR_PROPERTIES, "contype", "conaffinity", "priority", "surfacevel"):
            setattr(geom, name, getattr(self._floor, name))
        for pair in self._pairs:
            other = pair.geomname2 if pair.geomname1 == self._floor.name else pair.geomname1
            added = self.spec.add_pair(geomname1=geom.name, geomname2=other)
            for name in (*FLOOR_PROPERTIES, "solreffriction"):
                setattr(added, name, getattr(pair, name))
        return geom


def _generated(site: Site, config: TerrainConfig) -> Terrain:
    kinds = ("rough", "stairs", "slopes") if config.kind == "mixed" else (config.kind,)
    h = site.h
    rng = np.random.default_rng(0)
    places = np.stack(np.meshgrid(range(LEVELS), range(len(kinds)), indexing="ij"), axis=-1)
    centres = site.corner + (places + 0.5) * _TILE * h
    axis = np.abs(np.linspace(-_TILE / 2, _TILE / 2, round(_TILE / _CELL) + 1))
    inward = _TILE / 2 - np.maximum(axis, axis[:, None])  # from a tile's edge
    run = (_TILE - _PLATFORM) / 2
    for level, row in np.ndindex(centres.shape[:2]):
        centre = centres[level, row]
        share = (level + 1) / LEVELS
        if kinds[row] == "stairs":
            for step in range(1, _STEPS + 1):
                half_width = _TILE / 2 - step * run / _STEPS
                site.add_block(centre, half_width * h, step * share * config.step * h)
            continue
        if kinds[row] == "slopes":
            heights = np.minimum(inward, run) * np.tan(np.radians(share * config.slope))
        else:
            heights = rng.uniform(0, share * config.roughness, inward.shape) * (inward > 0)
        site.add_field(centre, _TILE * h, (heights - _SUNK) * h)
    return Terrain(centres, np.full(2, 0.4 * _TILE * h))


def _from_file(site: Site, config: TerrainConfig) -> Terrain:
    """The last level is the field as it is, and the others are flatter copies."""
    heights = read_heights(config) + _SUNK * site.h
    size = config.width * (np.array(heights.shape[::-1]) - 1) / (heights.shape[1] - 1)
    centres = site.corner + size * [[[level + 0.5, 0.5]] for level in range(LEVELS)]
    for level in range(LEVELS):
        site.add_field(centres[level, 0], config.width, heights * (level + 1) / LEVELS)
    return Terrain(centres, size / 4, float(np.ptp(heights)))


def _scene_ground(body: Body, surface: Surface) -> Terrain:
    """The middle of the scene's height fields, or without any, the ground near home."""
    model = body.model
    data = body.home.data
    fields = surface.geoms[model.geom_type[surface.geoms] == mjtGeom.mjGEOM_HFIELD.value]
    if not len(fields):
        return Terrain(body.nodes[0].com[None, None, :2], np.full(2, _TILE * body.height))
    reach = model.hfield_size[model.geom_dataid[fields], :2].min() / 2
    return Terrain(data.geom_xpos[None, fields, :2], np.full(2, reach))
