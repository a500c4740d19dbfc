"""How training scales with a body's size, the robots and the simulations. Keep it idle."""

import time
from itertools import islice
from statistics import median

import record
import torch
from mujoco.batch import Batch

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.config.schema import LearnerConfig, NetworkConfig
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.envs.joint_graph.features import FEATURES, join
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl.acting import act
from gnnpolicy.rl.ppo import cpu_microbatch
from gnnpolicy.robots.loading import expand

ROUNDS = 3
MANY_ROBOTS = "robot-0..11"
ONE_ROBOT = "robot-0"
TOTAL_SIMS = 132
TIMED_STEPS = 200
MEASURES = ("sizes", "robots", "large")
LARGE_BATCH = 6000


def network_cost(legs, samples):
    """Return a function that times one minibatch, and the bytes that it keeps for the gradient."""
    body = gnnpolicy.load_body(f"centipede-{legs}")
    pieces = -(
        -samples // cpu_microbatch(len(body.nodes), NetworkConfig().width)
    )  # as the learner cuts it up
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


def large_batch(flags):
    """Return the CPU µs of a step of `locomotion`'s training, for physics and for the rest."""
    policy = gnnpolicy.load_run(flags.policy).policy
    tasks = [policy.task_on(name) for name in expand(MANY_ROBOTS)]
    sims = 2 if flags.quick else LARGE_BATCH // len(tasks)
    config = settings.apply(policy.config, {"task.random.siblings": 0.0})
    env = env_for(tasks, config, sims, 0)
    # Episodes are at every stage, so that resets and new commands come as often as in a long run.
    episodes = env.state.episodes
    episodes.steps.copy_(torch.randint_like(episodes.steps, 0, tasks[0].length))
    networks = "networks"
    parts = [("physics", Batch, "step"), (networks, type(policy.actor), "forward")]
    steps = act(env, policy.actor, torch.Generator().manual_seed(0))
    list(islice(steps, 1 if flags.quick else 24))
    count = 1 if flags.quick else 24
    with record.timing(parts) as spent:
        total = record.seconds(lambda: list(islice(steps, count)))
    rest = total - spent.total()
    per_step = 1e6 / (count * env.state.num_envs)
    times = {"physics": spent["physics"], networks: spent[networks], "the rest": rest}
    return {
        "µs": {part: per_step * time for part, time in times.items()},
        "share": rest / spent["physics"],
    }


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("--measure", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--policy", default="locomotion", help="the one that drives the robots")
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    entries = {}
    if "sizes" in flags.measure:
        entries["centipede-10 and -100"] = sizes(flags)
    if "large" in flags.measure:
        entries[f"{LARGE_BATCH} simulations"] = large_batch(flags)
    if "robots" in flags.measure:
        entries[f"{MANY_ROBOTS} and {ONE_ROBOT}"] = control_steps(flags)
    record.save(flags, "scaling", entries)
    record.print_table(["", "measured"], entries.items())


if __name__ == "__main__":
    main()
