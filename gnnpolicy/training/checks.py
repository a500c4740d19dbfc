"""Refuse a run that cannot work, before anything is written."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium.spaces import Discrete

from gnnpolicy.config.schema import ALL_ACTION, Config, NetworkConfig
from gnnpolicy.config.task import TerrainConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.joint_graph.feature_choice import columns_of
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor
from gnnpolicy.policies.checks import check_network
from gnnpolicy.policies.kind import check_actuated
from gnnpolicy.processors import find_device
from gnnpolicy.rl.distributed import ALONE, partition
from gnnpolicy.rl.robot_collector import bodies_at_once
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.io import limits

MAX_SIMS = 100_000
MAX_ROLLOUT = 100_000_000
"""Observations of a node in one rollout. Their features alone take tens of GB."""
MAX_NETWORK = 16_384
"""A network's width times its layers of node states: one, and one more for each round."""


class BodySize(NamedTuple):
    """How large a body and its task are."""

    nodes: int
    actions: int
    episode_length: int
    """In control steps."""
    mlp_room: tuple[int, int]
    """The nodes and the controls that a padded MLP needs for it."""


def check_storable(body: Body) -> None:
    """Refuse a body that cannot be trained on."""
    check_actuated(body)
    if body.source is None:
        raise Error("A run cannot store a compiled MjModel. Train on its MjSpec or its file.")
    if body.depth > limits.MAX_STORED_DEPTH:
        raise Error(
            f"{body.name} has a chain of {body.depth} bodies, and a run can store one of "
            f"{limits.MAX_STORED_DEPTH}. Train on a shorter one; the weights fit both."
        )


def check_settings(config: Config, code: UserCode, actions: Space[Any] | None) -> None:
    """Refuse settings that do not go together. `actions` is None for a robot's."""
    find_device(config.device)
    _check_algorithm(config.learner.algorithm, actions)
    check_network(config, code, actions)
    _check_features(config.network, code, actions)
    _check_terrain(config.task.terrain)


def _check_algorithm(algorithm: str, actions: Space[Any] | None) -> None:
    if algorithm in ALL_ACTION and not isinstance(actions, Discrete):
        raise Error(
            f"{algorithm} needs one Discrete action, and these are {actions or 'continuous'}. "
            "Use --learner.algorithm ppo or a2c."
        )


def _check_features(network: NetworkConfig, code: UserCode, actions: Space[Any] | None) -> None:
    dropped = columns_of(network.drop_features)
    if actions is not None and (code.features or network.own_features or dropped):
        culprit = "network.drop_features" if dropped else "your own features"
        raise Error(
            f"Features belong to the joint graph, and not to an environment. Leave {culprit} out."
        )


def _check_terrain(terrain: TerrainConfig) -> None:
    if not terrain.file and (terrain.width or terrain.height):
        raise Error("task.terrain.width and .height describe task.terrain.file. Give that too.")


def check_chunks(config: Config, actor: Actor) -> None:
    """Refuse a horizon that a policy with memory cannot cut into chunks."""
    learner = config.learner
    has_state = any(getattr(module, "state_size", 0) for module in actor.modules())
    uneven = learner.collect == "horizon" and learner.horizon % min(learner.chunk, learner.horizon)
    if uneven and (config.network.memory or has_state):
        raise Error(
            f"With memory, learner.horizon must be a multiple of learner.chunk, {learner.chunk}."
        )


def check_size(config: Config, sizes: Sequence[BodySize]) -> None:
    """Refuse a run on bodies that is past the limits which the manual states."""
    learner = config.learner
    if learner.sims > MAX_SIMS:
        raise Error(
            f"A run on robots has at most {MAX_SIMS:,} simulations, not {learner.sims:,}. "
            "Lower --learner.sims."
        )
    at_once = bodies_at_once(config, len(sizes))
    shard = partition(ALONE, [size.nodes for size in sizes], learner.sims, at_once)
    largest = sorted(sizes, key=lambda size: size.nodes)[-shard.at_once :]
    nodes = sum(size.nodes for size in largest)
    if learner.collect == "horizon":
        steps = learner.horizon
        steps_flag = "--learner.horizon"
    else:
        steps = max(size.episode_length for size in largest)
        steps_flag = "--task.length"
    if shard.sims * steps * nodes > MAX_ROLLOUT:
        raise Error(
            f"A rollout holds at most {MAX_ROLLOUT:,} observations of a node, and this one has "
            f"{shard.sims:,} simulations x {steps:,} steps x {nodes:,} nodes. "
            f"Lower --learner.sims or {steps_flag}."
        )
    network = config.network
    _check_network_size("network.", network.width, network.rounds)
    _check_network_size("network.baseline-", network.baseline_width, network.baseline_rounds)


def _check_network_size(flag_prefix: str, width: int, rounds: int) -> None:
    if width * (rounds + 1) > MAX_NETWORK:
        raise Error(
            f"A network's width x (rounds + 1) is at most {MAX_NETWORK:,}, not {width:,} x "
            f"{rounds + 1}. Lower --{flag_prefix}width or --{flag_prefix}rounds."
        )
