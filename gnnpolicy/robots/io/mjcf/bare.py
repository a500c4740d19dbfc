"""Complete an MJCF that was a URDF: it has legs, but no actuators, and often no free joint."""

from dataclasses import replace

import mujoco
from mujoco import mjtEq, mjtIntegrator, mjtJoint

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.robots.io.base import override_base
from gnnpolicy.robots.io.files import compile_spec
from gnnpolicy.robots.legs.chains import find_limbs
from gnnpolicy.robots.pose.standing import has_free_joint, would_stand
from gnnpolicy.robots.robot import find_robot, label
from gnnpolicy.robots.scene import floor


def is_bare(spec: mujoco.MjSpec, model: mujoco.MjModel, config: BodyConfig) -> bool:
    """Whether an MJCF has no actuators, but has legs that can carry it if all joints are driven.

    In a closed loop most joints are passive, and nothing says which.
    """
    has_loops = (model.eq_type != mjtEq.mjEQ_JOINT.value).any()
    if model.nactuator or has_loops or config.home == AS_IN_FILE:
        return False
    robot = find_robot(model, config.robot, [], urdf=True)
    if len(find_limbs(model, robot, floor.posed(model, model.qpos0))) < 2:
        return False
    if not robot.mobile and robot.root_body:
        floating = spec.copy()
        compile_spec(floating)
        override_base(floating, model, robot, replace(config, root="free"), [])
        model = compile_spec(floating)
        robot = find_robot(model, config.robot, [], urdf=True)
    return has_free_joint(model, robot) and would_stand(model, robot, config.up)


def complete(
    spec: mujoco.MjSpec, model: mujoco.MjModel, config: BodyConfig, notes: list[str]
) -> mujoco.MjModel:
    """Make a bare MJCF ready for a URDF's servos, and float its base. Return the new model."""
    for index, joint in enumerate(spec.joints):
        if joint.type != mjtJoint.mjJNT_FREE:
            joint.name = label(model, "joint", index)  # an actuator names its joint
    # What is added takes the file's defaults, which may describe actuators that it once had.
    spec.compiler.autolimits = True
    defaults = spec.default.actuator
    defaults.dyntype = mujoco.mjtDyn.mjDYN_NONE
    defaults.ctrllimited = mujoco.mjtLimited.mjLIMITED_AUTO
    if spec.option.integrator in (mjtIntegrator.mjINT_EULER, mjtIntegrator.mjINT_RK4):
        spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST
    robot = find_robot(model, config.robot, [], urdf=True)
    if config.root == "auto" and override_base(
        spec, model, robot, replace(config, root="free"), []
    ):
        base = label(model, "body", model.body_rootid[robot.root_body])
        notes.append(
            f"The base '{base}' has no free joint. It floats, since it has legs to stand on. "
            "--body.root fixed overrides."
        )
    return compile_spec(spec)
