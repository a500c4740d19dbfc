"""The networks outside our own learner: on a PyG `Batch`, and in stable-baselines3."""

import copy

import mujoco
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, PPO
from support import SEED, random_policy, state_of
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATv2Conv

import gnnpolicy
from gnnpolicy import Error, make_env
from gnnpolicy.sb3 import GraphPolicy


@pytest.mark.parametrize("network", [{}, {"memory": 4}, {"kind": "transformer"}])
def test_a_batch_of_bodies_gets_the_actions_of_their_controllers(network):
    policy, graphs, expected = random_policy(**network), [], []
    for body in ("snake-3", "Hopper-v5", "snake-3"):
        env, controller = policy.make_env(body), policy.bind(body)
        env.reset(seed=len(graphs))
        graphs.append(env.to_data(env.step(np.full(env.action_space.shape, 0.3))[0]))
        state = state_of(env._simulations._env)
        data = mujoco.MjData(controller.model)
        for name in ("qpos", "qvel", "ctrl"):
            getattr(data, name)[:] = getattr(state, name)[0]
        _, neutral, span, *_ = state.body.scaling
        expected += list((controller.act(data) - neutral) / span)
    [batch], module = DataLoader(graphs, batch_size=3), policy.module()
    distribution, memory = module(batch)
    assert np.allclose(distribution.mean.detach().clamp(-1, 1), expected, atol=1e-5)
    assert (memory is None) == ("memory" not in network) and "action_group" not in batch
    distribution.log_prob(distribution.sample()).sum().backward()
    assert all(weight.grad is not None for weight in policy.actor.parameters())


def test_many_observations_of_one_body_go_in_one_graph():
    policy = random_policy()
    envs, module = policy.make_env("snake-4", num_envs=3), policy.module()
    seen, _ = envs.reset(seed=SEED)
    together, _ = module(envs.to_data(seen))
    apart, _ = module(Batch.from_data_list([*map(envs.to_data, seen)]))
    assert torch.allclose(together.mean.T.flatten(), apart.mean, atol=1e-5)
    assert torch.allclose(together.stddev.T.flatten(), apart.stddev)


def test_a_graph_that_would_be_misread_is_refused():
    module, env = random_policy().module(), make_env("snake-3", drop_features=["last_action"])
    with pytest.raises(Error, match="last_action"):
        module(env.to_data(env.reset()[0]))
    with pytest.raises(Error, match="to_data"):
        module(Batch.from_data_list([env.graph]))
    with pytest.raises(Error, match=r"not \[32, 3\]"):
        env.to_data(np.zeros((32, 3)))
    with pytest.raises(Error, match="features"):
        gnnpolicy.load_run("locomotion").policy.module()(env.to_data(env.reset()[0]))


def model_on(body, kind=PPO, **keywords):
    env = make_env(body, features=lambda state: state.height, drop_features=["spin"])
    more = {"batch_size": 16, "n_epochs": 1} if kind is PPO else {}
    keywords = {"graph": env.graph} | keywords
    return kind(GraphPolicy, env, n_steps=16, seed=SEED, policy_kwargs=keywords, **more)


@pytest.mark.parametrize("kind", [PPO, A2C])
def test_stable_baselines3_trains_saves_and_transfers_the_graph_network(kind):
    model = model_on("snake-3", kind, config={"network.rounds": 1})
    before = [weight.clone() for weight in model.policy.parameters()]
    model.learn(32)
    assert not any(map(torch.equal, before, model.policy.parameters()))
    assert model.policy.actor.normaliser.count == model.policy.critic.normaliser.count == 32
    if kind is PPO:  # its one step began from the policy that had acted
        assert model.logger.name_to_value["train/approx_kl"] < 1e-8
    seen = model.get_env().reset()
    model.save("model.zip")
    model.policy.save("policy.pt")
    for loaded in (kind.load("model.zip"), GraphPolicy.load("policy.pt")):
        assert np.array_equal(*(x.predict(seen, deterministic=True)[0] for x in (model, loaded)))
    other = model_on("snake-5", config={"network.rounds": 1})
    other.policy.load_state_dict(model.policy.state_dict())
    assert other.predict(other.get_env().reset())[0].shape == (1, 4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"graph": None}, "needs policy_kwargs"),
        ({"net_arch": [64]}, "net_arch has no effect"),
        ({"config": {"learner.lr": 0.1}}, "has no effect"),
        ({"config": {"network.memory": 8}}, "no memory"),
    ],
)
def test_a_policy_for_stable_baselines3_refuses_what_it_would_ignore(keywords, message):
    with pytest.raises(Error, match=message):
        model_on("snake-3", **keywords)


def test_it_refuses_the_graph_of_another_body():
    with pytest.raises(Error, match="Give its own graph"):
        model_on("snake-3", graph=make_env("snake-4").graph)


def test_only_an_update_changes_the_policy():
    model = model_on("snake-3").learn(32)
    policy = model.policy
    before = copy.deepcopy(policy.state_dict())
    seen = torch.as_tensor(model.get_env().reset())
    for training in (True, False):
        actions, values, log_prob = policy.train(training)(seen, deterministic=True)
        with torch.no_grad():
            assert policy.evaluate_actions(seen, actions)[:2] == (values, log_prob)
    assert np.allclose(model.predict(seen.numpy(), deterministic=True)[0], actions.detach())
    assert all(torch.equal(before[name], value) for name, value in policy.state_dict().items())


def test_an_update_sees_the_policy_that_acted_even_if_its_layer_has_dropout():
    model = model_on("snake-3", layer=lambda width: GATv2Conv(width, width, dropout=0.5))
    model.learn(32)
    assert model.logger.name_to_value["train/approx_kl"] < 1e-10
