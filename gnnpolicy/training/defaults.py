"""The defaults that depend on what is trained, and how. A run stores what they came to.

`complete` alone lays these tables over the schema's defaults.
"""

import math
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.schema import ALL_ACTION, PRESETS, ROBOT, SHARING, Config, LearnerConfig
from gnnpolicy.config.task import DEFAULT_DT

Settings = dict[str, Any]

EVAL_EVERY = 100_000
FEW_BODIES = 4
SMALL_UPDATES: Settings = {"learner.sims": 64, "learner.minibatch": 512, "learner.kl_target": 0.02}
"""For `FEW_BODIES` at most. They learn more from each step in many small updates than in a few."""
AS_LEARNED: Settings = {"network.clipped_mean": False, "learner.averaging": 1}
"""For limbs, which have little noise, and for searches, whose bodies keep changing."""
MANY_ACTIONS = 12
LIMBS: Settings = AS_LEARNED | {
    "sensors": "onboard",
    "body.servo.motors": True,
    "task.alive_weight": 4.0,
    "task.tilt_weight": 12.0,
    "task.smooth_weight": 0.2,
    "task.energy_weight": 0.0,
    "task.clearance_weight": 2.0,
    "task.slip_weight": 9.0,
    "task.stand_still_weight": 1.0,
    "task.min_up": 0.82,
    "task.min_height": 0.65,
    "task.reset_noise": 0.02,
    "network.width": 64,
    "network.rounds": 1,
    "network.baseline_rounds": 1,
    "network.hidden": 64,
    "network.log_std": -1.7,
    "learner.sims": 128,
    "learner.horizon": 16,
    "learner.minibatch": 1024,
    "learner.epochs": 2,
    "learner.gamma": 0.97,
    "learner.gae_lambda": 0.9,
    "learner.clip": 0.3,
    "learner.kl_target": 0.03,
    "learner.lr": 2e-3,
    "learner.value_lr": 2e-3,
    "learner.entropy_weight": 0.0005,
    "learner.bound_weight": 0.0,
}
BY_NETWORK: dict[str, Settings] = {"limbs": LIMBS}
"""By `network.kind`."""
FINE_TUNING: dict[str, Settings] = {
    "limbs": {"task.random.siblings": 0.0, "learner.lr": 6e-4, "learner.minibatch": 512}
}
"""By `network.kind`, for a run with `--init`. These beat what it takes over from the other run."""
ENVIRONMENT: Settings = {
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
# All algorithms but PPO take one step of the policy for each rollout, and nothing checks its size.
ONE_STEP = {
    "learner.epochs": 1,
    "learner.minibatch": 1_000_000,
    "learner.kl": "off",
    "learner.horizon": 32,
    "learner.lr": 5e-4,
}
Q_CRITIC = {"learner.critic_updates": 8}
DESIGNS = {
    "learner.gamma": 0.98,
    "learner.gae_lambda": 0.9,
    "learner.kl_target": 0.03,
    "learner.bound_weight": 0.0,
    "network.log_std": -0.36,
}
# On land a push pays at once, so a short trace loses little, and makes advantages less noisy.
ON_LAND = DESIGNS | {"learner.gae_lambda": 0.8}
BY_SPACE: dict[str, Settings] = {
    ROBOT: {},
    "fish": DESIGNS | {"body.servo.span": 1.0},
    **dict.fromkeys(("walker", "cheetah", "crawler"), ON_LAND),
}
"""Any other design space gets `DESIGNS`."""
SHARED_CONTROLLER = {
    "learner.sims": 64,
    "learner.minibatch": 512,
    "learner.standardise": "all",
    "learner.entropy_weight": 0.0,
}
# In a short trial a body gets farthest by falling over, and the search then breeds towers.
LONG_TRIALS = {
    "search.population": 16,
    "search.islands": 2,
    "learner.sims": 32,
    "learner.horizon": 64,
}
"""For one controller, in a design space whose bodies can fall."""
CODESIGN = {"search.updates": 6}
"""For a search on a robot with one controller, whose practice begins from rest."""
SPECIES = {
    "search.population": 8,
    "search.turnover": 0.3,
    "learner.sims": 32,
    "learner.horizon": 64,
    "learner.minibatch": 512,
}
NERVENET_PLUS_PLUS = {"network.memory": 64, "network.embedding": "parameter", "learner.chunk": 4}


def complete(
    given: Settings, suited: Settings, inherited: Settings, space: str = "", game: bool = False
) -> Config:
    """Return a new run's settings. Each line below beats those before it.

    Args:
        given: what the caller has set.
        suited: `ENVIRONMENT`, or what `for_bodies` returns.
        inherited: what is taken over from the run that `--init` names.
        space: the name of a search's design space.
        game: whether the environment is a game.
    """
    asked = settings.apply(Config(), given)
    algorithm, method = asked.learner.algorithm, asked.search.method
    chosen = suited | (ONE_STEP if algorithm != "ppo" else {})
    chosen |= Q_CRITIC if algorithm in ALL_ACTION else {}
    chosen |= GAME if game else {}
    if space:
        chosen |= {"learner.patience": 0.0}  # a body's fitness comes from these same episodes
        chosen |= AS_LEARNED | BY_SPACE.get(space, DESIGNS) | _for_method(method)
        chosen |= LONG_TRIALS if space not in (ROBOT, "fish") and method in SHARING else {}
    kind = settings.apply(Config(), chosen | inherited | given).network.kind
    chosen |= BY_NETWORK.get(kind, {})
    if inherited:
        chosen |= inherited | FINE_TUNING.get(kind, {})
    return settings.apply(Config(), chosen | given)


def _for_method(method: str) -> Settings:
    if method in SHARING:
        return SHARED_CONTROLLER
    if method == "nge":
        return SPECIES | PRESETS["nervenet"] | NERVENET_PLUS_PLUS
    # As published. A controller that starts afresh in each generation learns nothing in fewer.
    afresh = {"search.updates": 20} if method == "ess" else {}
    return SPECIES | PRESETS["mlp"] | {"network.hidden": 64} | afresh


def for_bodies(count: int, dt: float, actions: float) -> Settings:
    """Fit the settings to the number of bodies, and their mean control period and actions."""
    usual, periods = LearnerConfig(), dt / DEFAULT_DT
    # With few actions, each needs more noise to shake a body out of its first habit. Noise that is
    # held for a long step throws it farther.
    std = min(max(1.6 / actions**0.5, 0.45), 0.85) / max(1.0, periods) ** 0.5
    # One short step matters so little that a full bonus would drown the policy in noise.
    bonus = min(0.01, 0.06 / actions) * min(1.0, periods) ** 2
    fitted = {
        # Short steps need a longer view, up to a point: past it, standing still pays too well.
        "learner.gamma": round(usual.gamma ** max(0.85, periods**0.5), 5),
        "learner.gae_lambda": round(usual.gae_lambda ** max(1.0, periods) ** 0.75, 5),
        "learner.entropy_weight": round(bonus, 5),
        "learner.bound_weight": 0.03,
        "learner.averaging": 20,
        "network.clipped_mean": True,
        "network.log_std": round(math.log(std), 2),
    }
    if actions >= MANY_ACTIONS and round(periods, 6) >= 1:
        return fitted | _cautious(periods)
    return fitted | (SMALL_UPDATES if count <= FEW_BODIES else {})


def _cautious(periods: float) -> Settings:
    """With many actions and long steps, a body that learns in haste gets fast, and falls."""
    return {
        "learner.gamma": round(0.995**periods**0.5, 5),
        "learner.gae_lambda": round(0.92**periods**0.5, 5),
        "network.log_std": -0.8,
        "network.log_std_pace": 0.1,
    }
