"""Training on other people's Gymnasium environments."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces as gym_spaces
from hypothesis import given
from hypothesis import strategies as st
from support import SEED, same_weights
from toys import Counter, Nested, Recall, counters

from gnnpolicy import Error, evaluate, load_run, train
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.gymnasium.external import GymVecEnv
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.distributions import Gaussian
from gnnpolicy.rl.acting import collect
from gnnpolicy.training.environments import find_environment

SMALL = {"seed": SEED, "learner.sims": 4, "learner.horizon": 16, "network.hidden": 32, "threads": 1}
LEAVES = st.sampled_from(
    [
        gym_spaces.Discrete(3, start=-2),
        gym_spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [2, 3]]),
        gym_spaces.Box(-np.inf, np.array([1.0, 2.5]), dtype=np.float64),
        gym_spaces.Box(0, 999, (2, 3), np.uint16),
        gym_spaces.Box(0, 1, (), bool),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(gym_spaces.Tuple)
        | st.lists(parts, min_size=1, max_size=3).map(
            lambda p: gym_spaces.Dict(list(zip("zéa", p, strict=False)))
        )
    ),
)


@given(SPACES)
def test_a_space_survives_json_and_flattens_as_gymnasium_does(space):
    assert spaces.rebuild(json.loads(json.dumps(spaces.describe(space), allow_nan=False))) == space
    space.seed(0)
    drawn = [space.sample() for _ in range(3)]
    ours = spaces.flatten(space, spaces.as_tensors(spaces.stack(space, drawn)))
    assert np.allclose(ours[0], [gym_spaces.flatten(space, one) for one in drawn])


def rollout_from(mode, horizon=6, **how):
    def policy(observation, graph, memory):
        sims = observation["seen"].shape[1]
        counted = torch.ones(1, sims, 1) if memory is None else memory + 1
        return Gaussian(torch.zeros(1, sims), torch.zeros(1, 1), torch.zeros(1), 1), counted

    simulator = GymVecEnv(find_environment(counters(mode)), 99, 0)
    assert isinstance(simulator.graph, GraphBatch)
    return collect(simulator, policy, horizon, torch.Generator(), **how)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_no_step_spans_two_episodes_in_either_autoreset_mode(mode):
    rollout = rollout_from(mode)
    seen, reward = rollout.observation["seen"].view(6, 1, 2), rollout.reward
    valid = torch.ones(6, 1, 2, dtype=torch.bool) if rollout.valid is None else rollout.valid
    assert torch.equal(reward[valid], seen[valid] + 1)
    assert torch.equal(
        rollout.hidden_state.view(6, 1, 2)[valid], seen[valid]
    )  # blank at each start
    assert rollout.steps == (9 if mode == "NextStep" else 12)
    assert [(e.total, e.length) for e in rollout.episodes[:2]] == [(3, 2), (6, 3)]
    assert rollout.truncated[1, 0].tolist() == [True, False] and rollout.terminated[2, 0, 1]
    # What the time limit bootstraps from is the state that it cut off.
    finals = {t: last["seen"][0, :, 0] for t, last, *_ in rollout.endings}
    assert finals.get(1, seen[2, 0])[0] == 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_whole_episodes_are_padded_and_masked(mode):
    rollout = rollout_from(mode, horizon=4, whole_episodes=True)
    assert rollout.valid[:, 0].T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]
    assert [episode.length for episode in rollout.episodes] == [2, 3]


def test_minus_one_and_one_are_the_bounds_of_a_box():
    box = gym_spaces.Box(np.float32([2, -np.inf, 0]), np.float32([6, np.inf, np.inf]))
    actions = spaces.as_actions(box, torch.tensor([[-1.0, 0.5, 9]] * 3))
    assert actions.T.tolist() == [[2, 5, 6], [-1, 0.5, 9], [0, 0.5, 9]]


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_nested_observations_and_masked_actions_are_learned(algorithm):
    config = {"learner.algorithm": algorithm, "learner.gamma": 0, "learner.lr": 5e-3}
    run = train(Nested, steps=4000, config=config | SMALL | {"learner.sims": 8})
    assert evaluate(run, Nested)[0]["return_mean"] == 4
    env, agent = Nested(), load_run(run.path).policy.agent()
    seen, info = env.reset(seed=1)
    assert agent.act(seen, mask=info["action_mask"]).tolist() == env.wanted.tolist()
    only = [agent.act(seen, mask=[0, 0, 1, 1, 0], stochastic=True).tolist() for _ in range(20)]
    assert only == [[1, 5]] * 20


def test_cartpole_is_learned_resumed_and_scored_by_its_id():
    run = train("cartpole-V1", steps=5000, seed=SEED, out="run", threads=1)
    assert run.policy.model_spec.environment == "CartPole-v1"
    resumed = train(steps=10_000, out="run", resume=True)
    assert resumed.metrics[: len(run.metrics)] == run.metrics
    assert evaluate("run")[0]["return_mean"] > 150  # at random, 22
    assert evaluate("run", config={"task.length": 30})[0]["length"] == 30


@pytest.mark.parametrize(("memory", "low", "high"), [(16, 0.99, 1), (0, 0.35, 0.65)])
def test_only_a_policy_with_memory_recalls_the_cue(memory, low, high):
    config = {
        "network.memory": memory,
        "learner.lr": 3e-3,
        "learner.sims": 32,
        "learner.epochs": 3,
        "learner.horizon": 24,
        "network.hidden": 32,
        "learner.chunk": 12,
    }
    run = train(Recall, steps=12_000, seed=SEED, threads=1, config=config)
    assert low <= evaluate(run, Recall, episodes=200)[0]["return_mean"] <= high


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("collect", ["horizon", "episodes"])
def test_a_vector_factory_trains_and_the_same_seed_repeats(mode, collect):
    job = {"steps": 20, "config": SMALL | {"learner.collect": collect, "network.memory": 4}}
    first, again = (train(counters(mode), **job) for _ in range(2))
    assert same_weights(first, again)
    assert evaluate(first, counters(mode), episodes=3)[0]["returns"] == [3, 6, 3]


def test_a_name_in_a_run_is_never_imported_or_run():
    Path("mine.py").write_text("from toys import Counter\nopen('ran', 'w').close()")
    train("mine.py:Counter", steps=1, out="run", config=SMALL)
    Path("ran").unlink()
    with pytest.raises(Error, match=r"Pass it again: file\.py:Counter"):
        evaluate("run")
    manifest = Path("run/run.json")
    for name in ("mine:CartPole-v1", "mine.py:Counter"):
        content = json.loads(manifest.read_text())
        content["layout"]["environment"] = name
        manifest.write_text(json.dumps(content))
        with pytest.raises(Error, match="not registered"):
            evaluate("run")
    assert not Path("ran").exists()


def altered(**attributes):
    return lambda: type("Altered", (Counter,), attributes)()


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"bodies": "Pendulum-v1", "config": {"learner.algorithm": "qpg"}}, "ppo or a2c"),
        ({"bodies": Nested, "config": {"learner.algorithm": "rpg"}}, "ppo or a2c"),
        ({"bodies": "snake-3", "config": {"learner.algorithm": "rmpg"}}, "ppo or a2c"),
        ({"bodies": ["CartPole-v1", "snake-3"]}, "trains alone"),
        ({"bodies": "CartPole-v1", "task": "run"}, "being for robots"),
        ({"bodies": "CartPole-v1", "preset": "nervenet"}, "has no graph"),
        ({"bodies": "CartPole-v9"}, "no file, built-in body or Gymnasium id"),
        ({"bodies": Counter()}, "Give a function"),
        ({"bodies": dict}, "must return a Gymnasium Env, not dict"),
        ({"bodies": altered(observation_space=gym_spaces.Text(5))}, "Text space"),
        ({"bodies": altered(action_space=gym_spaces.Box(0, 3, (1,), int))}, "Box of floats"),
        ({"bodies": Recall, "config": {"network.memory": 4, "learner.horizon": 20}}, "multiple"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_made(job, message):
    with pytest.raises(Error, match=message):
        train(out="run", **job)
    assert not Path("run").exists()


def test_robots_and_environments_are_not_mistaken_for_each_other(small_run):
    run = train("CartPole-v1", steps=1, config=SMALL)
    for call, message in (
        (run.policy.bind, "drives no robot"),
        (lambda: evaluate(run, "snake-3"), "fits no robot"),
        (lambda: evaluate(run, "Acrobot-v1"), "other spaces"),
        (lambda: train("Acrobot-v1", init=run), "Drop --init"),
        (lambda: train("snake-3", init=run), "drives no robot"),
        (lambda: evaluate(small_run, "CartPole-v1"), "plain environment"),
        (small_run.policy.agent, "Use `bind`"),
    ):
        with pytest.raises(Error, match=message):
            call()


def test_taxis_own_mask_is_obeyed():
    [name] = [key for key in gymnasium.registry if key.startswith("Taxi")]
    run = train(name, steps=1, config=SMALL)
    # An illegal pick-up costs 10, and any other step 1.
    assert min(evaluate(run, stochastic=True)[0]["returns"]) >= -200
