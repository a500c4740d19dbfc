"""A robot's legs as a limb policy knows them: in the space of the feet, and in the robot's units.

With L the standing leg length, lengths are in L, times in T = sqrt(L/g), forces in mg and torques
in mgL. Vectors are along forward, outward and up, so a right leg is the mirror image of a left one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.joint_servos import JointServos, joint_servos
from gnnpolicy.robots.actuators.rotors import joint_damping, observed_rotors
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.descriptors import vector
from gnnpolicy.robots.legs.leg import Leg

JOINTS = 6
"""The joints of a leg that are moved. Fewer are padded, and further ones are held."""
SOLE = 0.3
"""The distance that counts as much as turning a sole by a radian."""
LEG_DESCRIPTORS = (
    *(*vector("place"), *vector("hip"), *vector("turn_needed")),
    *("give", "lag", "weakest", "last_strength", "load_share", "biped", "rolls", "stretch", "slow"),
)
_DEAD, _STRONGEST = 0.02, 3.0  # torque limits
_DAMPING = 0.002  # of the Jacobian's inverse


@dataclass(frozen=True)
class LegModel:
    """Every array has a row for each leg. After `stack`, the simulations are its second axis."""

    length: Any
    """L in metres, as `time` is T in seconds. The same for each leg, as are the next three."""
    time: Any
    height: Any
    """The root's, in metres."""
    root_offset: Any
    """Its centre of mass, in its own frame."""
    stretch: Any
    """How much longer than usual a stride takes: more for sluggish motors, less on two legs."""
    side: Any
    """1 on the left, -1 on the right."""
    phase: Any
    """When in a stride it lifts, from 0 to 1."""
    alive: Any
    """0 if its motors have no strength, else 1."""
    place: Any
    """Its foot at home, from the centre of mass."""
    point: Any
    """Its foot in that body's frame, in metres, as is `radius`."""
    radius: Any
    home: Any
    """Its joints' positions, `[JOINTS]`."""
    jacobian: Any
    """From the joints to the foot's displacement and its sole's turn, `[6, JOINTS]`."""
    hessian: Any
    """The displacement's second derivatives, `[3 * JOINTS, JOINTS]`."""
    inverse: Any
    """The Jacobian's, damped."""
    rest: Any
    """The targets that hold it at home in the air, `[JOINTS]`, as are the others below."""
    give: Any
    """How far a unit of torque turns a servo."""
    lag: Any
    """How long a servo trails its target."""
    low: Any
    high: Any
    descriptors: Any
    """`LEG_DESCRIPTORS`."""


class Wiring(NamedTuple):
    """Each of a body's control channels is `offset + slope * targets[source]`.

    The targets are those of the legs' joints, in a row. The slope of any other channel is 0.
    """

    source: np.ndarray
    slope: np.ndarray
    """`[channels, 1]`, as is `offset`."""
    offset: np.ndarray


def wiring(body: Body) -> Wiring:
    """Return how targets reach a body's servos. A torque motor's channel gets the target itself."""
    servos, count = joint_servos(body), len(body.actions)
    source, slope, offset = np.zeros(count, int), np.zeros(count), body.scaling[1].astype(float)
    for driven in np.flatnonzero(servos.motor):
        sag = body.holding_torques[body.model.jnt_dofadr[driven]] / servos.kp[driven]
        held = body.home.data.qpos[body.model.jnt_qposadr[driven]] + sag
        offset[servos.action[driven]] = np.clip(held, servos.low[driven], servos.high[driven])
    for number, leg in enumerate(body.legs):
        for slot, joint in enumerate(moved_joints(leg)):
            channel, line = servos.action[joint], (servos.slope[joint], servos.offset[joint])
            source[channel] = number * JOINTS + slot
            slope[channel], offset[channel] = (1, 0) if servos.motor[joint] else line
    return Wiring(source, slope[:, None], offset[:, None])


def stack(models: Sequence[LegModel]) -> LegModel:
    """Return the models of one body plan as one, `[legs, sims, ...]`."""
    names = [item.name for item in fields(LegModel)]
    return LegModel(*(np.stack([getattr(one, name) for one in models], axis=1) for name in names))


def moved_joints(leg: Leg) -> list[int]:
    """Return the joints of a leg that the policy moves."""
    return list(leg.joints[:JOINTS])


def foot_radii(body: Body) -> np.ndarray:
    """Return how high each foot's point is when it touches. Geoms with a margin touch early."""
    model = body.model
    floor = model.geom_margin[model.body_treeid[model.geom_bodyid] < 0].max(initial=0)
    own = [model.geom_margin[model.geom_bodyid == leg.foot].max(initial=0) for leg in body.legs]
    return np.array([leg.radius for leg in body.legs]) + own + floor


def leg_model(body: Body) -> LegModel:
    """Describe the legs of a body in its home pose."""
    model, home, legs, servos = body.model, body.home, body.legs, joint_servos(body)
    length, count = body.leg_length, len(legs)
    time, torque = np.sqrt(length / GRAVITY), body.mass * GRAVITY * length
    rotations = home.data.xmat[[leg.foot for leg in legs]].reshape(-1, 3, 3)
    points = np.array([leg.point for leg in legs])
    feet = home.data.xpos[[leg.foot for leg in legs]] + (rotations @ points[..., None])[..., 0]
    hips = home.data.xanchor[[leg.joints[0] for leg in legs]]
    place = (feet - home.data.subtree_com[body.robot.root_body]) @ home.frame / length
    side = np.where(place[:, 1] < place[:, 1].mean() - 0.02, -1.0, 1.0)
    mirror = np.column_stack([np.ones(count), side, np.ones(count)])

    # Padding repeats a leg's last joint, which changes no extreme. It has no effect on the foot.
    real = np.array([np.arange(JOINTS) < len(leg.joints) for leg in legs])
    joints = np.array([[*moved_joints(leg), *leg.joints[-1:] * JOINTS][:JOINTS] for leg in legs])
    angles = home.data.qpos[model.jnt_qposadr[joints]]
    jacobian, hessian = _derivatives(body, joints, real, feet, mirror)
    inverse = _damped_inverse(jacobian, real[:, -1])

    damping, armature = observed_rotors(body)
    kd = servos.kd - (joint_damping(model) - damping)
    give = torque / servos.kp[joints]
    lag = kd[joints] / servos.kp[joints] / time
    strength = (servos.torque[joints] / torque).clip(_DEAD / 2, _STRONGEST)
    alive = strength.max(axis=1) > _DEAD
    # The time that a leg's first joints need to turn by a radian, against their rotors and damping.
    rotor = armature[joints] / time**2
    drag = damping[joints] / time
    slowness = np.sqrt(rotor / torque / strength) + 0.5 * drag / torque / strength
    counted = (real & alive[:, None])[:, :4]
    slow = min(float(slowness[:, :4][counted].mean()), 2.0) if counted.any() else 0.0
    stretch = 0.92 * np.clip(slow / 0.35, 1, 1.25) if count == 2 else np.clip(slow / 0.7, 1, 2.0)

    def each(value: Any) -> np.ndarray:
        return np.repeat(np.array([value], dtype=float), count, axis=0)

    descriptors = [
        place * mirror,
        (hips - feet) @ home.frame / length * mirror,
        np.linalg.norm(inverse[:, :, :3], axis=1).clip(max=6) / 3,
        np.average(np.log(give), axis=1, weights=real).clip(-2, 2),
        np.average(lag, axis=1, weights=real).clip(max=0.6),
        np.log(np.column_stack([strength[:, :4].min(axis=1), strength[:, -1]]).clip(0.04)),
        alive * 2 / max(1, alive.sum()),
        each([count == 2, real.all(), stretch, slow]),
    ]
    root, low, high = body.nodes[0], servos.low[joints], servos.high[joints]
    return LegModel(
        length=each(length),
        time=each(time),
        height=each(body.height),
        root_offset=each(
            (root.com - home.data.xpos[root.body]) @ home.data.xmat[root.body].reshape(3, 3)
        ),
        stretch=each(stretch),
        side=side,
        phase=_phases(place[:, 0], side),
        alive=alive.astype(float),
        place=place * mirror,
        point=points,
        radius=foot_radii(body),
        home=angles,
        jacobian=jacobian,
        hessian=hessian,
        inverse=inverse,
        rest=angles + _own_weight(body, servos)[joints],
        give=give * real,
        lag=lag,
        low=np.where(np.isfinite(low), low, angles - np.pi),
        high=np.where(np.isfinite(high), high, angles + np.pi),
        descriptors=np.column_stack(descriptors),
    )


def _derivatives(
    body: Body, joints: np.ndarray, real: np.ndarray, feet: np.ndarray, mirror: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each leg's Jacobian and Hessian. Only a biped's soles count."""
    home = body.home
    axes = home.data.xaxis[joints] @ home.frame * real[..., None]  # [legs, joints, 3]
    arms = (feet[:, None] - home.data.xanchor[joints]) @ home.frame
    slides = body.model.jnt_type[joints, None] == mujoco.mjtJoint.mjJNT_SLIDE.value
    moves, turns = np.where(slides, axes, np.cross(axes, arms)) / body.leg_length, axes * ~slides
    # A joint turns the motion of itself and of each joint below it.
    bends = np.cross(turns[:, :, None], moves[:, None]).transpose(0, 3, 1, 2)
    hessian = (np.triu(bends) + np.triu(bends, 1).swapaxes(2, 3)) * mirror[..., None, None]
    soles = SOLE * (len(joints) == 2 and all(leg.flat for leg in body.legs))
    axial = mirror * mirror[:, 1:2]  # a mirror reverses the sense of a turn
    jacobian = np.concatenate([moves * mirror[:, None], soles * turns * axial[:, None]], axis=2)
    return jacobian.swapaxes(1, 2), hessian.reshape(len(joints), -1, JOINTS)


def _damped_inverse(jacobian: np.ndarray, rolls: np.ndarray) -> np.ndarray:
    """A leg of fewer than six joints cannot also keep its sole from rolling, and hardly tries."""
    weight = np.ones((len(jacobian), 6, 1))
    weight[~rolls, 3] = 0.04
    weighted = (weight * jacobian).swapaxes(1, 2)
    return np.linalg.solve(weighted @ jacobian + _DAMPING * np.eye(JOINTS), weighted)


def _own_weight(body: Body, servos: JointServos) -> np.ndarray:
    """Return how far each joint's target must lead it to hold its limb and its spring, `[njnt]`."""
    model, data, gravity = body.model, body.home.data, np.zeros(body.model.nv)
    mujoco.mj_rne(model, data, 0, gravity)
    spring = model.jnt_stiffness * (data.qpos - model.qpos_spring)[model.jnt_qposadr]
    return np.clip(gravity[model.jnt_dofadr] + spring, -servos.torque, servos.torque) / servos.kp


def _phases(ahead: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Alternate along the side that has more legs. A leg across from one of those opposes it."""
    fuller = 1 if side.sum() >= 0 else -1
    own, others = (np.flatnonzero(side == s) for s in (fuller, -fuller))
    own, others = own[np.argsort(-ahead[own])], others[np.argsort(-ahead[others])]
    across = np.arange(len(others))
    if len(others) < len(own):
        across = np.abs(ahead[others, None] - ahead[own]).argmin(axis=1)
    phase = np.zeros(len(side))
    phase[own], phase[others] = np.arange(len(own)) % 2 / 2, (across + 1) % 2 / 2
    return phase
