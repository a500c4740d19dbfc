"""The `nervenet` preset and the paper's baselines, from centipede-6 to centipede-8, untouched.

MLPAA keeps the input weights of the joints that both bodies have, and MLPP only the layers whose
size still fits. TreeNet has no body edges, only a hub, and is carried over as MLPAA is.
"""

from dataclasses import replace

import numpy as np
import record
import torch
from torch import nn

import gnnpolicy
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.models.baselines.nervenet import channel_keys, joint_keys
from gnnpolicy.models.spec import spec_of
from gnnpolicy.models.transfer import matching
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.runs.policy import Policy

SOURCE, TARGET, EPISODES = "centipede-6", "centipede-8", 20


class TreeNet(nn.Module):
    """Every node talks to one hub, whose state gives all the actions."""

    def __init__(self, space, width):
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(space.shape[0], width))
        self.encoder, self.message = nn.Linear(space.shape[1], width), nn.Linear(width, width)
        self.update = nn.GRUCell(width, width)

    def forward(self, observation, flat, state):
        nodes, hub = (self.encoder(flat.view_as(observation)) + self.embedding).tanh(), None
        for _ in range(2):
            heard = nodes if hub is None else nodes + hub[:, None]
            hub = self.update(self.message(heard).tanh().mean(1), hub)
        return hub, state


def carried(run, target, keep_inputs, network=None):
    """Return a flat policy on another body."""
    old, new = (join([gnnpolicy.load_body(name)]) for name in (SOURCE, target))
    joints = matching(joint_keys(new), joint_keys(old))
    channels = matching(channel_keys(new), channel_keys(old))
    shared = torch.tensor([key in joint_keys(old) for key in joint_keys(new)])
    model_spec = replace(
        spec_of(gnnpolicy.load_body(target)), network=run.policy.model_spec.network
    )
    actor, _ = make_networks(run.config.network, model_spec, 1, UserCode(network=network))
    weights = actor.state_dict()
    for name, tensor in run.policy.actor.state_dict().items():
        if tensor.shape == weights[name].shape:
            moved = tensor
        elif name.startswith("normaliser") or name.endswith("embedding"):
            moved = joints @ tensor.view(len(joints.T), -1)
        elif not keep_inputs:
            continue
        elif name.startswith(("output", "log_std")):
            moved = channels @ tensor
        else:
            moved = (joints * shared[:, None]) @ tensor.unflatten(1, (len(joints.T), -1))
        weights[name].copy_(moved.view_as(weights[name]))
    return Policy(actor, run.config, run.policy.bodies, model_spec)


def at_random(flags, body):
    length = {"task.length": 5} if flags.quick else None
    env, returns = gnnpolicy.make_env(body, config=length), np.zeros(EPISODES)
    env.action_space.seed(0)
    for episode in range(EPISODES):
        env.reset(seed=episode)
        over = False
        while not over:
            _, reward, *endings, _ = env.step(env.action_space.sample())
            returns[episode], over = returns[episode] + reward, any(endings)
    return returns.mean()


def measure(flags, method, seed):
    if method == "random":
        return {"steps": 0} | {body: at_random(flags, body) for body in (SOURCE, TARGET)}
    network = TreeNet if method == "TreeNet" else None
    preset = "nervenet" if method == "nervenet" else "mlp"
    name = f"baseline-{'TreeNet' if network else preset}"
    config = {"network.hidden": 64}
    run = record.train(
        flags, name, SOURCE, seed, flags.steps, config, preset=preset, network=network
    )
    moved = run if method == "nervenet" else carried(run, TARGET, method != "MLPP", network)
    pairs = (run, SOURCE), (moved, TARGET)
    scores = {b: record.score(flags, policy, b, EPISODES, stochastic=True) for policy, b in pairs}
    return record.cost(run) | scores


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    methods = ["nervenet", "MLPAA", "MLPP", "TreeNet", "random"]
    parser.add_argument("methods", nargs="*", default=methods)
    parser.add_argument("--steps", type=float, default=3e5)
    flags = parser.parse_args(words)
    jobs = {f"{m}, seed {seed}": (m, seed) for seed in flags.seeds for m in flags.methods}
    for key in record.missing(flags, "baselines", jobs):
        record.save(flags, "baselines", {key: measure(flags, *jobs[key])})
    results = record.load(flags, "baselines").items()
    rows = [[key, e["steps"], f"{e[SOURCE]:.0f}", f"{e[TARGET]:.0f}"] for key, e in results]
    record.print_table(["method", "steps", SOURCE, TARGET], rows)


if __name__ == "__main__":
    main()
