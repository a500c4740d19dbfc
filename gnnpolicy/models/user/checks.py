"""What is asked of the user's layer or network when a run begins, and when it is opened again."""

import logging
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from gnnpolicy.config.usercode import USER_PREFIX, UserCode, name_of
from gnnpolicy.errors import Error
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.user import probing
from gnnpolicy.models.user.layer import UserLayer
from gnnpolicy.models.user.parts import UserPart, parts_of

log = logging.getLogger("gnnpolicy")


def validate(networks: Sequence[nn.Module], code: UserCode) -> list[float]:
    """Refuse code that is unsound, say how it is run, and return the run's `ModelSpec.probe`."""
    parts = _user_parts(networks, code)
    if not parts:
        log.warning("With no message rounds your layer is never called. Raise --network.rounds.")
        return []
    probing.check_independent(parts)
    probing.check_eval_mode(parts)
    if isinstance(parts[0], UserLayer):
        log.info("By name, your layer gets %s.", parts[0].describe_keywords())
    return probing.fingerprint(parts)


def check_same(
    path: Path, model_spec: ModelSpec, networks: Sequence[nn.Module], code: UserCode
) -> None:
    """Refuse code that computes something else than the run's did, though the weights fit it."""
    parts = _user_parts(networks, code)
    kind = "layer" if model_spec.layer else "network"
    trained_name = getattr(model_spec, kind).removeprefix(USER_PREFIX)
    given_name = name_of(getattr(code, kind)).removeprefix(USER_PREFIX)
    if model_spec.probe is not None:
        if not probing.same_fingerprint(model_spec.probe, probing.fingerprint(parts)):
            raise Error(
                f"{path} was trained with {trained_name}, and the {kind} now given, {given_name}, "
                f"computes something else from the same weights. Pass the run's own {kind}, "
                "unchanged."
            )
    elif trained_name != given_name:
        raise Error(
            f"{path} was trained with {trained_name}, and is too old to tell whether {given_name} "
            f"is the same {kind}. Pass the run's own, under the name {trained_name}."
        )
    elif not all(map(probing.is_independent, parts)):  # a run without a probe was never validated
        log.warning(
            "In %s, your %s lets one simulation change another's output. The run still acts as "
            "it was trained, but its scores are unsound. Train a new one.",
            path,
            kind,
        )


def _user_parts(networks: Sequence[nn.Module], code: UserCode) -> list[UserPart]:
    """Return the parts that hold the user's code. A flat critic beside a layer holds our MLP."""
    kind = "network" if code.layer is None else "layer"
    return [part for part in parts_of(networks) if part.kind == kind]
