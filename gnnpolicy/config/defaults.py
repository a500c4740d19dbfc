"""The defaults that depend on what is trained, and how. A run stores what they came to."""

import math
from typing import Any

from gnnpolicy.config.schema import ALL_ACTION, LearnerConfig
from gnnpolicy.config.task import DEFAULT_DT

_WHOLE_ROLLOUT = 1_000_000

ENVIRONMENT: dict[str, Any] = {
    "network.kind": "mlp",
    "network.hidden": 64,
    "network.log_std": -0.3,
    "learner.sims": 16,
    "learner.horizon": 64,
    "learner.minibatch": 256,
    "learner.epochs": 5,
    "learner.gamma": 0.99,
    "learner.gae_lambda": 0.95,
    "learner.lr": 1e-3,
    "learner.kl_target": 0.02,
    "learner.entropy_weight": 0.01,
}
# With momentum, or without an entropy bonus, players chase one another round an equilibrium.
GAME = {
    "learner.sims": 256,
    "learner.collect": "episodes",
    "learner.gamma": 1.0,
    "learner.gae_lambda": 1.0,
    "learner.entropy_weight": 0.1,
    "learner.lr": 1.5e-3,
    "learner.momentum": 0.0,
}


def for_algorithm(algorithm: str) -> dict[str, Any]:
    """All but PPO take one step of the policy for each rollout, and nothing checks its size."""
    if algorithm == "ppo":
        return {}
    once = {"learner.epochs": 1, "learner.minibatch": _WHOLE_ROLLOUT, "learner.kl": "off"}
    critic = {"learner.critic_updates": 8} if algorithm in ALL_ACTION else {}
    return once | critic | {"learner.horizon": 32, "learner.lr": 5e-4}


def for_bodies(dt: float, actions: float) -> dict[str, Any]:
    """Fit the discounts to the mean control period, and the noise to the mean number of actions."""
    usual = LearnerConfig()
    # Short steps need a longer view, up to a point: past it, standing still pays too well.
    periods = max(0.8, (dt / DEFAULT_DT) ** 0.5)
    # With few actions, each needs more noise to shake a body out of its first habit.
    std = min(max(1.6 / actions**0.5, 0.45), 0.85)
    # One short step matters so little that a full bonus would drown the policy in noise.
    bonus = min(0.01, 0.06 / actions) * min(1.0, dt / DEFAULT_DT) ** 2
    return {
        "learner.gamma": round(usual.gamma**periods, 5),
        "learner.gae_lambda": round(usual.gae_lambda**periods, 5),
        "learner.entropy_weight": round(bonus, 5),
        "network.log_std": round(math.log(std), 2),
    }
