"""The wheels at the ends of a robot's legs, as the gait and the limb policy know them.

Lengths are in the standing leg length L, and times in T = sqrt(L/g).
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.legs.orientation import Z
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.leg_units import time_unit

_AHEAD = 0.9  # the least cosine between forward and the way that a wheel rolls
_ROLLING_CONDIM = 6
_TOP_SPEED = 4.0  # of a rim whose servo has no limit


class Wheels(NamedTuple):
    """Each is `[legs]`, and 0 for a leg without a wheel."""

    radius: np.ndarray
    rim_speed: np.ndarray
    """How fast it rolls ahead for each rad/s of its joint. That may be negative."""
    top_speed: np.ndarray
    """At the rim."""
    lead: np.ndarray
    """The factor by which a target must exceed the speed, for the joint's own damping."""
    drag: np.ndarray
    """By how much more, for the dry friction of its joint and of rolling."""
    gain: np.ndarray
    """The servo's force at the rim, in its share of the weight, for each L/T that it lacks."""
    strength: np.ndarray
    """The highest such force."""
    dof: np.ndarray
    """Its joint's place in `qvel`."""


_wheels: WeakKeyDictionary[Body, Wheels] = WeakKeyDictionary()


def wheels_of(body: Body) -> Wheels:
    """Return the wheels of a robot's legs, which are described once."""
    if body not in _wheels:
        _wheels[body] = _described(body)
    return _wheels[body]


def _described(body: Body) -> Wheels:
    blank = Wheels(*np.zeros((len(Wheels._fields), len(body.legs))))
    wheels = blank._replace(dof=blank.dof.astype(np.int64))
    if not body.wheel_radii:
        return wheels
    servos = joint_servos(body)
    speed_unit = body.leg_length / time_unit(body)
    load = body.mass * GRAVITY / len(body.legs)
    for index, leg in enumerate(body.legs):
        if not leg.wheel:
            continue
        joint = leg.wheel.joint
        radius = leg.wheel.radius
        kv = max(servos.kd[joint] - servos.damping[joint], 1e-9)
        wheels.radius[index] = radius / body.leg_length
        wheels.rim_speed[index] = np.copysign(radius / speed_unit, _aim(body, joint))
        wheels.top_speed[index] = min(servos.speed[joint] * radius / speed_unit, _TOP_SPEED)
        wheels.lead[index] = servos.kd[joint] / kv
        wheels.gain[index] = kv * speed_unit / radius**2 / load
        wheels.drag[index] = _dry_friction(body.model, joint, load) / kv * radius / speed_unit
        wheels.strength[index] = servos.torque[joint] / radius / load
        wheels.dof[index] = body.model.jnt_dofadr[joint]
    return wheels


def wheel_constant(task: TensorTask, name: str) -> np.ndarray:
    """A field of the robot's `Wheels`."""
    return getattr(wheels_of(task.body), name)


def can_roll(body: Body) -> bool:
    """Whether every leg has a wheel that rolls ahead. If not, the gait holds any wheels still."""
    return bool(body.legs) and all(
        leg.wheel and abs(_aim(body, leg.wheel.joint)) > _AHEAD for leg in body.legs
    )


def _dry_friction(model: mujoco.MjModel, joint: int, load: float) -> float:
    """Return the torque that keeps a wheel rolling slowly under a load in N."""
    on_wheel = model.body_weldid[model.geom_bodyid] == model.jnt_bodyid[joint]
    resists = on_wheel & (model.geom_condim == _ROLLING_CONDIM)
    lever = model.geom_friction[resists, 2].max(initial=0)
    return float(model.dof_frictionloss[model.jnt_dofadr[joint]] + lever * load)


def _aim(body: Body, joint: int) -> float:
    """Return the cosine between forward and the way that a wheel rolls as its angle grows."""
    return float(np.cross(body.home.data.xaxis[joint], Z) @ body.home.frame[:, 0])
