"""The user's own reward terms: plain functions of the state, added to any task."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gnnpolicy.config import usercode
from gnnpolicy.config.field import Table
from gnnpolicy.config.task import TaskConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.tasks.user.state import State

Term = Callable[[State], np.ndarray] | str
Rewards = Term | Iterable[Term]
UserRewards = dict[str, tuple[float, Callable[[State], np.ndarray]]]
"""Each term's weight and function, by its name."""


def as_tuple(rewards: Rewards) -> tuple[Term, ...]:
    """Return the one term or the many that a caller gives."""
    if isinstance(rewards, str) or not isinstance(rewards, Iterable):
        return (rewards,)
    return tuple(rewards)


def term_names(rewards: Sequence[Any]) -> list[str]:
    """Return the names under which terms are weighted and logged."""
    return [usercode.name_of(term).removeprefix(usercode.USER_PREFIX) for term in rewards]


def user_rewards(rewards: Sequence[Any], config: TaskConfig) -> UserRewards:
    """Return functions or `file.py:name` as terms, under their own names and with their weights."""
    weights = config.own_weights or Table()
    if isinstance(weights, str):
        raise Error(f"task.own_weights takes names and numbers, as in {weights}=-0.5.")
    terms: UserRewards = {}
    for name, function in zip(term_names(rewards), map(usercode.find, rewards), strict=True):
        if isinstance(function, type) or not callable(function):
            raise Error(
                f"A reward term is a function of the state, or file.py:name, and not {function!r}. "
                "Ours have settings, such as task.slip_weight."
            )
        if name in terms:
            raise Error(f"Two reward terms are called {name}. Define each with its own name.")
        terms[name] = (weights.get(name, 1.0), function)
    if unknown := sorted(weights.keys() - terms.keys()):
        raise Error(
            f"task.own_weights names {listed(unknown)}, which is none of your reward terms. "
            f"Correct the name, or add --reward file.py:{unknown[0]}."
        )
    return terms
