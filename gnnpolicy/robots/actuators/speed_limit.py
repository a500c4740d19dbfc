"""A motor's torque falls with its speed. In a model, that is damping in the joint.

A record in the model tells this part of the damping from the mechanism's own.
"""

import mujoco
import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.robots.actuators.rotors import joint_damping
from gnnpolicy.robots.robot import label

MOTOR_RECORD = "gnnpolicy/motor/{}"
"""The `<numeric>` with the motor's part of a joint's linear damping, and its top speed or 0."""
TOP_SPEED = "gnnpolicy/speed/{}"
"""The name of a `<numeric>` that gives one joint a top speed, for which MJCF has no attribute."""
_LINEAR = 0
_CUBIC = 2
"""With `_LINEAR`, places among the coefficients of a joint's damping polynomial."""


def limit_speed(
    spec: mujoco.MjSpec, joint: mujoco.MjsJoint, torque: float, speed: float, kd: float
) -> float:
    """Give a joint the damping that uses up a torque at the top speed. Return its linear part.

    Args:
        spec: changed in place.
        joint: one of its joints, since it was compiled.
        torque: the motor's at a standstill, in N m.
        speed: the top speed in rad/s, or 0 for none.
        kd: the servo's damping, if the user has set it, and else 0. The linear part is then at
            most that, and a cubic part takes the rest of the torque near the top speed.
    """
    name = MOTOR_RECORD.format(joint.name or f"joint {joint.id}")
    if earlier_record := spec.numeric(name):
        joint.damping[_LINEAR] = max(joint.damping[_LINEAR] - earlier_record.data[0], 0)
        joint.damping[_CUBIC] = 0
        spec.delete(earlier_record)
    linear = 0.0
    if speed:
        needed = max(torque / speed - joint.damping[_LINEAR], 0)
        linear = min(needed, kd or needed)
        joint.damping[_LINEAR] += linear
        joint.damping[_CUBIC] += (needed - linear) / speed**2
    spec.add_numeric(name=name, data=[linear, speed], size=2)
    return linear


def recorded(model: mujoco.MjModel, joint: int) -> tuple[float, float] | None:
    """Return the linear damping and the top speed that `limit_speed` has given a joint."""
    name = MOTOR_RECORD.format(label(model, "joint", joint))
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name)
    if index < 0 or model.numeric_size[index] != 2:
        return None
    damping, speed = model.numeric(index).data
    return float(damping), float(speed)


def stated_speeds(model: mujoco.MjModel) -> dict[int, float]:
    """Return the top speeds, in rad/s by joint, that a file gives by `TOP_SPEED`."""
    speeds = {}
    for joint in range(model.njnt):
        name = TOP_SPEED.format(label(model, "joint", joint))
        index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name)
        if index < 0:
            continue
        speeds[joint] = float(model.numeric(index).data[0])
        if not 0 < speeds[joint] < np.inf:
            raise Error(f"The <numeric> '{name}' is a top speed in rad/s. Make it more than 0.")
    return speeds


def servo_part(model: mujoco.MjModel, actuator: int, joint: int) -> float:
    """Return how much of a joint's linear damping, in N m s, belongs to its position servo."""
    damping = float(joint_damping(model)[joint])
    if record := recorded(model, joint):
        motor_damping, _ = record
        return min(motor_damping, damping)
    # A file whose servo has no damping of its own keeps that in the joint.
    servo_has_damping = model.actuator_biasprm[actuator, 2] != 0
    return 0.0 if servo_has_damping else damping


def lost_torque(linear: np.ndarray, cubic: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """Return what such damping takes from a motor's torque: linear * speed + cubic * speed³."""
    return speed * (linear + cubic * speed * speed)
