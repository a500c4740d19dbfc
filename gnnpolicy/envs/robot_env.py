"""`RobotEnv`: many simulations of several robots at their tasks, stepped as one."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.config.task import TOP_LEVEL
from gnnpolicy.envs import checkpointing
from gnnpolicy.envs.events.arms import MovingArms
from gnnpolicy.envs.events.curriculum import TerrainCurriculum
from gnnpolicy.envs.events.delay import Delay
from gnnpolicy.envs.events.difficulty import Difficulty
from gnnpolicy.envs.events.event import Event
from gnnpolicy.envs.events.pushes import Pushes
from gnnpolicy.envs.events.randomization import RANDOMIZED, DomainRandomization
from gnnpolicy.envs.events.siblings import Siblings
from gnnpolicy.envs.events.underfoot import GroundUnderfoot
from gnnpolicy.envs.interface import ByEnvironment, Observed, PolicyInterface
from gnnpolicy.envs.reward import Reward
from gnnpolicy.envs.vec_env import Episode, Step
from gnnpolicy.errors import Error
from gnnpolicy.robots.actuators.real_motors import AS_IN_THE_FILE
from gnnpolicy.sim.batch import RobotBatch
from gnnpolicy.sim.simulation import Simulation
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

STEPS = "/steps"
LEVEL = "/terrain/level"
"""Among the sums of reward terms, the keys of the number of steps, and of the terrain's level."""
_OVERTURNED = -0.5  # the cosine of the root's tilt
_RESET_TRIES = 50
_NEVER = 2**62  # steps


class RobotEnv:
    """The same number of simulations of each robot. Episodes restart in the step that ends them."""

    @torch.inference_mode(False)  # so that its tensors can be written to in any mode
    def __init__(
        self,
        policy: PolicyInterface,
        tasks: Sequence[TensorTask],
        config: Config,
        sims: int,
        seed: Any,
        threads: int = 1,
        spare_batches: Sequence[RobotBatch] = (),
    ) -> None:
        """Begin the first episodes.

        Args:
            policy: the kind of policy, which gives the observation and the action map.
            tasks: each robot at its task.
            config: the run's settings.
            sims: simulations of each robot.
            seed: anything that `numpy.random.default_rng` takes.
            threads: for the physics.
            spare_batches: those of an environment that is done with, to save allocating new ones.
        """
        for task in tasks:
            policy.check_simulable(task.body)
        self.sims = sims
        self.rng = np.random.default_rng(seed)
        self.records_substeps = False
        """Whether each step keeps the speeds and torques of its physics steps."""
        self.flip_check_seconds = 0.0
        """How often a robot on its back is looked for, and cut off as by a time limit."""
        self._policy = policy
        self._config = config
        self.simulation = Simulation(_batches(tasks, sims, threads, list(spare_batches)))
        action_counts = [policy.action_count(task.body) for task in tasks]
        self.state = RobotState(tasks, self.simulation, action_counts)
        self._actions_by_env = ByEnvironment(action_counts)
        self.events = self._make_events()
        self.reward = Reward(self.state)
        self._tally: Counter[str] = Counter()
        self._observed: Observed | None = None
        """What the next action answers. It is None if nothing has been observed since a reset."""
        self._connect()
        history_shape = (self.graph.num_nodes, sims, self.observation.history_size)
        self.history = torch.zeros(history_shape)
        """The observation's, `[nodes, sims, size]`."""
        self.restart()
        self._try_the_reward()

    # One control step

    @torch.inference_mode()
    def step(self, action: Tensor, with_final: bool = False) -> Step:
        """Apply `[actions, sims]`, the robots' actions one after the other.

        With `with_final`, a step that ends an episode also gives the observation before the reset.
        With many simulations most steps end one, so that would be a second observation for each.
        """
        controls = self._act(action)
        diverged = self._simulate(controls)
        self._update_task_memory()
        terminated = self._terminate()
        reward, diverged = self._reward(diverged)
        terminated |= diverged
        timed_out = self._time_out()
        reset_mask = terminated | timed_out
        # A new command changes the value by far more than any action does. So that it adds no
        # noise to the advantages, the learner sees a time limit there, though the episode goes on.
        resample = self._commands_due()
        truncated = timed_out | resample
        needs_final = with_final and reset_mask.any()
        final_observation = self.observe().nan_to_num() if needs_final else None
        episodes = self._finished_episodes(reset_mask, terminated, diverged)
        self.reset(np.flatnonzero(reset_mask))
        self._sample_commands(np.flatnonzero(resample & ~reset_mask))
        observation = self.observe()

        by_robot = (-1, self.sims)
        return Step(
            observation,
            reward.reshape(by_robot),
            terminated.reshape(by_robot),
            truncated.reshape(by_robot),
            reset_mask.reshape(by_robot),
            np.ones_like(reset_mask).reshape(by_robot),
            final_observation,
            episodes,
        )

    def _act(self, action: Tensor) -> Tensor:
        """Take the action into the history, and return the controls that it asks for."""
        episodes = self.state.episodes
        observed = self._observed or self._observe()
        controls = self.action_map(action, observed)
        if self.observation.history_size:
            self.history.copy_(self.observation.remember(self.history, observed, action))
        episodes.last_action.copy_(episodes.action)
        episodes.raw_action.copy_(self._actions_by_env(action))
        episodes.action.copy_(episodes.raw_action.clamp(-1, 1))
        return controls

    def _simulate(self, controls: Tensor) -> np.ndarray:
        """Advance the physics by a control step, and return where it diverged."""
        state = self.state
        episodes = state.episodes
        applied = controls
        for event in self.events:
            applied = event.before_step(applied, self.rng)
        self.simulation.set_controls(applied)
        episodes.qvel_change.copy_(state.data("qvel"))
        diverged = self.simulation.step(
            [task.substeps for task in state.robot_tasks],
            [task.stale_kinematics for task in state.robot_tasks],
            self.records_substeps,
        )
        if applied is not controls:  # a robot knows what it last asked for, not what has arrived
            self.simulation.set_controls(controls)
        episodes.steps.add_(1)
        episodes.qvel_change.neg_().add_(state.data("qvel"))
        position = state.for_each_task(lambda task, part: task.position(part))
        episodes.velocity.copy_((position - episodes.position) / state.constant("dt")[:, None])
        if diverged.any():
            position = position.where(state.tensor(~diverged)[:, None], episodes.position)
        episodes.position.copy_(position)
        if state.tracks_flight:
            state.feet.track_flight()
        for event in self.events:
            event.after_step()
        return diverged

    def _update_task_memory(self) -> None:
        for task, part in self.state.by_task:
            task.update_memory(part)

    def _terminate(self) -> np.ndarray:
        """Return which episodes have failed or finished."""
        terminated = self.state.for_each_task(lambda task, part: task.terminated(part))
        self.state.episodes.terminated.copy_(terminated)
        return terminated.numpy().copy()

    def _reward(self, diverged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the reward, and where it or the physics has diverged. Those earn nothing."""
        reward = self.reward().numpy()
        diverged = diverged | self.reward.not_finite(reward, diverged)
        reward = np.where(diverged, 0.0, reward)
        self.state.episodes.returns.add_(self.state.tensor(reward))
        self.reward.tally(diverged)
        self._tally[STEPS] += self.state.num_envs
        if self.curriculum:
            self._tally[LEVEL] += int(self.curriculum.level.sum())
        elif self._config.task.random.curriculum:
            self._tally[LEVEL] += round(TOP_LEVEL * float(self.state.episodes.level.sum()))
        self.simulation.catch_up(diverged)
        return reward, diverged

    def _time_out(self) -> np.ndarray:
        """Return which episodes are cut off, though they could have gone on."""
        state = self.state
        timed_out = state.episodes.steps >= state.episodes.limit
        if self.flip_check_seconds:
            # Where the task lets it lie there, such a robot would take most steps of training.
            interval = state.stacked(_flip_check_steps, self.flip_check_seconds)
            is_due = state.episodes.steps % interval == 0
            if is_due.any():
                is_overturned = (state.up[:, 2] < _OVERTURNED) & state.constant("body.robot.mobile")
                timed_out |= is_due & is_overturned
        return timed_out.numpy()

    def _commands_due(self) -> np.ndarray:
        """Return which environments have had their command for long enough."""
        state = self.state
        return (state.episodes.steps % state.stacked(_command_steps) == 0).numpy()

    def _sample_commands(self, env_ids: np.ndarray, rng: np.random.Generator | None = None) -> None:
        for task, part, part_ids in self._by_task(env_ids):
            task.sample_style(part, part_ids, rng or self.rng)
            command = task.sample_commands(part, part_ids, rng or self.rng)
            part.episodes.command[part.tensor(part_ids)] = command

    def observe(self) -> Tensor:
        """Return `[nodes, sims, features]`. The next action is taken to answer this."""
        return self._observe().features

    def forget_observation(self) -> None:
        """Have the next step observe first, since the state is no longer the one last observed."""
        self._observed = None

    def _observe(self) -> Observed:
        if self._has_new_robots:
            self._connect()
        self._observed = self.observation.for_training(self.history, self.rng)
        return self._observed

    # Episodes

    @torch.inference_mode()
    def reset(self, env_ids: np.ndarray, rng: np.random.Generator | None = None) -> None:
        """Begin new episodes in ascending `env_ids`, with all chance drawn from `rng` if given."""
        if not len(env_ids):
            return
        rng = rng or self.rng
        self.forget_observation()
        state = self.state
        episodes = state.episodes
        index = state.tensor(env_ids)
        for event in self.events:
            event.before_reset(env_ids, rng)
        episodes.steps[index] = 0
        for buffer in (episodes.memory, episodes.flight, episodes.landing, episodes.action):
            buffer[index] = 0
        self._sample_commands(env_ids, rng)
        self._start_upright(env_ids, rng)
        episodes.returns[index] = 0
        episodes.limit[index] = state.constant("length")[index]
        position = state.for_each_task(lambda task, part: task.position(part))[index]
        episodes.position[index] = position
        episodes.start[index] = position
        if self.observation.history_size:
            is_new = torch.zeros_like(episodes.terminated).index_fill_(0, index, True)
            self.history.masked_fill_(is_new.view(-1, self.sims, 1)[self.graph.batch], 0.0)

    def _start_upright(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        """Put the robots at their starts, drawing again any start that would be an ending."""
        for _ in range(_RESET_TRIES):
            self.simulation.put_home(env_ids)
            for task, part, part_ids in self._by_task(env_ids):
                task.randomize_start(part, part_ids, rng)
            for event in self.events:
                event.place(env_ids, rng)
            self.simulation.forward(env_ids)
            terminated = self.state.for_each_task(lambda task, part: task.terminated(part))
            env_ids = env_ids[terminated.numpy()[env_ids]]
            if not len(env_ids):
                return

    def restart(self) -> None:
        """Begin a new episode everywhere."""
        self.reset(np.arange(self.state.num_envs))

    def randomize_episode_lengths(self, robot: int) -> None:
        """Cut a robot's present episodes short by differing amounts.

        Else all would start together for ever, and each rollout would see one phase of an episode.
        """
        length = self.state.robot_tasks[robot].length
        limits = -(-length * np.arange(self.sims, 0, -1) // self.sims)
        self.state.episodes.limit.view(-1, self.sims)[robot] = self.state.tensor(limits)

    def _finished_episodes(
        self, reset_mask: np.ndarray, terminated: np.ndarray, diverged: np.ndarray
    ) -> list[Episode]:
        """Return the episodes that have just ended, but for those that were cut short at random."""
        finished = []
        for task, part, part_ids in self._by_task(np.flatnonzero(reset_mask)):
            episodes = part.episodes
            is_whole = (episodes.limit == part.constant("length")).numpy()
            returns = episodes.returns.numpy()
            steps = episodes.steps.numpy()
            shifts = (episodes.position - episodes.start).numpy()
            measures = {name: values.numpy() for name, values in task.measures(part).items()}
            for row in part_ids.tolist():
                env_id = part.rows.start + row
                if is_whole[row] or terminated[env_id]:
                    robot, sim = divmod(env_id, self.sims)
                    measured = {name: float(values[row]) for name, values in measures.items()}
                    finished.append(
                        Episode(
                            robot,
                            sim,
                            float(returns[row]),
                            int(steps[row]),
                            shifts[row],
                            bool(diverged[env_id]),
                            measured,
                        )
                    )
        return finished

    def _by_task(self, env_ids: np.ndarray) -> list[tuple[TensorTask, RobotState, np.ndarray]]:
        """Return each of `state.by_task` that has some of `env_ids`, with those as its own rows."""
        found = []
        for task, part in self.state.by_task if len(env_ids) else ():
            inside = env_ids[(part.rows.start <= env_ids) & (env_ids < part.rows.stop)]
            if len(inside):
                found.append((task, part, inside - part.rows.start))
        return found

    # Robots

    @torch.inference_mode()
    def assign(self, env_ids: np.ndarray, tasks: Sequence[TensorTask]) -> None:
        """Give some environments other robots, of their batch's layout. A reset must follow."""
        for robot, sims, rows in self.simulation.split(env_ids):
            bodies = [task.body for task in tasks[rows]]
            self.simulation.batches[robot].assign(sims.tolist(), bodies)
        self.state.replace_tasks(env_ids.tolist(), tasks)
        self._has_new_robots = True

    @torch.inference_mode(False)  # the graph takes part in gradients
    def _connect(self) -> None:
        self.observation, self.action_map = self._policy.connect(self.state, self._config)
        self.graph = self.observation.graph
        self._has_new_robots = False

    def _make_events(self) -> list[Event]:
        """Return the events that the settings ask for, in the order in which they act."""
        state = self.state
        config = self._config.task
        random = config.random
        events: list[Event] = []
        pushes = Pushes(state, random) if random.push or random.shove else None
        if random.curriculum:
            events.append(Difficulty(state, random.first_level, pushes))
        if random.siblings:
            if not self._policy.sees_each_robot:
                raise Error(
                    "The joint graph meets task.random.siblings only in training. Set it to 0, and "
                    "name the robots, such as robot-0..99."
                )
            events.append(Siblings(state, random.siblings, self.assign))
        if any(getattr(random, name) for name in RANDOMIZED) or config.motors != AS_IN_THE_FILE:
            events.append(DomainRandomization(state, random, config.motors))
        if any(task.has_ground_underfoot for task in state.robot_tasks):
            events.append(GroundUnderfoot(state, random.ground))
        if random.arms:
            events.append(MovingArms(state, random.arms))
        if config.latency or random.delay:
            events.append(Delay(state, config))
        self.curriculum = None
        if state.robot_tasks[0].terrain:
            self.curriculum = TerrainCurriculum(state, config.terrain.curriculum, pushes)
        return events + [event for event in (pushes, self.curriculum) if event]

    @torch.inference_mode()
    def _try_the_reward(self) -> None:
        """Fail on a broken task before a run is made, and find out which fields it reads."""
        memory = self.state.episodes.memory.clone()
        self._update_task_memory()
        self._terminate()
        self.reward()
        self.state.episodes.memory.copy_(memory)

    # Logs and checkpoints

    def take_rewards(self) -> Counter[str]:
        """Return the sum of each reward term, and the number of `STEPS`, since the last call."""
        if not self._tally:
            return Counter()
        with torch.inference_mode():
            sums = self.reward.take_sums()
        sums.update(self._tally)
        self._tally.clear()
        return sums

    def under_way(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each robot's returns and lengths so far, `[sims]`."""
        episodes = self.state.episodes
        returns = episodes.returns.numpy().reshape(-1, self.sims)
        lengths = episodes.steps.numpy().reshape(-1, self.sims)
        return list(zip(returns, lengths, strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to continue exactly, with the same robots."""
        robots = range(len(self.state.robot_tasks))
        stored = {str(robot): checkpointing.robot_state(self, robot) for robot in robots}
        return {"robots": stored, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`."""
        for robot, stored in state["robots"].items():
            checkpointing.load_robot_state(self, int(robot), stored)
        self.rng.bit_generator.state = state["rng"]


def _batches(
    tasks: Sequence[TensorTask], sims: int, threads: int, spare: list[RobotBatch]
) -> list[RobotBatch]:
    """Return a batch for each task: the spare one that ran its robot, another, or a new one."""
    kept = {batch.bodies[0]: batch for batch in spare if len(set(batch.bodies)) == 1}
    batches = [kept.pop(task.body, None) for task in tasks]
    spare = [batch for batch in spare if batch not in batches]
    ready = []
    for task, batch in zip(tasks, batches, strict=True):
        force_sensor = task.reads_contact_forces
        if batch is None:
            batch = next((free for free in spare if free.can_run(task.body, force_sensor)), None)
            if batch:
                spare.remove(batch)
                batch.hand_over(task.body)
        ready.append(batch or RobotBatch(task.body, sims, threads, force_sensor))
    return ready


def _command_steps(task: TensorTask) -> int:
    return round(task.command_seconds / task.dt) or _NEVER


def _flip_check_steps(task: TensorTask, seconds: float) -> int:
    return int(np.ceil(seconds / task.dt))
