"""What a trial's steps say about a body: its likely return, and whether it cheats the physics."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mujoco import mjtTrn

from gnnpolicy.robots.body import Body

DIVERGED = "it diverged"
THRUST = "it gains speed in flight"
_SETTLING_SHARE = 1 / 3
"""The start of a trial does not count, since a tall body gets ahead there by falling over."""
_MAX_SETTLING_STEPS = 100
_MAX_MEAN_THRUST = 0.25  # m/s², over the whole trial
_THRUST_STANDARD_ERRORS = 3
_FREE_FALL_SHARE = 0.98  # of gravity: a body that accelerates downward this fast touches nothing


class TrialTrace(NamedTuple):
    """One body's trial. Every array begins with `[time, sims]`."""

    reward: np.ndarray
    terminated: np.ndarray
    reset_mask: np.ndarray
    velocity: np.ndarray
    """`[time, sims, 3]`, in m/s, in the world's frame."""
    centre_of_mass: np.ndarray
    """`[time, sims, 3]`, in m."""


@dataclass(frozen=True)
class RolloutStats:
    """One body's sums over its steps. Those of several ranks add up."""

    steps: float
    reward: float = 0.0
    terminations: float = 0.0
    forward_speed: float = 0.0
    diverged: float = 0.0
    thrust: float = 0.0
    """The acceleration along the direction of travel, where nothing is there to push against."""
    thrust_squared: float = 0.0

    @staticmethod
    def of(trace: TrialTrace, diverged: float, body: Body, dt: float) -> "RolloutStats":
        """Sum up a trial in which `diverged` episodes blew up. `dt` is the control period."""
        settling = min(int(_SETTLING_SHARE * len(trace.reward)), _MAX_SETTLING_STEPS)
        trace = TrialTrace(*(np.nan_to_num(series[settling:]) for series in trace))
        if diverged:
            return RolloutStats(trace.reward.size, diverged=diverged)
        forward_axis = body.home.frame[:, 0]
        thrust = np.zeros(0)
        if _is_ballistic(body):
            gravity = body.model.opt.gravity[2]
            thrust = thrust_in_flight(trace.centre_of_mass, trace.reset_mask, dt, gravity)
        return RolloutStats(
            steps=trace.reward.size,
            reward=trace.reward.sum(),
            terminations=trace.terminated.sum(),
            forward_speed=(trace.velocity @ forward_axis).sum(),
            thrust=thrust.sum(),
            thrust_squared=float(thrust @ thrust),
        )

    def invalid_reason(self) -> str | None:
        """Return why the body must be dropped, if it must."""
        if self.diverged:
            return DIVERGED
        beyond_chance = self.thrust > _THRUST_STANDARD_ERRORS * self.thrust_squared**0.5
        if beyond_chance and self.thrust > _MAX_MEAN_THRUST * self.steps:
            return THRUST
        return None

    def estimate_episode(self, max_length: int, dt: float) -> dict[str, float]:
        """Estimate what whole episodes would give, if they ended as often as these did.

        With a chance h of ending at each step, the mean length is (1 - exp(-h * max_length)) / h.
        """
        hazard = self.terminations / self.steps
        length = -np.expm1(-hazard * max_length) / hazard if hazard else max_length
        return {
            "return_mean": float(length * self.reward / self.steps),
            "length": float(length),
            "distance": float(length * dt * self.forward_speed / self.steps),
            "mean_speed": self.forward_speed / self.steps,
        }


def thrust_in_flight(
    centre_of_mass: np.ndarray, reset_mask: np.ndarray, dt: float, gravity: float
) -> np.ndarray:
    """Return the level accelerations, in m/s², of a centre of mass that is in free fall.

    Each is along the direction of travel. Physics makes them zero.

    Args:
        centre_of_mass: `[time, sims, 3]`, in m.
        reset_mask: `[time, sims]`. The jump at a reset is no acceleration.
        dt: the time between samples, in s.
        gravity: along z, so negative.
    """
    displacement = np.diff(centre_of_mass, axis=0)
    acceleration = np.diff(displacement, axis=0) / dt**2
    direction = (displacement[1:] + displacement[:-1])[..., :2]
    direction = direction / (np.linalg.norm(direction, axis=-1, keepdims=True) + 1e-12)
    spans_reset = reset_mask[1:-1] | reset_mask[2:]
    in_flight = (acceleration[..., 2] < _FREE_FALL_SHARE * gravity) & ~spans_reset
    return (acceleration[..., :2] * direction).sum(axis=-1)[in_flight]


def _is_ballistic(body: Body) -> bool:
    """Whether only the floor and gravity act on the body as a whole."""
    model = body.model
    root_joints = list(body.robot.root_joints)
    root_dofs = np.isin(model.dof_jntid, root_joints)
    internal_transmissions = [mjtTrn.mjTRN_JOINT.value, mjtTrn.mjTRN_TENDON.value]
    external_forces = (
        model.opt.density,
        model.opt.viscosity,
        model.opt.gravity[:2],
        model.body_gravcomp,
        model.dof_damping[root_dofs],
        model.dof_armature[root_dofs],
        model.jnt_stiffness[root_joints],
        ~np.isin(model.actuator_trntype, internal_transmissions),
    )
    return body.stands and not any(np.any(force) for force in external_forces)
