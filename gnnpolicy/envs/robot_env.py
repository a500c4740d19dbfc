"""`RobotEnv`: many simulations of one body at one task, in NumPy."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError

from gnnpolicy.config.task import RandomConfig
from gnnpolicy.envs.curriculum import Curriculum
from gnnpolicy.envs.delay import Delay
from gnnpolicy.envs.joint_graph.features import FIELDS
from gnnpolicy.envs.motor_meter import MotorMeter
from gnnpolicy.envs.randomization import NOMINAL, SECONDS_PER_PUSH, Variation, largest_shove
from gnnpolicy.envs.siblings import Siblings
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import VELOCITY_STAGE
from gnnpolicy.tasks.task import Task

# MuJoCo notices a blow-up only at 1e10, and only on the next step. No robot moves this fast.
MAX_SPEED = 1e4
STEPS, LEVEL = "/steps", "/terrain/level"
"""Among the sums of reward terms, the keys of the number of steps, and of the terrain's level."""
_OVERTURNED = -0.5  # the cosine of the root's tilt
_RESET_TRIES, _REWARD_TRIES = 50, 8
_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value
_BLOWN_UP = [
    mujoco.mjtWarning.__members__[f"mjWARN_BAD{name}"].value
    for name in ("QPOS", "QVEL", "QACC", "CTRL")
]
log = logging.getLogger("gnnpolicy")


class RobotEnv:
    """Steps, scores and resets the simulations of one body."""

    def __init__(
        self,
        task: Task,
        sims: int,
        threads: int,
        rng: np.random.Generator,
        random: RandomConfig = NOMINAL,
        graded: bool = False,
        batch: Batch | None = None,
    ) -> None:
        """A `batch` that already runs the task's body saves making one."""
        self.task, self.rng = task, rng
        self.state = state = task.new_state(sims, threads)
        if batch:
            state.batch = batch
        state.bind(FIELDS)
        self._push, self._redraw = largest_shove(task.body, random), random.redraw
        self._variation = Variation(state, random)
        self._delay = Delay(state, task.config.latency / task.dt, random.delay / task.dt)
        self._vary(np.arange(sims))
        self._curriculum = task.terrain and Curriculum(task, task.terrain, state, graded)
        self.position, self.start = np.zeros((2, sims, 3))
        """Where `Task.position` is now, and was when the episode began."""
        self.returns = np.zeros(sims)
        self.history = np.zeros((0, sims, 0), np.float32)
        """The observation's, `[nodes, sims, size]`."""
        self._rewarded, self._broken_steps = False, 0
        self.reward_sums: dict[str, float] = defaultdict(float)
        self.limit = np.full(sims, task.length)
        """The step at which each episode is cut off."""
        self.meter: MotorMeter | None = None
        """If one is set, it is read after every physics step."""
        self._patience = 0
        self._home = np.tile(_home_state(task.body), (sims, 1))
        self._renewal, self._siblings = random.siblings, None
        self.renewed = False
        """Whether a simulation has another robot than when this was last cleared."""
        if random.siblings:
            self._siblings = Siblings(task, state)
            self._siblings.draw(np.arange(sims), rng)
            self._build_siblings(np.arange(sims))
        self.reset(np.arange(sims))
        # A trial, so that a broken task fails before a run is made, and binds the fields it reads.
        memory = state.memory.copy()
        self._score()
        state.memory[:] = memory

    def reset(self, sims: np.ndarray) -> None:
        """Start new episodes, drawing again any start that would be an ending."""
        state, pending = self.state, sims
        if self._siblings and state.steps.any():
            renewed = sims[self.rng.random(len(sims)) < self._renewal]
            self._siblings.draw(renewed, self.rng)
            self._build_siblings(renewed)
        if len(played := sims[state.steps[sims] > 0]):
            if self._redraw:
                self._vary(played)
            if self._curriculum:
                self._curriculum.judge(played, state.steps[played] < self.limit[played], self.rng)
        state.memory[sims] = 0
        if state.feet.history is not None:
            state.feet.history[sims] = 0
        self.draw_goals(sims)
        for _ in range(_RESET_TRIES):
            state.batch.reset(pending, stage=_NO_STAGE)
            state.batch.state[pending] = self._home[pending]
            self.task.reset(state, pending, self.rng)
            if self._curriculum:
                self._curriculum.place(pending, self.rng)
            try:
                state.batch.forward(pending, stage=VELOCITY_STAGE)
            except SimulationError as error:
                raise Error(
                    f"{state.body.name} cannot be simulated from its home pose: "
                    f"{state.batch.error(error.ids[0])} Correct that in its file."
                ) from error
            pending = pending[self._ended()[pending]]
            if not len(pending):
                break
        state.batch.warning[sims] = 0
        state.action[sims] = state.steps[sims] = self.returns[sims] = 0
        self._delay.clear(sims, state.ctrl[np.ix_(sims, state.body.scaling[0])])
        self.history[:, sims] = 0
        self.limit[sims] = self.task.length
        self.position[sims] = self.start[sims] = self.task.position(state)[sims]

    def use(self, bodies: Sequence[Body]) -> None:
        """Give each simulation a body of its own, of the same layout, for its next reset."""
        self.state.use(bodies)
        homes = {body: _home_state(body) for body in set(bodies)}
        self._home[:] = [homes[body] for body in bodies]

    def begin(self, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Start simulations that have not yet stepped again, with all chance drawn from `rng`."""
        self.rng = rng
        self._vary(sims)
        self.reset(sims)

    def step(self, action: np.ndarray, ctrl: np.ndarray) -> tuple[np.ndarray, ...]:
        """Apply the controls that actions have become, both `[sims, ...]`.

        Return reward, terminated, truncated and diverged, `[sims]`.
        The caller resets the simulations that ended. A diverged one earns nothing and terminates.
        """
        task, state, batch = self.task, self.state, self.state.batch
        state.last_action, state.raw_action = state.action, action
        state.action = np.clip(action, -1, 1)
        channels = task.body.scaling[0]
        state.ctrl[:, channels] = self._delay(ctrl)
        if self._push:
            due = self.rng.random(state.sims) < task.dt / SECONDS_PER_PUSH
            state.shove(np.flatnonzero(due), self._push, self.rng)
            if self._curriculum:
                self._curriculum.shoved(due)
        qvel = state.qvel.copy()
        self._advance_physics()
        diverged = (batch.status != 0) | batch.warning[:, _BLOWN_UP, 1].any(axis=1)
        diverged |= ~(np.abs(state.qvel).max(axis=1) < MAX_SPEED)
        state.steps += 1
        if self._delay.on:  # a robot knows what it last asked for, not what has arrived
            state.ctrl[:, channels] = ctrl

        with np.errstate(invalid="ignore", over="ignore"):
            position = task.position(state)
            state.velocity = (position - self.position) / task.dt
            state.qvel_change = state.qvel - qvel
            state.feet.advance(task.dt)
            if self._curriculum:
                self._curriculum.advance()
                self.reward_sums[LEVEL] += int(self._curriculum.level.sum())
            state.lagging = task.lagged
            reward, ended = self._score()
            state.lagging = False
        diverged |= self._not_finite(reward, ~diverged)
        self.reward_sums[STEPS] += state.sims
        sound = ~diverged if diverged.any() else slice(None)  # a mask costs more than these sums
        for name, values in state.terms.items():
            self.reward_sums[name] += float(values[sound].sum())
        self.position[sound] = position[sound]
        if task.lagged:
            batch.forward(~diverged, stage=VELOCITY_STAGE)
        reward[diverged] = 0.0
        self.returns += reward
        truncated = state.steps >= self.limit
        if self._patience and (due := state.steps % self._patience == 0).any():
            truncated |= due & (state.up[:, 2] < _OVERTURNED)
        return reward, ended | diverged, truncated, diverged

    def _advance_physics(self) -> None:
        """Make the physics steps of one control step. `batch.status` marks those that fail."""
        batch = self.state.batch
        last_stage = _NO_STAGE if self.task.lagged else VELOCITY_STAGE
        if self.meter is None:
            with suppress(SimulationError):
                batch.step(nstep=self.task.substeps, stage=last_stage)
            return
        self.meter.restart()
        for stage in [_NO_STAGE] * (self.task.substeps - 1) + [last_stage]:
            with suppress(SimulationError):
                batch.step(stage=stage)
            self.meter.read()

    def cut_off_overturned(self, seconds: float) -> None:
        """Look this often for robots on their backs, and end their episodes as by a time limit.

        Where the task lets it lie there, such a robot would take most of the steps of training.
        """
        mobile = self.task.body.robot.mobile
        self._patience = math.ceil(seconds / self.task.dt) if mobile else 0

    def stagger(self) -> None:
        """Cut the first episodes short by differing amounts.

        Else all would start together for ever, and each rollout would see one phase of an episode.
        """
        sims = self.state.sims
        self.limit[:] = -(-self.task.length * np.arange(sims, 0, -1) // sims)

    def goals_due(self) -> np.ndarray:
        """Return which simulations have had their goal for long enough, `[sims]`."""
        steps = round(self.task.goal_seconds / self.task.dt)
        return self.state.steps % steps == 0 if steps else np.zeros(self.state.sims, dtype=bool)

    def draw_goals(self, sims: np.ndarray) -> None:
        self.state.goal[sims] = self.task.draw_goals(len(sims), self.rng)

    def episodes(
        self, group: int, sims: np.ndarray, terminated: np.ndarray, diverged: np.ndarray
    ) -> list[Episode]:
        """Return the episodes that have just ended in `sims`, except those that `stagger` cut."""
        measures, episodes = self.task.measures(self.state), []
        for sim in sims[terminated[sims] | (self.limit[sims] == self.task.length)].tolist():
            total, length = float(self.returns[sim]), int(self.state.steps[sim])
            shift = self.position[sim] - self.start[sim]
            own = {name: float(values[sim]) for name, values in measures.items()}
            episodes.append(Episode(group, sim, total, length, shift, diverged[sim], own))
        return episodes

    def _vary(self, sims: np.ndarray) -> None:
        self._variation.draw(sims, self.rng)
        self._delay.draw(sims, self.rng)

    def _build_siblings(self, sims: np.ndarray) -> None:
        if self._siblings and len(sims):
            bodies, self.renewed = self._siblings.build(), True
            self._home[sims] = [_home_state(bodies[sim]) for sim in sims]

    def _not_finite(self, reward: np.ndarray, sound: np.ndarray) -> np.ndarray:
        """Return where the reward is not finite. If the physics is sound there, say so."""
        broken = ~np.isfinite(reward)
        self._rewarded |= not broken.all()
        if (broken & sound).any():
            self._broken_steps += 1
            own = (
                x for x in self.task.own_terms if not np.isfinite(self.state.terms[x][sound]).all()
            )
            source = next((f"Your term {x}" for x in own), f"{type(self.task).__name__}.reward")
            cause = (
                f"{source} is not finite, though the simulation is sound. "
                "Look in it for a division by zero, or a root or logarithm of a negative number."
            )
            if self._broken_steps >= _REWARD_TRIES and not self._rewarded:
                raise Error(cause)
            if self._broken_steps == 1:
                log.warning("%s Such episodes end, and count as diverged.", cause)
        return broken

    def _memory(self) -> dict[str, np.ndarray]:
        """Return the live arrays that, with the generator, decide all that follows."""
        state, course = self.state, self._curriculum
        drawn = self._variation.drawn if self._redraw else {}
        if self._redraw and self._delay.on:
            drawn = drawn | {"delay": self._delay.steps}
        if course:
            drawn = drawn | {x: getattr(course, x) for x in ("level", "progress", "shaken")}
        always = {
            "physics": state.batch.state,
            "action": state.action,
            "delayed": self._delay.history,
            "goal": state.goal,
            "memory": state.memory,
            "steps": state.steps,
            "position": self.position,
            "start": self.start,
            "returns": self.returns,
            "limit": self.limit,
            "siblings": self._siblings.numbers if self._siblings else np.zeros((state.sims, 0)),
        }
        return always | drawn

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to continue exactly."""
        # One tensor, since a checkpoint may hold hundreds of robots.
        arrays = [array.reshape(self.state.sims, -1) for array in self._memory().values()]
        own = {"arrays": torch.from_numpy(np.hstack(arrays)), "rng": self.rng.bit_generator.state}
        if self.state.feet.history is not None:
            own["feet"] = torch.tensor(self.state.feet.history)
        return own | ({"history": torch.tensor(self.history)} if self.history.size else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        self.rng.bit_generator.state, arrays = state["rng"], self._memory().values()
        self.state.feet.history = state["feet"].numpy().copy() if "feet" in state else None
        ends = np.cumsum([array[0].size for array in arrays])[:-1]
        for array, stored in zip(arrays, np.hsplit(state["arrays"].numpy(), ends), strict=True):
            array[:] = stored.reshape(array.shape)
        self._build_siblings(np.arange(self.state.sims))
        self._variation.apply(np.arange(self.state.sims))
        self.history = np.asarray(state.get("history", self.history))
        self.state.batch.forward(stage=VELOCITY_STAGE)

    def _score(self) -> tuple[np.ndarray, np.ndarray]:
        task, state, owner = self.task, self.state, type(self.task).__name__
        task.advance_memory(state)
        state.terms = {}
        reward = self._per_sim(f"{owner}.reward", task.reward(state), float)
        state.terms = state.terms or {"task": reward}
        for name, (weight, term) in task.own_terms.items():
            if name in state.terms:
                raise Error(f"The task already has a term called {name}. Rename your function.")
            state.terms[name] = weight * self._per_sim(f"Your term {name}", term(state), float)
            reward = reward + state.terms[name]
        return reward, self._ended()

    def _ended(self) -> np.ndarray:
        return self._per_sim(f"{type(self.task).__name__}.ended", self.task.ended(self.state), bool)

    def _per_sim(self, function: str, values: np.ndarray, dtype: type) -> np.ndarray:
        if np.shape(values) != (self.state.sims,):
            raise Error(
                f"{function} must return one value per simulation, shape "
                f"({self.state.sims},), but returned shape {np.shape(values)}."
            )
        return np.array(values, dtype=dtype)


def _home_state(body: Body) -> np.ndarray:
    """Return all that MuJoCo integrates, in the home pose."""
    data, everything = mujoco.MjData(body.model), mujoco.mjtState.mjSTATE_INTEGRATION
    body.put_home(data)
    state = np.empty(mujoco.mj_stateSize(body.model, everything))
    mujoco.mj_getState(body.model, data, state, everything)
    return state
