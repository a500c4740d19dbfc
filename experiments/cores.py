"""Training on two cores against one, and a prediction for more. It needs the machine idle.

The prediction times one rank's share of a larger run on one core, and adds what ranks cost:

- The optimiser's tiles divide among three or more ranks. The rest is as measured.
- What two ranks lose to exchanges and to waiting is measured. With N ranks it is taken to grow as
  log2(N), as a tree of sums does and as the wait for the slowest roughly does.
"""

import math
import tempfile
import time
from statistics import median

import record
import torch
from mujoco.batch import Batch

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.rl.experience import Experience
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.robot_collector import RobotCollector
from gnnpolicy.rl.soap import Soap
from gnnpolicy.training.machine import for_machine
from gnnpolicy.training.parallel.workers import worker_count

JOBS = {"Walker2d-v5": None, "centipede-10": None, "robot-0": "locomotion"}
"""Each body, and the weights that it starts from."""
ROUNDS = 3
SECONDS = 3.0
PREDICTED_CORES = (8, 16)
LONG_RUN = 10_000_000  # steps, which leave room for a shard on every core
NO_FINAL_SCORES = {"learner.keep_start": False}
TILES = "optimiser's tiles"
EXCHANGES = "exchanges and waiting"
PARTS = [
    ("physics", Batch, "step"),
    ("rewards and resets", RobotEnv, "step"),
    ("observations", RobotEnv, "observe"),
    ("acting", RobotCollector, "collect"),
    ("values and advantages", Experience, "targets"),
    ("gradients", PPO, "gradient"),
    ("rest of the optimiser", Optimizer, "step"),
    (TILES, Soap, "direction"),
    (EXCHANGES, ProcessGroup, "sum"),
]


def profile(flags, body, **keywords):
    """Return the steps a second, and the share of rank 0's time that each of `PARTS` takes."""
    marks = []
    with record.timing(PARTS) as spent:
        rate, _ = record.speed(
            body,
            0 if flags.quick else SECONDS,
            flags.quick,
            each=lambda: marks.append((time.perf_counter(), spent.copy())),
            init=JOBS[body],
            **keywords,
        )
    began, before = marks[0]
    ended, after = marks[-1]
    return rate, {part: (after[part] - before[part]) / (ended - began) for part, _, _ in PARTS}


def one_cores_settings(body):
    with tempfile.TemporaryDirectory() as out:
        return gnnpolicy.train(
            body, steps=1, out=out, threads=1, init=JOBS[body], config=NO_FINAL_SCORES
        ).config


def predicted_rate(flags, body, base, cores, steps, lost_by_two):
    """Return the steps a second on so many cores. `lost_by_two` is a share of two ranks' time."""
    config = settings.apply(base, {"threads": cores, "steps": steps})
    config = settings.apply(config, for_machine(config, {}, is_fine_tuning=bool(JOBS[body])))
    ranks = worker_count(config)
    learner = config.learner
    share = {
        "learner.sims": learner.sims // ranks,
        "learner.horizon": learner.horizon,
        "learner.minibatch": learner.minibatch // ranks,
    }
    rate, shares = profile(flags, body, threads=1, config=share | NO_FINAL_SCORES)
    work = 1 - shares[TILES] * (1 - 1 / ranks if ranks > 2 else 0)
    exchanges = lost_by_two / (1 - lost_by_two) * math.log2(ranks)
    return ranks * rate / (work + exchanges)


def measure(flags, body):
    timings = {1: [], 2: []}
    for _ in range(1 if flags.quick else ROUNDS):  # in turn, so that both meet the same machine
        for cores, results in timings.items():
            results.append(profile(flags, body, threads=cores, config=NO_FINAL_SCORES))
    rates = {cores: [rate for rate, _ in results] for cores, results in timings.items()}
    shares = {
        cores: {part: median(shares[part] for _, shares in results) for part, _, _ in PARTS}
        for cores, results in timings.items()
    }
    base = one_cores_settings(body)
    predicted = {
        f"{cores} cores, {steps:,} steps": predicted_rate(
            flags, body, base, cores, steps, shares[2][EXCHANGES]
        )
        / median(rates[1])
        for steps in (1_000_000, LONG_RUN)
        for cores in PREDICTED_CORES
    }
    ratio = median(rates[2]) / median(rates[1])
    return {"steps/s": rates, "ratio": ratio, "shares": shares, "predicted ratios": predicted}


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("bodies", nargs="*", default=list(JOBS))
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    entries = {body: measure(flags, body) for body in flags.bodies}
    record.save(flags, "cores", entries)
    record.print_table(["", "measured"], entries.items())


if __name__ == "__main__":
    main()
