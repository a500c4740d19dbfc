"""Give a limb policy of format 2 the inputs and outputs for wheels and for steering its gait.

All their weights are 0, so it acts as before on a robot without wheels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.runs.migrations import reset_optimisers

_OLD_TERMS = 87
_ADDED_SCALES = {
    "last_steering": [1.0, 1.0],
    "last_wheel_action": [1.0],
    "wheel_speed": [3.0],
    "wheel_error": [16.0],
    "rolling_change": [6.0],
    "wheel_descriptors": [3.0] * 5,
}
_OLD_SLOTS = 6
_ADDED_SLOTS = 3
_LOG_STD = -1.0


def add_limb_slots(checkpoint: dict[str, Any]) -> None:
    """Widen every network in a limb policy's checkpoint in place, unless that has been done."""
    terms = checkpoint["inputs"]["terms"]
    if len(terms) != _OLD_TERMS:
        return
    added = [
        f"{name}_{column}"
        for name, scales in _ADDED_SCALES.items()
        for column in range(len(scales))
    ]
    critic_terms = [*checkpoint["inputs"]["critic_terms"], "stagger_0"]
    checkpoint["inputs"] = {"terms": terms + added, "critic_terms": critic_terms}
    _widen_networks(checkpoint)
    reset_optimisers(checkpoint)


def _widen_networks(state: dict[str, Any]) -> None:
    for part in state.values():
        if isinstance(part, dict):
            _widen_networks(part)
    if "input_scale" not in state:
        return
    scales = torch.tensor([scale for scales in _ADDED_SCALES.values() for scale in scales])
    state["input_scale"] = _inserted(state["input_scale"], scales, _OLD_TERMS)
    weights = state["encoder.weight"].T
    blank = weights.new_zeros(len(scales), weights.shape[1])
    state["encoder.weight"] = _inserted(weights, blank, _OLD_TERMS).T
    if "log_std" in state:  # it is an actor
        for name in ("output.weight", "output.bias"):
            blank = torch.zeros_like(state[name][:_ADDED_SLOTS])
            state[name] = _inserted(state[name], blank, _OLD_SLOTS)
        by_kind = state["log_std"].view(-1, _OLD_SLOTS)
        by_kind = pad(by_kind, (0, _ADDED_SLOTS), value=_LOG_STD)
        state["log_std"] = by_kind.flatten()
    else:  # a critic's last input is the stagger
        state["input_scale"] = pad(state["input_scale"], (0, 1), value=1.0)
        state["encoder.weight"] = pad(state["encoder.weight"], (0, 1))


def _inserted(rows: Tensor, added: Tensor, place: int) -> Tensor:
    return torch.cat([rows[:place], added, rows[place:]])
