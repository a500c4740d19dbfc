"""Domain randomisation: each simulation differs from the model, as a real robot would."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.config.task import MotorsConfig, RandomConfig
from gnnpolicy.envs.events.event import Event
from gnnpolicy.robots.actuators.real_motors import real_motor_fields, scale_motors
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene.payload import trunk_of
from gnnpolicy.tasks.state import RobotState

NOMINAL = RandomConfig()
IN_THE_MODEL = ("mass", "friction", "motor", "payload", "com", "encoder")
"""The settings that change a simulation's `MjModel`."""
RANDOMIZED = (*IN_THE_MODEL, "imu", "gyro")
_ON_THE_TRUNK = ("payload", "com", "imu", "gyro")
_IMU_COLUMNS = {"imu": slice(0, 2), "gyro": slice(3, 6)}


def nominal(config: Config) -> Config:
    """Return the settings with all randomisation off, and only the hardest terrain."""
    terrain = replace(config.task.terrain, curriculum=False)
    return replace(config, task=replace(config.task, random=NOMINAL, terrain=terrain))


class DomainRandomization(Event):
    """Each simulation's own friction, motors, masses and sensors."""

    def __init__(self, state: RobotState, config: RandomConfig, motors: MotorsConfig) -> None:
        """The draws vary each robot about its model with `motors` in it."""
        self._state = state
        self._config = config
        self._real_motors = lru_cache(state.num_envs)(partial(real_motor_fields, config=motors))
        widths = [_widths(task.body) for task in state.robot_tasks]
        self.draws = {
            name: np.zeros((state.num_envs, max(width[name] for width in widths)))
            for name in RANDOMIZED
            if getattr(config, name)
        }
        """From -1 to 1, `[num_envs, ...]`. Each is multiplied by its setting."""

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        has_played = self._state.episodes.steps.numpy()[env_ids] > 0
        redrawn = env_ids if self._config.redraw else env_ids[~has_played]
        for draws in self.draws.values():
            draws[redrawn] = rng.uniform(-1, 1, draws[redrawn].shape)
        # A simulation that has just been given another robot needs its draws again.
        self.restore(env_ids if self._config.siblings else redrawn)

    def buffers(self) -> dict[str, Tensor]:
        return {f"random_{name}": torch.from_numpy(draws) for name, draws in self.draws.items()}

    def restore(self, env_ids: np.ndarray) -> None:
        state = self._state
        for robot, sims, rows in state.simulation.split(env_ids):
            batch = state.simulation.batches[robot]
            bodies = [batch.bodies[sim] for sim in sims]
            widths = _widths(bodies[0])
            changes = {
                name: getattr(self._config, name) * draws[env_ids[rows], : widths[name]]
                for name, draws in self.draws.items()
                if bodies[0].robot.mobile or name not in _ON_THE_TRUNK
            }
            batch.vary(sims, self._model_fields(bodies, changes))
            for name in changes.keys() & _IMU_COLUMNS.keys():
                index = state.tensor(env_ids[rows])
                state.episodes.imu_bias[index, _IMU_COLUMNS[name]] = state.tensor(changes[name])

    def _model_fields(
        self, bodies: Sequence[Body], changes: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return the fields of these robots' models that the changes touch."""
        body = bodies[0]
        fields = _Fields(bodies)
        real = {robot: self._real_motors(robot) for robot in set(bodies)}
        for name in real[body]:
            fields[name] = np.array([real[robot][name] for robot in bodies])
        if "friction" in changes:
            # One factor for all, since a contact takes the larger friction of its two geoms.
            factor = 1 + changes["friction"]
            fields["geom_friction"][..., 0] *= factor
            if body.model.npair:
                fields["pair_friction"][..., :2] *= factor[..., None]
        if "motor" in changes:
            scale_motors(body, fields, 1 + changes["motor"][..., None])
        if "mass" in changes:
            fields["body_mass"][:, body.robot.bodies] *= 1 + changes["mass"]
            fields["body_inertia"][:, body.robot.bodies] *= 1 + changes["mass"][..., None]
        trunk = trunk_of(body)
        if "payload" in changes:
            share = (changes["payload"] + self._config.payload) / 2  # from 0 to the setting
            load = share * [[robot.mass] for robot in bodies]
            fields["body_inertia"][:, trunk] *= 1 + load / fields["body_mass"][:, [trunk]]
            fields["body_mass"][:, [trunk]] += load
        if "com" in changes:
            fields["body_ipos"][:, trunk] += changes["com"] * [[robot.height] for robot in bodies]
        if "encoder" in changes:
            # A joint's zero is where its encoder says, for the servo as for the policy.
            offsets = changes["encoder"] * ~np.isin(body.hinges, body.followers)
            fields["qpos0"][:, body.model.jnt_qposadr[body.hinges]] += offsets
            fields["jnt_range"][:, body.hinges] += offsets[..., None]
        return fields


class _Fields(dict[str, np.ndarray]):
    """Copies of the fields of some robots' models, `[robots, ...]`, made on first use."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        self._bodies = bodies

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = np.array([getattr(body.model, name) for body in self._bodies])
        return self[name]


def _widths(body: Body) -> dict[str, int]:
    """Return how many numbers each setting draws for a robot."""
    return {
        "mass": len(body.robot.bodies),
        "friction": 1,
        "motor": body.model.nactuator,
        "payload": 1,
        "com": 3,
        "encoder": len(body.hinges),
        "imu": 2,
        "gyro": 3,
    }
