"""Which environment or game a caller, or a stored run, names."""

from importlib import import_module
from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from gnnpolicy.config import usercode
from gnnpolicy.envs.gymnasium.external import Environment
from gnnpolicy.errors import Error
from gnnpolicy.games.openspiel import GAME_PREFIX, Game
from gnnpolicy.robots.generators.named import is_named


def find_environment(source: object) -> Environment | Game | None:
    """Return the environment or game that a caller gives, or None if it may be a body."""
    if isinstance(source, gymnasium.Env | VectorEnv):
        raise Error("Many copies of an environment are needed. Give a function that makes one.")
    if isinstance(source, EnvSpec):
        return Environment(source.id, source)
    if isinstance(source, str) and Path(source).is_file():
        return None  # a robot's file, even if its name looks like file.py:name
    if callable(source) or usercode.is_reference(source):
        return Environment(usercode.name_of(source), source)
    if not isinstance(source, str) or is_named(source):
        return None
    name = source.strip()
    if name.lower().startswith(GAME_PREFIX):
        return Game(name[len(GAME_PREFIX) :])
    module, _, name = name.rpartition(":")
    is_module = all(part.isidentifier() for part in module.split("."))
    if is_module and not Path(name).suffix:
        try:
            import_module(module)  # which registers its environments, as for `gymnasium.make`
        except ImportError as error:
            raise Error(f"Cannot import {module}: {error}. Install it.") from error
    registered = {key.lower(): spec for key, spec in gymnasium.registry.items()}
    return find_environment(registered.get(name.lower()))


def stored_environment(name: str, given: object) -> Environment | Game:
    """Return the caller's environment, or else the one that a run names. That imports nothing."""
    if given is not None:
        if found := find_environment(given):
            return found
        raise Error(f"The run was trained on the environment {name}, and fits no robot.")
    if name.startswith(usercode.USER_PREFIX):
        how = "file.py:{0} in place of BODY, or the function itself in Python"
        raise usercode.not_stored("environment", name, how)
    if name.startswith(GAME_PREFIX):
        return Game(name.removeprefix(GAME_PREFIX))
    if name not in gymnasium.registry:
        raise Error(f"{name} is not registered with Gymnasium. Name it as module:{name}.")
    return Environment(name, gymnasium.registry[name])
