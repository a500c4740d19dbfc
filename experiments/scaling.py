"""How training scales over workers and with a body's size. It needs the machine idle."""

import time
from statistics import median

import record
import torch
from mujoco.batch import Batch

import gnnpolicy
from gnnpolicy.config.schema import LearnerConfig, NetworkConfig
from gnnpolicy.envs.features import FEATURES, join
from gnnpolicy.models.factory import ModelSpec, make_networks
from gnnpolicy.rl.ppo import cpu_piece

BODIES = ["HalfCheetah-v5", "Ant-v5"]
ROUNDS, SECONDS = 3, 4.0


def physics_share(body, seconds, quick):
    """Return the share of one core's training time that MuJoCo's stepping takes."""
    step, spent, clock = Batch.step, [0.0], []

    def timed(*arguments, **keywords):
        began = time.perf_counter()
        step(*arguments, **keywords)
        spent[0] += time.perf_counter() - began

    Batch.step = timed
    try:
        note = lambda: clock.append((time.perf_counter(), spent[0]))  # noqa: E731
        rate, _ = record.speed(body, seconds, quick, each=note, threads=1)
    finally:
        Batch.step = step
    return rate, (clock[-1][1] - clock[0][1]) / (clock[-1][0] - clock[0][0])


def workers(flags, body):
    seconds, alone, shares, together = 0 if flags.quick else SECONDS, [], [], []
    for _ in range(1 if flags.quick else ROUNDS):  # in turn, so that both meet the same machine
        rate, share = physics_share(body, seconds, flags.quick)
        alone.append(rate), shares.append(share)
        together.append(record.speed(body, seconds, flags.quick, threads=2, workers=2)[0])
    return {
        "one core": alone,
        "two workers": together,
        "ratio": median(together) / median(alone),
        "physics": median(shares),
    }


def network_cost(legs, samples):
    """Return a function that times one minibatch, and the bytes that it keeps for the gradient."""
    body = gnnpolicy.load_body(f"centipede-{legs}")
    pieces = -(-samples // cpu_piece(len(body.nodes)))  # as the learner cuts it up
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
