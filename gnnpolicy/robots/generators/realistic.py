"""Random legged robots like those that people build, with servos and a stance.

Robot N has the plan `PLANS[N % len(PLANS)]`, and all else is drawn from the seed N. Robots of one
plan differ only in their numbers, so they can share a batch through `Batch.set_models`. All are
about one size, since a robot of any other size is one of these in slower or faster motion.
"""

from math import cos, pi, radians, sin, sqrt

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtGeom, mjtIntegrator

from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.robots.generators import parts
from gnnpolicy.robots.generators.anatomy import (
    Anatomy,
    Limb,
    Link,
    Shape,
    foot_loads,
    holding_torques,
    log_uniform,
)
from gnnpolicy.robots.generators.drives import Drive, Drives
from gnnpolicy.robots.generators.plans import Plan, draw_anatomy

PLANS = (
    Plan("quadruped", legs=4, joints=3),
    Plan("biped", legs=2, joints=6),
    Plan("hexapod", legs=6, joints=3, sprawled=0.8),
    Plan("biped without ankle roll", legs=2, joints=5),
    Plan("quadruped, often sprawled", legs=4, joints=3, sprawled=0.5, rough=True),
    Plan("humanoid", legs=2, joints=6, arms=2),
    Plan("quadruped of two joints a leg", legs=4, joints=2, sprawled=0.4),
    Plan("quadruped with a payload", legs=4, joints=3, payload=True, rough=True),
    Plan("octopod", legs=8, joints=3, sprawled=0.85),
    Plan("hexapod that lost a leg", legs=5, joints=3, sprawled=0.8),
    Plan("quadruped with ankles and an arm", legs=4, joints=4, arms=1),
    Plan("hexapod of two joints a leg", legs=6, joints=2, sprawled=0.8),
)
TIMESTEP = 0.02 / 3
LEG_LENGTHS = 0.24, 0.34
MAX_SLOPE = radians(3)
DARK = [0.16, 0.17, 0.2, 1]


def robot(number: int) -> mujoco.MjSpec:
    """Return a robot on a floor, facing +x.

    Its keyframe `home` stands, with targets that are offset to carry its weight. Joint K of leg N,
    its body and its servo are all named `legN_K`, and the geom that touches the floor `legN_foot`.
    The left legs come first, from the front.
    """
    rng, plan = np.random.default_rng(number), PLANS[number % len(PLANS)]
    anatomy = draw_anatomy(rng, plan)
    builder = _Builder(f"robot-{number}", rng.uniform(*LEG_LENGTHS), log_uniform(rng, 4, 25))
    drives = Drives(rng, plan.legs, TIMESTEP / builder.time)
    builder.add_robot(anatomy, drives, _draw_contact(rng, builder.length, plan))
    builder.spec.worldbody.add_geom(name="floor", type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    if plan.rough:
        # Tilting gravity makes a slope, and leaves the floor at z = 0 however far the robot walks.
        slope, downhill = rng.uniform(0, MAX_SLOPE), rng.uniform(-pi, pi)
        pull = [sin(slope) * cos(downhill), sin(slope) * sin(downhill), -cos(slope)]
        builder.spec.option.gravity = GRAVITY * np.array(pull)
    return builder.spec


def _draw_contact(rng: np.random.Generator, length: float, plan: Plan) -> dict:
    """Return the attributes of a foot's geom. By its priority, they overrule the floor's."""
    contact = {
        "contype": 1,
        "priority": 1,
        "friction": [rng.uniform(0.45, 1.3), 0.005, 0.0001],
        "solref": [rng.uniform(2 * TIMESTEP, 0.03), 1],
    }
    if plan.legs > 2 and rng.random() < 0.25:  # rubber, which gives way at first
        contact["solimp"] = [0.1, 0.95, rng.uniform(0.03, 0.09) * length, 0.5, 2]
    return contact


def _empty_spec(name: str) -> mujoco.MjSpec:
    """Return a world whose physics is as cheap as walking allows."""
    spec = mujoco.MjSpec()
    spec.modelname, spec.memory = name, 200_000
    spec.compiler.degree = spec.compiler.usethread = False
    spec.option.timestep, spec.option.integrator = TIMESTEP, mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.iterations, spec.option.ls_iterations, spec.option.tolerance = 10, 15, 1e-3
    spec.option.disableflags = mjtDisableBit.mjDSBL_ISLAND.value
    return spec


class _Builder:
    """Turns an anatomy into a spec in SI units, given its leg length and its mass."""

    def __init__(self, name: str, length: float, mass: float) -> None:
        self.spec, self.length, self.mass = _empty_spec(name), length, mass
        self.time, self.torque = sqrt(length / GRAVITY), mass * GRAVITY * length
        self._angles: list[float] = []
        self._targets: list[float] = []

    def add_robot(self, anatomy: Anatomy, drives: Drives, contact: dict) -> None:
        height = -min(leg.sole[2] for leg in anatomy.legs if leg.sole is not None)
        place, origin = [0, 0, height * self.length], np.zeros(3)
        trunk = self.spec.worldbody.add_body(name="trunk", pos=place)
        trunk.add_freejoint(name="root")
        for shape in anatomy.trunk:
            self._add_shape(trunk, origin, shape, parts.TRUNK_COLOUR)

        loads = map(holding_torques, anatomy.legs, foot_loads(anatomy))
        torques = np.array(list(loads))
        # Every leg gets the same motors, which suit the one that carries most.
        heaviest = zip(anatomy.legs[0].links, np.abs(torques).max(axis=0), strict=True)
        motors = [drives.size(link.role, load) for link, load in heaviest]
        for index, leg in enumerate(anatomy.legs):
            own = [motor.dead() for motor in motors] if leg.dead else motors
            last = self._add_limb(f"leg{index}", trunk, origin, leg, own, torques[index].tolist())
            foot = last.geoms[-1]
            foot.name, foot.rgba = f"leg{index}_foot", DARK
            for attribute, value in contact.items():
                setattr(foot, attribute, value)

        if waist := anatomy.waist:
            trunk = self._add_link("waist", trunk, origin, waist, drives.size(waist.role, 0), 0)
            origin = waist.anchor
            for geom in trunk.geoms:
                geom.rgba = parts.TRUNK_COLOUR
        for index, arm in enumerate(anatomy.arms):
            held = holding_torques(arm)
            motors = [drives.size("arm", load) for load in held]
            self._add_limb(f"arm{index}", trunk, origin, arm, motors, held)
        self.spec.add_key(name="home", qpos=[*place, 1, 0, 0, 0, *self._angles], ctrl=self._targets)

    def _add_limb(
        self,
        name: str,
        body: mujoco.MjsBody,
        origin: np.ndarray,
        limb: Limb,
        drives: list[Drive],
        loads: list[float],
    ) -> mujoco.MjsBody:
        """Add a chain to a body that stands at `origin`, and return its last body."""
        for index, (link, drive, load) in enumerate(zip(limb.links, drives, loads, strict=True)):
            body = self._add_link(f"{name}_{index}", body, origin, link, drive, load)
            origin = link.anchor
        return body

    def _add_link(
        self,
        name: str,
        parent: mujoco.MjsBody,
        origin: np.ndarray,
        link: Link,
        drive: Drive,
        load: float,
    ) -> mujoco.MjsBody:
        body = parent.add_body(name=name, pos=(link.anchor - origin) * self.length)
        joint = body.add_joint(name=name)
        # The bodies are laid out as they stand, and `ref` says which angle that is.
        joint.axis, joint.ref, joint.range = link.axis, link.angle, link.limits
        joint.armature = drive.armature * self.mass * self.length**2
        joint.damping[0] = drive.damping * self.torque * self.time
        joint.frictionloss = drive.friction * self.torque
        for shape in link.shapes:
            housing = shape.kind == mjtGeom.mjGEOM_CYLINDER
            self._add_shape(body, link.anchor, shape, DARK if housing else parts.LIMB_COLOUR)

        servo = self.spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=drive.kp * self.torque, kv=drive.kd * self.torque * self.time)
        servo.forcerange = [-drive.torque * self.torque, drive.torque * self.torque]
        self._angles.append(link.angle)
        self._targets.append(link.angle + load / drive.kp)
        return body

    def _add_shape(
        self, body: mujoco.MjsBody, origin: np.ndarray, shape: Shape, colour: list[float]
    ) -> None:
        geom = body.add_geom()
        geom.type, geom.pos = shape.kind, (shape.centre - origin) * self.length
        geom.size = [half * self.length for half in shape.size]
        geom.mass, geom.rgba = shape.mass * self.mass, colour
        geom.contype = geom.conaffinity = 0
        if shape.axis is not None:
            mujoco.mju_quatZ2Vec(geom.quat, shape.axis)
