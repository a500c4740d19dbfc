"""The settings that follow the machine: more cores, or a GPU, get more simulations."""

import math

from gnnpolicy.config.schema import Config
from gnnpolicy.config.settings import Settings
from gnnpolicy.processors import core_count, launched_ranks

FEWEST_STEPS = 100_000
"""In a shorter run, a worker's start takes longer than it saves."""
GPU_SIMS = 4096
# Larger rollouts mean fewer updates, and a run must be left with so many.
_FEWEST_UPDATES = 240
_FEWEST_FINE_TUNING_UPDATES = 20
_LONGEST_STRIDE = 1.5  # times the KL target and the learning rate
_BATCH_SETTINGS = ("learner.sims", "learner.horizon", "learner.minibatch")


def for_machine(config: Config, given: Settings, is_fine_tuning: bool) -> Settings:
    """Scale the batches of `config`, which suit one core, unless the caller has set any of them.

    Each core gets a *shard* of as many simulations and samples as one core alone would have, since
    a control step and a gradient have fixed costs that only so many pay for. Fine-tuning is short,
    so it also halves the horizon, and two cores then make as many updates as one.
    """
    learner = config.learner
    if learner.collect != "horizon" or any(key in given for key in _BATCH_SETTINGS):
        return {}
    if config.device == "cpu":
        wanted = _cores(config) if config.steps >= FEWEST_STEPS else 1
    else:
        wanted = max(_cores(config), GPU_SIMS // learner.sims)
    horizon = learner.horizon
    if is_fine_tuning and horizon % (2 * learner.chunk) == 0:
        horizon //= 2
    fewest_updates = _FEWEST_FINE_TUNING_UPDATES if is_fine_tuning else _FEWEST_UPDATES
    affordable = config.steps // (fewest_updates * learner.sims * horizon)
    shards = min(wanted, max(2, affordable))
    if shards == 1:
        return {}
    growth = shards * horizon / learner.horizon
    scaled: Settings = {
        "learner.sims": learner.sims * shards,
        "learner.horizon": horizon,
        "learner.minibatch": round(learner.minibatch * growth),
    }
    if not is_fine_tuning:  # a less noisy gradient can be followed further
        stride = min(math.sqrt(growth), _LONGEST_STRIDE)
        scaled["learner.kl_target"] = round(learner.kl_target * stride, 4)
        scaled["learner.lr"] = round(learner.lr * stride, 6)
    return scaled | {key: given[key] for key in scaled.keys() & given.keys()}


def _cores(config: Config) -> int:
    """Return the cores that will train: torchrun's ranks, the workers asked for, or this host's."""
    ranks = launched_ranks()
    return ranks if ranks > 1 else config.workers or config.threads or core_count()
