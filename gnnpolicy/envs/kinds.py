"""The observation and the action map that go with each kind of network."""

from collections.abc import Sequence

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.actions import ActionMap, JointActions
from gnnpolicy.envs.observations import JointObservation, Observation
from gnnpolicy.tasks.task import Task


def observation_and_actions(config: Config, tasks: Sequence[Task]) -> tuple[Observation, ActionMap]:
    """Return the two, for these robots together."""
    return JointObservation(tasks, config.sensors), JointActions([task.body for task in tasks])
