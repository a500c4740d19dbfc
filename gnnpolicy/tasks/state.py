"""`State`: many simulations of one body, as a task sees them."""

import copy
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS, Batch
from scipy.spatial.transform import Rotation

from gnnpolicy.errors import suggest
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.rotors import joint_damping
from gnnpolicy.robots.actuators.speed_limit import lost_torque
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor as ground
from gnnpolicy.robots.scene.surface import Surface
from gnnpolicy.tasks.derived import ON_REQUEST, compute_on_request
from gnnpolicy.tasks.feet import Feet

VELOCITY_STAGE = mujoco.mjtStage.mjSTAGE_VEL.value


class Pose:
    """What follows from where a robot's links are, for MuJoCo's arrays or an export's tensors."""

    xp: Any = np
    """The library that the arrays belong to."""
    qpos: Any
    qvel: Any
    cvel: Any
    xpos: Any
    xmat: Any
    goal: Any
    """What each simulation is asked for, from `Task.draw_goals`."""

    def __init__(self, body: Body, sims: int) -> None:
        self.body, self.sims = body, sims
        root, home = body.nodes[0], body.home
        to_local = home.data.xmat[root.body].reshape(3, 3).T
        self._offset = self.constant(to_local @ (root.com - home.data.xpos[root.body]))
        self._frame = self.constant(to_local @ home.frame)

    def constant(self, values: Any) -> Any:
        """Return numbers in a form that can be combined with the state's arrays."""
        return values

    def zeros(self, count: int) -> Any:
        return self.xp.zeros((self.sims, count))

    def _rotation(self, link: int) -> Any:
        return self.xmat[:, link].reshape(-1, 3, 3)

    @property
    def root_position(self) -> np.ndarray:
        """The root link's centre of mass, `[sims, 3]`."""
        root = self.body.robot.root_body
        return self.xpos[:, root] + self._rotation(root) @ self._offset

    @property
    def height(self) -> np.ndarray:
        """The root's height above the ground under it, `[sims]`."""
        return self.root_position[:, 2] - self.ground

    @property
    def ground(self) -> Any:
        """The height of the ground under the root. On a level floor it is one number."""
        return self.body.level

    @property
    def forward(self) -> np.ndarray:
        """The direction that the root faces, `[sims, 3]`."""
        return self._rotation(self.body.robot.root_body) @ self._frame[:, 0]

    @property
    def up(self) -> np.ndarray:
        """The root's direction that was up at home, `[sims, 3]`."""
        return self._rotation(self.body.robot.root_body) @ self._frame[:, 2]

    @property
    def ang_vel(self) -> np.ndarray:
        """The root's angular velocity, `[sims, 3]`."""
        return self.cvel[:, self.body.robot.root_body, :3]

    @property
    def frame(self) -> np.ndarray:
        """The root's forward, left and up, in the columns of `[sims, 3, 3]`."""
        return self._rotation(self.body.robot.root_body) @ self._frame

    @property
    def heading(self) -> np.ndarray:
        """The root's turn about the vertical, from world +x, `[sims]`."""
        forward = self.forward
        return self.xp.atan2(forward[:, 1], forward[:, 0])

    @property
    def tip(self) -> np.ndarray:
        """The far end of the longest limb, `[sims, 3]`."""
        tip = self.body.tip
        return self.xpos[:, tip.body] + self._rotation(tip.body) @ self.constant(tip.offset)


class State(Pose):
    """Arrays whose first axis is the simulation, in SI units and the world's frame.

    Any field of `MjData`, such as `qpos` or `site_xpos`, is an attribute too.
    """

    memory: np.ndarray
    """For the task to keep what it likes. It is checkpointed, and zeroed with each episode."""
    stride: Any
    """For a limb policy, how the feet have just moved."""

    def __init__(self, body: Body, sims: int, threads: int = 1) -> None:
        super().__init__(body, sims)
        self._threads = min(threads, sims)
        self.action = np.zeros((sims, len(body.actions)))
        """The action just taken, in [-1, 1]."""
        self.raw_action = self.action.copy()
        """The same before it was clipped."""
        self.last_action = self.action.copy()
        """The action before that."""
        self.velocity = np.zeros((sims, 3))
        """The mean velocity of `Task.position` over the step just taken."""
        self.terms: dict[str, np.ndarray] = {}
        """The weighted terms of the last reward."""
        self.steps = np.zeros(sims, dtype=np.int64)
        """Control steps since the episode began."""
        self.lagging = False
        """Whether derived fields still describe the start of the last physics step."""
        self.qvel_change = np.zeros((sims, body.model.nv))
        """How much `qvel` changed in the step just taken."""
        self.imu_bias: np.ndarray | None = None
        """Of the roll, the pitch and the yaw, and then of the gyro, `[sims, 6]`."""
        self.feet = Feet(weakref.proxy(self))

    @cached_property
    def batch(self) -> Batch:
        """The physics. Until it is first read, a batch that runs this body may be put here."""
        # Persistent: each simulation keeps its contacts, and continues from its last stages.
        return Batch(self.body.model, self.sims, self._threads, persistent=True)

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in DATA_FIELDS:
            raise AttributeError(f"The state has no '{name}'. {suggest(name, DATA_FIELDS)}")
        if name in ON_REQUEST:
            return compute_on_request(name, self.batch, *self._scratch, solved=self.lagging)
        array = self.__dict__[name] = self.batch.bind(name)
        if not array.flags.writeable:
            # A derived field is zero until the first call after it is bound.
            self.batch.forward(stage=VELOCITY_STAGE)
        return array

    @cached_property
    def surface(self) -> Surface:
        """The ground. `surface.under(points)` is its height under any points."""
        return Surface(self.body)

    @property
    def ground(self) -> Any:
        return self.body.level if self.surface.flat else self.surface.under(self.root_position)

    @cached_property
    def _scratch(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        return copy.copy(self.body.model), mujoco.MjData(self.body.model)

    def bind(self, names: Iterable[str]) -> None:
        """Have MuJoCo keep these fields up to date from now on."""
        for name in names:
            setattr(self, name, self.batch.bind(name))
        self.batch.forward(stage=VELOCITY_STAGE)

    @property
    def action_rate(self) -> np.ndarray:
        """The mean squared change from the last action to this one, `[sims]`."""
        return np.square(self.action - self.last_action).mean(axis=1)

    spin, jerk = Pose.ang_vel, action_rate

    @cached_property
    def _motor_damping(self) -> tuple[np.ndarray, np.ndarray]:
        return _motor_damping(self.body)

    def use(self, bodies: Sequence[Body]) -> None:
        """Give each simulation a body of its own, whose arrays have the same layout."""
        self.batch.set_models([body.model for body in bodies])
        own = {body: _motor_damping(body) for body in set(bodies)}
        linear, cubic = np.swapaxes([own[body] for body in bodies], 0, 1)
        self._motor_damping = linear, cubic

    @property
    def torque(self) -> np.ndarray:
        """What the motors give the joints, `[sims, nv]`. It falls with their speed."""
        return self.qfrc_actuator - lost_torque(*self._motor_damping, self.qvel)

    def sensed(self) -> Pose:
        """Return the state as the robot's own sensors tell it."""
        return self if self.imu_bias is None else _Biased(self, self.imu_bias)

    def shove(self, sims: np.ndarray, most: float, rng: np.random.Generator) -> None:
        """Add a random level velocity, of up to `most` m/s, to the root in some simulations."""
        model, robot = self.body.model, self.body.robot
        if not len(sims):
            return
        addresses, directions = ground.travel(model, robot, self.body.home.data)
        if addresses:
            angle, speed = rng.uniform(0, [2 * np.pi, most], (len(sims), 2)).T
            kick = speed[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
            # Among the root's joints, positions and velocities come in the same order.
            first = robot.root_joints[0]
            dofs = np.array(addresses) - model.jnt_qposadr[first] + model.jnt_dofadr[first]
            self.qvel[np.ix_(sims, dofs)] += kick @ directions[:, :2].T

    def contact_forces(self) -> np.ndarray:
        """Return `cfrc_ext`, `[sims, nbody, 6]`, which MuJoCo computes only on request."""
        return self.cfrc_ext


def _motor_damping(body: Body) -> tuple[np.ndarray, np.ndarray]:
    model, servos = body.model, joint_servos(body)
    linear = (joint_damping(model) - servos.damping)[model.dof_jntid]
    cubic = model.dof_dampingpoly[:, 1] * np.isfinite(servos.speed)[model.dof_jntid]
    return linear * (servos.action >= 0)[model.dof_jntid], cubic


class _Biased(Pose):
    """A state whose root turns as a biased IMU says."""

    def __init__(self, state: State, bias: np.ndarray) -> None:
        self._state, self._bias = state, bias

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def _rotation(self, link: int) -> Any:
        turn = self._frame @ Rotation.from_rotvec(self._bias[:, :3]).as_matrix() @ self._frame.T
        return self._state._rotation(link) @ turn

    @property
    def ang_vel(self) -> np.ndarray:
        measured = (self._state.ang_vel[:, None] @ self._state.frame)[:, 0] + self._bias[:, 3:]
        return (self.frame @ measured[..., None])[..., 0]
