"""The half-timestep check: a score that exploits an error of integration shrinks with the step."""


def depends_on_timestep(
    score: float, score_at_half: float, tolerated_share: float, noise: float
) -> bool:
    """Whether a score loses more at half the timestep than a share of itself, beyond `noise`."""
    return score - score_at_half > noise + tolerated_share * abs(score)
