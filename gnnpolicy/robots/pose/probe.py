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
from gnnpolicy.robots.scene.obstacles import find_obstacles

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
    braked = _braked(model, robot, torque_unit)
    # Its links are not yet excused from overlapping each other, nor moved clear of the scene.
    braked.geom_conaffinity[:] = 1
    braked.geom_contype[:] = 0
    solid = floor.solid_geoms(model, robot)
    braked.geom_conaffinity[~floor.touchable(model, solid)] = 0
    braked.geom_conaffinity[find_obstacles(model, robot, pose, level)] = 0
    braked.geom_conaffinity[solid] = 0
    braked.geom_contype[solid] = 1
    braked.body_contype[:] = 1
    braked.body_conaffinity[:] = 1

    data = mujoco.MjData(braked)
    data.qpos[:] = pose.qpos
    steps = _DURATION * np.sqrt(length / gravity) / model.opt.timestep
    mujoco.mj_step(braked, data, min(round(steps), _MOST_STEPS))
    root = robot.root_body
    sinking = pose.xpos[root, 2] - data.xpos[root, 2]
    is_level = data.xmat[root, 6:] @ pose.xmat[root, 6:] > _LEVEL
    diverged = data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number
    return bool(is_level and abs(sinking) < _MOST_SINKING * length and not diverged)


def _braked(model: mujoco.MjModel, robot: Robot, torque_unit: float) -> mujoco.MjModel:
    """Return a copy of a model in which dry friction, as strong as each motor, takes its place."""
    braked = copy.copy(model)
    braked.opt.disableflags |= mjtDisableBit.mjDSBL_ACTUATION.value
    strengths = np.abs(statics.torque_ranges(model, robot)).max(axis=1)
    strongest = _UNRATED * torque_unit
    strengths = np.where(strengths > 0, strengths.clip(max=strongest), strongest)
    dofs = np.isin(model.dof_jntid, driven_joints(model, robot))
    braked.dof_frictionloss[dofs] += strengths[model.dof_jntid[dofs]]
    braked.dof_solimp[dofs] = _FIRM
    return braked
