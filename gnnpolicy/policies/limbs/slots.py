"""The actions that a leg may have, in the order of the network's outputs."""

import numpy as np

from gnnpolicy.policies.legs import SLOTS
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.walking.gait import STEERING_SIZE

SLOT_WIDTHS = (SLOTS, 1, STEERING_SIZE)
"""Its foot and sole, its wheel's speed, and its vote on the steering of the gait."""
LIMB_SLOTS = sum(SLOT_WIDTHS)


def used_slots(body: Body) -> np.ndarray:
    """Return which of them a robot has, `[legs, LIMB_SLOTS]`. Only a biped turns flat soles."""
    has_soles = len(body.legs) == 2 and all(leg.flat for leg in body.legs)
    foot = [True] * 3 + [has_soles] * (SLOTS - 3)
    return np.array([[*foot, bool(leg.wheel), *[True] * STEERING_SIZE] for leg in body.legs])
