"""The observation and the action map that go with each kind of network."""

from collections.abc import Sequence
from typing import cast

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.policies.joints.actions import ActionMap, JointActions
from gnnpolicy.policies.joints.observation import JointObservation, Observation
from gnnpolicy.policies.pattern.actions import LimbActions
from gnnpolicy.policies.pattern.legs import Legs
from gnnpolicy.policies.pattern.observation import LimbObservation
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.task import Task


def observation_and_actions(config: Config, tasks: Sequence[Task]) -> tuple[Observation, ActionMap]:
    """Return the two, for these robots together."""
    if config.network.kind == "limbs":
        walks = cast(Sequence[LimbWalk], tasks)
        legs = Legs(walks)
        return LimbObservation(walks, legs), LimbActions(walks, legs)
    observation = JointObservation(tasks, config.sensors, feature_names(config.network))
    return observation, JointActions([task.body for task in tasks])
