"""How training scales over workers, a body's size and robots. It needs the machine idle."""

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
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.envs.joint_graph.features import FEATURES, join
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.rl.policy_loss import PolicyLoss
from gnnpolicy.rl.ppo import PPO, cpu_microbatch
from gnnpolicy.rl.robot_collector import RobotCollector
from gnnpolicy.robots.loading import expand

BODIES = ["HalfCheetah-v5", "Ant-v5"]
ROUNDS, SECONDS = 3, 4.0
MANY_ROBOTS = "robot-0..11"
ONE_ROBOT = "robot-0"
TOTAL_SIMS = 132
TIMED_STEPS = 200
MEASURES = ("sizes", "workers", "robots")
# A part's time leaves out that of the parts that it calls.
PARTS = [
    ("physics", Batch, "step"),
    ("rewards and resets", RobotEnv, "step"),
    ("observations", RobotEnv, "observe"),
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


def step_timer(policy, robots, steps):
    """Return a function that steps `TOTAL_SIMS` simulations, shared out among the robots.

    It returns the CPU milliseconds of a control step, without the policy's forward pass and with.
    """
    tasks = [policy.task_on(name) for name in expand(robots)]
    env = env_for(tasks, policy.config, TOTAL_SIMS // len(tasks), 0)

    @torch.inference_mode()
    def milliseconds():
        observation = env.observe()
        hidden_state = None
        stepping = 0.0
        began = time.process_time()
        for _ in range(steps):
            distribution, hidden_state = policy.actor(observation, env.graph, hidden_state)
            action = distribution.mode
            step_began = time.process_time()
            observation = env.step(action).observation
            stepping += time.process_time() - step_began
        total = time.process_time() - began
        return {"without the policy": 1e3 * stepping / steps, "with it": 1e3 * total / steps}

    return milliseconds


def control_steps(flags):
    """Return the cost of a control step of many robots, of one robot, and their ratio."""
    policy = gnnpolicy.load_run(flags.policy).policy
    policy = policy.with_config(nominal(policy.config))
    steps = 2 if flags.quick else TIMED_STEPS
    time_many = step_timer(policy, MANY_ROBOTS, steps)
    time_single = step_timer(policy, ONE_ROBOT, steps)
    many = []
    single = []
    for _ in range(1 if flags.quick else ROUNDS):  # in turn, so that both meet the same machine
        many.append(time_many())
        single.append(time_single())
    costs = {}
    for part in many[0]:
        many_ms = median(timing[part] for timing in many)
        single_ms = median(timing[part] for timing in single)
        costs[part] = {"ms": [many_ms, single_ms], "ratio": many_ms / single_ms}
    return costs


def exchange():
    config, networks = LearnerConfig(), make_networks(NetworkConfig(), ModelSpec(), 0)
    weights = sum(p.numel() for network in networks for p in network.parameters())
    steps = config.epochs * config.sims * config.horizon // config.minibatch
    return {"MB": 4 * weights / 1e6, "per update": steps}


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("--measure", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--policy", default="locomotion", help="the one that drives the robots")
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    entries = {}
    if "sizes" in flags.measure:
        entries["centipede-10 and -100"] = sizes(flags)
    if "workers" in flags.measure:
        entries["exchange"] = exchange()
        entries |= {body: workers(flags, body) for body in BODIES[: 1 if flags.quick else None]}
    if "robots" in flags.measure:
        entries[f"{MANY_ROBOTS} and {ONE_ROBOT}"] = control_steps(flags)
    record.save(flags, "scaling", entries)
    record.print_table(["", "measured"], entries.items())


if __name__ == "__main__":
    main()
