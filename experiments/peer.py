"""The peer in `benchmark.py`: stable-baselines3's PPO, with its choice of settings."""

import time
from functools import partial

import race
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

VECTORS = {"dummy": DummyVecEnv, "subprocess": partial(SubprocVecEnv, start_method="fork")}

_NETWORK = {"net_arch": [128, 128]}
_BATCHED = {"envs": 32, "n_steps": 64, "batch_size": 256, "n_epochs": 5, "policy_kwargs": _NETWORK}
# With the usual noise, an Ant pays more for its actions than it earns, and learns to stand still.
_QUIET = _BATCHED | {
    "gamma": 0.98,
    "gae_lambda": 0.9,
    "policy_kwargs": _NETWORK | {"log_std_init": -1.0},
}
_ZOO_NETWORK = {
    "log_std_init": -2,
    "ortho_init": False,
    "activation_fn": torch.nn.ReLU,
    "net_arch": [256, 256],
}


def _zoo(*values):
    """Return settings from RL Baselines3 Zoo 2.9.2 (Raffin, 2020), tuned there on the v4 tasks."""
    names = "batch_size n_epochs learning_rate gamma gae_lambda clip_range ent_coef vf_coef"
    tuned = dict(zip([*names.split(), "max_grad_norm"], values, strict=True))
    return {"envs": 1, "n_steps": 512, "policy_kwargs": _ZOO_NETWORK} | tuned


SETTINGS = {
    "Hopper-v5": {
        "batched": _BATCHED,
        "zoo": _zoo(32, 5, 9.80828e-5, 0.999, 0.99, 0.2, 0.00229519, 0.835671, 0.7),
    },
    "HalfCheetah-v5": {
        "quiet": _QUIET,
        "batched": _BATCHED,
        "zoo": _zoo(64, 20, 2.0633e-5, 0.98, 0.92, 0.1, 0.000401762, 0.58096, 0.8),
    },
    "Walker2d-v5": {
        "batched": _BATCHED | {"gamma": 0.995},
        "zoo": _zoo(32, 20, 5.05041e-5, 0.99, 0.95, 0.1, 0.000585045, 0.871923, 1.0),
    },
    "Ant-v5": {
        # The 78 contact forces are only noise to it. The reward is the same without them.
        "quiet": _QUIET | {"env": {"include_cfrc_ext_in_observation": False}},
        "batched": _BATCHED,
        "zoo": {"envs": 1},  # the Zoo leaves Ant to the library's defaults
    },
}
"""By environment, the likeliest to win first."""


def make(name, setting, seed, vector="dummy", quick=False):
    """Return the peer, with normalised observations and rewards."""
    chosen = SETTINGS[name][setting] | (
        {"envs": 2, "n_steps": 8, "batch_size": 16} if quick else {}
    )
    count, keywords = chosen.pop("envs"), chosen.pop("env", None)
    envs = make_vec_env(name, count, seed, env_kwargs=keywords, vec_env_cls=VECTORS[vector])
    envs = VecNormalize(envs, gamma=chosen.get("gamma", 0.99))
    return PPO("MlpPolicy", envs, seed=seed, device="cpu", **chosen)


def steps_per_second(name, seconds, vector, quick=False):
    """Time the whole training loop, without its start. The Zoo's settings are far slower."""
    model = make(name, next(iter(SETTINGS[name])), 0, vector, quick)
    model.learn(1)
    before, began = model.num_timesteps, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds or model.num_timesteps == before:
        model.learn(1, reset_num_timesteps=False)
    model.env.close()
    return (model.num_timesteps - before) / spent


def main():
    trial, [setting] = race.Trial.from_command_line()
    torch.set_num_threads(1)
    model = make(trial.name, setting, trial.seed, quick=trial.quick)

    def act(_, seen):
        return model.predict(model.env.normalize_obs(seen), deterministic=True)[0]

    model.learn(1)
    keywords = SETTINGS[trial.name][setting].get("env", {})
    while trial.goes_on(model.num_timesteps, lambda: act, **keywords):
        model.learn(1, reset_num_timesteps=False)


if __name__ == "__main__":
    main()
