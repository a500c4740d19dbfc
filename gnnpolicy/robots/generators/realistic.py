"""Random legged robots like those that people build, with servos and a stance.

In each family, robot N has the plan `plans[N % len(plans)]`, and all else is drawn from the seed N.
So a family's plans never change. Robots of one plan differ only in their numbers, so they can share
a batch through `Batch.set_models`. A robot of another size is one of these in slower or faster
motion, so size matters only because the control step is fixed: a small robot gets fewer steps in
each stride.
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
    Plan("biped on point feet", legs=2, joints=3),
)
FAMILY_PLANS = {
    "robot": PLANS,
    "wheeled": (
        Plan("quadruped on wheels", legs=4, joints=3, wheels=True),
        Plan("biped on wheels", legs=2, joints=3, wheels=True),
    ),
    "awkward": (
        Plan("biped with canted hips", legs=2, joints=6, canted=True),
        Plan("top-heavy humanoid with weak ankles", legs=2, joints=6, arms=2, top_heavy=True),
        Plan("biped on hobby servos", legs=2, joints=6, hobby=True),
        Plan("quadruped on hobby servos", legs=4, joints=3, sprawled=0.4, hobby=True),
        Plan("hexapod on hobby servos", legs=6, joints=3, sprawled=1.0, hobby=True),
    ),
}
TIMESTEP = 0.02 / 3  # s
LEG_LENGTHS = (0.23, 0.45)  # m
BIPED_LEG_LENGTHS = (0.23, 0.7)  # m
MASSES = (4, 25)  # kg
FRICTIONS = (0.3, 1.3)
MAX_SLOPE = radians(3)
DARK = [0.16, 0.17, 0.2, 1]


def robot(number: int, family: str = "robot") -> mujoco.MjSpec:
    """Return a robot on a floor, facing +x.

    Its keyframe `home` stands, with targets that are offset to carry its weight. Joint K of leg N,
    its body and its servo are all named `legN_K`, and the geom that touches the floor `legN_foot`.
    The left legs come first, from the front.
    """
    rng = np.random.default_rng(number)
    plans = FAMILY_PLANS[family]
    plan = plans[number % len(plans)]
    anatomy = draw_anatomy(rng, plan)
    length = log_uniform(rng, *(BIPED_LEG_LENGTHS if plan.legs == 2 else LEG_LENGTHS))
    mass = log_uniform(rng, *MASSES)
    builder = _Builder(f"{family}-{number}", length, mass)
    drives = Drives(rng, plan.legs, TIMESTEP / builder.time)
    if plan.hobby:
        drives.make_hobby(rng)
    if plan.top_heavy:
        drives.weaken(rng)
    if plan.wheels:
        drives.fit_wheels(rng, anatomy.legs[0].links[-1].shapes[0].size[0], 1 / plan.legs)
    builder.add_robot(anatomy, drives, _draw_contact(rng, length, plan))
    builder.spec.worldbody.add_geom(name="floor", type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    if plan.rough:
        # Tilting gravity makes a slope, and leaves the floor at z = 0 however far the robot walks.
        slope = rng.uniform(0, MAX_SLOPE)
        downhill = rng.uniform(-pi, pi)
        down = [sin(slope) * cos(downhill), sin(slope) * sin(downhill), -cos(slope)]
        builder.spec.option.gravity = GRAVITY * np.array(down)
    return builder.spec


def _draw_contact(
    rng: np.random.Generator, length: float, plan: Plan
) -> dict[str, parts.Attribute]:
    """Return the attributes of a foot's geom. By its priority, they overrule the floor's."""
    contact: dict[str, parts.Attribute] = {
        "contype": 1,
        "priority": 1,
        "friction": [rng.uniform(*FRICTIONS), 0.005, 0.0001],
        "solref": [rng.uniform(2 * TIMESTEP, 0.03), 1],
    }
    if plan.legs > 2 and rng.random() < 0.25:  # rubber, which gives way at first
        contact["solimp"] = [0.1, 0.95, rng.uniform(0.03, 0.09) * length, 0.5, 2]
    return contact


def _empty_spec(name: str) -> mujoco.MjSpec:
    """Return a world whose physics is as cheap as walking allows."""
    spec = mujoco.MjSpec()
    spec.modelname = name
    spec.memory = 200_000  # bytes of scratch memory for each simulation
    spec.compiler.degree = False
    spec.compiler.usethread = False
    spec.option.timestep = TIMESTEP
    spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.iterations = 10
    spec.option.ls_iterations = 15
    spec.option.tolerance = 1e-3
    spec.option.disableflags = mjtDisableBit.mjDSBL_ISLAND.value
    return spec


class _Builder:
    """Turns an anatomy into a spec in SI units, given its leg length and its mass."""

    def __init__(self, name: str, length: float, mass: float) -> None:
        self.spec = _empty_spec(name)
        # The anatomy's units, in m, kg, s and N m.
        self.length = length
        self.mass = mass
        self.time = sqrt(length / GRAVITY)
        self.torque = mass * GRAVITY * length
        # Each joint's position and control in the home keyframe.
        self._angles: list[float] = []
        self._targets: list[float] = []

    def add_robot(
        self, anatomy: Anatomy, drives: Drives, contact: dict[str, parts.Attribute]
    ) -> None:
        """Add a robot that stands on z = 0, and its keyframe. Its feet get `contact`."""
        height = -min(leg.sole[2] for leg in anatomy.legs if leg.sole is not None)
        position = [0, 0, height * self.length]
        trunk = self.spec.worldbody.add_body(name="trunk", pos=position)
        trunk.add_freejoint(name="root")
        for shape in anatomy.trunk:
            self._add_shape(trunk, np.zeros(3), shape, parts.TRUNK_COLOUR)
        self._add_legs(trunk, anatomy, drives, contact)
        self._add_waist_and_arms(trunk, anatomy, drives)
        upright = [1, 0, 0, 0]
        self.spec.add_key(
            name="home", qpos=[*position, *upright, *self._angles], ctrl=self._targets
        )

    def _add_legs(
        self,
        trunk: mujoco.MjsBody,
        anatomy: Anatomy,
        drives: Drives,
        contact: dict[str, parts.Attribute],
    ) -> None:
        torques = list(map(holding_torques, anatomy.legs, foot_loads(anatomy)))  # [legs, joints]
        # Every leg gets the same motors, which suit the one that carries most.
        peak_torques = np.abs(torques).max(axis=0)
        motors = [
            drives.size(link.role, torque)
            for link, torque in zip(anatomy.legs[0].links, peak_torques, strict=True)
        ]
        for index, leg in enumerate(anatomy.legs):
            leg_motors = [motor.dead() for motor in motors] if leg.dead else motors
            name = f"leg{index}"
            last_link = self._add_limb(name, trunk, np.zeros(3), leg, leg_motors, torques[index])
            foot = last_link.geoms[-1]
            foot.name = f"{name}_foot"
            foot.rgba = DARK
            for attribute, value in contact.items():
                setattr(foot, attribute, value)

    def _add_waist_and_arms(self, trunk: mujoco.MjsBody, anatomy: Anatomy, drives: Drives) -> None:
        chest = trunk
        origin = np.zeros(3)
        if waist := anatomy.waist:
            chest = self._add_link(
                "waist", trunk, origin, waist, drives.size(waist.role, 0), load=0
            )
            origin = waist.anchor
            for geom in chest.geoms:
                geom.rgba = parts.TRUNK_COLOUR
        for index, arm in enumerate(anatomy.arms):
            torques = holding_torques(arm)
            motors = [drives.size("arm", torque) for torque in torques]
            self._add_limb(f"arm{index}", chest, origin, arm, motors, torques)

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
        """Add a body with its hinge and its servo, which must give the torque `load` at home."""
        body = parent.add_body(name=name, pos=(link.anchor - origin) * self.length)
        joint = body.add_joint(name=name)
        joint.axis = link.axis
        joint.range = link.limits
        joint.ref = link.angle  # the bodies are laid out as they stand, which is at this angle
        joint.armature = drive.armature * self.mass * self.length**2
        joint.damping[0] = drive.damping * self.torque * self.time
        joint.frictionloss = drive.friction * self.torque
        for shape in link.shapes:
            housing = shape.kind == mjtGeom.mjGEOM_CYLINDER
            self._add_shape(body, link.anchor, shape, DARK if housing else parts.LIMB_COLOUR)

        servo = self.spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        kv = drive.kd * self.torque * self.time
        if link.role == "wheel":
            servo.set_to_velocity(kv=kv)
            servo.ctrlrange = [-drive.top_speed / self.time, drive.top_speed / self.time]
            self._targets.append(0.0)
        else:
            servo.set_to_position(kp=drive.kp * self.torque, kv=kv)
            self._targets.append(link.angle + load / drive.kp)
        servo.forcerange = [-drive.torque * self.torque, drive.torque * self.torque]
        self._angles.append(link.angle)
        return body

    def _add_shape(
        self, body: mujoco.MjsBody, origin: np.ndarray, shape: Shape, colour: list[float]
    ) -> None:
        geom = body.add_geom()
        geom.type = shape.kind
        geom.pos = (shape.centre - origin) * self.length
        geom.size = [half_size * self.length for half_size in shape.size]
        geom.mass = shape.mass * self.mass
        geom.rgba = colour
        geom.contype = 0  # only the feet collide, and `_add_legs` sets theirs
        geom.conaffinity = 0
        if shape.axis is not None:
            mujoco.mju_quatZ2Vec(geom.quat, shape.axis)
