"""The recording's commands, played in simulation from its measured states.

Without feedback a walking robot soon falls, so each simulation runs for one short window.
"""

import copy
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtIntegrator

from gnnpolicy.identification import fitting
from gnnpolicy.identification.diagnosis import Explanation
from gnnpolicy.identification.equations import equations_of
from gnnpolicy.identification.intervals import Intervals, Motion, servo_torque
from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.trace import Trace
from gnnpolicy.robots.scene.payload import with_payload
from gnnpolicy.sim.batch import RobotBatch

WINDOW = 0.3  # s
_MOST_WINDOWS = 30
_NEIGHBOURS = 15  # intervals, most of which say whether a window is on the floor
_IMMOVABLE = 1e9  # kg or kg m², for a root that only follows the IMU


@dataclass(frozen=True)
class Rollouts:
    """The liveliest stretch of a recording. Angles are `[steps, joints]`, and NaN where unknown."""

    time: np.ndarray
    windows: np.ndarray
    """The window that each step lies in."""
    target: np.ndarray
    measured: np.ndarray
    of_file: np.ndarray
    """Simulated with the file's motors, and no latency."""
    fitted: np.ndarray

    def errors(self, simulated: np.ndarray) -> np.ndarray:
        """Return each joint's mean distance from the measured angle, in rad."""
        return np.ma.masked_invalid(np.abs(simulated - self.measured)).mean(axis=0).filled(0)


def roll_out(rig: Rig, trace: Trace, explanation: Explanation) -> Rollouts:
    """Simulate the true joints, as the explanation has them."""
    true = explanation.wiring.corrected(trace)
    length = max(round(WINDOW / trace.period), 2)
    windows = _Windows(rig, trace, explanation, _choose_starts(true, length))
    steps = windows.starts[:, None] + np.arange(length)
    fit = explanation.fit
    fitted_rotors = np.where(rig.is_modelled, fit.rotors @ rig.motor_types, rig.rotors)
    of_file = windows.play(steps, 0.0, 1.0, rig.rotors, 0.0)
    fitted = windows.play(steps, max(fit.latency, 0.0), fit.strength, fitted_rotors, fit.load)
    flat = steps.ravel()
    has_target = rig.is_modelled & ~rig.takes_speed
    return Rollouts(
        time=true.time[flat],
        windows=np.arange(len(flat)) // length,
        target=np.where(has_target, true.target[flat], np.nan),
        measured=np.where(true.is_sound[flat, None], true.position[flat], np.nan),
        of_file=of_file,
        fitted=fitted,
    )


def _choose_starts(trace: Trace, length: int) -> np.ndarray:
    """Return the first steps of the consecutive windows in which the motors are liveliest."""
    can_start = np.flatnonzero(trace.is_sound[:-length] & trace.is_sound[1 : 1 - length or None])
    starts = [can_start[0]]
    for step in can_start:
        if step >= starts[-1] + length:
            starts.append(step)
    liveliness = np.tanh(np.abs(trace.speed[starts])).sum(axis=1) * trace.kp[starts].any(axis=1)
    count = min(_MOST_WINDOWS, len(starts))
    first = np.convolve(liveliness, np.ones(count), "valid").argmax()
    return np.array(starts[first : first + count])


class _Windows:
    """A simulation for each window. Off the floor, its root turns as the IMU did."""

    def __init__(
        self, rig: Rig, trace: Trace, explanation: Explanation, starts: np.ndarray
    ) -> None:
        self._rig = rig
        self._true = true = explanation.wiring.corrected(trace)
        self.starts = starts
        self._qpos = np.tile(rig.body.home.data.qpos, (len(starts), 1))
        self._qvel = np.zeros((len(starts), rig.model.nv))
        self._qpos[:, rig.qpos] = true.position[starts]
        self._qvel[:, rig.qvel] = true.speed[starts]
        self._held = np.zeros(0, int)
        if rig.is_free:
            self._place_roots(trace, explanation)

    def _place_roots(self, trace: Trace, explanation: Explanation) -> None:
        rig = self._rig
        true = self._true
        starts = self.starts
        judged_times = explanation.equations.motion.start.time
        was_on_floor = fitting.judge(rig, explanation.equations, explanation.fit).is_on_floor
        nearest = np.abs(true.time[starts, None] - judged_times).argsort(axis=1)[:, :_NEIGHBOURS]
        is_held = was_on_floor[nearest].mean(axis=1) < 0.5
        self._held = np.flatnonzero(is_held)
        motion = Motion(rig, trace, Intervals(starts, starts + 1), explanation.wiring)
        equations = equations_of(rig, motion)
        attitudes, self._spins = rig.root_motion(true.quat, true.gyro, true.position, true.speed)
        root = rig.root_qpos
        floor = rig.body.home.floor or 0.0
        self._qpos[:, root + 2] = floor + equations.clearance + is_held * rig.body.size
        self._qpos[:, root + 3 : root + 7] = attitudes[starts].as_quat(scalar_first=True)
        self._qvel[:, rig.root_dofs[:3]] = equations.velocity * ~is_held[:, None]
        self._qvel[:, rig.root_dofs[3:]] = self._spins[starts]

    def play(
        self, steps: np.ndarray, latency: float, strength: float, rotors: np.ndarray, load: float
    ) -> np.ndarray:
        """Return the angles at each window's steps, `[windows * steps, joints]`."""
        rig = self._rig
        true = self._true
        # MuJoCo integrates a joint's damping implicitly, which keeps a light link stable. So the
        # servos' is put there, and taken out of the torque that is applied.
        servo_damping = strength * true.kd[steps].max(axis=(0, 1))
        batch = self._batch(rotors + np.outer([0, 1, 0], servo_damping), load)
        qpos, qvel, applied = map(batch.array, ("qpos", "qvel", "qfrc_applied"))
        qpos[:] = self._qpos
        qvel[:] = self._qvel
        timestep = rig.model.opt.timestep
        ticks = np.rint((true.time[steps] - true.time[steps[:, :1]]) / timestep)
        angles = np.full((*steps.shape, len(rig.names)), np.nan)
        has_failed = np.zeros(len(steps), bool)
        for tick in range(round(1.2 * WINDOW / timestep)):
            windows, places = np.nonzero((ticks == tick) & ~has_failed[:, None])
            angles[windows, places] = qpos[windows][:, rig.qpos]
            now = true.time[self.starts] + (tick + 0.5) * timestep
            sent = true.commands_at(now - latency)
            position = qpos[:, rig.qpos]
            speed = qvel[:, rig.qvel]
            torque = servo_torque(
                rig, true.target[sent], true.kp[sent], true.kd[sent], position, speed
            )
            applied[:, rig.qvel] = strength * torque + servo_damping * speed
            if len(self._held):
                nearest = true.commands_at(now[self._held] + true.period / 2)
                qvel[self._held[:, None], rig.root_dofs[3:]] = self._spins[nearest]
            has_failed |= batch.step(1, leave_stale=True)
        return angles.reshape(-1, len(rig.names))

    def _batch(self, rotors: np.ndarray, load: float) -> RobotBatch:
        rig = self._rig
        body = (
            with_payload(rig.body, load * rig.body.mass) if rig.is_free and load > 0 else rig.body
        )
        model = copy.copy(body.model)
        model.opt.disableflags |= mjtDisableBit.mjDSBL_ACTUATION.value
        model.opt.integrator = mjtIntegrator.mjINT_IMPLICITFAST
        model.jnt_solref[:] = [2 * model.opt.timestep, 1]  # the hardest stops that are stable
        model.actuator_damping[:] = 0
        model.actuator_armature[:] = 0
        friction, damping, inertia = rotors
        model.dof_frictionloss[rig.qvel] = friction
        model.dof_damping[rig.qvel] = damping
        model.dof_armature[rig.qvel] = inertia
        mujoco.mj_setConst(model, mujoco.MjData(model))
        batch = RobotBatch(replace(body, model=model), len(self.starts))
        batch.put_home(np.arange(batch.sims))
        if len(self._held):
            armatures = np.tile(model.dof_armature, (len(self._held), 1))
            armatures[:, rig.root_dofs] = _IMMOVABLE
            batch.vary(self._held, {"dof_armature": armatures})
        return batch
