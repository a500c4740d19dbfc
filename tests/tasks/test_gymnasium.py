"""Each Gymnasium id means exactly that environment."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from support import QUICK, simulator, state_of, step_robot, without_resets

import gnnpolicy
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.robots.generators.named import GYMNASIUM_FILES

pytestmark = pytest.mark.parametrize("name", GYMNASIUM_FILES)


def test_same_state_and_actions_give_the_same_next_state_reward_and_ending(name):
    env, rng = gym.make(name), np.random.default_rng(0)
    world = without_resets(simulator(name, sims=2))
    [task] = world.state.robot_tasks
    state, theirs = state_of(world), env.unwrapped
    assert task.dt == pytest.approx(theirs.dt)
    assert task.length == env.spec.max_episode_steps
    endings, ended = 0, True
    for _ in range(300):
        if ended:
            RobotEnv.reset(world, np.arange(2))
            env.reset(seed=0)
            theirs.set_state(state.qpos[1].copy(), state.qvel[1].copy())
            theirs.data.qacc_warmstart[:] = state.qacc_warmstart[1]
        action = rng.uniform(-1.2, 1.2, state.action.shape)
        step = step_robot(world, action)
        _, expected, ended, _, _ = env.step(state.ctrl[1].copy())
        assert np.allclose(state.ctrl[1], action[1].clip(-1, 1) * env.action_space.high)
        assert np.allclose(state.qpos[1], theirs.data.qpos, rtol=0, atol=1e-9)
        assert np.allclose(state.qvel[1], theirs.data.qvel, rtol=0, atol=1e-9)
        assert step.reward[0, 1] == pytest.approx(expected, abs=1e-9)
        assert step.terminated[0, 1] == ended
        endings += ended
    assert (endings > 0) == (name not in ("HalfCheetah-v5", "Swimmer-v5"))


def test_resets_have_gymnasiums_distribution(name):
    env = gym.make(name).unwrapped
    state = state_of(simulator(name, sims=400))
    theirs = []
    for seed in range(400):
        env.reset(seed=seed)
        theirs.append(env.state_vector())
    ours, spread = np.hstack([state.qpos, state.qvel]), np.std(theirs, axis=0)
    assert np.all(np.abs(ours.mean(axis=0) - np.mean(theirs, axis=0)) < 0.3 * spread)
    assert np.allclose(ours.std(axis=0), spread, rtol=0.2)


def test_a_run_keeps_the_model_to_the_bit_and_drives_gymnasiums_data(name):
    controller = gnnpolicy.train(name, steps=1, config=QUICK).policy.bind()
    env = gym.make(name).unwrapped
    env.reset(seed=0)
    for field in ("body_mass", "body_inertia", "body_quat", "geom_size", "geom_quat", "jnt_range"):
        assert np.array_equal(getattr(controller.model, field), getattr(env.model, field))
    own = mujoco.MjData(controller.model)
    own.qpos[:], own.qvel[:] = env.data.qpos, env.data.qvel
    assert np.array_equal(controller.act(env.data), controller.act(own))
