"""The built-in spaces by name."""

from collections.abc import Callable

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import ROBOT, SearchConfig
from gnnpolicy.evolution.spaces import fish, land
from gnnpolicy.evolution.spaces.robot import RobotSpace
from gnnpolicy.evolution.spaces.space import Space, load_user_space
from gnnpolicy.evolution.spaces.trees import TreeSpace
from gnnpolicy.robots.body import Body

BUILT_IN: dict[str, type[TreeSpace]] = {
    "walker": land.Walker,
    "cheetah": land.Cheetah,
    "hopper": land.Hopper,
    "fish": fish.Fish,
    "crawler": land.Crawler,
}


def open_space(
    name: str, user_space: object, load_robot: Callable[[], Body], config: SearchConfig
) -> Space:
    """Return the space that a run calls `name`. A user's space is not stored, so is passed in."""
    if name in BUILT_IN:
        return BUILT_IN[name](config)
    if name == ROBOT:
        return RobotSpace(load_robot(), config)
    if user_space is None:
        raise usercode.not_stored("space", name, "evolve file.py:{0}")
    return load_user_space(user_space)
