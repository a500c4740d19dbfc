"""The built-in spaces by name, and the defaults that suit each space and method."""

from collections.abc import Callable
from typing import Any

from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import PRESETS, SearchConfig
from gnnpolicy.evolution.schedule import SHARING
from gnnpolicy.evolution.spaces import fish, land
from gnnpolicy.evolution.spaces.robot import RobotSpace
from gnnpolicy.evolution.spaces.space import ROBOT, Space, own_space
from gnnpolicy.evolution.spaces.trees import TreeSpace
from gnnpolicy.robots.body import Body

BUILT_IN: dict[str, type[TreeSpace]] = {
    "walker": land.Walker,
    "cheetah": land.Cheetah,
    "hopper": land.Hopper,
    "fish": fish.Fish,
    "crawler": land.Crawler,
}
_SHARED = {
    "learner.sims": 64,
    "learner.minibatch": 512,
    "learner.standardise": "all",
    "learner.entropy_weight": 0.0,
}
_SPECIES = {
    "search.population": 8,
    "search.turnover": 0.3,
    "learner.sims": 32,
    "learner.horizon": 64,
    "learner.minibatch": 512,
}
_NERVENET_PLUS_PLUS = {"network.memory": 64, "network.embedding": "parameter", "learner.chunk": 4}
_DESIGNS = {"learner.gamma": 0.98, "learner.gae_lambda": 0.9, "network.log_std": -0.36}


def open_space(name: str, own: Any, robot: Callable[[], Body], config: SearchConfig) -> Space:
    """Return the space that a run calls `name`. `own` is the caller's, if it is the user's."""
    if name in BUILT_IN:
        return BUILT_IN[name](config)
    if name == ROBOT:
        return RobotSpace(robot(), config)
    if own is None:
        raise usercode.not_stored("space", name, "evolve file.py:{0}")
    return own_space(own)


def suited(name: str, method: str) -> dict[str, Any]:
    """Return the defaults for a space and a method."""
    own = {} if name == ROBOT else _DESIGNS | getattr(BUILT_IN.get(name), "settings", {})
    if method in SHARING:
        return own | _SHARED
    if method == "nge":
        return own | _SPECIES | settings.read(PRESETS["nervenet"]) | _NERVENET_PLUS_PLUS
    return own | _SPECIES | settings.read(PRESETS["mlp"]) | {"network.hidden": 64}
