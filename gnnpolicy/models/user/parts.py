"""Trials of the user's layer or network: is it sound under PPO, and is it the one that trained?

They go by what a module does, since its name, its class and its shapes all tell too little.
"""

import copy
import logging
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gnnpolicy.errors import Error

_TOLERANCE = 1e-4  # of the largest output; float32 rounds about a hundred times finer
_PROJECTIONS = 3
log = logging.getLogger("gnnpolicy")


class UserPart(nn.Module):
    """A module of ours that can hold one of the user's."""

    what: str
    remedy: str
    """For one that mixes simulations."""

    @property
    def own(self) -> nn.Module:
        """The user's module."""
        raise NotImplementedError

    def trial(self, company: int | None) -> Tensor:
        """Return the output for one fixed body: alone, or amid others that this number draws."""
        raise NotImplementedError


def noise(shape: Sequence[int], seed: int) -> Tensor:
    """Return normal numbers from numpy's legacy generator, which no version changes."""
    return torch.tensor(np.random.RandomState(seed).standard_normal(shape), dtype=torch.float32)


def parts_of(networks: Iterable[nn.Module]) -> list[UserPart]:
    return [one for network in networks for one in network.modules() if isinstance(one, UserPart)]


def probe(parts: Iterable[UserPart]) -> list[float]:
    """Return a few numbers that tell what the modules compute, whatever weights they now have."""
    numbers = []
    for part in parts:
        output = _output(_stand_in(part), None).flatten()
        numbers += (noise((_PROJECTIONS, len(output)), seed=0) * output).mean(1).tolist()
    return numbers


def same_probe(first: Sequence[float], second: Sequence[float]) -> bool:
    return len(first) == len(second) and _close(torch.tensor(first), torch.tensor(second))


def check_independent(parts: Iterable[UserPart]) -> None:
    """Refuse a module whose output for one body depends on the others in the batch."""
    for part in map(_stand_in, parts):
        own = _output(part, 0)
        # Random numbers go by the batch's shape, so a noisy module cannot be compared alone.
        others = (1,) if _is_random(part) else (1, None)
        if not all(_close(own, _output(part, company)) for company in others):
            raise Error(
                f"Your {part.what}, {type(part.own).__name__}, lets one simulation or body change "
                f"the output of another, so it would act otherwise alone. {part.remedy}"
            )


def warn_of_modes(parts: Iterable[UserPart]) -> None:
    """Say what the modules lose by always running in eval mode, and refuse one that is random."""
    notes = []
    for part in map(_stand_in, parts):
        name = f"Your {part.what}, {type(part.own).__name__},"
        if _is_random(part):
            raise Error(
                f"{name} draws random numbers even in eval mode, so PPO's updates would not see "
                "the policy that acted. Draw them only if self.training, and give a functional "
                "dropout training=self.training."
            )
        before, output = copy.deepcopy(part.own.state_dict()), _output(part, 0)
        dropout, trained = _is_random(part.train()), _output(part, 0)
        if dropout:
            notes.append(
                f"{name} has dropout, which stays off in training too: PPO's updates must see the "
                "very policy that acted. Set it to 0, which trains the same."
            )
        moved = any(not torch.equal(before[key], x) for key, x in part.own.state_dict().items())
        if moved or not (dropout or _close(output, trained)):
            notes.append(
                f"{name} always runs in eval mode, so a BatchNorm in it keeps its first statistics "
                "and normalises nothing. Those of a batch would mix simulations: use LayerNorm, "
                "or in a layer GraphNorm."
            )
    for note in dict.fromkeys(notes):
        log.warning("%s", note)


@torch.no_grad()
def _stand_in(part: UserPart) -> UserPart:
    """Return a copy with fixed weights. None is zero, as a fresh gate that hides a path may be."""
    part = copy.deepcopy(part).eval()
    learned = dict(part.own.named_parameters(remove_duplicate=False))
    for seed, (name, tensor) in enumerate(sorted(part.own.state_dict().items()), start=100):
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            values = noise(tensor.shape, seed) / (tensor.shape[-1] if tensor.ndim > 1 else 4) ** 0.5
            tensor.copy_(values if name in learned else values.abs() + 0.5)  # it may be a variance
    return part


@torch.no_grad()
def _output(part: UserPart, company: int | None, seed: int = 0) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return part.trial(company).nan_to_num(0.0, 0.0, 0.0)


def _is_random(part: UserPart) -> bool:
    # Two copies, since a call in training mode may change the module.
    first, second = (_output(copy.deepcopy(part), 0, seed) for seed in (0, 1))
    return not _close(first, second)


def _close(first: Tensor, second: Tensor) -> bool:
    scale = float(first.abs().max()) if first.numel() else 0.0
    return torch.allclose(first, second, rtol=0, atol=_TOLERANCE * scale + 1e-7)
