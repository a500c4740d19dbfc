"""`ControlStep`: check a sample, run the policy on it, and give controls that are safe to send.

Nothing here branches on a tensor's value. The policy always runs, and what it makes of a bad
sample is thrown away.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gnnpolicy.deploy.channels import Channels
from gnnpolicy.deploy.goal_limits import GoalLimits
from gnnpolicy.deploy.modes import Modes
from gnnpolicy.deploy.sample_check import FAULTS, LARGEST, SampleCheck
from gnnpolicy.deploy.status import Mode, Status
from gnnpolicy.envs.interface import ActionMap, Observation
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.tasks.state import RobotState

LOST_AFTER = 0.1
"""Seconds without a usable sample."""
_LEAST_LOST_STEPS = 3
_LARGEST_SUM = 1e15  # of the sizes of all numbers in a sound state
_FLAGS = (*FAULTS, Status.MEMORY, Status.COMMAND, Status.LOST, Status.FALLEN)

Hold = Callable[[Tensor], Tensor]
"""Writes the caller's targets for the joints outside the legs into controls, `[nu]`."""


class _State(NamedTuple):
    """The parts of the flat state, which is all zeros at first. Most are `[1]`."""

    status: Tensor
    mode: Tensor
    asked: Tensor
    """The latest valid mode that the caller asked for."""
    timer: Tensor
    """The steps for which the mode's work has been done."""
    tilted_steps: Tensor
    alarms: Tensor
    """`[2]`: whether the samples are lost, and whether the robot has fallen."""
    bad_steps: Tensor
    has_begun: Tensor
    targets: Tensor
    """`[nu]`: the last step's controls."""
    recency: Tensor
    """With `readings`, the latest good sample, as `SampleCheck` takes it."""
    readings: Tensor
    memory: Tensor
    """The observation's history, and then the network's hidden state. Without either, a 0."""


class Step(NamedTuple):
    ctrl: Tensor
    """`[nu]`, as are the gains."""
    state: Tensor
    """Its first number is the `Status`, and its second the `Mode`."""
    gains: tuple[Tensor, ...] = ()
    """kp and kd, if a mode was asked for."""


class _Outcome(NamedTuple):
    """What a step comes to, once its mode is taken into account."""

    ctrl: Tensor
    mode: Tensor
    timer: Tensor
    tilted_steps: Tensor
    alarms: Tensor
    keeps_memory: Tensor


class ControlStep(nn.Module):
    """A policy on the one simulation of a state. `Controller` runs it, and an export holds it."""

    def __init__(
        self,
        actor: Actor,
        observation: Observation,
        action_map: ActionMap,
        state: RobotState,
        channels: Channels,
        check: SampleCheck,
    ) -> None:
        super().__init__()
        task = state.robot_tasks[0]
        self.actor = actor
        self._robot = state
        self.observation = observation
        self.action_map = action_map
        self.channels = channels
        self._check = check
        self.lost_steps = max(_LEAST_LOST_STEPS, round(LOST_AFTER / task.dt))

        self._home = state.tensor(self.channels.home)
        self._low = state.tensor(self.channels.low.clip(min=-LARGEST))
        self._high = state.tensor(self.channels.high.clip(max=LARGEST))
        self._is_effort = state.tensor(self.channels.is_effort)
        self._has_efforts = bool(self.channels.is_effort.any())
        self._driven = state.tensor(task.body.scaling.ctrl.astype(np.int64))
        self._default_goal = state.tensor(task.parse_goal(None))
        self.goal_limits = GoalLimits(state)
        self._bits = state.tensor(np.array([_FLAGS], dtype=float))
        self._zero = state.tensor([0.0])
        self._one = state.tensor([1.0])
        self._walking = state.tensor([float(Mode.WALK)])
        nodes = self.observation.graph.num_nodes
        self._blank_history = torch.zeros(nodes, 1, self.observation.history_size)
        self._hidden_shape: torch.Size | None = None
        self._widths = [1, 1, 1, 1, 1, 2, 1, 1, task.body.model.nu, 1, self._check.size]
        """Of the parts of `_State`, but for the memory."""

    @cached_property
    def modes(self) -> Modes:
        robot = self._robot
        return Modes(robot.robot_tasks[0], self.channels, self._check, robot.dtype)

    def without_last_sample(self, state: Tensor) -> Tensor:
        """Return a state after which any sample may follow, as when a simulation is rewound."""
        parts = self._split(state)
        return torch.cat(parts._replace(recency=self._zero))

    def forward(
        self,
        sample: Mapping[str, Tensor],
        state: Tensor | None,
        goal: Tensor | None,
        mode: Tensor | None,
        hold: Hold,
    ) -> Step:
        """Take a step. The `RobotState` must already have the sample.

        Args:
            sample: the sensors' readings, as `SampleCheck` takes them.
            state: the last step's, or None at first.
            goal: `[3]`, or None for the task's default.
            mode: `[1]`, or None to run the policy from the first step, whatever happens.
            hold: see `Hold`.
        """
        before, is_sound = self._sound_state(state, has_modes=mode is not None)
        asked, is_command_valid = self._command(goal, mode, before.asked)
        readings = self._check.readings(sample)
        faults = self._check.faults(readings, before.readings, before.recency)
        is_good = faults.sum(dim=0, keepdim=True) == 0

        proposed, memory = self._run_policy(None if state is None else before.memory, hold)
        is_usable = is_good & _is_sound(torch.cat([proposed, memory]))
        last_memory = torch.zeros_like(memory) if state is None else before.memory
        aged = torch.cat([before.recency / (1 + before.recency), before.readings])
        kept = torch.where(is_usable, torch.cat([self._one, readings]), aged)
        bad_steps = torch.where(is_usable, self._zero, before.bad_steps + 1)
        is_lost = bad_steps >= self.lost_steps
        held = torch.where(before.has_begun > 0, before.targets, self._home)
        if self._has_efforts:
            held = torch.where(is_lost & self._is_effort, self._home, held)
        ctrl = torch.where(is_usable, proposed, held)

        lost = is_lost.to(ctrl.dtype)
        if mode is None:
            alarms = torch.cat([lost, self._zero])
            outcome = _Outcome(ctrl, self._walking, self._zero, self._zero, alarms, ~is_lost)
        else:
            now = before._replace(asked=asked, targets=held, readings=readings)
            outcome = self._in_mode(now, ctrl, is_usable, lost, hold(self._home))
        ctrl = outcome.ctrl.clamp(self._low, self._high)
        memory = torch.where(is_usable, memory, last_memory) * outcome.keeps_memory
        is_memory_sound = is_sound & (is_usable == is_good)
        flags = 1 - torch.cat([is_memory_sound, is_command_valid]).to(ctrl.dtype)
        status = self._bits @ torch.cat([faults, flags, outcome.alarms])
        counters = [outcome.timer, outcome.tilted_steps, outcome.alarms, bad_steps, self._one]
        next_state = torch.cat([status, outcome.mode, asked, *counters, ctrl, kept, memory])
        return Step(ctrl, next_state, () if mode is None else self.modes.gains(outcome.mode))

    def _split(self, state: Tensor) -> _State:
        return _State(*state.split([*self._widths, len(state) - sum(self._widths)]))

    def _sound_state(self, state: Tensor | None, has_modes: bool) -> tuple[_State, Tensor]:
        """Return the state's parts, or fresh ones if it is not finite, and whether it was."""
        if state is None:
            state = self._zero.expand(sum(self._widths))
        is_sound = _is_sound(state)
        parts = self._split(torch.where(is_sound, state, self._zero))
        if has_modes:  # limp would let it rise again unasked
            parts = parts._replace(mode=torch.where(is_sound, parts.mode, Mode.TRIPPED.value))
        return parts, is_sound

    def _command(
        self, goal: Tensor | None, mode: Tensor | None, last_asked: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Give the robot a goal that it was trained for.

        Return the mode that is asked for, and whether both were valid as they came.
        """
        asked = self._walking
        if goal is None:
            return asked, self._one > 0
        command, is_valid = self.goal_limits(goal)
        is_followed = _is_sound(goal)
        if mode is not None:
            is_askable = self.modes.is_askable(mode)
            asked = torch.where(is_askable, mode, last_asked)
            is_valid = is_valid & is_askable
            is_followed = is_followed & (asked == self._walking)
        command = torch.where(is_followed, command, self._default_goal)
        self._robot.episodes = replace(self._robot.episodes, command=command[None])
        return asked, is_valid

    def _run_policy(self, memory: Tensor | None, hold: Hold) -> tuple[Tensor, Tensor]:
        """Return the controls of the mean action, `[nu]`, and the next memory."""
        history = self._blank_history
        hidden_state: HiddenState = None
        size = history.numel()
        if memory is not None and size:
            history = memory[:size].float().view(history.shape)
        if memory is not None and self._hidden_shape:
            hidden_state = memory[size:].float().view(self._hidden_shape)
        observed = self.observation(history)
        distribution, hidden_state = self.actor(
            observed.features, self.observation.graph, hidden_state
        )
        action = distribution.mode
        ctrl = self.action_map(action, observed)[0].to(self._home.dtype)
        if len(ctrl) < len(self._home):
            ctrl = self._home.scatter(0, self._driven, ctrl)
        parts = [self.observation.remember(history, observed, action)] if size else []
        if hidden_state is not None:
            self._hidden_shape = hidden_state.shape
            parts.append(hidden_state)
        flat = [part.flatten().to(ctrl.dtype) for part in parts]
        return hold(ctrl), torch.cat(flat) if flat else self._zero

    def _in_mode(
        self, now: _State, by_policy: Tensor, is_usable: Tensor, lost: Tensor, standing: Tensor
    ) -> _Outcome:
        """Move on to this step's mode. `now` has this step's readings and request."""
        modes = self.modes
        is_upright, is_tilted = modes.attitude(now.readings)
        tilted_steps = torch.where(is_upright, self._zero, now.tilted_steps + is_tilted)
        alarms = torch.cat([lost, (tilted_steps >= modes.fall_steps).to(lost.dtype)])
        was_limp = now.mode == Mode.LIMP.value
        timer = torch.where(was_limp, (is_usable & is_upright).to(lost.dtype), now.timer)
        mode = modes.advance(now.mode, now.asked, timer, alarms.amax(dim=0, keepdim=True))
        is_tripped = mode == Mode.TRIPPED.value
        is_unchanged = mode == now.mode
        alarms = torch.maximum(alarms, now.alarms * (is_tripped & is_unchanged))

        measured = modes.measured_pose(now.readings)
        start = torch.where(was_limp, measured, now.targets)
        ramped, has_arrived = modes.ramp(start, standing, mode)
        is_limp = is_tripped | (mode == Mode.LIMP.value)
        has_policy = (mode == Mode.STAND.value) | (mode == self._walking)
        ctrl = torch.where(is_usable, torch.where(is_limp, measured, ramped), now.targets)
        ctrl = torch.where(has_policy, by_policy, ctrl)
        timer = torch.where(is_unchanged & (has_policy | has_arrived), timer + 1, self._zero)
        return _Outcome(ctrl, mode, timer, tilted_steps, alarms, has_policy)


def _is_sound(numbers: Tensor) -> Tensor:
    """Return `[1]`. A sum carries a NaN along in every runtime, which a maximum does not."""
    return numbers.abs().sum(dim=0, keepdim=True) < _LARGEST_SUM
