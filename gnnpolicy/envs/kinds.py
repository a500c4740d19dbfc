"""The observation and the action map that go with each kind of network."""

from collections.abc import Sequence
from typing import cast

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.actions import ActionMap, JointActions
from gnnpolicy.envs.feature_choice import feature_names
from gnnpolicy.envs.limbs.actions import LimbActions
from gnnpolicy.envs.limbs.legs import Legs
from gnnpolicy.envs.limbs.observation import LimbObservation
from gnnpolicy.envs.observations import JointObservation, Observation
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
