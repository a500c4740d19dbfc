"""Train stable-baselines3's PPO, tuned, on Gymnasium's robots, and keep its learning curves."""

import time
from functools import partial

import gymnasium
import mujoco
import numpy as np
import record
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from gnnpolicy.processors import torch_threads

ENVIRONMENTS = ["Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5"]
VECTORS = {"dummy": DummyVecEnv, "subprocess": partial(SubprocVecEnv, start_method="fork")}
POINTS, EPISODES = 10, 10
FIRST_TEST_SEED = 1000

mujoco.set_mju_user_warning(lambda _: None)  # each HalfCheetah would repeat a deprecation


def make(name, seed, gamma=0.99, vector="dummy", quick=False):
    """Return the peer: 32 environments x 64 steps, minibatch 256, 5 epochs, 128x128, normalised."""
    count, horizon, minibatch = (2, 8, 16) if quick else (32, 64, 256)
    envs = VecNormalize(make_vec_env(name, count, seed, vec_env_cls=VECTORS[vector]), gamma=gamma)
    return PPO(
        "MlpPolicy",
        envs,
        n_steps=horizon,
        batch_size=minibatch,
        n_epochs=5,
        gamma=gamma,
        policy_kwargs={"net_arch": [128, 128]},
        seed=seed,
        device="cpu",
    )


def score(name, act, quick=False):
    """Return the mean return in Gymnasium's own environments of `act(envs, observations)`."""
    limit = {"max_episode_steps": 5} if quick else {}
    envs = [gymnasium.make(name, **limit) for _ in range(EPISODES)]
    seen = [env.reset(seed=FIRST_TEST_SEED + i)[0] for i, env in enumerate(envs)]
    total, going = 0.0, set(range(EPISODES))
    while going:
        actions = act(envs, np.stack(seen))
        for i in sorted(going):
            seen[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            total += reward
            if terminated or truncated:
                going.remove(i)
    return total / EPISODES


def curve(name, seed, gamma, steps, quick):
    """Return `[steps, return]` with mean actions at even stages of one training run."""
    model = make(name, seed, gamma, quick=quick)

    def act(_, seen):
        return model.predict(model.env.normalize_obs(seen), deterministic=True)[0]

    points = []
    for goal in np.linspace(0, steps, 1 + (1 if quick else POINTS))[1:]:
        model.learn(int(goal) - model.num_timesteps, reset_num_timesteps=False)
        points.append([model.num_timesteps, score(name, act, quick)])
    return points


def steps_per_second(name, seconds, threads, vector, quick=False):
    """Time the whole training loop, without its start."""
    with torch_threads(threads):
        model = make(name, 0, vector=vector, quick=quick)
        model.learn(1)
        before, began = model.num_timesteps, time.perf_counter()
        while (spent := time.perf_counter() - began) < seconds or model.num_timesteps == before:
            model.learn(1, reset_num_timesteps=False)
    model.env.close()
    return (model.num_timesteps - before) / spent


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("environments", nargs="*", default=ENVIRONMENTS)
    parser.add_argument("--gammas", type=float, nargs="+", default=[0.99, 0.995])
    flags = parser.parse_args(words)
    torch.set_num_threads(flags.threads)
    for seed in flags.seeds:
        for name in flags.environments:
            for gamma in flags.gammas:
                key = f"{name}, gamma {gamma}, seed {seed}"
                if key not in record.load(flags, "peer"):
                    points = curve(name, seed, gamma, 16 if flags.quick else 1e6, flags.quick)
                    entry = {"environment": name, "gamma": gamma, "seed": seed, "curve": points}
                    record.save(flags, "peer", {key: entry}, also="stable-baselines3")
                    print(f"{key}: {points[-1][1]:.0f}", flush=True)


if __name__ == "__main__":
    main()
