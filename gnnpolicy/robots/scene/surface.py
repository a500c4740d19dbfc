"""`Surface`: the height of a scene's ground under any point."""

import numpy as np
from mujoco import mjtGeom
from scipy.spatial.distance import cdist

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legacy import is_legacy
from gnnpolicy.robots.scene import floor as ground

_PLANE, _BOX, _HFIELD = (
    mjtGeom.__members__[f"mjGEOM_{x}"].value for x in ("PLANE", "BOX", "HFIELD")
)
_UPRIGHT = 1 - 1e-9
SKY = 1e4
"""A height above any ground, in m."""


class Surface:
    """The fixed geoms that a robot can stand on."""

    def __init__(self, body: Body) -> None:
        self._model, self._data, self._level = body.model, body.home.data, body.level
        model, self.geoms = body.model, np.zeros(0, int)
        if body.stands and not is_legacy(model):  # the first release's runs knew one height
            fixed = model.body_treeid[model.geom_bodyid] < 0
            solid = ground.solid_geoms(model, body.robot)
            self.geoms = np.flatnonzero(fixed & ground.touchable(model, solid))
        kinds, upright = model.geom_type[self.geoms], self._data.geom_xmat[self.geoms, 8] > _UPRIGHT
        self.flat = bool(((kinds == _PLANE) & upright).all())
        self._planes = self.geoms[kinds == _PLANE]
        self._fields = self.geoms[(kinds == _HFIELD) & upright]
        self._solids = np.setdiff1d(self.geoms, [*self._planes, *self._fields])

    def under(self, points: np.ndarray) -> np.ndarray:
        """Return the ground's height under points `[..., 3]`, or the floor's if there is none.

        A solid whose top is above a point, such as a wall or a table, is not its ground.
        """
        if self.flat:
            return np.full(points.shape[:-1], self._level)
        rows = np.nan_to_num(points.reshape(-1, 3)).clip(-1e6, 1e6)
        tops = self._of_solids(rows)
        for geom in self._planes:
            normal = self._data.geom_xmat[geom, 2::3]
            if normal[2] > 0.5:
                depth = (rows - self._data.geom_xpos[geom]) @ normal / normal[2]
                tops = np.maximum(tops, rows[:, 2] - depth)
        for geom in self._fields:
            tops = np.maximum(tops, self._of_field(geom, rows))
        return np.where(np.isfinite(tops), tops, self._level).reshape(points.shape[:-1])

    def _of_field(self, geom: int, points: np.ndarray) -> np.ndarray:
        model, field, centre = (
            self._model,
            self._model.geom_dataid[geom],
            self._data.geom_xpos[geom],
        )
        shape = np.array([model.hfield_ncol[field], model.hfield_nrow[field]])
        grid = model.hfield_data[model.hfield_adr[field] :][: shape.prod()].reshape(shape[::-1])
        local = (points - centre) @ self._data.geom_xmat[geom].reshape(3, 3)
        share = local[:, :2] / model.hfield_size[field, :2]
        place = (share.clip(-1, 1) + 1) / 2 * (shape - 1)
        cell = np.minimum(place.astype(int), shape - 2)
        (column, row), (x, y) = cell.T, (place - cell).T
        # MuJoCo cuts each cell into two triangles, along its rising diagonal.
        corner = grid[row + (y > x), column + (y <= x)]
        more, less = np.maximum(x, y), np.minimum(x, y)
        level = (1 - more) * grid[row, column] + (more - less) * corner
        level += less * grid[row + 1, column + 1]
        top = centre[2] + level * model.hfield_size[field, 2]
        return np.where(np.abs(share).max(axis=1) <= 1, top, -np.inf)

    def _of_solids(self, points: np.ndarray) -> np.ndarray:
        model, data, tops = self._model, self._data, np.full(len(points), -np.inf)
        apart = cdist(points[:, :2], data.geom_xpos[self._solids, :2])
        near, which = np.nonzero(apart <= model.geom_rbound[self._solids])
        geoms, starts = self._solids[which], points[near]
        boxes, heights = model.geom_type[geoms] == _BOX, np.empty(len(near))
        where = data.geom_xpos[geoms[boxes]], data.geom_xmat[geoms[boxes]].reshape(-1, 3, 3)
        heights[boxes] = _top_of_boxes(starts[boxes], *where, model.geom_size[geoms[boxes]])
        for pair in np.flatnonzero(~boxes):
            heights[pair] = ground.hit(model, data, int(geoms[pair]), starts[pair], ground.DOWN)
        np.maximum.at(tops, near, heights)
        return tops


def _top_of_boxes(
    points: np.ndarray, centres: np.ndarray, rotations: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return the height at which a ray down from each point enters its box, or -inf."""
    local, down = np.einsum("nij,ni->nj", rotations, points - centres), -rotations[:, 2]
    down = np.where(np.abs(down) < 1e-12, 1e-12, down)
    faces = (np.stack([-sizes, sizes]) - local) / down
    enters, leaves = faces.min(axis=0).max(axis=1), faces.max(axis=0).min(axis=1)
    return np.where((enters >= 0) & (enters <= leaves), points[:, 2] - enters, -np.inf)
