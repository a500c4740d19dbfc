"""Refuse a run that cannot work, before anything is written."""

from collections.abc import Sequence
from typing import Any

import psutil
from gymnasium import Space
from gymnasium.spaces import Discrete

from gnnpolicy.config.schema import ALL_ACTION, SHARING, Config, NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.joint_graph.feature_choice import LATER, columns_of, feature_names
from gnnpolicy.envs.multi_robot_env import check_actuated
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor
from gnnpolicy.models.spec import PUBLISHED
from gnnpolicy.processors import find_device
from gnnpolicy.rl.distributed import ALONE, partition
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.io import limits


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
    network, algorithm, usual = config.network, config.learner.algorithm, NetworkConfig()
    find_device(config.device)
    if algorithm in ALL_ACTION and not isinstance(actions, Discrete):
        raise Error(
            f"{algorithm} needs one Discrete action, and these are {actions or 'continuous'}. "
            "Use --learner.algorithm ppo or a2c."
        )
    if actions is not None and network.kind != "mlp":
        raise Error(
            f"An environment has no graph, which a network of the kind {network.kind} needs. "
            "Train it with the default network, an MLP."
        )
    if code.layer is not None and network.kind != "graph":
        raise Error("A layer of your own goes into the default graph network, on robots only.")
    if code.network is not None and network.kind != "mlp":
        raise Error(
            f"Your own network replaces ours, so it cannot also be of the kind {network.kind}. "
            "Ask for only one of the two."
        )
    if code.network is not None and network.memory:
        raise Error("Your own network keeps its own state. Leave network.memory out.")
    if network.kind == "limbs" and network.memory:
        raise Error("A limb policy has its own history. Leave network.memory out.")
    if network.kind == "limbs" and network.baseline != usual.baseline:
        raise Error("A limb policy has its own baseline. Leave network.baseline out.")
    # Stored runs of every kind drop the later features, and their settings may be given again.
    dropped = set(columns_of(network.drop_features)) - set(LATER)
    chosen = code.features or network.own_features or dropped
    if chosen and (actions is not None or network.kind == "limbs"):
        owner = "a limb policy" if actions is None else "an environment"
        culprit = "network.drop_features" if dropped else "your own features"
        raise Error(f"Features belong to the joint graph, and not to {owner}. Leave {culprit} out.")
    terrain = config.task.terrain
    if not terrain.file and (terrain.width or terrain.height):
        raise Error("task.terrain.width and .height describe task.terrain.file. Give that too.")
    published_only = (network.embedding, network.links) != (usual.embedding, usual.links)
    if published_only and network.kind not in PUBLISHED:
        raise Error("network.embedding and network.links need --preset nervenet or snowflake.")
    if network.max_nodes and (actions is not None or "mlp" not in (network.kind, network.baseline)):
        raise Error("network.max_nodes pads an MLP on robots, as in --preset mlp. Leave it out.")
    if network.global_path == "off" and network.kind != "graph":
        raise Error("network.global_path is part of the default graph network. Leave it out.")


def check_fits_all(config: Config, code: UserCode, bodies: int, searching: bool) -> None:
    """Refuse a flat network where one must drive several bodies."""
    network, method = config.network, config.search.method
    if searching and method in SHARING and "mlp" in (network.kind, network.baseline):
        setting = "network.kind" if network.kind == "mlp" else "network.baseline"
        raise Error(
            f"The method {method} needs networks that fit every body, and {setting} is mlp. "
            "Use the default network, or --method ess."
        )
    if code.network is not None and (bodies > 1 or network.max_nodes):
        raise Error("A network of your own fits one body, unpadded. For more, give a --layer.")


def check_chunks(config: Config, actor: Actor) -> None:
    """Refuse a horizon that a policy with memory cannot cut into chunks."""
    learner, remembers = config.learner, any(getattr(m, "state_size", 0) for m in actor.modules())
    uneven = learner.collect == "horizon" and learner.horizon % min(learner.chunk, learner.horizon)
    if uneven and (config.network.memory or remembers):
        raise Error(
            f"With memory, learner.horizon must be a multiple of learner.chunk, {learner.chunk}."
        )


def check_memory(config: Config, sizes: Sequence[tuple[int, int, int]]) -> None:
    """Refuse a run that would clearly not fit in this machine's memory.

    `sizes` are each body's nodes, bytes of `MjData` and episode length.
    """
    learner, network = config.learner, config.network
    shard = partition(ALONE, [size[0] for size in sizes], learner.sims, learner.bodies)
    counts, buffers, lengths = zip(*sorted(sizes)[-shard.at_once :], strict=True)
    sims, nodes = shard.sims, sum(counts)
    samples = sims * (learner.horizon if learner.collect == "horizon" else max(lengths))
    # float32, with the copies that it needs
    rollout = 4 * 4 * samples * nodes * (len(feature_names(network)) + network.memory)
    layers = 2 + network.rounds + network.baseline_rounds
    width, batch = max(network.width, network.baseline_width), learner.minibatch // shard.at_once
    gradients = 4 * 6 * layers * (min(samples, batch) + width) * nodes * width
    physics = sims * sum(2 * size + 100_000 for size in buffers)
    needed, available = rollout + gradients + physics, psutil.virtual_memory().total
    if needed > available:
        raise Error(
            f"{sims} simulations of {nodes} nodes would need about {needed / 1e9:.0f} GB, and this "
            f"machine has {available / 1e9:.0f}. Lower --learner.sims, .horizon or .minibatch."
        )
