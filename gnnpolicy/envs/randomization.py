"""Make each simulation differ from the model, as a real robot would."""

from dataclasses import replace

import numpy as np
from mujoco import MjModel, mjtGain

from gnnpolicy.config.schema import Config
from gnnpolicy.config.task import RandomConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene.payload import trunk_of
from gnnpolicy.tasks.state import State

NOMINAL = RandomConfig()
SECONDS_PER_PUSH = 2.0
IN_THE_MODEL = ("mass", "friction", "motor", "payload", "com", "encoder")


def nominal(config: Config) -> Config:
    """Return the settings with all randomisation off, and only the hardest terrain."""
    terrain = replace(config.task.terrain, curriculum=False)
    return replace(config, task=replace(config.task, random=NOMINAL, terrain=terrain))


def largest_shove(body: Body, config: RandomConfig) -> float:
    """Return it in m/s."""
    scaled = config.shove and config.shove * body.pace / (3 if len(body.legs) == 2 else 1)
    return max(config.push, scaled)


class Variation:
    """Each simulation's own friction, motors, masses and sensors."""

    def __init__(self, state: State, config: RandomConfig) -> None:
        self._state, self._config, body = state, config, state.body
        if config.siblings and any(getattr(config, name) for name in IN_THE_MODEL):
            raise Error(
                "Siblings already differ in mass, friction and motors. Set task.random.siblings "
                f"to 0, or these: {', '.join(IN_THE_MODEL)}."
            )
        ranges = {
            "friction": (1, 1 - config.friction, 1 + config.friction),
            "motor": (body.model.nactuator, 1 - config.motor, 1 + config.motor),
            "mass": (len(body.robot.bodies), 1 - config.mass, 1 + config.mass),
            "payload": (1, 0, config.payload * body.mass),
            "com": (3, -config.com * body.height, config.com * body.height),
            "encoder": (len(body.hinges), -config.encoder, config.encoder),
            "imu": (2, -config.imu, config.imu),
            "gyro": (3, -config.gyro, config.gyro),
        }
        on_trunk = ("payload", "com", "imu", "gyro")
        self._ranges = {
            name: ends
            for name, ends in ranges.items()
            if getattr(config, name) and (body.robot.mobile or name not in on_trunk)
        }
        self.drawn = {name: np.zeros((state.sims, n)) for name, (n, *_) in self._ranges.items()}
        """What is varied, each `[sims, ...]`."""

    def draw(self, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Give some simulations new values."""
        for name, (count, low, high) in self._ranges.items():
            self.drawn[name][sims] = rng.uniform(low, high, (len(sims), count))
        self.apply(sims)

    def apply(self, sims: np.ndarray) -> None:
        """Put what was drawn into the simulations."""
        state, drawn = self._state, {name: values[sims] for name, values in self.drawn.items()}
        model, fields = state.body.model, _Fields(state.body.model, len(sims))
        if "friction" in drawn:
            # One factor for all, since a contact takes the larger friction of its two geoms.
            fields["geom_friction"][..., 0] *= drawn["friction"]
            if model.npair:
                fields["pair_friction"][..., :2] *= drawn["friction"][..., None]
        if "motor" in drawn:
            _scale_motors(state.body, fields, drawn["motor"][..., None])
        _change_masses(state.body, fields, drawn)
        if "encoder" in drawn:
            # A joint's zero is where its encoder says, for the servo as for the policy.
            fields["qpos0"][:, model.jnt_qposadr[state.body.hinges]] += drawn["encoder"]
            fields["jnt_range"][:, state.body.hinges] += drawn["encoder"][..., None]
        for name, values in fields.items():
            state.batch.expand(name)[sims] = values
        if fields.keys() & {"body_mass", "body_ipos", "qpos0"}:
            state.batch.set_const(sims)
        for name, columns in (("imu", slice(0, 2)), ("gyro", slice(3, 6))):
            if name in drawn:
                if state.imu_bias is None:
                    state.imu_bias = np.zeros((state.sims, 6))
                state.imu_bias[sims, columns] = drawn[name]


class _Fields(dict[str, np.ndarray]):
    """A model's arrays, with a copy for each of some simulations. They are made on first use."""

    def __init__(self, model: MjModel, count: int) -> None:
        self._model, self._count = model, count

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = getattr(self._model, name)[None].repeat(self._count, axis=0)
        return self[name]


def _scale_motors(body: Body, fields: _Fields, factor: np.ndarray) -> None:
    """Scaling gain and bias alike changes a servo's force, and not where it settles."""
    model = body.model
    columns = np.zeros(model.actuator_gainprm.shape, dtype=bool)
    muscle = model.actuator_gaintype == mjtGain.mjGAIN_MUSCLE.value
    electric = model.actuator_gaintype == mjtGain.mjGAIN_DCMOTOR.value
    columns[~muscle & ~electric, :3] = columns[muscle, 2:4] = True
    for name in ("actuator_gainprm", "actuator_biasprm"):
        fields[name] *= np.where(columns, factor, 1.0)
    fields["actuator_gainprm"][:, electric, :1] /= factor[:, electric]  # the resistance
    fields["actuator_forcerange"] *= factor
    for action in body.actions:
        if (joint := body.nodes[action.node].joint) >= 0:
            limit = model.jnt_actfrcrange[joint] * factor[:, action.actuator]
            fields["jnt_actfrcrange"][:, joint] = limit


def _change_masses(body: Body, fields: _Fields, drawn: dict[str, np.ndarray]) -> None:
    if "mass" in drawn:
        fields["body_mass"][:, body.robot.bodies] *= drawn["mass"]
        fields["body_inertia"][:, body.robot.bodies] *= drawn["mass"][..., None]
    if "payload" in drawn:
        trunk = trunk_of(body)
        fields["body_inertia"][:, trunk] *= 1 + drawn["payload"] / fields["body_mass"][:, [trunk]]
        fields["body_mass"][:, [trunk]] += drawn["payload"]
    if "com" in drawn:
        fields["body_ipos"][:, trunk_of(body)] += drawn["com"]
