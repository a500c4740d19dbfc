"""Motors that differ from the file's, as fields of a model that only the physics sees."""

from collections.abc import Mapping

import numpy as np
from mujoco import mjtGain

from gnnpolicy.config.task import MotorsConfig
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.overrides import for_each_joint
from gnnpolicy.robots.actuators.rotors import joint_armature, joint_damping
from gnnpolicy.robots.body import Body

AS_IN_THE_FILE = MotorsConfig()
_FIELDS = (
    "actuator_gainprm",
    "actuator_biasprm",
    "actuator_forcerange",
    "jnt_actfrcrange",
    "dof_frictionloss",
    "dof_damping",
    "dof_armature",
)


def real_motor_fields(body: Body, config: MotorsConfig) -> dict[str, np.ndarray]:
    """Return the fields of a body's model that `task.motors` changes, each in the model's shape."""
    if config == AS_IN_THE_FILE:
        return {}
    model = body.model
    stacked = {name: getattr(model, name)[None].copy() for name in _FIELDS}
    scale_motors(body, stacked, np.full((1, model.nactuator, 1), config.strength))
    fields = {name: values[0] for name, values in stacked.items()}

    servos = joint_servos(body)
    joints = np.flatnonzero(servos.action >= 0)
    dofs = model.jnt_dofadr[joints]
    friction, damping, inertia = (
        for_each_joint(body, f"task.motors.{name}", getattr(config, name))[joints]
        for name in ("friction", "damping", "inertia")
    )
    fields["dof_frictionloss"][dofs] = np.where(friction, friction, model.dof_frictionloss[dofs])
    # A model may keep part of a servo's damping in the joint, and that part weakens too.
    file_damping = joint_damping(model)[joints]
    of_servo = file_damping - servos.damping[joints]
    real_damping = config.strength * of_servo + np.where(damping, damping, servos.damping[joints])
    fields["dof_damping"][dofs] += real_damping - file_damping
    file_inertia = joint_armature(model)[joints]
    # With less, so stiff a servo would be unstable at this timestep.
    least = np.minimum(file_inertia, servos.kp[joints] * (2 * model.opt.timestep) ** 2)
    real_inertia = np.where(inertia, np.maximum(inertia, least), file_inertia)
    fields["dof_armature"][dofs] += real_inertia - file_inertia
    return fields


def scale_motors(body: Body, fields: Mapping[str, np.ndarray], factor: np.ndarray) -> None:
    """Scale the actuators in stacked fields, in place, by `[robots, actuators, 1]`.

    Scaling gain and bias alike changes a servo's force, and not where it settles.
    """
    model = body.model
    is_muscle = model.actuator_gaintype == mjtGain.mjGAIN_MUSCLE.value
    is_electric = model.actuator_gaintype == mjtGain.mjGAIN_DCMOTOR.value
    is_scaled = np.zeros(model.actuator_gainprm.shape, dtype=bool)
    is_scaled[~is_muscle & ~is_electric, :3] = True
    is_scaled[is_muscle, 2:4] = True
    for name in ("actuator_gainprm", "actuator_biasprm"):
        fields[name][:] *= np.where(is_scaled, factor, 1.0)
    fields["actuator_gainprm"][:, is_electric, :1] /= factor[:, is_electric]  # the resistance
    fields["actuator_forcerange"][:] *= factor
    joint_limits = fields["jnt_actfrcrange"].copy()
    for action in body.actions:
        if (joint := body.nodes[action.node].joint) >= 0:
            fields["jnt_actfrcrange"][:, joint] = (
                joint_limits[:, joint] * factor[:, action.actuator]
            )
