"""How training scales over workers and with a body's size. It needs the machine idle."""

import time
from collections import Counter
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

import record
import torch
from mujoco.batch import Batch

import gnnpolicy
from gnnpolicy.config.schema import LearnerConfig, NetworkConfig
from gnnpolicy.envs.joint_graph.features import FEATURES, join
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.rl.policy_loss import PolicyLoss
from gnnpolicy.rl.ppo import PPO, cpu_microbatch
from gnnpolicy.rl.robot_collector import RobotCollector

BODIES = ["HalfCheetah-v5", "Ant-v5"]
ROUNDS, SECONDS = 3, 4.0
# A part's time leaves out that of the parts that it calls.
PARTS = [
    ("physics", Batch, "step"),
    ("rewards and resets", MultiRobotEnv, "step"),
    ("observations", MultiRobotEnv, "observe"),
    ("acting", RobotCollector, "collect"),
    ("values and advantages", PolicyLoss, "targets"),
    ("forward", PolicyLoss, "loss"),
    ("backward", PPO, "gradient"),
    ("optimiser", Optimizer, "step"),
]


def breakdown(body, seconds, quick):
    """Return one core's steps per second, and the share of its time that each of `PARTS` takes."""
    spent, marks = Counter(), []

    def timed(part, function):
        def call(*arguments, **keywords):
            began, inner = time.perf_counter(), spent.total()
            result = function(*arguments, **keywords)
            spent[part] += time.perf_counter() - began - (spent.total() - inner)
            return result

        return call

    def mark():
        marks.append((time.perf_counter(), spent.copy()))

    with ExitStack() as stack:
        for part, owner, name in PARTS:
            stack.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        rate, _ = record.speed(body, seconds, quick, each=mark, threads=1)
    (began, before), (ended, after) = marks[0], marks[-1]
    return rate, {part: value / (ended - began) for part, value in (after - before).items()}


def workers(flags, body):
    seconds, alone, shares, together = 0 if flags.quick else SECONDS, [], [], []
    for _ in range(1 if flags.quick else ROUNDS):  # in turn, so that both meet the same machine
        rate, share = breakdown(body, seconds, flags.quick)
        alone.append(rate), shares.append(share)
        together.append(record.speed(body, seconds, flags.quick, threads=2, workers=2)[0])
    return {
        "one core": alone,
        "two workers": together,
        "ratio": median(together) / median(alone),
        "shares": {part: median(share[part] for share in shares) for part in shares[0]},
    }


def network_cost(legs, samples):
    """Return a function that times one minibatch, and the bytes that it keeps for the gradient."""
    body = gnnpolicy.load_body(f"centipede-{legs}")
    pieces = -(-samples // cpu_microbatch(len(body.nodes)))  # as the learner cuts it up
    inputs = join([body]), torch.randn(len(body.nodes), samples // pieces, len(FEATURES))
    networks, kept = make_networks(NetworkConfig(), ModelSpec(), 0), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        record.forward_and_backward(*networks, *inputs)

    def minibatch():
        for _ in range(pieces):
            record.forward_and_backward(*networks, *inputs)

    return lambda: record.seconds(minibatch), sum(kept.values())


def sizes(flags):
    samples = 4 if flags.quick else LearnerConfig().minibatch
    (small, small_bytes), (large, large_bytes) = (network_cost(n, samples) for n in (10, 100))
    times = [(small(), large()) for _ in range(1 if flags.quick else 9)]
    first, second = (median(column) for column in zip(*times, strict=True))
    return {
        "seconds": [first, second],
        "time ratio": second / first,
        "MB": [small_bytes / 1e6, large_bytes / 1e6],
        "memory ratio": large_bytes / small_bytes,
    }


def exchange():
    config, networks = LearnerConfig(), make_networks(NetworkConfig(), ModelSpec(), 0)
    weights = sum(p.numel() for network in networks for p in network.parameters())
    steps = config.epochs * config.sims * config.horizon // config.minibatch
    return {"MB": 4 * weights / 1e6, "per update": steps}


def main(words=None):
    flags = record.parser(__doc__).parse_args(words)
    torch.set_num_threads(1)
    entries = {"centipede-10 and -100": sizes(flags), "exchange": exchange()}
    entries |= {body: workers(flags, body) for body in BODIES[: 1 if flags.quick else None]}
    record.save(flags, "scaling", entries)
    record.print_table(["", "measured"], entries.items())


if __name__ == "__main__":
    main()
