"""A joint's damping and armature, with the share that MJCF lets its actuators hold.

MuJoCo adds an actuator's `damping` and `armature` to its joint's, times the square of its gear.
It leaves them out of `dof_damping` and `dof_armature`.
"""

import mujoco
import numpy as np
from mujoco import mjtTrn

from gnnpolicy.robots.body import Body

_ON_JOINT = (mjtTrn.mjTRN_JOINT.value, mjtTrn.mjTRN_JOINTINPARENT.value)
OBSERVE_ROTORS = "gnnpolicy/rotors"
"""The name of a `<numeric>`. If it is 0, a policy is not told of the actuators' share."""


def joint_damping(model: mujoco.MjModel) -> np.ndarray:
    """Return each joint's whole linear damping, `[njnt]`, in N m s or N s/m."""
    return model.dof_damping[model.jnt_dofadr] + at_joints(model, model.actuator_damping)


def joint_armature(model: mujoco.MjModel) -> np.ndarray:
    """Return each joint's whole rotor inertia, `[njnt]`, in kg m² or kg."""
    return model.dof_armature[model.jnt_dofadr] + at_joints(model, model.actuator_armature)


def observed_rotors(body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Return the damping and the armature that a policy is told of each joint, two `[njnt]`.

    They are the whole ones, unless the model sets `OBSERVE_ROTORS` to 0.
    """
    model = body.model
    numeric = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, OBSERVE_ROTORS)
    if numeric >= 0 and not model.numeric(numeric).data.any():
        return model.dof_damping[model.jnt_dofadr], model.dof_armature[model.jnt_dofadr]
    return joint_damping(model), joint_armature(model)


def at_joints(model: mujoco.MjModel, values: np.ndarray) -> np.ndarray:
    """Return what the actuators' dampings or armatures, `[actuators]`, add to each joint."""
    sums = np.zeros(model.njnt)
    if not values.any():
        return sums
    actuators = np.flatnonzero(np.isin(model.actuator_trntype, _ON_JOINT))
    gears = model.actuator_gear[model.actuator_outadr[actuators], 0]
    np.add.at(sums, model.actuator_trnid[actuators, 0], values[actuators] * gears**2)
    return sums


def move_to_joints(spec: mujoco.MjSpec, model: mujoco.MjModel, joints: set[int]) -> None:
    """Give these joints all of their actuators' damping and armature. The physics is the same.

    After that, a change of gear does not change them. `model` is the compiled `spec`.
    """
    # A row of dampings for each joint: the linear one, and then those of higher powers of speed.
    higher_orders = [at_joints(model, column) for column in model.actuator_dampingpoly.T]
    dampings = np.column_stack([at_joints(model, model.actuator_damping), *higher_orders])
    armatures = at_joints(model, model.actuator_armature)
    spec_joints = spec.joints
    for index in joints:
        if dampings[index].any() or armatures[index]:
            joint = spec_joints[index]
            spell_out_spring(joint, model, index)
            joint.damping[:] += dampings[index]
            joint.armature += armatures[index]
    for index, actuator in enumerate(spec.actuators):
        if model.actuator_trntype[index] in _ON_JOINT and model.actuator_trnid[index, 0] in joints:
            actuator.damping[:] = 0
            actuator.armature = 0


def spell_out_spring(joint: mujoco.MjsJoint, model: mujoco.MjModel, index: int) -> None:
    """Replace a `springdamper` by its stiffness and damping, since it overrules any other."""
    if joint.springdamper.all():
        joint.stiffness[0] = model.jnt_stiffness[index]
        joint.damping[0] = model.dof_damping[model.jnt_dofadr[index]]
        joint.springdamper = [0, 0]
