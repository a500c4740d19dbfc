"""What never changes about a robot at its task, as numbers that can be stacked over robots.

Each function takes a task. `RobotState.stacked` turns one into a tensor of `[num_envs, ...]`.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.rotors import joint_damping
from gnnpolicy.robots.linkages.mechanism import motor_tangents, position_rates
from gnnpolicy.robots.scene import floor

if TYPE_CHECKING:
    from gnnpolicy.tasks.task import TensorTask


def pad_and_stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack arrays of one rank, padding the end of each axis with zeros."""
    shape = np.max([array.shape for array in arrays], axis=0).astype(int)
    dtype = np.result_type(*{array.dtype for array in arrays})
    stacked = np.zeros((len(arrays), *shape), dtype)
    for row, array in enumerate(arrays):
        stacked[row, ...][tuple(slice(size) for size in array.shape)] = array
    return stacked


def attribute(task: "TensorTask", path: str) -> Any:
    """An attribute of the task, such as `body.mass`."""
    return attrgetter(path)(task)


def root_offset(task: "TensorTask") -> np.ndarray:
    """The root link's centre of mass in its own frame, `[3]`."""
    root = task.body.nodes[0]
    home = task.body.home.data
    return (root.com - home.xpos[root.body]) @ home.xmat[root.body].reshape(3, 3)


def root_axes(task: "TensorTask") -> np.ndarray:
    """Forward, left and up in the root link's own frame, in the columns of `[3, 3]`."""
    home = task.body.home
    return home.data.xmat[task.body.robot.root_body].reshape(3, 3).T @ home.frame


def home_qpos(task: "TensorTask") -> np.ndarray:
    return task.body.home.data.qpos


def push_map(task: "TensorTask") -> np.ndarray:
    """The change of `qvel` for a unit of level velocity of the root, `[nv, 2]`."""
    body = task.body
    model = body.model
    change = np.zeros((model.nv, 2))
    addresses, directions = floor.travel(model, body.robot, body.home.data)
    if addresses:
        # Among the root's joints, positions and velocities come in the same order.
        first = body.robot.root_joints[0]
        dofs = np.array(addresses) - model.jnt_qposadr[first] + model.jnt_dofadr[first]
        change[dofs] = directions[:, :2]
    return change


def reset_noise_scale(task: "TensorTask") -> np.ndarray:
    """The change of each entry of `qpos` that turns a joint by about a radian, `[nq]`.

    It is 0 in a linkage, whose joints must move together, by `linkage_noise`.
    """
    model = task.body.model
    scale = np.zeros(model.nq)
    linked = {joint for linkage in task.body.linkages for joint in linkage.joints}
    for joint in set(task.body.robot.joints) - linked:
        address = model.jnt_qposadr[joint]
        if model.jnt_type[joint] == mjtJoint.mjJNT_HINGE.value:
            scale[address] = 1.0
        elif model.jnt_type[joint] == mjtJoint.mjJNT_BALL.value:
            scale[address : address + 4] = 0.5  # a quaternion holds half of its angle
    return scale


def linkage_noise(task: "TensorTask") -> np.ndarray:
    """For each motor of a linkage, a change of `qpos` that keeps it closed, `[motors, nq]`.

    The joint that moves most turns by a radian.
    """
    body = task.body
    qpos = body.home.data.qpos
    tangents = motor_tangents(body.model, body.linkages, qpos).values()
    rates = [position_rates(body.model, qpos, speeds / np.abs(speeds).max()) for speeds in tangents]
    return np.reshape(rates, (len(rates), body.model.nq))


def ball_quaternions(task: "TensorTask") -> np.ndarray:
    """For each ball joint, 1 at its four entries of `qpos`, `[balls, nq]`."""
    model = task.body.model
    addresses = model.jnt_qposadr[model.jnt_type == mjtJoint.mjJNT_BALL.value]
    offsets = np.arange(model.nq) - addresses[:, None]
    return ((offsets >= 0) & (offsets < 4)).astype(float)


def motor_damping(task: "TensorTask") -> np.ndarray:
    """The linear and the cubic damping by which motors lose torque with speed, `[2, nv]`."""
    model = task.body.model
    servos = joint_servos(task.body)
    linear = (joint_damping(model) - servos.damping) * (servos.action >= 0)
    cubic = model.dof_dampingpoly[:, 1] * np.isfinite(servos.speed)[model.dof_jntid]
    return np.stack([linear[model.dof_jntid], cubic])


def hinge_dofs(task: "TensorTask") -> np.ndarray:
    """Weights that give the mean over the robot's hinges of something like `qvel`, `[nv]`."""
    body = task.body
    weights = np.zeros(body.model.nv)
    weights[body.model.jnt_dofadr[body.hinges]] = 1 / max(1, len(body.hinges))
    return weights


def hinge_positions(task: "TensorTask") -> np.ndarray:
    """The same for something like `qpos`, `[nq]`. The wheels of legs have no angle to keep."""
    body = task.body
    hinges = np.setdiff1d(body.hinges, list(body.wheel_radii)).astype(int)
    weights = np.zeros(body.model.nq)
    weights[body.model.jnt_qposadr[hinges]] = 1 / max(1, len(hinges))
    return weights
