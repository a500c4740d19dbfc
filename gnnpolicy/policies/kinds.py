"""The kind of policy that a run's settings name, and the tasks and environments that it gets."""

from collections.abc import Sequence
from typing import Any

from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.task import StyleConfig
from gnnpolicy.envs.joint_graph.user_features import Samples, UserFeatures, sample
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.policies.joints.kind import ClockedJointKind, JointKind
from gnnpolicy.policies.kind import PolicyKind
from gnnpolicy.policies.limbs.kind import LimbKind
from gnnpolicy.policies.pattern.kind import PatternKind
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.choice import make_task
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.style import parse_style

_JOINTS = JointKind()
_CLOCKED_JOINTS = ClockedJointKind()
_KINDS: dict[str, PolicyKind] = {"limbs": LimbKind(), "pattern": PatternKind()}
"""By `network.kind`. Every other value is a network on the joint graph."""


def kind_of(network: NetworkConfig) -> PolicyKind:
    return _KINDS.get(network.kind, _CLOCKED_JOINTS if network.clock else _JOINTS)


def task_for(
    body: Body,
    config: Config,
    asked: type[TensorTask] | None = None,
    dt: float | None = None,
    trained: Sequence[tuple[str, float]] = (),
    sized_for: Body | None = None,
) -> TensorTask:
    """Return what `make_task` does, among the tasks and at the period that suit the policy."""
    kind = kind_of(config.network)
    task = kind.choose_task(body, asked)
    if config.task.sighted or config.task.style != StyleConfig():
        kind.check_style()
        parse_style(body, config.task.style)
    period = dt or config.body.dt or body.config.dt or kind.control_period(body)
    return make_task(body, config, task, period, trained, sized_for)


def env_for(
    tasks: Sequence[TensorTask], config: Config, sims: int, seed: Any, threads: int = 1
) -> RobotEnv:
    """Return an environment with the observation and actions that `config` names."""
    return RobotEnv(kind_of(config.network), tasks, config, sims, seed, threads)


def sample_features(features: UserFeatures, body: Body, network: NetworkConfig) -> Samples:
    """Return what the user's features give on the nodes of such a network, in fixed poses."""
    return sample(features, body, kind_of(network).node_links, network.goal_size)
