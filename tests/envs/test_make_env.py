"""Our bodies as Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from support import SEED, case

from gnnpolicy import Error, make_env, train
from gnnpolicy.envs.gymnasium.spaces import as_actions

pytestmark = pytest.mark.filterwarnings("error::UserWarning:gymnasium")


@pytest.mark.parametrize(
    "name", ["centipede-4", "snake-3", "reacher-2", "pendulum-1", "walker-horse"]
)
def test_a_registered_environment_passes_gymnasiums_check(name):
    check_env(gymnasium.make(f"gnnpolicy/{name}-v0").unwrapped)


def test_a_file_with_a_task_passes_and_a_new_goal_is_no_time_limit():
    env = make_env(case(9), "walk", config={"task.length": 160, "task.random.noise": 0.1})
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    limits = [env.step(np.zeros(2))[3] for _ in range(160)]
    assert limits == [False] * 159 + [True]
    graph = env.graph
    assert graph.validate() and graph.num_nodes == env.observation_space.shape[0]
    assert len(graph.action_node) == 2 and len(graph.edge_type) == graph.num_edges


def test_the_vector_steps_as_one_does_and_gives_the_last_observation():
    one, many = make_env("Hopper-v5"), gymnasium.make_vec("gnnpolicy/walker-hopper-v0", 3)
    vector = make_env("Hopper-v5", num_envs=1)
    assert np.array_equal(one.reset(seed=4)[0], vector.reset(seed=4)[0][0])
    ended = False
    while not ended:
        last, reward, ended, _, _ = one.step(np.ones(3))
        seen, rewards, endings, _, info = vector.step(np.ones((1, 3)))
        assert (reward, ended) == (rewards[0], endings[0])
    assert np.array_equal(info["final_obs"][0], last) and not np.array_equal(seen[0], last)
    assert many.reset(seed=0)[0] in many.observation_space
    with pytest.raises(Error, match="3 finite numbers"):
        many.step(np.zeros((3, 4)))


def test_stable_baselines3_learns_on_one_and_our_flat_learner_takes_a_vector():
    env = gymnasium.wrappers.RecordEpisodeStatistics(make_env("pendulum-1"), 10_000)
    PPO("MlpPolicy", env, 5e-3, 256, n_epochs=4, seed=SEED, device="cpu").learn(1536)
    lengths = list(env.length_queue)
    assert np.mean(lengths[-20:]) > 1.5 * np.mean(lengths[:20])
    assert train(lambda: make_env("snake-3", num_envs=2), steps=1).metrics[-1]["steps"] == 256


def test_gymnasiums_own_arguments_are_taken():
    name, still = "gnnpolicy/snake-3-v0", np.zeros((2, 2))
    assert gymnasium.make(name, render_mode=None).render_mode is None
    with pytest.raises(Error, match="draws nothing"):
        gymnasium.make_vec(name, 2, render_mode="human")
    many = gymnasium.make_vec(name, 2, max_episode_steps=3, render_mode=None)
    many.reset(seed=0)
    steps = [many.step(still) for _ in range(6)]
    assert [step[3].all() for step in steps] == [False, False, True] * 2
    assert not np.array_equal(steps[2][4]["final_obs"][0], steps[2][0][0])


@pytest.mark.parametrize("seed", [None, 1])
def test_a_reset_mask_restarts_only_its_simulations(seed):
    many = gymnasium.make_vec("gnnpolicy/snake-3-v0", 2, max_episode_steps=2)
    many.reset(seed=0)
    before = many.step(np.ones((2, 2)))[0]
    after, _ = many.reset(seed=seed, options={"reset_mask": np.array([True, False])})
    assert np.array_equal(after[1], before[1]) and not np.array_equal(after[0], before[0])
    assert many.step(np.ones((2, 2)))[3].tolist() == [False, True]
    with pytest.raises(Error, match="2 booleans"):
        many.reset(options={"reset_mask": [0]})


LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("low", "high", "actions"),
    [
        (2, 6, [2, 4.2, 6]),
        (5, np.inf, [5, 6.1, 7]),
        (-np.inf, -5, [-7, -5.9, -5]),
        (0, np.inf, [0, 0.1, 1]),
        (-LARGEST, LARGEST, [-1, 0.1, 1]),
        (5, LARGEST, [5, 6.1, 7]),
    ],
)
def test_outputs_reach_into_a_box_whatever_its_bounds(low, high, actions):
    outputs = torch.tensor([[-1, 0.1, 1]])
    assert as_actions(Box(low, high, (1,)), outputs)[:, 0] == pytest.approx(actions)
