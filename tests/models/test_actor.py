"""What every kind of actor offers the learner: `set_noise` and `unroll`."""

import pytest
import torch

from gnnpolicy import load_body
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.networks import make_networks

KINDS = ["graph", "transformer", "nervenet", "mlp"]
LENGTH = 3
CHUNKS = 2


def actor_and_inputs(kind, memory):
    bodies = [load_body("snake-3"), load_body("snake-4")]
    model_spec = ModelSpec(padding=[4, 1]).with_joints(bodies)
    actor, _ = make_networks(NetworkConfig(kind, memory=memory), model_spec, seed=0)
    graph = join(bodies)
    generator = torch.Generator().manual_seed(0)
    shape = (graph.num_nodes, LENGTH * CHUNKS, actor.inputs)
    return actor, graph, torch.randn(shape, generator=generator)


@pytest.mark.parametrize("kind", KINDS)
def test_set_noise_gives_every_action_that_noise_and_leaves_the_means(kind):
    actor, graph, observation = actor_and_inputs(kind, memory=0)
    before, _ = actor(observation, graph)
    actor.set_noise(-1.75)
    after, _ = actor(observation, graph)
    assert after.log_std.flatten().tolist() == pytest.approx([-1.75] * len(graph.action_node))
    assert after.log_std.requires_grad
    assert torch.equal(after.mean, before.mean)


@pytest.mark.parametrize("kind", KINDS)
def test_unroll_carries_the_hidden_state_and_resets_only_the_restarted_body(kind):
    actor, graph, observation = actor_and_inputs(kind, memory=4)
    restarted = torch.zeros(2, LENGTH, CHUNKS, dtype=torch.bool)
    restarted[1, 1, 0] = True  # the second body, after step 1, in chunk 0
    hidden_state = torch.zeros(graph.num_nodes, CHUNKS, 4)
    unrolled, auxiliary_loss = actor.unroll(observation, graph, hidden_state, restarted)
    without_history, _ = actor(observation, graph)
    is_same = torch.isclose(unrolled.mean, without_history.mean, rtol=0, atol=1e-7)
    assert auxiliary_loss is None
    assert is_same[graph.action_group == 0].all(0).tolist() == [1, 1, 0, 0, 0, 0]
    assert is_same[graph.action_group == 1].all(0).tolist() == [1, 1, 0, 0, 1, 0]
