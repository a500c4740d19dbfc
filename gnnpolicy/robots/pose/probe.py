"""Try a stance in simulation for a moment, before the robot has any servos."""

import copy

import mujoco
import numpy as np
from mujoco import mjtDisableBit

from gnnpolicy.robots.legs.chains import driven_joints
from gnnpolicy.robots.legs.leg import Leg, standing_length
from gnnpolicy.robots.pose import statics
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor
from gnnpolicy.robots.scene.obstacles import find_obstacles, scenery

_DURATION = 3.0  # in sqrt(L/g), with L the standing leg length
_MOST_STEPS = 1000
_LEVEL = 0.98  # the cosine of the trunk's greatest tilt, about 11 degrees
_MOST_SINKING = 0.1  # in L
_UNRATED = 10.0  # in mgL, the strength of a joint that has no limit
_FIRM = (0.999, 0.999, 0.001, 0.5, 2)  # the impedance of a brake that does not creep


def holds(model: mujoco.MjModel, robot: Robot, legs: tuple[Leg, ...], pose: mujoco.MjData) -> bool:
    """Whether a robot stays up on its floor, with each joint braked by its motor's torque.

    Unlike `statics.flaw`, this finds feet that slide apart, and springs and motors that give way.
    """
    level = floor.floor_height(model, robot, pose)
    if level is None:
        return False
    qpos = pose.qpos.copy()
    root_addresses, _ = floor.travel(model, robot, pose)
    qpos[root_addresses[-1]] += level - min(leg.patch[0, 2] for leg in legs)
    pose = floor.posed(model, qpos)
    length = standing_length(legs)
    gravity = float(np.linalg.norm(model.opt.gravity))
    torque_unit = model.body_subtreemass[robot.root_body] * gravity * length
    strengths = statics.strengths(model, robot, statics.holding_torques(model, robot, legs, pose))
    strongest = _UNRATED * torque_unit
    braked = _braked(
        model, robot, np.where(strengths > 0, strengths.clip(max=strongest), strongest)
    )
    _touch_only_ground(braked, robot, find_obstacles(model, robot, pose, level))

    data = mujoco.MjData(braked)
    data.qpos[:] = pose.qpos
    steps = _DURATION * np.sqrt(length / gravity) / model.opt.timestep
    mujoco.mj_step(braked, data, min(round(steps), _MOST_STEPS))
    root = robot.root_body
    sinking = pose.xpos[root, 2] - data.xpos[root, 2]
    is_level = data.xmat[root, 6:] @ pose.xmat[root, 6:] > _LEVEL
    diverged = data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number
    return bool(is_level and abs(sinking) < _MOST_SINKING * length and not diverged)


def _braked(model: mujoco.MjModel, robot: Robot, strengths: np.ndarray) -> mujoco.MjModel:
    """Return a copy of a model in which dry friction of `strengths` `[njnt]` replaces motors."""
    braked = copy.copy(model)
    braked.opt.disableflags |= mjtDisableBit.mjDSBL_ACTUATION.value
    dofs = np.isin(model.dof_jntid, driven_joints(model, robot))
    braked.dof_frictionloss[dofs] += strengths[model.dof_jntid[dofs]]
    braked.dof_solimp[dofs] = _FIRM
    return braked


def _touch_only_ground(model: mujoco.MjModel, robot: Robot, obstacles: list[int]) -> None:
    """Change a model's contacts. Its links may still overlap each other, or the obstacles."""
    solid = floor.solid_geoms(model, robot)
    ground = np.setdiff1d(scenery(model, robot), obstacles).astype(int)
    model.geom_contype[:] = 0
    model.geom_conaffinity[:] = 0
    model.geom_contype[solid] = 1
    model.geom_conaffinity[ground] = 1
    model.body_contype[:] = 1
    model.body_conaffinity[:] = 1
