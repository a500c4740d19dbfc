"""What the `auto` settings come to: named layers of values over the schema's defaults.

`layers` lists them in order, and a later layer beats an earlier one. A run stores the result.
"""

import math
from typing import NamedTuple

from gnnpolicy.config import settings
from gnnpolicy.config.schema import (
    ALL_ACTION,
    LEGGED,
    PRESETS,
    ROBOT,
    SHARING,
    Config,
    LearnerConfig,
)
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.task import DEFAULT_DT
from gnnpolicy.policies.checks import can_mirror
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.choice import WALK_RECIPES

EVAL_EVERY = 100_000
"""Control steps between scorings, if `eval.bodies` is given without `eval.every`."""
FEW_BODIES = 4
_LONGEST_RATIO = 10.0  # of control periods, past which the view ahead shrinks no further

SMALL_UPDATES: Settings = {"learner.sims": 64, "learner.minibatch": 512}
"""For `FEW_BODIES` at most. They learn more from each step in many small updates than in a few."""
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
GAME: Settings = {
    "learner.sims": 256,
    "learner.collect": "episodes",
    "learner.gamma": 1.0,
    "learner.gae_lambda": 1.0,
    "learner.entropy_weight": 0.1,
    "learner.lr": 1.5e-3,
    "learner.momentum": 0.0,
}
# All algorithms but PPO take one step of the policy for each rollout, and nothing checks its size.
ONE_STEP: Settings = {
    "learner.epochs": 1,
    "learner.minibatch": 1_000_000,
    "learner.kl": "off",
    "learner.horizon": 32,
    "learner.lr": 5e-4,
}
Q_CRITIC: Settings = {"learner.critic_updates": 8}
DESIGNS: Settings = {
    "learner.gamma": 0.98,
    "learner.gae_lambda": 0.9,
    "learner.kl_target": 0.03,
    "learner.bound_weight": 0.0,
    "network.log_std": -0.36,
}
# On land a push pays at once, so a short trace loses little, and makes advantages less noisy.
ON_LAND: Settings = DESIGNS | {"learner.gae_lambda": 0.8}
BY_SPACE: dict[str, Settings] = {
    ROBOT: {"learner.kl_target": 0.02},
    LEGGED: {"learner.kl_target": 0.02},
    "fish": DESIGNS | {"body.servo.span": 1.0},
    **dict.fromkeys(("walker", "cheetah", "crawler"), ON_LAND),
}
"""Any other design space gets `DESIGNS`."""
SHARED_CONTROLLER: Settings = {
    "learner.sims": 64,
    "learner.minibatch": 512,
    "learner.standardise": "all",
    "learner.entropy_weight": 0.0,
}
# In a short trial a body gets farthest by falling over, and the search then breeds towers.
LONG_TRIALS: Settings = {
    "search.population": 16,
    "search.islands": 2,
    "learner.sims": 32,
    "learner.horizon": 64,
}
"""For one controller, in a design space whose bodies can fall."""
CODESIGN: Settings = {"search.updates": 6}
"""For a search on a robot with one controller, whose practice begins from rest."""
SPECIES: Settings = {
    "search.population": 8,
    "search.turnover": 0.3,
    "learner.sims": 32,
    "learner.horizon": 64,
    "learner.minibatch": 512,
}
NERVENET_PLUS_PLUS: Settings = {
    "network.memory": 64,
    "network.embedding": "parameter",
    "learner.chunk": 4,
}
SEARCH: Settings = {
    "network.clipped_mean": False,
    "network.mirror": False,
    "learner.averaging": 1,
    "learner.patience": 0.0,
    "learner.horizon": 32,
    "learner.gamma_halving": 0,
    "learner.kl_halving": 0,
}
"""The bodies keep changing, so the policy is kept as it learned. No episode is cut short,
since a body's fitness comes from the episodes that it trains in.
"""
_SCHEDULES = {"learner.gamma": "learner.gamma_halving", "learner.kl_target": "learner.kl_halving"}
"""A value that the caller sets stays as it is, unless they set its schedule too."""


class Layer(NamedTuple):
    """Values for some settings, and what they suit."""

    name: str
    values: Settings


def complete(
    given: Settings, suited: Settings, inherited: Settings, space: str = "", game: bool = False
) -> Config:
    """Return a new run's settings.

    Args:
        given: what the caller has set.
        suited: `ENVIRONMENT`, or what `for_bodies` returns.
        inherited: what is taken over from the run that `--init` names.
        space: the name of a search's design space.
        game: whether the environment is a game.
    """
    return _merge([Layer("bodies or environment", suited), *layers(given, inherited, space, game)])


def before_bodies(given: Settings, inherited: Settings, space: str = "") -> Config:
    """Return the settings with which to load the bodies and make their tasks.

    They lack only the layer of `for_bodies`, which sets no `body` or `task` setting.
    """
    return _merge(layers(given, inherited, space))


def layers(
    given: Settings, inherited: Settings, space: str = "", game: bool = False
) -> list[Layer]:
    """Return the layers that beat what suits the bodies or the environment, the weakest first."""
    requested = settings.apply(Config(), given)
    search = _for_search(space, requested.search.method) if space else {}
    network = settings.apply(Config(), search | inherited | given).network
    kind = kind_of(network)
    default_task = {} if given.get("task.name", "auto") != "auto" else kind.default_task
    recipe = settings.apply(Config(), default_task | inherited | given).task.recipe
    # Weights that suit one recipe mean something else in another.
    is_new_recipe = recipe != inherited.get("task.recipe")
    return [
        Layer("algorithm", _for_algorithm(requested.learner.algorithm)),
        Layer("game", GAME if game else {}),
        Layer("search", search),
        Layer("no mirror", {} if can_mirror(network) else {"network.mirror": False}),
        Layer("no schedule", {halving: 0 for key, halving in _SCHEDULES.items() if key in given}),
        Layer("kind of policy", kind.defaults | default_task),
        Layer("earlier run", inherited),
        Layer("recipe", WALK_RECIPES[recipe].default_settings if is_new_recipe else {}),
        Layer("what the policy is not told", kind.unseen if is_new_recipe else {}),
        Layer("fine-tuning", kind.fine_tuning if inherited else {}),
        Layer("search with this policy", kind.searching if space else {}),
        Layer("caller", given),
    ]


def _merge(ordered: list[Layer]) -> Config:
    values: Settings = {}
    for layer in ordered:
        values |= layer.values
    return settings.apply(Config(), values)


def _for_algorithm(algorithm: str) -> Settings:
    if algorithm == "ppo":
        return {}
    if algorithm in ALL_ACTION:
        return ONE_STEP | Q_CRITIC
    return ONE_STEP


def _for_search(space: str, method: str) -> Settings:
    values = SEARCH | BY_SPACE.get(space, DESIGNS) | _for_method(method)
    if space not in (ROBOT, LEGGED, "fish") and method in SHARING:
        values |= LONG_TRIALS
    return values


def _for_method(method: str) -> Settings:
    if method in SHARING:
        return SHARED_CONTROLLER
    if method == "nge":
        return SPECIES | PRESETS["nervenet"] | NERVENET_PLUS_PLUS
    values = SPECIES | PRESETS["mlp"] | {"network.hidden": 64}
    if method == "ess":
        # As published. A controller that starts afresh in each generation learns nothing in fewer.
        values["search.updates"] = 20
    return values


def for_bodies(count: int, dt: float, actions: float) -> Settings:
    """Fit the settings to `count` bodies, their mean control period (s) and number of actions.

    docs/how-it-works/ppo.md gives each rule as a formula.
    """
    usual = LearnerConfig()
    period_ratio = dt / DEFAULT_DT
    long_ratio = max(1.0, period_ratio)
    short_ratio = min(1.0, period_ratio)
    # With few actions, each needs more noise to leave the first gait that it finds. Noise that is
    # held for a long step moves the body farther.
    action_std = min(max(1.6 / actions**0.5, 0.45), 0.85) / long_ratio**0.5
    # A short step's advantage is small, so a full entropy bonus would outweigh it.
    entropy_weight = min(0.01, 0.06 / actions) * short_ratio**2
    fitted: Settings = {
        "learner.gamma": round(1 - 0.01 * min(period_ratio, _LONGEST_RATIO) ** 0.6, 5),
        "learner.gamma_halving": 120,
        "learner.kl_target": round(usual.kl_target * max(short_ratio, 0.25) ** 0.5, 5),
        "learner.gae_lambda": round(usual.gae_lambda ** (long_ratio**0.75), 5),
        "learner.entropy_weight": round(entropy_weight, 5),
        "learner.bound_weight": 0.03,
        "learner.averaging": 20,
        "network.clipped_mean": True,
        "network.mirror": True,
        "network.log_std": round(math.log(action_std), 2),
    }
    if count <= FEW_BODIES:
        return fitted | SMALL_UPDATES
    return fitted
