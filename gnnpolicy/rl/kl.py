"""The two ways of steering an update's KL toward its target. Each is applied once per update."""

MIN_RATE = 1e-6
MIN_COEFFICIENT = 1 / 35
MAX_COEFFICIENT = 35.0
STOP_FACTOR = 4.0
"""Under either, an update stops early once the KL is this many times its target."""


def adapt_rate(lr: float, kl: float, target: float, highest: float) -> float:
    """Move the learning rate by a factor 1.2 when the KL misses its target by a factor 1.5."""
    if kl > 1.5 * target:
        return min(max(lr / 1.2, MIN_RATE), highest)
    if kl < target / 1.5:
        return min(lr * 1.2, highest)
    return lr


def adapt_coefficient(coefficient: float, kl: float, target: float) -> float:
    """Move the penalty's coefficient by a factor 1.5 when the KL misses its target by 30%."""
    if kl > 1.3 * target:
        return min(coefficient * 1.5, MAX_COEFFICIENT)
    if kl < 0.7 * target:
        return max(coefficient / 1.5, MIN_COEFFICIENT)
    return coefficient
