"""`Course`: the physics of episodes that share a model, with their shoves, faults and endings."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from gnnpolicy.config.task import TaskConfig
from gnnpolicy.robots.actuators.real_motors import real_motor_fields
from gnnpolicy.robots.body import Body
from gnnpolicy.sim.batch import RobotBatch
from gnnpolicy.training.agility.plan import CHANGE_TIME, SHOVE_TIME, Episode

_MOST_TILT = np.radians(35)
_MOST_TILT_ON_STAIRS = np.radians(50)
_MOST_SINKING = 0.35  # h
_IN_MID_AIR = 0.5  # h: a home pose that is higher above the floor is lowered to it
_STEERING_GAIN = 0.5  # sqrt(g/h) for each rad
_MOST_STEERING = 0.12  # sqrt(g/h)
# The largest errors of the noisy sensors, which are uniform:
_ANGLE_NOISE = 0.01  # rad
_SPEED_NOISE = 1.5  # rad/s
_GYRO_NOISE = 0.2  # rad/s
_ORIENTATION_NOISE = 0.05  # rad
_TIME_TOLERANCE = 1e-9  # s


class Outcome(NamedTuple):
    """What happened in an episode."""

    episode: Episode
    fell: bool
    crossed: bool
    """Whether it got to the end of its stairs."""
    track: np.ndarray
    """After each control step: the time, the root's way ahead and left, and its turn."""


class Course:
    """A simulation for each episode. One that has ended is stepped no further."""

    def __init__(
        self,
        body: Body,
        episodes: Sequence[Episode],
        substeps: int,
        config: TaskConfig,
        threads: int,
    ) -> None:
        """`body` has a free root. Each episode gets the motors and the latency of `config` too."""
        model = body.model
        self._body = body
        self._episodes = episodes
        self._substeps = substeps
        self._batch = RobotBatch(body, len(episodes), threads)
        self._root_qpos = int(model.jnt_qposadr[body.robot.root_joints[0]])
        self._root_dof = int(model.jnt_dofadr[body.robot.root_joints[0]])
        self._root_axes = body.home.data.xmat[body.robot.root_body].reshape(3, 3).T
        self._root_axes = self._root_axes @ body.home.frame
        self._vary_models(real_motor_fields(body, config.motors))
        self._place_robots()
        self._starts = self._root_pose()[:, :3].copy()

        latencies = np.array([episode.latency for episode in episodes]) + config.latency
        self._delays = np.ceil((latencies - _TIME_TOLERANCE) / model.opt.timestep).astype(int)
        """In physics steps."""
        ages = -(-self._delays.max() // substeps) + 1
        self._sent = np.tile(body.scaling.neutral, (len(episodes), ages, 1))
        """The latest controls, newest first. Before the first, the home pose was asked for."""
        self._noise_rngs = {
            sim: np.random.default_rng(0)
            for sim, episode in enumerate(episodes)
            if episode.is_noisy
        }
        self._shoves_to_come = {
            sim: episode.shove for sim, episode in enumerate(episodes) if episode.shove
        }
        self._seconds = np.array([episode.seconds for episode in episodes])
        flights = [episode.flight for episode in episodes]
        self._finishes = np.array([flight.finish if flight else np.inf for flight in flights])
        self._least_up = np.cos([_MOST_TILT_ON_STAIRS if on else _MOST_TILT for on in flights])
        self._turns = np.zeros(len(episodes))
        self._fell = np.zeros(len(episodes), bool)
        self._crossed = np.zeros(len(episodes), bool)
        self._tracks: list[list[np.ndarray]] = [[] for _ in episodes]
        self.running = np.arange(len(episodes))
        """The episodes that have not ended. Arrays that go in and out have a row for each."""

    def _vary_models(self, motor_fields: dict[str, np.ndarray]) -> None:
        model = self._body.model
        for sim, episode in enumerate(self._episodes):
            fields = dict(motor_fields)
            if episode.load:
                fields["body_mass"] = model.body_mass.copy()
                fields["body_mass"][self._body.robot.root_body] += episode.load
            if episode.friction is not None:
                fields["geom_friction"] = model.geom_friction.copy()
                fields["geom_friction"][:, 0] = episode.friction
                if model.npair:
                    fields["pair_friction"] = model.pair_friction.copy()
                    fields["pair_friction"][:, :2] = episode.friction
            self._batch.vary(np.array([sim]), {name: row[None] for name, row in fields.items()})

    def _place_robots(self) -> None:
        body = self._body
        self._batch.put_home(np.arange(len(self._episodes)))
        pose = self._root_pose()
        for sim, episode in enumerate(self._episodes):
            if episode.flight:
                pose[sim, :2] = episode.flight.left * body.home.frame[:2, 1]
        drop = body.home.data.xipos[body.robot.root_body, 2] - body.level - body.height
        if drop > _IN_MID_AIR * body.height:
            pose[:, 2] -= drop

    def _root_pose(self) -> np.ndarray:
        """Return a live view of each root's position and quaternion, `[episodes, 7]`."""
        return self._batch.array("qpos")[:, self._root_qpos : self._root_qpos + 7]

    def readings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `qpos` and `qvel` as the sensors tell them."""
        qpos = self._batch.array("qpos").copy()
        qvel = self._batch.array("qvel").copy()
        for sim, rng in self._noise_rngs.items():
            orientation, angles = np.split(qpos[sim, self._root_qpos + 3 :], [4])
            gyro, speeds = np.split(qvel[sim, self._root_dof + 3 :], [3])
            angles += rng.uniform(-_ANGLE_NOISE, _ANGLE_NOISE, len(angles))
            speeds += rng.uniform(-_SPEED_NOISE, _SPEED_NOISE, len(speeds))
            gyro += rng.uniform(-_GYRO_NOISE, _GYRO_NOISE, 3)
            turn = rng.uniform(-_ORIENTATION_NOISE, _ORIENTATION_NOISE, 3)
            mujoco.mju_quatIntegrate(orientation, turn, 1)
        return qpos[self.running], qvel[self.running]

    def commands(self) -> np.ndarray:
        """Return what is asked now. On stairs, that steers the robot back to its first heading."""
        times = self._batch.array("time")
        turning_unit = self._body.pace / self._body.height
        commands = np.zeros((len(self.running), 3))
        for command, sim in zip(commands, self.running.tolist(), strict=True):
            episode = self._episodes[sim]
            has_changed = episode.next_command is not None and times[sim] > CHANGE_TIME
            command[:] = episode.next_command if has_changed else episode.command
            if episode.flight:
                steering = -_STEERING_GAIN * self._turns[sim]
                command[2] += turning_unit * np.clip(steering, -_MOST_STEERING, _MOST_STEERING)
        return commands

    def advance(self, controls: np.ndarray) -> None:
        """Send controls to the motors, take a control step, and end the episodes that are over."""
        if not len(self.running):
            return
        self._shove()
        self._sent = np.roll(self._sent, 1, axis=1)
        self._sent[self.running, 0] = controls
        # A physics step gets the newest controls that were sent at least a delay before it.
        ages = -((np.arange(self._substeps) - self._delays[self.running, None]) // self._substeps)
        diverged = self._batch.play(self.running, self._sent[self.running[:, None], ages])
        self._judge(diverged)

    def _shove(self) -> None:
        times = self._batch.array("time")
        velocities = self._batch.array("qvel")[:, self._root_dof : self._root_dof + 3]
        for sim in [sim for sim in self._shoves_to_come if times[sim] >= SHOVE_TIME]:
            velocities[sim] += self._body.home.frame @ self._shoves_to_come.pop(sim)

    def _judge(self, diverged: np.ndarray) -> None:
        """Add the step just taken to the tracks, and find who has fallen or finished."""
        body = self._body
        sims = self.running
        times = self._batch.array("time")[sims]
        poses = self._root_pose()[sims]
        diverged = diverged | ~np.isfinite(poses).all(axis=1)
        poses[diverged] = body.home.data.qpos[self._root_qpos : self._root_qpos + 7]
        places = (poses[:, :3] - self._starts[sims]) @ body.home.frame
        rotations = Rotation.from_quat(poses[:, 3:], scalar_first=True).as_matrix()
        frames = body.home.frame.T @ rotations @ self._root_axes
        self._turns[sims] = np.arctan2(frames[:, 1, 0], frames[:, 0, 0])
        points = np.column_stack([times, places[:, :2], self._turns[sims]])
        for sim, point in zip(sims, points, strict=True):
            self._tracks[sim].append(point)

        is_upright = frames[:, 2, 2] > self._least_up[sims]
        is_high = places[:, 2] > -_MOST_SINKING * body.height
        self._fell[sims] = diverged | ~is_upright | ~is_high
        self._crossed[sims] = ~diverged & (places[:, 0] > self._finishes[sims])
        is_over = self._fell[sims] | self._crossed[sims] | (times >= self._seconds[sims])
        self.running = sims[~is_over]

    def outcomes(self) -> list[Outcome]:
        """Return what happened in each episode."""
        return [
            Outcome(episode, bool(self._fell[sim]), bool(self._crossed[sim]), np.array(track))
            for sim, (episode, track) in enumerate(zip(self._episodes, self._tracks, strict=True))
        ]
