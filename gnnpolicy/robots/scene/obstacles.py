"""What a scene holds besides the ground, and a place to start that is clear of it."""

from itertools import product

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.robots.legs.geometry import hull_of
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor

_FLUSH = 1e-4  # m, within which a surface is at the floor's height
_UPRIGHT = 1 - 1e-9
# As shares of a leg's length:
_OVERLAP = 0.02  # from which a robot is inside something
_ROOM = 0.5  # that a new place has on every side
_DISTANCES = np.arange(0.5, 30, 0.5)
_ANGLES = np.radians([0, 45, -45, 90, -90, 135, -135, 180])
_AROUND = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros(len(_ANGLES))])


def scenery(model: mujoco.MjModel, robot: Robot) -> np.ndarray:
    """Return the geoms that the robot can touch, other than its own."""
    is_touchable = floor.touchable(model, floor.solid_geoms(model, robot))
    return np.flatnonzero(is_touchable & ~np.isin(model.geom_bodyid, robot.bodies))


def _supports(model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, level: float) -> list[int]:
    """Return the fixed geoms whose surface is at the floor's height under the robot's middle."""
    start = np.append(data.subtree_com[robot.root_body, :2] + _FLUSH, level + 10 * _FLUSH)
    return [
        geom
        for geom in scenery(model, robot).tolist()
        if model.body_treeid[model.geom_bodyid[geom]] < 0
        and abs(floor.hit(model, data, geom, start, floor.DOWN) - level) < 2 * _FLUSH
    ]


def level_ground(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, level: float
) -> int | None:
    """Return the geom that the robot stands on, unless that is a slope or a height field."""
    ground = _supports(model, robot, data, level)
    return ground[0] if ground and all(_is_level(model, data, geom) for geom in ground) else None


def _is_level(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> bool:
    """Whether a geom is an upright plane or box."""
    is_flat = model.geom_type[geom] in (mjtGeom.mjGEOM_PLANE.value, mjtGeom.mjGEOM_BOX.value)
    return bool(is_flat and data.geom_xmat[geom, -1] > _UPRIGHT)


def find_obstacles(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, level: float
) -> list[int]:
    """Return the geoms that rise above the floor at `level`, but for the ground under the robot."""
    ground = _supports(model, robot, data, level)
    return [
        geom
        for geom in scenery(model, robot).tolist()
        if geom not in ground and _highest_point(model, data, geom) > level + _FLUSH
    ]


def _highest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    height = float(data.geom_xpos[geom, 2])
    if model.geom_type[geom] == mjtGeom.mjGEOM_PLANE:
        return height if _is_level(model, data, geom) else np.inf
    if model.geom_type[geom] == mjtGeom.mjGEOM_HFIELD:
        return height + float(model.hfield_size[model.geom_dataid[geom], 2])
    hull = hull_of(model, [geom])
    return float((hull.centres(data)[:, 2] + hull.radii).max())


class Clearing:
    """Finds where a robot with a free root is clear of the fixed obstacles.

    `level` is the floor's height, and `length` that of a leg, in metres.
    """

    def __init__(
        self, model: mujoco.MjModel, robot: Robot, pose: mujoco.MjData, level: float, length: float
    ) -> None:
        self._model = model
        self._robot = robot
        self._pose = pose
        self._level = level
        self._length = length
        self._data = mujoco.MjData(model)
        self._root, _ = floor.travel(model, robot, pose)
        self._in_robot = np.isin(model.geom_bodyid, robot.bodies)
        self._is_obstacle = np.zeros(model.ngeom, bool)
        self._is_obstacle[find_obstacles(model, robot, pose, level)] = True
        self._is_obstacle &= model.body_treeid[model.geom_bodyid] < 0

    def moved(self, shift: np.ndarray) -> np.ndarray:
        """Return the qpos of the pose, shifted in the world."""
        qpos = self._pose.qpos.copy()
        qpos[self._root] += shift
        return qpos

    def inside(self, shift: np.ndarray) -> list[int]:
        """Return the obstacles that the shifted robot is inside."""
        if not self._is_obstacle.any():
            return []
        data = self._data
        data.qpos[:] = self.moved(shift)
        mujoco.mj_fwdPosition(self._model, data)
        is_deep = data.contact.dist < -_OVERLAP * self._length
        pairs = data.contact.geom[is_deep & (data.contact.geom >= 0).all(axis=1)]
        touched = pairs[self._in_robot[pairs].any(axis=1)].ravel()
        return np.unique(touched[self._is_obstacle[touched]]).tolist()

    def nearest(self) -> np.ndarray | None:
        """Return the shortest level shift that leaves room all round, on the same floor."""
        for distance, direction in product(_DISTANCES * self._length, _AROUND):
            shift = distance * direction
            nearby = [shift, *(shift + _ROOM * self._length * _AROUND)]
            if any(map(self.inside, nearby)):
                continue
            data = floor.posed(self._model, self.moved(shift))
            height = floor.floor_height(self._model, self._robot, data)
            if height is not None and abs(height - self._level) < _OVERLAP * self._length:
                return shift
        return None
