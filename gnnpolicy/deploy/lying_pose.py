"""The pose in which a robot rests on its belly, with its feet under it."""

import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legs.leg_model import JOINTS, moved_joints
from gnnpolicy.robots.scene import floor
from gnnpolicy.tasks.walking.leg_units import leg_model_of

_DEEPEST = 0.8  # in leg lengths L: no trunk is lowered further
_INCREMENT = 0.02  # L
_ITERATIONS = 3
_LARGEST_MISS = 0.03  # L, of a foot's height
_DAMPING = 0.002
_WEIGHTS = np.array([0.3, 0.3, 1.0, 0.1, 0.1, 0.1])  # of a foot's place and its sole's turn


def lying_turns(body: Body) -> np.ndarray:
    """Return how far each joint turns from home, `[njnt]`, in rad.

    All feet are raised alike and in small steps, until the belly is at their level or some leg can
    go no further. Two legs cannot keep a robot up on the way down, so they do not turn.
    """
    turns = np.zeros(body.model.njnt)
    if len(body.legs) < 3:
        return turns
    legs = leg_model_of(body)
    leg_turns = np.zeros_like(legs.home)
    for lift in np.arange(_INCREMENT, _belly_height(body), _INCREMENT):
        nearer = leg_turns
        for _ in range(_ITERATIONS):
            nearer, miss = _toward(body, nearer, lift)
        if miss > _LARGEST_MISS:
            break
        leg_turns = nearer
    for leg, row in zip(body.legs, leg_turns, strict=True):
        joints = moved_joints(leg)
        turns[joints] = row[: len(joints)]
    return turns


def _belly_height(body: Body) -> float:
    """Return how far the trunk can sink from home, in L."""
    model = body.model
    geoms = floor.solid_geoms(model, body.robot)
    in_trunk = model.body_weldid[model.geom_bodyid[geoms]] == body.robot.root_body
    bottoms = [floor.lowest_point(model, body.home.data, geom) for geom in geoms[in_trunk]]
    clearance = min(bottoms, default=np.inf) - body.level - body.home.gap
    return min(clearance / body.leg_length, _DEEPEST)


def _toward(body: Body, turns: np.ndarray, lift: float) -> tuple[np.ndarray, float]:
    """Take a damped Gauss-Newton step on the legs' model, x = J dq + dq' H dq / 2.

    Return the turns `[legs, JOINTS]`, and by how much the worst foot missed its height before it.
    """
    legs = leg_model_of(body)
    change = np.zeros_like(legs.jacobian)
    change[:, :3] = (legs.hessian @ turns[..., None]).reshape(-1, 3, JOINTS)
    error = -((legs.jacobian + change / 2) @ turns[..., None])
    error[:, 2] += lift
    jacobian = _WEIGHTS[:, None] * (legs.jacobian + change)
    transposed = jacobian.swapaxes(1, 2)
    normal = transposed @ jacobian + _DAMPING * np.eye(JOINTS)
    step = np.linalg.solve(normal, transposed @ (_WEIGHTS[:, None] * error))[..., 0]
    within_limits = (turns + step).clip(legs.low - legs.home, legs.high - legs.home)
    return within_limits, float(np.abs(error[:, 2, 0] * legs.alive).max())
