"""`RobotBatch`: the simulations of one kind of robot, each with a model of its own if need be."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import mujoco
import numpy as np
from mujoco import mjtIntegrator, mjtStage, mjtState, mjtWarning
from mujoco.batch import DATA_FIELDS, Batch, SimulationError

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.sim import sensors
from gnnpolicy.sim.on_request import ON_REQUEST, OneByOne

CONTACTS = "contacts"
"""A field of ours, `[sims, slots, 4]`: 1 if a slot holds a contact, and then its point."""
SUBSTEP_FIELDS = {"substep_qvel": "qvel", "substep_qfrc_actuator": "qfrc_actuator"}
"""Fields of ours, `[sims, substeps, nv]`, which a step that records fills in."""
MJDATA_FIELDS = frozenset(DATA_FIELDS)

_NO_STAGE = mjtStage.mjSTAGE_NONE.value
_POSITION_STAGE = mjtStage.mjSTAGE_POS.value
_VELOCITY_STAGE = mjtStage.mjSTAGE_VEL.value
_BLOWN_UP = [
    mjtWarning.mjWARN_BADQPOS.value,
    mjtWarning.mjWARN_BADQVEL.value,
    mjtWarning.mjWARN_BADQACC.value,
    mjtWarning.mjWARN_BADCTRL.value,
]
_NEED_CONSTANTS = {"body_mass", "body_ipos", "qpos0"}
# Names, texts and meshes take no room in an `MjData`.
_NOT_IN_DATA = ("name", "nnames", "npaths", "nbuffer", "ntext", "nnumeric", "nmesh", "numeric")
_DATA_SIZES = [
    name
    for name in dir(mujoco.MjModel)
    if name.startswith("n") and not name.startswith(_NOT_IN_DATA)
]


def data_layout(model: mujoco.MjModel) -> tuple[int, ...]:
    """Return the sizes in which two models must agree to run in one batch."""
    return tuple(getattr(model, name) for name in _DATA_SIZES)


class RobotBatch:
    """Simulations that MuJoCo steps in one call. Arrays are numpy, with the simulations first.

    This is also the pool of models. `assign` gives a simulation another robot of the same layout,
    and `vary` changes numbers in whichever model a simulation has.
    """

    def __init__(self, body: Body, sims: int, threads: int = 1, force_sensor: bool = False) -> None:
        """With `force_sensor`, every physics step computes `cfrc_ext` as it goes."""
        self._force_sensor = _takes_force_sensor(body, force_sensor)
        self.sims = sims
        self.bodies = [body] * sims
        """The robot of each simulation."""
        self.is_stale = False
        """Whether derived fields still describe the start of the last physics step."""
        self._threads = min(threads, sims)
        self._models = [self._model_of(body)] * sims
        # Persistent: each simulation keeps its contacts, and continues from its last stages.
        self._batch = Batch(self._models[0], sims, self._threads, persistent=True)
        self._home = np.tile(_home_state(body), (sims, 1))
        self._channels = body.scaling[0].astype(int)
        self._bound: dict[str, np.ndarray] = {}
        self._recorded: dict[str, np.ndarray] = {}
        self._varied: dict[str, np.ndarray] = {}
        self._is_pooled = False
        self._probe: RobotBatch | None = None

    @property
    def state(self) -> np.ndarray:
        """All that MuJoCo integrates, as a live array."""
        return self._batch.state

    def is_live(self, name: str) -> bool:
        """Whether `array` gives a view that MuJoCo keeps up to date."""
        return name in MJDATA_FIELDS and name not in ON_REQUEST

    def array(self, name: str) -> np.ndarray:
        """Return a field of `MjData`, or one of ours. Writes to a field of the state count."""
        if name in self._bound:
            return self._bound[name]
        if name == CONTACTS:
            return self._contacts()
        if name in SUBSTEP_FIELDS:
            return self._recorded[SUBSTEP_FIELDS[name]]
        if name == "cfrc_ext":
            return self._contact_forces()
        if name in ON_REQUEST:
            return self._one_by_one.field(name, solved=self.is_stale)
        array = self._batch.bind(name)
        if name == "sensordata":
            array = array[:, : self.bodies[0].model.nsensordata]
        self._bound[name] = array
        if not array.flags.writeable:
            # A derived field is zero until the first call after it is bound.
            self.forward()
        return array

    def set_controls(self, controls: np.ndarray) -> None:
        """Write the robot's own channels, from the first columns of `[sims, channels or more]`."""
        self.array("ctrl")[:, self._channels] = controls[:, : len(self._channels)]

    def step(self, substeps: int, leave_stale: bool = False, record: bool = False) -> np.ndarray:
        """Advance, and return which simulations have failed or blown up, `[sims]`.

        Args:
            substeps: the number of physics steps.
            leave_stale: leave derived fields as `mj_step` does, one physics step old.
            record: keep the `SUBSTEP_FIELDS`.
        """
        batch = self._batch
        if self._force_sensor:
            batch.bind("cfrc_ext")
        with suppress(SimulationError):  # `status` marks the simulations that it struck
            if record:
                shape = (self.sims, substeps, self._models[0].nv)
                self._recorded = {name: np.zeros(shape) for name in SUBSTEP_FIELDS.values()}
                batch.rollout(substeps, record=list(self._recorded), out=self._recorded)
                if not leave_stale:
                    batch.forward(stage=_VELOCITY_STAGE)
            else:
                batch.step(nstep=substeps, stage=_NO_STAGE if leave_stale else _VELOCITY_STAGE)
        self.is_stale = leave_stale
        return self._failed()

    def play(self, sims: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """Advance some simulations, with controls for each physics step, and say which failed.

        `controls` is `[len(sims), physics steps, channels]`. Derived fields are left stale.
        """
        substeps = controls.shape[1]
        ctrl = np.repeat(self.array("ctrl")[sims, None], substeps, axis=1)
        ctrl[..., self._channels] = controls
        with suppress(SimulationError):
            self._batch.rollout(substeps, ctrl, record=(), ids=sims)
        self.is_stale = True
        return self._failed()[sims]

    def _failed(self) -> np.ndarray:
        failed = self._batch.status != 0
        warnings = self._batch.warning
        if warnings.any():
            failed |= warnings[:, _BLOWN_UP, 1].any(axis=1)
        return failed

    def forward(self, sims: np.ndarray | None = None) -> None:
        """Bring derived positions and velocities up to date, in some simulations or in all."""
        self.is_stale = False
        try:
            self._batch.forward(sims, stage=_VELOCITY_STAGE)
        except SimulationError as error:
            raise Error(
                f"{self.bodies[0].name} cannot be simulated from its home pose: "
                f"{self._batch.error(error.ids[0])} Correct that in its file."
            ) from error

    def put_home(self, sims: np.ndarray) -> None:
        """Reset some simulations to their robots' home poses. `forward` must follow."""
        self._batch.reset(sims, stage=_NO_STAGE)
        self._batch.state[sims] = self._home[sims]
        self._batch.warning[sims] = 0

    def assign(self, sims: Sequence[int], bodies: Sequence[Body]) -> None:
        """Give some simulations other robots, of the same `data_layout`. Do so before `vary`."""
        homes = {body: _home_state(body) for body in set(bodies)}
        for sim, body in zip(sims, bodies, strict=True):
            self.bodies[sim] = body
            self._models[sim] = self._model_of(body)
            self._home[sim] = homes[body]
        self._is_pooled = True
        self._batch.set_models(self._models)
        if self._probe:
            self._probe.assign(sims, [sensors.instrumented(body, True) for body in bodies])

    def vary(self, sims: np.ndarray, fields: Mapping[str, np.ndarray]) -> None:
        """Set fields of some simulations' models, each from `[len(sims), ...]`."""
        if not fields:
            return
        for name, values in fields.items():
            if name not in self._varied:
                self._varied[name] = np.array([getattr(model, name) for model in self._models])
            self._varied[name][sims] = values
        needs_constants = bool(fields.keys() & _NEED_CONSTANTS)
        if self._is_pooled:
            self._vary_copies(sims, fields, needs_constants)
        else:
            for name, values in fields.items():
                self._batch.expand(name)[sims] = values
            if needs_constants:
                self._batch.set_const(sims)
        if self._probe:
            self._probe.vary(sims, fields)

    def can_run(self, body: Body, force_sensor: bool) -> bool:
        """Whether the batch can be handed over to another robot, which saves allocating one."""
        # A plugin's instances belong to their model, and varied fields cannot be taken back.
        is_free = not self._varied and not body.model.nplugin
        if self._force_sensor != _takes_force_sensor(body, force_sensor):
            return False
        return is_free and data_layout(body.model) == data_layout(self.bodies[0].model)

    def hand_over(self, body: Body) -> None:
        """Run this robot in every simulation from now on."""
        self._probe = None
        self._channels = body.scaling[0].astype(int)
        self.assign(range(self.sims), [body] * self.sims)

    def _vary_copies(
        self, sims: np.ndarray, fields: Mapping[str, np.ndarray], needs_constants: bool
    ) -> None:
        """MuJoCo takes whole models or varied fields, and not both. So each gets a copy."""
        for row, sim in enumerate(sims):
            model = copy.copy(self._model_of(self.bodies[sim]))
            for name, values in fields.items():
                getattr(model, name)[:] = values[row]
            if needs_constants:
                mujoco.mj_setConst(model, self._scratch)
            self._models[sim] = model
        self._batch.set_models(self._models)

    def _model_of(self, body: Body) -> mujoco.MjModel:
        return sensors.instrumented(body, False).model if self._force_sensor else body.model

    @cached_property
    def _scratch(self) -> mujoco.MjData:
        return mujoco.MjData(self._models[0])

    @cached_property
    def _one_by_one(self) -> OneByOne:
        return OneByOne(self._batch, self._models[0])

    def _contact_forces(self) -> np.ndarray:
        if self.is_stale and self._force_sensor:
            return self._batch.bind("cfrc_ext")
        if self.is_stale or self.bodies[0].source is None:
            return self._one_by_one.field("cfrc_ext", solved=self.is_stale)
        return self._probed("cfrc_ext", mjtStage.mjSTAGE_ACC.value).copy()

    def _contacts(self) -> np.ndarray:
        body = self.bodies[0]
        if body.source is None:
            return self._one_by_one.contacts(body)
        first = body.model.nsensordata + 3  # after the robot's own sensors and the accelerometer
        readings = self._probed("sensordata", _POSITION_STAGE)[:, first:]
        slots = readings.reshape(self.sims, -1, sensors.SLOT_WIDTH)
        active = (slots[..., 0] > 0) & (slots[..., 1] < sensors.active_distance(body.model))
        return np.concatenate([active[..., None], slots[..., 2:]], axis=-1)

    def _probed(self, name: str, stage: int) -> np.ndarray:
        """Return a field of a twin batch whose models have contact sensors, in this one's state.

        The twin runs once for each reading, so the physics steps never pay for the sensors.
        """
        if self._probe is None:
            bodies = [sensors.instrumented(body, True) for body in self.bodies]
            self._probe = RobotBatch(bodies[0], self.sims, self._threads)
            if self._is_pooled:
                self._probe.assign(range(self.sims), bodies)
            self._probe.vary(np.arange(self.sims), self._varied)
        twin = self._probe._batch
        values = twin.bind(name)
        twin.state[:] = self._batch.state
        with suppress(SimulationError):  # a diverged simulation's readings are never used
            twin.forward(stage=stage)
        return values


def _takes_force_sensor(body: Body, is_wanted: bool) -> bool:
    # RK4 evaluates sensors only in the first of its four passes.
    is_one_pass = body.model.opt.integrator != mjtIntegrator.mjINT_RK4
    return is_wanted and is_one_pass and body.source is not None


def _home_state(body: Body) -> np.ndarray:
    """Return all that MuJoCo integrates, in the home pose."""
    data = mujoco.MjData(body.model)
    body.put_home(data)
    state = np.empty(mujoco.mj_stateSize(body.model, mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(body.model, data, state, mjtState.mjSTATE_INTEGRATION)
    return state
