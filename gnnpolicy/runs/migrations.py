"""Fit a checkpoint to inputs that were added after it was stored. Its networks ignore them."""

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.errors import Error
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.rl.soap import TILE

Inputs = dict[str, list[str]]
"""The names of a network's inputs, by group."""


class _InputAxis(NamedTuple):
    """Where the tensors whose names have a certain ending read their inputs."""

    ending: str
    axis: int
    groups: list[str]
    """The groups of inputs that lie along that axis, in order."""


# The first match holds.
_INPUT_AXES = (
    _InputAxis(
        r"predictor/network/(normaliser\.(mean|variance)|encoder\.weight)", -1, ["node_descriptors"]
    ),
    _InputAxis(r"normaliser\.(mean|variance)|(module\.layers\.0|sensed)\.weight", -1, ["features"]),
    _InputAxis(r"input_scale|encoder\.weight", -1, ["terms", "critic_terms"]),
    _InputAxis(r"encoder\.(base|residual|weights\.0)", -2, ["features"]),
    _InputAxis(r"trunk\.(biases\.0|described)\.weight", -1, ["node_descriptors"]),
    _InputAxis(r"describer\.weights\.0", -2, ["node_descriptors"]),
    _InputAxis(r"heads\.0\.weight", -1, ["node_descriptors", "action_descriptors"]),
)


def inputs_of(network: NetworkConfig) -> Inputs:
    """Return the names of what such a network reads, in their order."""
    return kind_of(network).input_names(network)


def add_inputs(checkpoint: dict[str, Any], old: Inputs, new: Inputs) -> None:
    """Give each new input a weight of 0, a mean of 0 and a variance of 1; reset the optimisers."""
    for group, names in old.items():
        if unknown := set(names) - set(new.get(group, ())):
            raise Error(
                f"The run's network reads {min(unknown)}, a newer input. Upgrade gnnpolicy."
            )
    if old != new:
        _widen_state(checkpoint, "", old, new)
        reset_optimisers(checkpoint)


def reset_optimisers(state: dict[str, Any]) -> None:
    """Start a checkpoint's optimisers afresh. SOAP's moments mix weights, so cannot be padded."""
    for key, value in state.items():
        if key == "optimiser":
            blank = dict.fromkeys(("mean", "square", "spread"), torch.zeros(()))
            state[key] = dict.fromkeys(value, blank | {"steps": 0, "axes": torch.eye(TILE)})
        elif isinstance(value, dict):
            reset_optimisers(value)


def refit(weights: dict[str, Tensor], old: Inputs, new: Inputs) -> dict[str, Tensor]:
    """Return a network's weights for other inputs. It ignores the new, and the rest are gone."""
    return {name: _widened(name, tensor, old, new) for name, tensor in weights.items()}


def _widen_state(state: dict[str, Any], path: str, old: Inputs, new: Inputs) -> None:
    """Widen every tensor in a part of a checkpoint, in place. `path` is that part's name."""
    for key, value in state.items():
        if isinstance(value, dict):
            _widen_state(value, f"{path}/{key}", old, new)
        elif isinstance(value, Tensor):
            state[key] = _widened(f"{path}/{key}", value, old, new)


def _widened(name: str, tensor: Tensor, old: Inputs, new: Inputs) -> Tensor:
    """Return a tensor with a column for each new input, or as it is if it reads no inputs."""
    place = next((place for place in _INPUT_AXES if re.search(f"({place.ending})$", name)), None)
    if place is None or place.groups[0] not in old:
        return tensor
    groups = place.groups
    if tensor.shape[place.axis] == len(old[groups[0]]):  # a limb actor, without the critic's
        groups = groups[:1]
    old_columns = [(group, column) for group in groups for column in old[group]]
    new_columns = [(group, column) for group in groups for column in new[group]]
    kept = [column for column in old_columns if column in new_columns]
    old_indices = [old_columns.index(column) for column in kept]
    new_indices = [new_columns.index(column) for column in kept]
    # A flat network has the inputs once for each node: `[..., nodes or 1, columns]`.
    blocks = tensor.movedim(place.axis, -1).unflatten(-1, (-1, len(old_columns)))
    neutral = 1.0 if name.endswith(("variance", "input_scale")) else 0.0
    wider = blocks.new_full((*blocks.shape[:-1], len(new_columns)), neutral)
    wider[..., new_indices] = blocks[..., old_indices]
    return wider.flatten(-2).movedim(-1, place.axis)
