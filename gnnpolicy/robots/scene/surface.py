"""`Surface`: the height of a scene's ground under any point."""

import numpy as np
from mujoco import mjtGeom
from scipy.spatial.distance import cdist

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor

SKY = 1e4
"""A height above any ground, in m."""
_UPRIGHT = 1 - 1e-9
"""The least world z of a geom's own z axis, for it to count as level."""
_FURTHEST = 1e6
"""In m. The points of a diverged simulation are brought within it."""


class Surface:
    """The fixed geoms that a robot can stand on.

    Attributes:
        geoms: their ids. There are none if the robot has no floor, or its model states one.
        flat: whether the ground has one height everywhere.
    """

    def __init__(self, body: Body) -> None:
        model = body.model
        self._model = model
        self._data = body.home.data
        self._level = body.level
        self.geoms = np.zeros(0, int)
        if body.stands and floor.stated_floor(model) is None:
            is_fixed = model.body_treeid[model.geom_bodyid] < 0
            is_touchable = floor.touchable(model, floor.solid_geoms(model, body.robot))
            self.geoms = np.flatnonzero(is_fixed & is_touchable)
        is_plane = model.geom_type[self.geoms] == mjtGeom.mjGEOM_PLANE.value
        is_field = model.geom_type[self.geoms] == mjtGeom.mjGEOM_HFIELD.value
        is_upright = self._data.geom_xmat[self.geoms].reshape(-1, 3, 3)[:, 2, 2] > _UPRIGHT
        self.flat = bool((is_plane & is_upright).all())
        self._planes = self.geoms[is_plane]
        self._fields = self.geoms[is_field & is_upright]
        self._solids = np.setdiff1d(self.geoms, [*self._planes, *self._fields])

    def under(self, points: np.ndarray) -> np.ndarray:
        """Return the ground's height under points `[..., 3]`, or the floor's if there is none.

        A solid whose top is above a point, such as a wall or a table, is not its ground.
        """
        shape = points.shape[:-1]
        if self.flat:
            return np.full(shape, self._level)
        points = np.nan_to_num(points.reshape(-1, 3)).clip(-_FURTHEST, _FURTHEST)
        tops = self._top_of_solids(points)
        for geom in self._planes:
            normal = self._data.geom_xmat[geom].reshape(3, 3)[:, 2]
            if normal[2] > floor.FACES_UP:
                clearance = (points - self._data.geom_xpos[geom]) @ normal / normal[2]
                tops = np.maximum(tops, points[:, 2] - clearance)
        for geom in self._fields:
            tops = np.maximum(tops, self._top_of_field(geom, points))
        return np.where(np.isfinite(tops), tops, self._level).reshape(shape)

    def _top_of_field(self, geom: int, points: np.ndarray) -> np.ndarray:
        """Return a level height field's height at points `[n, 3]`, or -inf beyond its edge."""
        model = self._model
        field = model.geom_dataid[geom]
        centre = self._data.geom_xpos[geom]
        counts = np.array([model.hfield_ncol[field], model.hfield_nrow[field]])  # along x and y
        first = model.hfield_adr[field]
        grid = model.hfield_data[first : first + counts.prod()].reshape(counts[::-1])
        half_widths = model.hfield_size[field, :2]
        full_height = model.hfield_size[field, 2]

        local = (points - centre) @ self._data.geom_xmat[geom].reshape(3, 3)
        scaled = local[:, :2] / half_widths  # -1 and 1 are the edges
        in_cells = (scaled.clip(-1, 1) + 1) / 2 * (counts - 1)
        cell = np.minimum(in_cells.astype(int), counts - 2)
        column, row = cell.T
        x, y = (in_cells - cell).T
        # MuJoCo cuts each cell into two triangles, along its rising diagonal. The height is
        # interpolated between that diagonal's ends, and the corner on the point's side of it.
        corner = np.where(y > x, grid[row + 1, column], grid[row, column + 1])
        larger = np.maximum(x, y)
        smaller = np.minimum(x, y)
        elevation = (1 - larger) * grid[row, column] + (larger - smaller) * corner
        elevation += smaller * grid[row + 1, column + 1]
        is_inside = np.abs(scaled).max(axis=1) <= 1
        return np.where(is_inside, centre[2] + elevation * full_height, -np.inf)

    def _top_of_solids(self, points: np.ndarray) -> np.ndarray:
        """Return the height of the highest solid under each of the points `[n, 3]`, or -inf."""
        model = self._model
        data = self._data
        # A ray is cast for each pair of a point and a solid whose bounding circle holds it.
        distances = cdist(points[:, :2], data.geom_xpos[self._solids, :2])
        pair_points, pair_solids = np.nonzero(distances <= model.geom_rbound[self._solids])
        geoms = self._solids[pair_solids]
        starts = points[pair_points]
        is_box = model.geom_type[geoms] == mjtGeom.mjGEOM_BOX.value
        boxes = geoms[is_box]
        heights = np.empty(len(geoms))
        heights[is_box] = _top_of_boxes(
            starts[is_box],
            data.geom_xpos[boxes],
            data.geom_xmat[boxes].reshape(-1, 3, 3),
            model.geom_size[boxes],
        )
        for pair in np.flatnonzero(~is_box):
            heights[pair] = floor.hit(model, data, int(geoms[pair]), starts[pair], floor.DOWN)
        tops = np.full(len(points), -np.inf)
        np.maximum.at(tops, pair_points, heights)
        return tops


def _top_of_boxes(
    points: np.ndarray, centres: np.ndarray, rotations: np.ndarray, half_sizes: np.ndarray
) -> np.ndarray:
    """Return the height at which a ray down from each point enters its box, or -inf.

    In a box's frame, the ray is inside it from where it has entered the slabs between all three
    pairs of faces, until it leaves the first. `rotations` is `[n, 3, 3]`, and the rest `[n, 3]`.
    """
    starts = np.einsum("nij,ni->nj", rotations, points - centres)
    directions = -rotations[:, 2]
    directions = np.where(np.abs(directions) < 1e-12, 1e-12, directions)
    to_faces = (np.stack([-half_sizes, half_sizes]) - starts) / directions
    to_entry = to_faces.min(axis=0).max(axis=1)
    to_exit = to_faces.max(axis=0).min(axis=1)
    return np.where((to_entry >= 0) & (to_entry <= to_exit), points[:, 2] - to_entry, -np.inf)
