"""A robot's legs as a limb policy knows them: in the space of the feet, and in the robot's units.

With L the standing leg length, lengths are in L, times in T = sqrt(L/g), forces in mg and torques
in mgL. Vectors are along forward, outward and up, so a right leg is the mirror image of a left one.
A leg's joints here are its motors, whether they turn its bones directly or through a linkage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Generic, NamedTuple, TypeVar

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.joint_servos import JointServos, joint_servos
from gnnpolicy.robots.actuators.overshoot import overshoots
from gnnpolicy.robots.actuators.rotors import joint_damping, observed_rotors
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.descriptors import vector
from gnnpolicy.robots.legs.leg import MIDLINE_TOLERANCE, Leg
from gnnpolicy.robots.legs.linked import foot_derivatives
from gnnpolicy.robots.linkages.mechanism import borne_by_motors
from gnnpolicy.robots.linkages.travel import travels

JOINTS = 6
"""The joints of a leg that are moved. Fewer are padded, and further ones are held."""
SOLE = 0.3
"""The distance that counts as much as turning a sole by a radian."""
LEG_DESCRIPTORS = (
    *(*vector("place"), *vector("hip"), *vector("turn_needed")),
    *("give", "lag", "weakest", "last_strength", "load_share", "biped", "rolls", "stretch", "slow"),
)
_DEAD_STRENGTH = 0.02  # mgL. A leg with no stronger motor is dead.
_MAX_STRENGTH = 3.0  # mgL, beyond which more torque makes no difference
_SWINGING_JOINTS = 4  # a leg's first joints, which swing it: those of the hip, and the knee
_MAX_SLOWNESS = 2.0  # T
_INVERSE_DAMPING = 0.002
_ROLL_ROW = 3  # of the Jacobian: the sole's turn about forward
_ROLL_WEIGHT = 0.04  # of that row, for a leg that has no joint to spare for it

Array = TypeVar("Array")
"""`np.ndarray` as `leg_model` makes it, and `torch.Tensor` inside a policy."""


@dataclass(frozen=True)
class LegModel(Generic[Array]):
    """The constants of each leg. `stack` adds an axis of simulations after that of the legs.

    The first five are the whole robot's, and are repeated for each leg. A leg of fewer than
    `JOINTS` joints is padded with copies of its last one, which do not move its foot.
    """

    length: Array
    """`[legs]`: L, in metres."""
    time: Array
    """`[legs]`: T, in seconds."""
    height: Array
    """`[legs]`: the root's height above the floor at home, in metres."""
    root_offset: Array
    """`[legs, 3]`: the root link's centre of mass in its own frame, in metres."""
    stretch: Array
    """`[legs]`: a factor on a stride's period: more for sluggish motors, less on two legs."""
    side: Array
    """`[legs]`: 1 on the left, -1 on the right."""
    phase: Array
    """`[legs]`: when in a stride the leg lifts, from 0 to 1."""
    alive: Array
    """`[legs]`: 0 if its motors have no strength, else 1."""
    place: Array
    """`[legs, 3]`: the foot at home, from the robot's centre of mass, in L."""
    point: Array
    """`[legs, 3]`: the foot's point in the frame of the foot's body, in metres."""
    radius: Array
    """`[legs]`: the height of that point when the foot touches the floor, in metres."""
    home: Array
    """`[legs, JOINTS]`: the joints' positions at home, in radians (metres for a slide)."""
    jacobian: Array
    """`[legs, 6, JOINTS]`: J, the foot's displacement in L and `SOLE` times its turn, a radian."""
    hessian: Array
    """`[legs, 3 * JOINTS, JOINTS]`: H, such that the displacement is about J dq + dqᵀ H dq / 2."""
    inverse: Array
    """`[legs, JOINTS, 6]`: the damped least-squares inverse of J."""
    rest: Array
    """`[legs, JOINTS]`: the targets that hold the leg at home in the air, in radians."""
    give: Array
    """`[legs, JOINTS]`: each servo's compliance 1 / kp, in radians for each mgL. 0 if padded."""
    lag: Array
    """`[legs, JOINTS]`: kd / kp, the time by which a servo trails its target, in T."""
    low: Array
    """`[legs, JOINTS]`: the lowest targets, in radians. Without a limit, pi below home."""
    high: Array
    """`[legs, JOINTS]`: the highest, likewise."""
    overshoot: Array
    """`[legs, JOINTS]`: how far a soft servo's target may pass those two, in radians."""
    ratio: Array
    """`[legs, JOINTS]`: how far the bones turn for a radian of each joint. 1 without a linkage."""
    descriptors: Array
    """`[legs, len(LEG_DESCRIPTORS)]`: what a network is told of the leg."""


class Wiring(NamedTuple):
    """Each of a body's control channels is `offset + slope * targets[source]`.

    The targets are those of the legs' joints, in a row. The slope of any other channel is 0.
    """

    source: np.ndarray
    """`[channels]`: `leg * JOINTS + joint`."""
    slope: np.ndarray
    """`[channels, 1]`, as is `offset`."""
    offset: np.ndarray


def wiring(body: Body) -> Wiring:
    """Return how targets reach a body's servos. A torque motor's channel gets the target itself."""
    model = body.model
    servos = joint_servos(body)
    source = np.zeros(len(body.actions), int)
    slope = np.zeros(len(body.actions))
    offset = body.scaling.neutral.astype(float)
    # A motor outside the legs gets the constant target at which its PD loop holds the home pose.
    for joint in np.flatnonzero(servos.motor & ~servos.takes_speed).tolist():
        deflection = body.holding_torques[model.jnt_dofadr[joint]] / servos.kp[joint]
        target = body.home.data.qpos[model.jnt_qposadr[joint]] + deflection
        offset[servos.action[joint]] = np.clip(target, servos.low[joint], servos.high[joint])
    for joint in body.wheel_radii:  # the control that holds it still
        offset[servos.action[joint]] = servos.offset[joint]
    for leg_index, leg in enumerate(body.legs):
        for slot, joint in enumerate(moved_joints(leg)):
            channel = servos.action[joint]
            source[channel] = leg_index * JOINTS + slot
            slope[channel] = 1 if servos.motor[joint] else servos.slope[joint]
            offset[channel] = 0 if servos.motor[joint] else servos.offset[joint]
    return Wiring(source, slope[:, None], offset[:, None])


def stack(models: Sequence[LegModel[np.ndarray]]) -> LegModel[np.ndarray]:
    """Return the models of one body plan as one, `[legs, sims, ...]`."""
    arrays = {
        field.name: np.stack([getattr(model, field.name) for model in models], axis=1)
        for field in fields(LegModel)
    }
    return LegModel(**arrays)


def moved_joints(leg: Leg) -> list[int]:
    """Return the joints of a leg that the policy moves."""
    return list(leg.joints[:JOINTS])


def foot_radii(body: Body) -> np.ndarray:
    """Return how high each foot's point is when it touches, `[legs]`, in metres.

    A contact begins at the sum of its geoms' margins, so those count as well.
    """
    model = body.model
    floor_margin = model.geom_margin[model.body_treeid[model.geom_bodyid] < 0].max(initial=0)
    foot_margins = [
        model.geom_margin[model.geom_bodyid == leg.foot].max(initial=0) for leg in body.legs
    ]
    return np.array([leg.radius for leg in body.legs]) + foot_margins + floor_margin


def leg_model(body: Body) -> LegModel[np.ndarray]:
    """Describe the legs of a body in its home pose."""
    home = body.home
    legs = body.legs
    length = body.leg_length
    servos = joint_servos(body)
    joints, is_real = _padded_joints(legs)

    feet = _foot_positions(body)
    place = (feet - home.data.subtree_com[body.robot.root_body]) @ home.frame / length
    forward, left, _ = place.T
    side = np.where(left < left.mean() - MIDLINE_TOLERANCE, -1.0, 1.0)
    mirror = np.column_stack([np.ones(len(legs)), side, np.ones(len(legs))])  # left to outward
    hips = home.data.xanchor[[leg.chain[0] for leg in legs]]
    hip_from_foot = (hips - feet) @ home.frame / length

    jacobian, hessian = _derivatives(body, joints, is_real, feet, mirror)
    # The inverse is damped, and the leg described, as if its motors were on its bones.
    ratio = body.motor_ratios[joints]
    inverse = _damped_inverse(jacobian / ratio[:, None], can_roll=is_real[:, -1])
    motors = _motors(body, servos, joints, is_real)
    stretch = _period_scale(motors.slowness, len(legs))

    def per_leg(value: float | Sequence[float] | np.ndarray) -> np.ndarray:
        return np.repeat(np.array([value], dtype=float), len(legs), axis=0)

    # In the order of `LEG_DESCRIPTORS`. The clips keep odd robots near the range of usual ones.
    descriptors = {
        "place": place * mirror,
        "hip": hip_from_foot * mirror,
        "turn_needed": np.linalg.norm(inverse[:, :, :3], axis=1).clip(max=6) / 3,
        "give": np.average(np.log(motors.compliance), axis=1, weights=is_real).clip(-2, 2),
        "lag": np.average(motors.lag, axis=1, weights=is_real).clip(max=0.6),
        "weakest": np.log(motors.strength[:, :_SWINGING_JOINTS].min(axis=1).clip(0.04)),
        "last_strength": np.log(motors.strength[:, -1].clip(0.04)),
        "load_share": np.where(motors.alive, 2 / max(1, motors.alive.sum()), 0.0),
        "biped": per_leg(len(legs) == 2),
        "rolls": per_leg(bool(is_real.all())),
        "stretch": per_leg(stretch),
        "slow": per_leg(motors.slowness),
    }
    root = body.nodes[0]
    root_offset = (root.com - home.data.xpos[root.body]) @ home.data.xmat[root.body].reshape(3, 3)
    angles = home.data.qpos[body.model.jnt_qposadr[joints]]
    low, high = _target_ranges(body, servos)[:, joints]
    return LegModel(
        length=per_leg(length),
        time=per_leg(np.sqrt(length / GRAVITY)),
        height=per_leg(body.height),
        root_offset=per_leg(root_offset),
        stretch=per_leg(stretch),
        side=side,
        phase=_phases(forward, side),
        alive=motors.alive.astype(float),
        place=place * mirror,
        point=np.array([leg.point for leg in legs]),
        radius=foot_radii(body),
        home=angles,
        jacobian=jacobian,
        hessian=hessian,
        inverse=inverse / ratio[..., None],
        rest=angles + _gravity_offsets(body, servos)[joints],
        give=np.where(is_real, motors.compliance / ratio**2, 0.0),
        lag=motors.lag,
        low=np.where(np.isfinite(low), low, angles - np.pi),
        high=np.where(np.isfinite(high), high, angles + np.pi),
        overshoot=overshoots(body, servos)[joints],
        ratio=ratio,
        descriptors=np.column_stack(list(descriptors.values())),
    )


def _padded_joints(legs: tuple[Leg, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the joints' ids, and which are not padding, as two `[legs, JOINTS]`.

    Padding repeats a leg's last joint, so that it changes no minimum or maximum over the leg.
    """
    joints = np.array([np.pad(leg.joints, (0, JOINTS), mode="edge")[:JOINTS] for leg in legs])
    is_real = np.array([np.arange(JOINTS) < len(leg.joints) for leg in legs])
    return joints, is_real


def _target_ranges(body: Body, servos: JointServos) -> np.ndarray:
    """Return each joint's lowest and highest target, `[2, njnt]`, within its linkage's travel."""
    ranges = np.array([servos.low, servos.high])
    linkages = [linked for leg in body.legs for linked in leg.linkages]
    for joint, travel in travels(body.model, linkages, body.home.data.qpos).items():
        ranges[:, joint] = ranges[:, joint].clip(*travel)
    return ranges


def _foot_positions(body: Body) -> np.ndarray:
    """Return each foot's point in the world at home, `[legs, 3]`, in metres."""
    feet = [leg.foot for leg in body.legs]
    points = np.array([leg.point for leg in body.legs])
    rotations = body.home.data.xmat[feet].reshape(-1, 3, 3)
    return body.home.data.xpos[feet] + (rotations @ points[..., None])[..., 0]


class _Motors(NamedTuple):
    """The servos as the bones feel them, in the robot's units. Three are `[legs, JOINTS]`."""

    compliance: np.ndarray
    lag: np.ndarray
    strength: np.ndarray
    alive: np.ndarray
    """`[legs]`."""
    slowness: float
    """The mean time that the swinging joints of live legs need to turn by a radian."""


def _motors(body: Body, servos: JointServos, joints: np.ndarray, is_real: np.ndarray) -> _Motors:
    time_unit = np.sqrt(body.leg_length / GRAVITY)
    torque_unit = body.mass * GRAVITY * body.leg_length
    damping, armature = observed_rotors(body)
    kd = servos.kd - (joint_damping(body.model) - damping)  # less any that is not observed
    ratio = body.motor_ratios[joints]
    strength = (servos.torque[joints] / ratio / torque_unit).clip(_DEAD_STRENGTH / 2, _MAX_STRENGTH)
    alive = strength.max(axis=1) > _DEAD_STRENGTH

    # At full torque, a radian takes about sqrt(inertia / torque) + damping / (2 torque).
    inertia = armature[joints] / ratio**2 / time_unit**2 / torque_unit
    drag = damping[joints] / ratio**2 / time_unit / torque_unit
    turn_times = np.sqrt(inertia / strength) + 0.5 * drag / strength
    swinging = is_real & alive[:, None] & (np.arange(JOINTS) < _SWINGING_JOINTS)
    slowness = min(float(turn_times[swinging].mean()), _MAX_SLOWNESS) if swinging.any() else 0.0
    return _Motors(
        compliance=torque_unit * ratio**2 / servos.kp[joints],
        lag=kd[joints] / servos.kp[joints] / time_unit,
        strength=strength,
        alive=alive,
        slowness=slowness,
    )


def _period_scale(slowness: float, legs: int) -> float:
    """Return the factor on a stride's period. Past a threshold, it grows with motors' slowness."""
    if legs == 2:  # a biped falls sideways in each step, so it cannot slow down as much
        return 0.92 * float(np.clip(slowness / 0.35, 1, 1.25))
    return float(np.clip(slowness / 0.7, 1, 2.0))


def _derivatives(
    body: Body, joints: np.ndarray, is_real: np.ndarray, feet: np.ndarray, mirror: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `LegModel.jacobian` and `.hessian`. Only a flat-footed biped's soles count.

    A hinge with axis w at p moves a foot at x by v = w ^ (x - p), where ^ is the cross product.
    It also turns the v of itself and of each joint below it, so H_ij = w_i ^ v_j for i <= j.

    Args:
        body: the robot.
        joints: the result of `_padded_joints`, as is `is_real`.
        is_real: `[legs, JOINTS]`.
        feet: `[legs, 3]`, in the world.
        mirror: `[legs, 3]`, the signs that turn forward, left and up to forward, outward and up.
    """
    home = body.home
    # These are all [legs, JOINTS, 3].
    axes = np.where(is_real[..., None], home.data.xaxis[joints] @ home.frame, 0.0)
    levers = (feet[:, None] - home.data.xanchor[joints]) @ home.frame
    is_slide = body.model.jnt_type[joints, None] == mujoco.mjtJoint.mjJNT_SLIDE.value
    linear = np.where(is_slide, axes, np.cross(axes, levers)) / body.leg_length
    angular = np.where(is_slide, 0.0, axes)

    products = np.cross(angular[:, :, None], linear[:, None]).transpose(0, 3, 1, 2)  # [legs,3,i,j]
    hessian = np.triu(products) + np.triu(products, 1).swapaxes(2, 3)
    for index, leg in enumerate(body.legs):
        if leg.linkages:
            motors = moved_joints(leg)
            used = slice(len(motors))
            foot = foot_derivatives(body.model, leg, motors, home.data.qpos)
            linear[index, used] = foot.linear @ home.frame / body.leg_length
            angular[index, used] = foot.angular @ home.frame
            hessian[index, :, used, used] = (foot.curvature @ home.frame / body.leg_length).T
    hessian *= mirror[..., None, None]

    has_soles = len(body.legs) == 2 and all(leg.flat for leg in body.legs)
    sole_weight = SOLE if has_soles else 0.0
    angular_mirror = mirror * mirror[:, 1:2]  # a mirror also reverses the sense of a turn
    rows = [linear * mirror[:, None], sole_weight * angular * angular_mirror[:, None]]
    jacobian = np.concatenate(rows, axis=2).swapaxes(1, 2)
    return jacobian, hessian.reshape(len(body.legs), 3 * JOINTS, JOINTS)


def _damped_inverse(jacobian: np.ndarray, can_roll: np.ndarray) -> np.ndarray:
    """Return (Jᵀ W J + damping I)⁻¹ Jᵀ W, `[legs, JOINTS, 6]`.

    A leg of fewer than six joints cannot both place its foot and keep its sole from rolling, so
    the weights W nearly ignore its roll. `can_roll` is `[legs]`.
    """
    weights = np.ones((len(jacobian), 6, 1))
    weights[~can_roll, _ROLL_ROW] = _ROLL_WEIGHT
    weighted_transpose = (weights * jacobian).swapaxes(1, 2)
    normal_matrix = weighted_transpose @ jacobian + _INVERSE_DAMPING * np.eye(JOINTS)
    return np.linalg.solve(normal_matrix, weighted_transpose)


def _gravity_offsets(body: Body, servos: JointServos) -> np.ndarray:
    """Return how far each joint's target must lead it to hold its limb and its spring, `[njnt]`."""
    model = body.model
    data = body.home.data
    gravity_torques = np.zeros(model.nv)
    mujoco.mj_rne(model, data, 0, gravity_torques)
    spring_torques = model.jnt_stiffness * (data.qpos - model.qpos_spring)[model.jnt_qposadr]
    gravity_torques[model.jnt_dofadr] += spring_torques
    torques = borne_by_motors(model, body.linkages, data.qpos, gravity_torques)[model.jnt_dofadr]
    return np.clip(torques, -servos.torque, servos.torque) / np.where(servos.kp, servos.kp, np.inf)


def _phases(forward: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return each leg's phase, 0 or 0.5, given how far forward it is. All are `[legs]`.

    Phases alternate along the side that has more legs, and a leg on the other side opposes the one
    across from it. That is a trot on four legs, and a tripod gait on six.
    """

    def front_to_rear(sign: int) -> np.ndarray:
        legs = np.flatnonzero(side == sign)
        return legs[np.argsort(-forward[legs])]

    fuller_side = 1 if side.sum() >= 0 else -1
    leaders = front_to_rear(fuller_side)
    followers = front_to_rear(-fuller_side)
    if len(followers) < len(leaders):
        across = np.abs(forward[followers, None] - forward[leaders]).argmin(axis=1)
    else:
        across = np.arange(len(followers))
    phase = np.zeros(len(side))
    phase[leaders] = np.arange(len(leaders)) % 2 / 2
    phase[followers] = (across + 1) % 2 / 2
    return phase
