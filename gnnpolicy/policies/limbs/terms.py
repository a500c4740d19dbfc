"""What a leg observes, as tables of named terms. A network stores the scales with its weights.

Lengths are in the standing leg length L, and times in T = sqrt(L/g). Vectors are along forward,
outward and up, so a right leg sees the mirror image of the world.
"""

from typing import NamedTuple

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.policies.limbs.legs import DESCRIPTORS
from gnnpolicy.policies.limbs.wheels import WHEEL_DESCRIPTORS
from gnnpolicy.tasks.walking.scan import OFFSETS


class Term(NamedTuple):
    width: int
    scale: float = 1.0
    """What the network multiplies it by, to make it about 1 in size."""


ACTOR_TERMS = {
    "foot": Term(6, 5.0),  # its displacement from home, and its sole's turn
    "foot_velocity": Term(6, 2.0),
    "foot_error": Term(6, 8.0),  # the last target less the foot
    "last_action": Term(6),
    "planned_foot": Term(3, 5.0),  # where the open-loop gait puts it
    "planned_velocity": Term(3, 2.0),
    "phase": Term(2),  # its sine and its cosine
    "sweep": Term(1),
    "raised": Term(1),
    "load_share": Term(1, 2.0),  # of the robot's weight
    "gate": Term(1),  # 1 while stepping, 0 while standing
    "up": Term(2, 6.0),  # the level part of the world's up, in the trunk's frame
    "gyro": Term(3, 4.0),
    "command": Term(3, 3.0),  # this and the next two are less the speed ahead that wheels give
    "limited_command": Term(3, 3.0),
    "hip_velocity": Term(2, 3.0),  # which that command asks of this leg
    "period": Term(1),  # this and the next two are less the usual one
    "swing": Term(1, 8.0),
    "lift": Term(1, 10.0),
    "height": Term(1, 10.0),
    "descriptors": Term(len(DESCRIPTORS)),
    "scan": Term(len(OFFSETS), 5.0),  # zero when blind
    "sighted": Term(1),
    "last_steering": Term(2),  # of the gait, by all the legs together
    "last_wheel_action": Term(1),  # this and the rest are zero without a wheel
    "wheel_speed": Term(1, 3.0),  # at the rim
    "wheel_error": Term(1, 16.0),  # the rolling speed that the command implies, less that
    "rolling_change": Term(1, 6.0),  # the speed ahead that is asked, less the rate-limited one
    "wheel_descriptors": Term(len(WHEEL_DESCRIPTORS), 3.0),
}
CRITIC_TERMS = {
    "true_velocity": Term(3, 4.0),
    "motion_error": Term(3, 8.0),
    "true_up": Term(2, 6.0),
    "true_turning_rate": Term(1, 4.0),
    "height_error": Term(1, 8.0),
    "foot_height": Term(1, 8.0),
    "is_touching": Term(1),
    "true_scan": Term(len(OFFSETS), 5.0),
    "level": Term(1),  # of the curriculum's pushes
    "on_stairs": Term(1),
    "gait": Term(1, 0.5),
    "stagger": Term(1),  # 1 just after a hard push, fading to 0
}
"""What only the critic is told, after the actor's terms."""


def column_names(terms: dict[str, Term]) -> list[str]:
    return [f"{name}_{column}" for name, term in terms.items() for column in range(term.width)]


def column_scales(terms: dict[str, Term]) -> list[float]:
    return [term.scale for term in terms.values() for _ in range(term.width)]


def actor_terms(network: NetworkConfig) -> dict[str, float]:
    """Return the scale of each of an actor's columns, by its name. The user's come last."""
    return _columns(ACTOR_TERMS) | dict.fromkeys(network.own_features, 1.0)


def critic_terms(network: NetworkConfig) -> dict[str, float]:
    return actor_terms(network) | _columns(CRITIC_TERMS)


def critic_columns(name: str) -> slice:
    """Return where one of `CRITIC_TERMS` lies in the features of training, from their end."""
    names = column_names(CRITIC_TERMS)
    first = names.index(f"{name}_0") - len(names)
    return slice(first, first + CRITIC_TERMS[name].width or None)


def _columns(terms: dict[str, Term]) -> dict[str, float]:
    return dict(zip(column_names(terms), column_scales(terms), strict=True))
