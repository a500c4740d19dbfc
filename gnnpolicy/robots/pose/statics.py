"""Whether a pose stands, and what it takes to hold it. Nothing here simulates."""

from math import inf

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtJoint, mjtTrn

from gnnpolicy.errors import listed
from gnnpolicy.robots.legs.chains import geoms_outside
from gnnpolicy.robots.legs.geometry import margin
from gnnpolicy.robots.legs.leg import Leg
from gnnpolicy.robots.legs.skeleton import Skeleton
from gnnpolicy.robots.pose.keyframes import mimics
from gnnpolicy.robots.robot import Robot, label
from gnnpolicy.robots.scene import floor as ground

# As shares of a leg's reach.
_UNEVEN, _CLEARANCE = 0.04, 0.02


def flaw(
    model: mujoco.MjModel,
    robot: Robot,
    skeletons: list[Skeleton],
    legs: tuple[Leg, ...],
    data: mujoco.MjData,
) -> str:
    """Return why a pose would not stand on its feet however strong its joints, or else ""."""
    reach = float(np.mean([leg.reach for leg in legs]))
    heights = np.array([leg.patch[0, 2] for leg in legs])
    floor = heights.min()
    if heights.max() > floor + _UNEVEN * reach:
        return f"the foot '{label(model, 'body', legs[heights.argmax()].foot)}' is off the floor"
    clear = floor + _CLEARANCE * reach
    for skeleton in skeletons:
        joints = skeleton.limb.joints
        if data.xanchor[list(joints[: skeleton.knee + 1]), 2].min() < floor + 0.1 * reach:
            return f"the leg of '{label(model, 'joint', joints[0])}' lies on the floor"
        if skeleton.normal.any() and data.xmat[skeleton.body, 6:] @ skeleton.normal > -0.997:
            return f"the sole of '{label(model, 'body', skeleton.body)}' is not level"
    knees = [skeleton.limb.joints[skeleton.knee] for skeleton in skeletons]
    others = geoms_outside(model, ground.solid_geoms(model, robot), knees)
    for geom in others[data.geom_xpos[others, 2] - model.geom_rbound[others] < clear]:
        if ground.lowest_point(model, data, geom) < clear:
            return f"'{label(model, 'body', model.geom_bodyid[geom])}' touches the floor"
    # Two round feet can do no better than to have the centre of mass on the line between them.
    wanted = 0.04 if len(legs) > 2 else 0.01 if all(leg.flat for leg in legs) else -0.04
    support = np.concatenate([leg.patch for leg in legs])
    if margin(support, data.subtree_com[robot.root_body]) < wanted * reach:
        return "its centre of mass is not over its feet"
    return ""


def holding_torques(
    model: mujoco.MjModel, robot: Robot, legs: tuple[Leg, ...], data: mujoco.MjData
) -> np.ndarray:
    """Return the torques, `[nv]`, that hold a pose with its weight spread evenly over its feet.

    `data` is at rest, and has its kinematics.
    """
    torques = np.zeros(model.nv)
    mujoco.mj_rne(model, data, 0, torques)
    mujoco.mj_passive(model, data)
    torques -= data.qfrc_passive
    corners = np.concatenate([leg.patch for leg in legs])
    levers = (corners - data.subtree_com[robot.root_body]) / legs[0].reach
    force_and_moments = np.array([np.ones(len(corners)), levers[:, 0], levers[:, 1]])
    shares = np.linalg.lstsq(force_and_moments, [1, 0, 0], rcond=0.01)[0].reshape(len(legs), 4)
    weight = model.body_subtreemass[robot.root_body] * model.opt.gravity
    moment = np.zeros(3)
    for leg, share in zip(legs, shares / shares.sum(), strict=True):
        middle = leg.patch.mean(axis=0)
        mujoco.mju_cross(moment, share @ (leg.patch - middle), weight)
        mujoco.mj_applyFT(model, data, share.sum() * weight, moment, middle, leg.foot, torques)
    for mimic in mimics(model):  # a leader carries the joint that follows it
        follower, leader = model.jnt_dofadr[[model.eq_obj1id[mimic], model.eq_obj2id[mimic]]]
        torques[leader] += model.eq_data[mimic, 1] * torques[follower]
    return torques


def joint_actuators(model: mujoco.MjModel, robot: Robot) -> dict[int, int]:
    """Return the hinge or slide of each actuator that drives one, with a fixed gain."""
    on_joint = (mjtTrn.mjTRN_JOINT.value, mjtTrn.mjTRN_JOINTINPARENT.value)
    return {
        actuator: int(model.actuator_trnid[actuator, 0])
        for actuator in robot.actuators
        if model.actuator_trntype[actuator] in on_joint
        and model.actuator_gaintype[actuator] == mjtGain.mjGAIN_FIXED.value
        and model.actuator_dyntype[actuator] != mjtDyn.mjDYN_INTEGRATOR.value
        and model.jnt_type[model.actuator_trnid[actuator, 0]] >= mjtJoint.mjJNT_SLIDE.value
    }


def is_motor(model: mujoco.MjModel, actuator: int) -> bool:
    """Whether an actuator's force depends on its control alone."""
    unbiased = model.actuator_biastype[actuator] == mjtBias.mjBIAS_NONE.value
    return bool(unbiased or not model.actuator_biasprm[actuator, :3].any())


def torque_range(model: mujoco.MjModel, actuator: int) -> tuple[float, float]:
    """Return the least and the most torque that an actuator puts on its joint."""
    ends = [-inf, inf]
    low, high = model.actuator_ctrlrange[model.actuator_ctrladr[actuator]].tolist()
    if low < high and is_motor(model, actuator):
        ends = [model.actuator_gainprm[actuator, 0] * ctrl for ctrl in (low, high)]
    if model.actuator_forcelimited[actuator]:
        ends = _within(ends, model.actuator_forcerange[actuator])
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    ends = [gear * force if gear else 0.0 for force in ends]
    joint = model.actuator_trnid[actuator, 0]
    if model.jnt_actfrclimited[joint]:
        ends = _within(ends, model.jnt_actfrcrange[joint])
    return min(ends), max(ends)


def _within(values: list[float], limits: np.ndarray) -> list[float]:
    low, high = limits.tolist()
    return [min(max(value, low), high) for value in values]


def strains(model: mujoco.MjModel, robot: Robot, torques: np.ndarray) -> np.ndarray:
    """Return the share of its strength that each joint needs to give `torques`, `[njnt]`."""
    ranges = np.zeros((model.njnt, 2))
    for actuator, joint in joint_actuators(model, robot).items():
        ranges[joint] += torque_range(model, actuator)
    if not robot.actuators:  # a URDF's efforts
        ranges = model.jnt_actfrcrange
    needs = torques[model.jnt_dofadr]
    strengths = np.where(needs > 0, ranges[:, 1], -ranges[:, 0])
    needs = (np.abs(needs) - model.dof_frictionloss[model.jnt_dofadr]).clip(0)
    return np.divide(needs, strengths, out=np.zeros(model.njnt), where=strengths > 0)


def weakness(model: mujoco.MjModel, robot: Robot, torques: np.ndarray) -> str:
    """Return which joints cannot give `torques`, or else ""."""
    shares = strains(model, robot, torques)
    weak = [joint for joint in np.argsort(-shares.round(6), kind="stable") if shares[joint] > 1]
    if not weak:
        return ""
    need = abs(torques[model.jnt_dofadr[weak[0]]])
    unit = "N" if model.jnt_type[weak[0]] == mjtJoint.mjJNT_SLIDE else "N m"
    return (
        f"These joints are too weak to hold the home pose: "
        f"{listed([label(model, 'joint', joint) for joint in weak])}. The first needs "
        f"{need:.3g} {unit}, and has {need / shares[weak[0]]:.3g}. --body.servo.torque overrides."
    )
