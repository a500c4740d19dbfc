"""Running the user's module on fixed inputs: is it sound under PPO, and is it the one that trained?

These checks go by what a module computes, since its name, its class and its shapes tell too little.
"""

import copy
import logging
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gnnpolicy.errors import Error
from gnnpolicy.models.user.parts import UserPart, noise

_RELATIVE_TOLERANCE = 1e-4  # of the largest output; float32 rounds about a hundred times finer
_ABSOLUTE_TOLERANCE = 1e-7
# Stored fingerprints depend on these four.
_PROJECTIONS = 3
_FIRST_WEIGHT_SEED = 100
_FAN_IN_OF_VECTORS = 4
_MIN_BUFFER_VALUE = 0.5
log = logging.getLogger("gnnpolicy")


def fingerprint(parts: Iterable[UserPart]) -> list[float]:
    """Return a few fixed projections of each module's output, with fixed weights and inputs."""
    numbers = []
    for part in parts:
        output = _output(_with_fixed_weights(part), batch_seed=None).flatten()
        directions = noise((_PROJECTIONS, len(output)), seed=0)
        numbers += (directions * output).mean(1).tolist()
    return numbers


def same_fingerprint(first: Sequence[float], second: Sequence[float]) -> bool:
    return len(first) == len(second) and _close(torch.tensor(first), torch.tensor(second))


def is_independent(part: UserPart) -> bool:
    """Whether a module's output for one body is the same, whatever else is in the batch."""
    part = _with_fixed_weights(part)
    output = _output(part, batch_seed=0)
    if not _close(output, _output(part, batch_seed=1)):
        return False
    # Random numbers depend on the batch's shape, so a random module cannot be compared alone.
    return _is_random(part) or _close(output, _output(part, batch_seed=None))


def check_independent(parts: Iterable[UserPart]) -> None:
    """Refuse a module whose output for one body depends on the others in the batch."""
    for part in parts:
        if not is_independent(part):
            raise Error(
                f"{_subject(part)} lets one simulation or body change the output of another, so "
                f"it would act otherwise alone. {part.remedy}"
            )


def check_eval_mode(parts: Iterable[UserPart]) -> None:
    """Refuse a module that is random in eval mode, and warn of what that mode turns off."""
    warnings = []
    for part in map(_with_fixed_weights, parts):
        if _is_random(part):
            raise Error(
                f"{_subject(part)} draws random numbers even in eval mode, so PPO's updates would "
                "not see the policy that acted. Draw them only if self.training, and give a "
                "functional dropout training=self.training."
            )
        warnings += _training_mode_warnings(part)
    for warning in dict.fromkeys(warnings):
        log.warning("%s", warning)


def _training_mode_warnings(part: UserPart) -> list[str]:
    """Compare a copy of a part in both modes, and leave it in training mode."""
    state_before = copy.deepcopy(part.user_module.state_dict())
    eval_output = _output(part, batch_seed=0)
    part.train()
    has_dropout = _is_random(part)
    training_output = _output(part, batch_seed=0)
    state_after = part.user_module.state_dict()
    keeps_statistics = any(
        not torch.equal(state_before[name], tensor) for name, tensor in state_after.items()
    )
    uses_batch_statistics = not has_dropout and not _close(eval_output, training_output)
    warnings = []
    if has_dropout:
        warnings.append(
            f"{_subject(part)} has dropout, which stays off in training too: PPO's updates must "
            "see the very policy that acted. Set it to 0, which trains the same."
        )
    if keeps_statistics or uses_batch_statistics:
        warnings.append(
            f"{_subject(part)} always runs in eval mode, so a BatchNorm in it keeps its first "
            "statistics and normalises nothing. Those of a batch would mix simulations: use "
            "LayerNorm, or in a layer GraphNorm."
        )
    return warnings


def _subject(part: UserPart) -> str:
    return f"Your {part.kind}, {type(part.user_module).__name__},"


@torch.no_grad()
def _with_fixed_weights(part: UserPart) -> UserPart:
    """Return a copy with fixed weights. None is zero, since a gate at zero would hide a path."""
    part = copy.deepcopy(part).eval()
    parameters = dict(part.user_module.named_parameters(remove_duplicate=False))
    tensors = sorted(part.user_module.state_dict().items())
    for seed, (name, tensor) in enumerate(tensors, start=_FIRST_WEIGHT_SEED):
        if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
            continue
        fan_in = tensor.shape[-1] if tensor.ndim > 1 else _FAN_IN_OF_VECTORS
        values = noise(tensor.shape, seed) / fan_in**0.5
        if name not in parameters:  # a buffer may be a variance, which must be positive
            values = values.abs() + _MIN_BUFFER_VALUE
        tensor.copy_(values)
    return part


@torch.no_grad()
def _output(part: UserPart, batch_seed: int | None, torch_seed: int = 0) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch_seed)
        return part.probe(batch_seed).nan_to_num(0.0, 0.0, 0.0)


def _is_random(part: UserPart) -> bool:
    # Each call gets a copy, since a call in training mode may change the module.
    first = _output(copy.deepcopy(part), batch_seed=0, torch_seed=0)
    second = _output(copy.deepcopy(part), batch_seed=0, torch_seed=1)
    return not _close(first, second)


def _close(first: Tensor, second: Tensor) -> bool:
    largest = float(first.abs().max()) if first.numel() else 0.0
    tolerance = _RELATIVE_TOLERANCE * largest + _ABSOLUTE_TOLERANCE
    return torch.allclose(first, second, rtol=0, atol=tolerance)
