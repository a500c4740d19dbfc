"""A chosen home pose, kept in the robot's own spec so that a stored copy never solves it again."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtObj

from gnnpolicy.errors import Error
from gnnpolicy.robots.legs.orientation import AXES, Axes
from gnnpolicy.robots.robot import Robot

RECORD = "gnnpolicy/home"
"""The name of the keyframe with the pose, and of the `<numeric>` with the rest of a `Record`."""
_RECORD_SIZE = 9  # up and forward as places in `AXES`, the heading, and the signature's six


@dataclass(frozen=True, eq=False)
class Record:
    """What goes with a recorded pose."""

    keyframe: int
    axes: Axes
    heading: float
    """The world direction that the robot faces, in radians."""
    signature: np.ndarray
    """Of the robot that the pose was chosen for."""

    def fits(self, robot: Robot, data: mujoco.MjData) -> bool:
        """Whether a robot in the recorded pose still has the sizes and masses that it had."""
        return np.allclose(self.signature, signature(robot, data), atol=1e-4)


def signature(robot: Robot, data: mujoco.MjData) -> np.ndarray:
    """Return six lengths, some of which move when a robot's sizes or masses change."""
    offsets = data.xipos[robot.bodies] - data.subtree_com[robot.root_body]
    return np.concatenate([offsets.mean(axis=0), np.abs(offsets).mean(axis=0)])


def read_record(model: mujoco.MjModel) -> Record | None:
    """Return a model's record, if it has one."""
    keyframe = mujoco.mj_name2id(model, mjtObj.mjOBJ_KEY, RECORD)
    if keyframe < 0 or mujoco.mj_name2id(model, mjtObj.mjOBJ_NUMERIC, RECORD) < 0:
        return None
    values = model.numeric(RECORD).data
    axis_names = list(AXES)
    if len(values) != _RECORD_SIZE or not np.isin(values[:2], range(len(axis_names))).all():
        raise Error(f"Its <numeric> '{RECORD}' is damaged. Delete it, and the pose is found anew.")
    up, forward, heading, *lengths = values
    axes = Axes(axis_names[int(up)], axis_names[int(forward)])
    return Record(keyframe, axes, heading, np.array(lengths))


def write_record(
    spec: mujoco.MjSpec, model: mujoco.MjModel, qpos: np.ndarray, record: Record
) -> None:
    """Add a pose to a spec, with the controls of `record.keyframe` if that is not -1."""
    erase_record(spec)
    key = spec.add_key(name=RECORD, qpos=qpos)
    if record.keyframe >= 0:
        for name in ("ctrl", "act", "mpos", "mquat"):
            setattr(key, name, getattr(model, f"key_{name}")[record.keyframe])
    axes = [list(AXES).index(name) for name in (record.axes.up, record.axes.forward)]
    values = [*axes, record.heading, *record.signature]
    spec.add_numeric(name=RECORD, data=values, size=len(values))


def erase_record(spec: mujoco.MjSpec) -> bool:
    """Take the record out of a spec, and return whether it had one."""
    elements = [element for element in [*spec.keys, *spec.numerics] if element.name == RECORD]
    for element in elements:
        spec.delete(element)
    return bool(elements)
