"""`Legs`: the legs of all robots in one list, which is the graph of a policy that acts on feet.

Tensors are float32, `[legs, sims, ...]`. Vectors are along forward, outward and up, so a right leg
is the mirror image of a left one.
"""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.policies.limb_graph import limb_graph
from gnnpolicy.robots.legs.leg_model import JOINTS, moved_joints, wiring
from gnnpolicy.tasks.state import Constant, RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.leg_units import leg_constant

SLOTS = 6
"""The actions that may move a foot: three for its place, and three that turn its sole."""
_LARGEST_READING = 100.0


class Legs:
    """Moves values between environments, `[num_envs, ...]`, and legs."""

    def __init__(self, state: RobotState, is_used: np.ndarray | None = None) -> None:
        """`is_used` says which slots have actions, `[legs, slots]`. By default the first do."""
        self._state = state
        leg_counts = torch.tensor([len(task.body.legs) for task in state.robot_tasks])
        robot = torch.repeat_interleave(leg_counts)
        first_legs = leg_counts.cumsum(0) - leg_counts
        most = int(leg_counts.max())
        self.robot = robot
        """The robot of each leg, `[legs]`."""
        self.is_biped = (leg_counts == 2)[robot]
        self._padded_rows = most * robot + torch.arange(len(robot)) - first_legs[robot]
        own_legs = first_legs[:, None] + torch.arange(most)
        self._leg_rows = own_legs.clamp(max=len(robot) - 1).flatten()
        tasks = state.env_tasks
        self._is_uniform = all(
            task is tasks[row - row % state.sims] for row, task in enumerate(tasks)
        )

        self.side = self.constant(leg_constant, "side")[..., None]
        """1 on the left, and -1 on the right."""
        ones = torch.ones_like(self.side)
        self.mirror = torch.cat([ones, self.side, ones], dim=-1)
        """What turns a vector of the trunk's frame into a leg's, and back."""
        self.axial = torch.cat([self.side, ones, self.side], dim=-1)
        """The same for an angular velocity."""
        self.planar = torch.cat([ones, self.side, self.side], dim=-1)
        """The same for a command."""
        is_right = self.side[:, 0, 0] < 0
        slot_counts = torch.tensor(state.action_counts) // leg_counts
        if is_used is None:
            is_used = np.arange(SLOTS) < slot_counts[robot, None].numpy()
        self.graph = limb_graph(robot, is_right, torch.from_numpy(is_used))
        self._wiring = [state.stacked(_wiring, name) for name in ("source", "slope", "offset")]

    def constant(self, constant: Constant, *arguments: Hashable) -> Tensor:
        """Return a constant of `[legs, ...]` for each task, as `[legs, sims or 1, ...]`."""
        values = self.by_leg(self._state.stacked(constant, *arguments))
        return (values[:, :1] if self._is_uniform else values).contiguous()

    def robot_constant(self, constant: Constant, *arguments: Hashable) -> Tensor:
        """Return a constant of each task for each of its legs, as `[legs, sims or 1, ...]`."""
        values = self.spread(self._state.stacked(constant, *arguments))
        return (values[:, :1] if self._is_uniform else values).contiguous()

    def by_leg(self, values: Tensor) -> Tensor:
        """Turn `[num_envs, most legs, ...]` into `[legs, sims, ...]`."""
        padded = values.float().unflatten(0, (-1, self._state.sims)).transpose(1, 2).flatten(0, 1)
        return padded if len(padded) == len(self.robot) else padded[self._padded_rows]

    def spread(self, values: Tensor) -> Tensor:
        """Give each leg its robot's values, from `[num_envs, ...]`."""
        return values.float().unflatten(0, (-1, self._state.sims)).index_select(0, self.robot)

    def joint_state(self) -> tuple[Tensor, Tensor]:
        """Return the positions and the speeds of each leg's joints, `[legs, sims, JOINTS]`."""
        state = self._state
        positions = state.data("qpos").gather(1, state.stacked(_joint_addresses, "jnt_qposadr"))
        speeds = state.data("qvel").gather(1, state.stacked(_joint_addresses, "jnt_dofadr"))
        return (
            self.by_leg(positions.unflatten(1, (-1, JOINTS))),
            self.by_leg(speeds.unflatten(1, (-1, JOINTS))),
        )

    def by_slot(self, action: Tensor) -> Tensor:
        """Turn `[actions, sims]` into `[legs, sims, slots]`, with zeros in the unused slots."""
        padded = torch.nn.functional.pad(action, (0, 0, 0, 1))
        rows = self.graph.slot_action
        return padded.index_select(0, rows.flatten()).view(*rows.shape, -1).transpose(1, 2)

    def controls(self, targets: Tensor) -> Tensor:
        """Turn joint targets `[legs, sims, JOINTS]` into controls `[num_envs, channels]`.

        Joints outside the legs are held at home. A torque motor's channel gets its joint's target.
        """
        source, slope, offset = self._wiring
        return offset + slope * self.by_env(targets).gather(1, source)

    def by_env(self, values: Tensor) -> Tensor:
        """Turn `[legs, sims, width]` into `[num_envs, most legs * width]`."""
        robots = len(self._state.robot_tasks)
        if len(self._leg_rows) > len(values):
            values = values.index_select(0, self._leg_rows)
        return values.unflatten(0, (robots, -1)).transpose(1, 2).flatten(0, 1).flatten(1)


def foot_links(task: TensorTask) -> list[int]:
    """Return the MuJoCo body of each leg's foot."""
    return [leg.foot for leg in task.body.legs]


def sensed_imu(state: RobotState) -> tuple[Tensor, Tensor]:
    """Return the world's up and the gyro in the root's frame, as a biased IMU tells them."""
    tilt_bias, gyro_bias = state.episodes.imu_bias.split(3, dim=1)
    up = state.up_in_root - torch.linalg.cross(tilt_bias, state.up_in_root)
    return up, state.gyro + gyro_bias


def bounded(readings: Tensor) -> Tensor:
    """Return readings that are finite and of a sane size, even from a diverged simulation."""
    return readings.nan_to_num().clamp(-_LARGEST_READING, _LARGEST_READING)


def _joint_addresses(task: TensorTask, table: str) -> np.ndarray:
    """Where each leg's joints are in `qpos` or `qvel`, `[legs * JOINTS]`. Padding repeats them."""
    joints = [np.resize(moved_joints(leg), JOINTS) for leg in task.body.legs]
    return getattr(task.body.model, table)[np.concatenate(joints)].astype(np.int64)


def _wiring(task: TensorTask, name: str) -> np.ndarray:
    return getattr(wiring(task.body), name).ravel()
