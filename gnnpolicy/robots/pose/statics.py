"""Whether a pose stands, and what it takes to hold it. Nothing here simulates."""

from math import inf

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtJoint, mjtTrn

from gnnpolicy.errors import listed
from gnnpolicy.robots.couplings import mimics
from gnnpolicy.robots.legs.chains import geoms_outside
from gnnpolicy.robots.legs.geometry import margin
from gnnpolicy.robots.legs.leg import Leg
from gnnpolicy.robots.legs.skeleton import Skeleton
from gnnpolicy.robots.linkages.finding import find_linkages
from gnnpolicy.robots.linkages.mechanism import borne_by_motors
from gnnpolicy.robots.robot import Robot, label
from gnnpolicy.robots.scene import floor

# As shares of a leg's reach:
_MAX_FOOT_HEIGHT = 0.04  # of one foot above another
_MIN_CLEARANCE = 0.02  # under everything above the knees
_MIN_JOINT_HEIGHT = 0.1  # of the hips and the knees
# How far inside the support polygon the centre of mass must be, likewise. Two round feet can do
# no better than to have it on the line between them.
_MARGIN_ON_MANY_FEET = 0.04
_MARGIN_ON_TWO_SOLES = 0.01
_MARGIN_ON_TWO_POINTS = -0.04
_LEVEL = 0.997  # the cosine of a sole's greatest tilt, about 4 degrees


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
    floor_height = heights.min()
    if heights.max() > floor_height + _MAX_FOOT_HEIGHT * reach:
        return f"the foot '{label(model, 'body', legs[heights.argmax()].foot)}' is off the floor"

    for skeleton in skeletons:
        hip_to_knee = list(skeleton.limb.joints[: skeleton.knee + 1])
        if data.xanchor[hip_to_knee, 2].min() < floor_height + _MIN_JOINT_HEIGHT * reach:
            return f"the leg of '{label(model, 'joint', hip_to_knee[0])}' lies on the floor"
        up_in_foot_frame = data.xmat[skeleton.body].reshape(3, 3)[2]
        if skeleton.has_sole and up_in_foot_frame @ skeleton.normal > -_LEVEL:
            return f"the sole of '{label(model, 'body', skeleton.body)}' is not level"

    knees = [skeleton.knee_joint for skeleton in skeletons]
    upper_geoms = geoms_outside(model, floor.solid_geoms(model, robot), knees)
    min_height = floor_height + _MIN_CLEARANCE * reach
    bounding_bottoms = data.geom_xpos[upper_geoms, 2] - model.geom_rbound[upper_geoms]
    for geom in upper_geoms[bounding_bottoms < min_height]:
        if floor.lowest_point(model, data, geom) < min_height:
            return f"'{label(model, 'body', model.geom_bodyid[geom])}' touches the floor"

    support = np.concatenate([leg.patch for leg in legs])
    if margin(support, data.subtree_com[robot.root_body]) < _min_margin(legs) * reach:
        return "its centre of mass is not over its feet"
    return ""


def _min_margin(legs: tuple[Leg, ...]) -> float:
    if len(legs) > 2:
        return _MARGIN_ON_MANY_FEET
    return _MARGIN_ON_TWO_SOLES if all(leg.flat for leg in legs) else _MARGIN_ON_TWO_POINTS


def holding_torques(
    model: mujoco.MjModel, robot: Robot, legs: tuple[Leg, ...], data: mujoco.MjData
) -> np.ndarray:
    """Return the torques, `[nv]`, that hold a pose with its weight spread evenly over its feet.

    They are gravity's torques, less the springs' and Jᵀf of the floor's forces f. `data` is at
    rest, and has its kinematics.
    """
    torques = np.zeros(model.nv)
    mujoco.mj_rne(model, data, 0, torques)
    mujoco.mj_passive(model, data)
    torques -= data.qfrc_passive
    # The smallest shares of the weight on the feet's corners that sum to 1 and have no moment.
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
    linkages = find_linkages(model, robot)
    torques = borne_by_motors(model, linkages, data.qpos, torques)
    solved = [equality for linkage in linkages for equality in linkage.equalities]
    for mimic in np.setdiff1d(mimics(model), solved):  # a leader carries its follower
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


def gear_of(model: mujoco.MjModel, actuator: int) -> float:
    """Return the ratio of a hinge's or a slide's torque to its actuator's force."""
    return model.actuator_gear[model.actuator_outadr[actuator], 0]


def torque_range(model: mujoco.MjModel, actuator: int) -> tuple[float, float]:
    """Return the least and the most torque that an actuator puts on its joint."""
    forces = [-inf, inf]
    low, high = model.actuator_ctrlrange[model.actuator_ctrladr[actuator]].tolist()
    if low < high and is_motor(model, actuator):
        forces = [model.actuator_gainprm[actuator, 0] * ctrl for ctrl in (low, high)]
    if model.actuator_forcelimited[actuator]:
        forces = _within(forces, model.actuator_forcerange[actuator])
    gear = gear_of(model, actuator)
    torques = [gear * force if gear else 0.0 for force in forces]
    joint = model.actuator_trnid[actuator, 0]
    if model.jnt_actfrclimited[joint]:
        torques = _within(torques, model.jnt_actfrcrange[joint])
    return min(torques), max(torques)


def _within(values: list[float], limits: np.ndarray) -> list[float]:
    low, high = limits.tolist()
    return [min(max(value, low), high) for value in values]


def strengths(model: mujoco.MjModel, robot: Robot, torques: np.ndarray) -> np.ndarray:
    """Return each joint's highest torque in the direction of `torques`, `[njnt]`, or 0 if none."""
    ranges = np.zeros((model.njnt, 2))
    for actuator, joint in joint_actuators(model, robot).items():
        ranges[joint] += torque_range(model, actuator)
    if not robot.actuators:  # a URDF's efforts
        ranges = model.jnt_actfrcrange
    return np.where(torques[model.jnt_dofadr] > 0, ranges[:, 1], -ranges[:, 0])


def strains(model: mujoco.MjModel, robot: Robot, torques: np.ndarray) -> np.ndarray:
    """Return the share of its strength that each joint needs to give `torques`, `[njnt]`."""
    limits = strengths(model, robot, torques)
    needs = torques[model.jnt_dofadr]
    needs = (np.abs(needs) - model.dof_frictionloss[model.jnt_dofadr]).clip(0)  # friction helps
    return np.divide(needs, limits, out=np.zeros(model.njnt), where=limits > 0)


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
