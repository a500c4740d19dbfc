"""What is asked of the user's layer or network when a run begins, and when it is opened again."""

import logging
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from gnnpolicy.config.usercode import USER_PREFIX, UserCode, name_of
from gnnpolicy.errors import Error
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.user import parts as user_parts
from gnnpolicy.models.user.layer import UserLayer

log = logging.getLogger("gnnpolicy")


def validate(networks: Sequence[nn.Module], code: UserCode) -> list[float]:
    """Refuse code that is unsound, say how it is run, and return the probe for the run to store."""
    parts = _parts(networks, code)
    if not parts:
        log.warning("With no message rounds your layer is never called. Raise --network.rounds.")
    user_parts.check_independent(parts)
    user_parts.warn_of_modes(parts)
    if parts and isinstance(first := parts[0], UserLayer):
        names = [f"{x} of {first.columns} columns" if x == "edge_attr" else x for x in first.given]
        log.info("By name, your layer gets %s.", ", ".join(names) or "no further argument")
    return user_parts.probe(parts)


def check_same(
    path: Path, model_spec: ModelSpec, networks: Sequence[nn.Module], code: UserCode
) -> None:
    """Refuse code that computes something else than the run's did, though the weights fit it."""
    what, parts = "layer" if model_spec.layer else "network", _parts(networks, code)
    names = getattr(model_spec, what), name_of(getattr(code, what))
    trained, given = (name.removeprefix(USER_PREFIX) for name in names)
    if model_spec.probe is not None:
        if not user_parts.same_probe(model_spec.probe, user_parts.probe(parts)):
            raise Error(
                f"{path} was trained with {trained}, and the {what} now given, {given}, computes "
                f"something else from the same weights. Pass the run's own {what}, unchanged."
            )
        return
    if trained != given:
        raise Error(
            f"{path} was trained with {trained}, and is too old to tell whether {given} is the "
            f"same {what}. Pass the run's own, under the name {trained}."
        )
    try:
        user_parts.check_independent(parts)
    except Error:
        log.warning(
            "In %s, your %s lets one simulation change another's output. The run still acts as "
            "it was trained, but its scores are unsound. Train a new one.",
            *(path, what),
        )


def _parts(networks: Sequence[nn.Module], code: UserCode) -> list[user_parts.UserPart]:
    what = "network" if code.layer is None else "layer"
    return [part for part in user_parts.parts_of(networks) if part.what == what]
