"""`Legs`: the legs of several robots in one list, as tensors of `[legs, sims or 1, ...]`."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.robots.legs.leg_model import JOINTS, LegModel
from gnnpolicy.tasks.gait import PERIOD, LimbWalk, slots

SLOTS = slots(2)
_QUARTER_TURN = torch.tensor([[0.0, 1.0], [-1.0, 0.0], [0.0, 0.0]])


def quarter_turn(vectors: Tensor) -> Tensor:
    """Return the level part of vectors `[..., 3]`, turned left by 90 degrees."""
    return vectors @ _QUARTER_TURN


class Legs:
    """Their constants, their graph, and their kinematics to second order about the stance."""

    def __init__(self, tasks: Sequence[LimbWalk]) -> None:
        sims = max(task.legs.side.shape[1] for task in tasks)

        def joined(name: str) -> Tensor:
            parts = [getattr(task.legs, name) for task in tasks]
            parts = [np.broadcast_to(x, (len(x), sims, *x.shape[2:])) for x in parts]
            return torch.from_numpy(np.concatenate(parts, dtype=np.float32))

        self.model = model = LegModel(*(joined(item.name) for item in fields(LegModel)))
        counts = torch.tensor([len(task.feet) for task in tasks])
        self.robot = torch.repeat_interleave(counts)
        self.biped = (counts == 2)[self.robot]
        seconds = torch.tensor([task.dt for task in tasks], dtype=torch.float32)
        self.step = (seconds[self.robot, None] / model.time)[..., None]
        """The control period. This and the constants below are `[legs, sims or 1, width]`."""
        self.period = PERIOD * model.stretch[..., None]
        one = torch.ones_like(model.side)
        self.mirror = torch.stack([one, model.side, one], dim=-1)
        """What turns a vector of the trunk's frame into a leg's, and back."""
        self.axial = self.mirror * model.side[..., None]
        """The same for an angular velocity, and `planar` for a command."""
        self.planar = torch.stack([one, model.side, model.side], dim=-1)
        self._level_mirror = self.mirror[..., :2].contiguous()
        self._same_robot = (self.robot[:, None] == self.robot).float() if len(tasks) > 1 else None
        self.graph = _graph(self.robot, model.side[:, 0] < 0, self.biped)

    def total(self, values: Tensor) -> Tensor:
        """Give each leg the sum over its robot's legs. One robot's legs share a row."""
        if self._same_robot is None:
            return values.sum(0, keepdim=True)
        return (self._same_robot @ values.flatten(1)).view_as(values)

    def total_level(self, vectors: Tensor) -> Tensor:
        """Do so for level vectors, which each leg has in its own mirror."""
        return self.total(vectors * self._level_mirror) * self._level_mirror

    def bend(self, turned: Tensor) -> Tensor:
        """Return the change of the foot's Jacobian, `[..., 3, JOINTS]`, for `[..., JOINTS, 1]`."""
        return (self.model.hessian @ turned).view(*turned.shape[:-2], 3, JOINTS)

    def by_leg(self, action: Tensor) -> Tensor:
        """Turn `[actions, sims]` into `[legs, sims, SLOTS]`, with zeros in the unused slots."""
        padded = torch.cat([action, action.new_zeros(1, action.shape[1])])
        return per_leg(padded, self.graph.slot_action).clamp(-3, 3)


def per_leg(values: Tensor, rows: Tensor) -> Tensor:
    """Return the rows `[legs, width]` of `[n, sims]`, as `[legs, sims, width]`."""
    return values.index_select(0, rows.flatten()).view(*rows.shape, -1).transpose(1, 2)


def _graph(robot: Tensor, right: Tensor, biped: Tensor) -> GraphBatch:
    """Return the graph in which each leg is joined to its half of a trunk."""
    legs, counts = torch.arange(len(robot)), torch.bincount(robot)
    used = torch.arange(SLOTS) < torch.tensor([*map(slots, counts.tolist())])[robot, None]
    node, slot = used.nonzero().T
    return GraphBatch(
        num_nodes=len(robot),
        batch=robot,
        ptr=torch.cat([counts.new_zeros(1), counts.cumsum(0)]),
        edge_index=torch.stack([legs, 2 * robot + right]),
        half_share=(2 / counts).repeat_interleave(2).view(-1, 1, 1),
        action_node=node,
        action_slot=slot,
        action_kind=slot + SLOTS * biped[node],
        action_group=robot[node],
        slot_action=torch.where(used, used.flatten().cumsum(0).view_as(used) - 1, len(node)),
    )
