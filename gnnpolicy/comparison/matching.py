"""Widen or narrow each variant, until all their policies have about the same number of weights."""

import logging
from bisect import bisect_left
from dataclasses import replace
from functools import cache

from torch import nn

from gnnpolicy.comparison.planning import load_code, planned_run
from gnnpolicy.comparison.study import Study, Variant, about
from gnnpolicy.config import settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error
from gnnpolicy.policies.joints.sizing import width_setting
from gnnpolicy.policies.networks import make_networks

_WIDTH_STEP = 4  # so that a width can be shared out among attention heads
_WIDEST = 4096
_TOLERANCE = 0.15
log = logging.getLogger("gnnpolicy")


def weight_count(actor: nn.Module) -> int:
    return sum(weight.numel() for weight in actor.parameters())


def with_matched_weights(study: Study) -> Study:
    """Return the study with the widths that its `match_weights` asks for."""
    target = study.weights
    if isinstance(target, Variant):
        with about(f"the variant '{target.name}'"):
            target = weight_count(planned_run(target, UserCode(**load_code(target))).policy.actor)
    if target is None:
        return study
    variants = []
    for variant in study.variants:
        with about(f"the variant '{variant.name}'"):
            variants.append(_matched(variant, target))
    return replace(study, variants=variants)


def _matched(variant: Variant, target: int) -> Variant:
    code = UserCode(**load_code(variant))
    run = planned_run(variant, code)
    if weight_count(run.policy.actor) == target:
        return variant
    key = width_setting(run.config.network)
    if variant.init:
        raise Error(f"`match_weights` would change its {key}, which `init` fixes. Leave one out.")

    @cache
    def weights_at(width: int) -> int:
        network = settings.apply(run.config, {key: width}).network
        actor, _ = make_networks(network, run.policy.model_spec, 0, code)
        return weight_count(actor)

    # Only widths up to twice the answer are built, since a far larger one may fill the memory.
    high = _WIDTH_STEP
    while high < _WIDEST and weights_at(high) < target:
        high *= 2
    widths = range(max(_WIDTH_STEP, high // 2), high + 1, _WIDTH_STEP)
    place = bisect_left(widths, target, key=weights_at)
    nearest = widths[max(0, place - 1) : place + 1]
    width = min(nearest, key=lambda width: abs(weights_at(width) - target))
    if abs(weights_at(width) / target - 1) > _TOLERANCE:
        raise Error(
            f"No {key} gives it about {target:,} weights: {width} gives {weights_at(width):,}. "
            "Match another number, or have your network follow that setting."
        )
    log.info("%s gets %s %d, for %s weights.", variant.name, key, width, f"{weights_at(width):,}")
    return replace(variant, given=variant.given | {key: width})
