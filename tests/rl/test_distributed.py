"""Several ranks compute what one would. Here the ranks are threads, joined by real gloo groups."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from support import random_networks, simulator

from gnnpolicy.config.schema import LearnerConfig
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.models.distributions import Gaussian
from gnnpolicy.processors import bfloat16_products
from gnnpolicy.rl.acting import collect
from gnnpolicy.rl.distributed import ALONE, ProcessGroup, partition
from gnnpolicy.rl.experience import Experience
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.rl.ppo import PPO
from gnnpolicy.rl.storage import Rollout

HORIZON = 6


@pytest.fixture
def on_ranks(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(size, work):
        store = dist.HashStore()

        def one(rank):
            return work(
                ProcessGroup(dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=60)))
            )

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(one, range(size)))

    return run


def part_of(rollout, sim, bodies, sims):
    """Return the rollout of some bodies and simulations, and its topology."""
    topology = join([sim.state.robot_tasks[body].body for body in bodies])
    nodes = torch.isin(sim.graph.batch, torch.tensor(bodies))
    actions = torch.isin(sim.graph.action_group, torch.tensor(bodies))

    def samples(values):
        return values.unflatten(1, (HORIZON, -1))[:, :, sims].flatten(1, 2)

    old, flags = (
        rollout.behaviour,
        (rollout.reward, rollout.terminated, rollout.truncated, rollout.restarted),
    )
    mean, log_std = samples(old.mean[actions]), old.log_std[actions]
    return Rollout(
        samples(rollout.observation[nodes]),
        samples(rollout.action[actions]),
        Gaussian(mean, log_std, topology.action_group, len(bodies)),
        *(values[:, bodies][:, :, sims] for values in flags),
        [end._replace(observation=end.observation[nodes][:, sims]) for end in rollout.endings],
    ), topology


@pytest.mark.parametrize(
    ("bodies", "sims", "size", "mode"),
    [
        (["snake-3"], 4, 2, "rate"),
        (["snake-3", "centipede-4"], 5, 3, "penalty"),  # uneven shares of each body
        (["snake-3", "centipede-4", "snake-5"], 1, 2, "penalty"),  # whole bodies, two against one
    ],
)
def test_ranks_compute_the_gradient_that_one_does_on_the_same_data(
    on_ranks, bodies, sims, size, mode
):
    sim = simulator(*bodies, sims=sims, config={"task.length": 4})
    with torch.no_grad():
        rollout = collect(sim, random_networks()[0], HORIZON, torch.Generator())
    # As if the policy had moved on, so that clipping and the penalty's cut-off take part.
    old = rollout.behaviour
    rollout = replace(rollout, behaviour=replace(old, mean=old.mean + 0.2 * old.mean.sin()))
    config = LearnerConfig(kl=mode, kl_target=1e-3 if mode == "penalty" else 9, entropy_weight=0.1)
    networks = [random_networks() for _ in range(size + 1)]

    def work(pg):
        shard = partition(pg, [1] * len(bodies), sims * len(bodies), 16)
        mine = slice(None) if shard.whole_bodies else slice(pg.rank, None, pg.size)
        own, topology = part_of(rollout, sim, shard.bodies, mine)
        learner = PPO(*networks.pop(), config, torch.Generator())
        objective = Experience(learner.actor, learner.critic, config, shard, own, topology)
        everything = torch.arange(HORIZON * shard.sims)[None]
        gradient, terms = learner.gradient(objective, objective.targets(99), everything)
        learner.config = replace(config, kl="off", epochs=1)
        metrics = learner.update(own, topology, shard)
        metrics.pop("action_std")  # a mean over actions, which ranks weigh by their bodies
        return gradient, terms, metrics, learner.critic.state_dict()

    alone, together = work(ALONE), on_ranks(size, work)
    assert alone[0].norm() > 0.1 and (mode == "rate" or alone[1][0] > 2e-3)
    for gradient, terms, metrics, critic in together:
        assert torch.equal(gradient, together[0][0])
        assert (gradient - alone[0]).norm() < 1e-4 * alone[0].norm()
        assert torch.allclose(terms, alone[1], atol=1e-5)
        assert metrics == pytest.approx(alone[2], rel=0.02, abs=1e-4)
        for name in ("normaliser.mean", "normaliser.variance", "normaliser.count", "head.std"):
            assert torch.allclose(critic[name], alone[3][name], atol=1e-4)


def test_ranks_that_share_the_optimisers_work_take_the_steps_of_one_alone(on_ranks):
    gradients = torch.randn(10, 2 * (70 * 40 + 40))
    gradients[:5, :1000] = 0  # these tiles come alive late, and the shares then move
    networks = [[torch.nn.Linear(70, 40) for _ in range(2)] for _ in range(4)]

    def work(pg):
        optimizer = Optimizer(networks.pop(), max_norm=1.0, momentum=0.9)
        optimizer.weights.zero_()
        for gradient in gradients:
            optimizer.step(gradient, [0.1, 0.01], pg)
        optimizer.align(pg)
        return optimizer.weights, optimizer.state_dict()

    alone = work(ALONE)
    for shared in on_ranks(3, work):
        torch.testing.assert_close(shared, alone, atol=1e-4, rtol=1e-3)


def test_messages_of_any_length_arrive_whole(on_ranks):
    def work(pg):
        return pg.broadcast(b"\0lead " * (pg.rank + 2)), pg.gather(b" \0" * pg.rank)

    lead = b"\0lead \0lead "
    assert on_ranks(3, work) == [(lead, [b"", b" \0", b" \0 \0"]), (lead, []), (lead, [])]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=40), st.integers(1, 99), st.integers(1, 9))
def test_every_body_gets_its_simulations_and_every_rank_has_work(costs, sims, size):
    shares = [
        partition(SimpleNamespace(rank=rank, size=size), costs, sims, 40) for rank in range(size)
    ]
    each = {sum(s.sims for s in shares if body in s.bodies) for body in range(len(costs))}
    assert each == {shares[0].total_sims / len(costs)} and shares[0].total_sims >= sims
    assert all(shard.bodies and shard.sims > 0 for shard in shares)
    assert sum(shard.weight for shard in shares) == pytest.approx(1)


def test_blocks_of_bfloat16_that_overlap_restore_the_callers_precision():
    first = bfloat16_products(True)
    second = bfloat16_products(True)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert torch.get_float32_matmul_precision() == "highest"
