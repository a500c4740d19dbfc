"""A motor's torque falls with its speed. In a model, that is damping in the joint.

A record in the model tells this part of the damping from the mechanism's own.
"""

import mujoco
import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.robots.actuators.rotors import joint_damping
from gnnpolicy.robots.legacy import is_legacy
from gnnpolicy.robots.robot import label

_RECORD = "gnnpolicy/motor/{}"
TOP_SPEED = "gnnpolicy/speed/{}"
"""The name of a `<numeric>` that gives one joint a top speed, for which MJCF has no attribute."""


def limit_speed(
    spec: mujoco.MjSpec, joint: mujoco.MjsJoint, torque: float, speed: float, kd: float
) -> float:
    """Give a joint the damping that uses up a torque at the top speed. Return its linear part.

    Args:
        spec: changed in place.
        joint: one of its joints, since it was compiled.
        torque: the motor's at a standstill.
        speed: the top speed, or 0 for none.
        kd: the servo's damping, if the user has set it, and else 0. The linear part is then at
            most that, and a cubic part takes the rest of the torque near the top speed.
    """
    name = _RECORD.format(joint.name or f"joint {joint.id}")
    if earlier := spec.numeric(name):
        joint.damping[0], joint.damping[2] = max(joint.damping[0] - earlier.data[0], 0), 0
        spec.delete(earlier)
    whole = max(torque / speed - joint.damping[0], 0) if speed else 0.0
    linear = min(whole, kd or whole)
    joint.damping[0] += linear
    joint.damping[2] += (whole - linear) / speed**2 if speed else 0
    spec.add_numeric(name=name, data=[linear, speed], size=2)
    return linear


def recorded(model: mujoco.MjModel, joint: int) -> tuple[float, float] | None:
    """Return the linear damping and the top speed that `limit_speed` has given a joint."""
    name = _RECORD.format(label(model, "joint", joint))
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name)
    if index < 0 or model.numeric_size[index] != 2:
        return None
    return float(model.numeric(index).data[0]), float(model.numeric(index).data[1])


def stated_speeds(model: mujoco.MjModel) -> dict[int, float]:
    """Return the top speeds that a file gives its joints by `TOP_SPEED`."""
    numerics = {model.numeric(i).name: model.numeric(i).data for i in range(model.nnumeric)}
    names = [TOP_SPEED.format(label(model, "joint", joint)) for joint in range(model.njnt)]
    speeds = {j: float(numerics[name][0]) for j, name in enumerate(names) if name in numerics}
    if slow := [names[joint] for joint, speed in speeds.items() if not 0 < speed < np.inf]:
        raise Error(f"The <numeric> '{slow[0]}' is a top speed in rad/s. Make it more than 0.")
    return speeds


def servo_part(model: mujoco.MjModel, actuator: int, joint: int, urdf: bool = False) -> float:
    """Return how much of a joint's linear damping belongs to its position servo."""
    damping = float(joint_damping(model)[joint])
    if record := recorded(model, joint):
        return min(record[0], damping)
    # A file whose servo has no damping keeps it in the joint. The first release kept no record.
    in_joint = not model.actuator_biasprm[actuator, 2] or (urdf and is_legacy(model))
    return damping * in_joint


def lost_torque(linear: np.ndarray, cubic: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """Return what such damping takes from a motor's torque at a speed."""
    return speed * (linear + cubic * speed * speed)
