"""The learner's settings that change as a run goes on. None depends on how long it will be."""

from dataclasses import replace

from gnnpolicy.config.schema import LearnerConfig

_LONGEST_VIEW = 4.0  # times the first
_EPISODE_SHARE = 0.2


def scheduled(config: LearnerConfig, updates: int, episode_length: float) -> LearnerConfig:
    """Return the settings of the update that follows so many.

    The KL target falls. Near an optimum a small batch's gradient is mostly noise, and updates of a
    fixed size then walk the policy away at random. Shrinking ones still mend a large fault early.

    The view ahead, 1 / (1 - gamma) steps, grows. With a long one from the start, a robot learns to
    stand still. With a short one to the end, it learns to go fast and fall. It grows only
    while it is short beside `episode_length`, the mean in steps: where the exploration noise itself
    often fells a robot, standing still would again pay best.
    """
    kl_target = config.kl_target / _growth(updates, config.kl_halving)
    affordable = max(1.0, _EPISODE_SHARE * episode_length * (1 - config.gamma))
    view_growth = min(_growth(updates, config.gamma_halving), _LONGEST_VIEW, affordable)
    gamma = config.gamma + (1 - config.gamma) * (1 - 1 / view_growth)
    return replace(config, kl_target=kl_target, gamma=gamma)


def _growth(updates: int, halving: int) -> float:
    return 1 + updates / halving if halving else 1.0
