"""`JointClock`: the open-loop gait's rhythm, for the joints of the legs."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.interface import Observed
from gnnpolicy.policies.limbs.legs import LimbLegs
from gnnpolicy.policies.limbs.observation import LimbObservation
from gnnpolicy.robots.legs.leg_model import JOINTS, moved_joints
from gnnpolicy.tasks.state import RobotState


class JointClock:
    """Gives `CLOCK_FEATURES`, none of which depends on a sensor. Other nodes get zeros.

    The gait is that of a limb policy whose actions are zero. A joint's *leverage* is how far it
    turns to move its foot by a leg's length, in the home pose. Each node holds its leg's history.
    """

    history_size = LimbObservation.history_size

    def __init__(self, state: RobotState, config: Config) -> None:
        legs = LimbLegs(state, config.task.straddle)
        self._gait = LimbObservation(state, legs, config)
        leg_count = len(legs.robot)
        slots = _leg_slots(state)
        in_a_leg = slots >= 0
        # The other nodes point at a row of zeros after the last.
        self._leg = torch.from_numpy(np.where(in_a_leg, slots // JOINTS, leg_count))
        self._first_node = torch.tensor(
            [slots.tolist().index(leg * JOINTS) for leg in range(leg_count)]
        )
        leverage = (
            legs.inverse[:, 0, :, :3].flatten(0, 1)[slots] * torch.from_numpy(in_a_leg)[:, None]
        )
        self._leverage = leverage[:, None]
        self._no_action = torch.zeros(len(legs.graph.action_node), state.sims)

    def __call__(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, `[nodes, sims, 8]`, and the history after this step."""
        by_leg = history.index_select(0, self._first_node)
        terms, reference = self._gait.terms(by_leg)
        next_history = self._gait.remember(by_leg, Observed(by_leg, reference), self._no_action)
        rhythm = torch.cat([terms["phase"], terms["gate"], terms["hip_velocity"]], dim=-1)
        leverage = self._leverage.expand(-1, history.shape[1], -1)
        return torch.cat([self._by_node(rhythm), leverage], dim=-1), self._by_node(next_history)

    def _by_node(self, by_leg: Tensor) -> Tensor:
        return pad(by_leg, (0, 0, 0, 0, 0, 1)).index_select(0, self._leg)


def _leg_slots(state: RobotState) -> np.ndarray:
    """Return each node's place among `JOINTS` for each leg of all robots, or -1."""
    slots = []
    first_leg = 0
    for task in state.robot_tasks:
        body = task.body
        slot_of_joint = {
            joint: (first_leg + number) * JOINTS + place
            for number, leg in enumerate(body.legs)
            for place, joint in enumerate(moved_joints(leg)[:JOINTS])
        }
        slots += [slot_of_joint.get(node.joint, -1) for node in body.nodes]
        first_leg += len(body.legs)
    return np.array(slots)
