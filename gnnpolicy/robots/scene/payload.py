"""A load on a robot's trunk."""

import copy
from dataclasses import replace

import mujoco
import numpy as np

from gnnpolicy.robots.body import Body


def trunk_of(body: Body) -> int:
    """Return the heaviest link that is rigid with the root, which may itself be a mere frame."""
    model = body.model
    rigid = model.body_weldid == model.body_weldid[body.robot.root_body]
    return int(np.argmax(np.where(rigid, model.body_mass, -1)))


def with_payload(body: Body, kg: float) -> Body:
    """Return a body whose model has a heavier trunk. What a policy knows of it stays the same."""
    model = copy.copy(body.model)
    trunk = trunk_of(body)
    model.body_inertia[trunk] *= 1 + kg / model.body_mass[trunk]
    model.body_mass[trunk] += kg
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return replace(body, model=model, payload=kg)
