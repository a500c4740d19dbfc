"""The contacts that sensors report, against a plain loop over one `MjData`."""

import mujoco
import numpy as np
import pytest
import torch
from support import DEMO, SEED, mujoco_batch, simulator, state_of

from gnnpolicy.training import defaults

NEVER_FALLS = {"task.min_height": 0, "task.min_up": -1}


def by_loop(model, state, sim):
    """Return the contacts' points and their total force on each link, in the world's frame."""
    data = mujoco.MjData(model)
    for name in ("qpos", "qvel", "ctrl", "qacc_warmstart"):
        getattr(data, name)[:] = getattr(state, name)[sim]
    mujoco.mj_forward(model, data)
    points = [[] for _ in range(model.nbody)]
    forces = np.zeros((model.nbody, 3))
    for index, contact in enumerate(data.contact):
        if contact.exclude:
            continue
        wrench = np.zeros(6)
        mujoco.mj_contactForce(model, data, index, wrench)
        for sign, link in zip((-1, 1), model.geom_bodyid[contact.geom], strict=True):
            points[link].append(contact.pos.copy())
            forces[link] += sign * wrench[:3] @ contact.frame.reshape(3, 3)
    return points, forces


def who_touches(body, foot_positions, points):
    """Return which feet touch something, and which links do so other than with a foot."""
    welds = body.model.body_weldid
    feet = np.zeros(len(body.legs), dtype=bool)
    others = np.zeros(body.model.nbody, dtype=bool)
    for link in body.robot.bodies:
        for point in points[link]:
            is_on_foot = [
                welds[link] == welds[leg.foot]
                and (leg.flat or np.linalg.norm(point - foot) < 2 * leg.radius + 0.2 * leg.reach)
                for leg, foot in zip(body.legs, foot_positions, strict=True)
            ]
            feet |= np.array(is_on_foot, dtype=bool)
            others[link] |= not any(is_on_foot)
    return feet, others


@pytest.mark.parametrize(
    ("sources", "given"),
    [
        ([DEMO, "robot-1", "Ant-v5"], {}),
        (["robot-2", DEMO], {"task.terrain.kind": "mixed", "task.random.friction": 0.5}),
        (
            ["robot-0"],
            {"network.kind": "pattern", "task.random.siblings": 1.0, "task.random.mass": 0.3}
            | {"task.terrain.kind": "stairs", "task.length": 25},
        ),
    ],
)
def test_contacts_and_forces_are_those_of_mj_contact_force(sources, given):
    config = defaults.complete(NEVER_FALLS | given, {}, {})
    env = simulator(*sources, sims=2, task="walk", config=config)
    generator = torch.Generator().manual_seed(SEED)
    foot_contacts = []
    other_contacts = []
    for robot in range(len(sources)):
        state_of(env, robot).qpos[1, 3:7] = 0, 1, 0, 0  # on its back, so that other links touch too
    for _ in range(8):
        for _ in range(5):
            env.step(torch.randn(len(env.graph.action_node), 2, generator=generator))
        for env_id, task in enumerate(env.state.env_tasks):
            robot, sim = divmod(env_id, 2)
            body = task.body
            state = state_of(env, robot)
            model = mujoco_batch(env, robot).get_model(sim)
            points, forces = by_loop(model, state, sim)
            feet, others = who_touches(body, state.feet.position[sim], points)
            assert state.feet.contact[sim].tolist() == feet.tolist()
            assert state.feet.other_contacts[sim].tolist() == others.tolist()
            expected = forces[[leg.foot for leg in body.legs]]
            assert state.feet.force[sim] == pytest.approx(expected, rel=1e-3, abs=1e-2)
            # The same, among the padded rows of all the robots.
            padded_feet = env.state.feet.contact[env_id]
            assert padded_feet.nonzero()[:, 0].tolist() == np.flatnonzero(feet).tolist()
            padded_others = env.state.feet.other_contacts[env_id]
            assert padded_others.nonzero()[:, 0].tolist() == np.flatnonzero(others).tolist()
            foot_contacts.extend(feet)
            other_contacts.extend(others)
    assert any(foot_contacts) and not all(foot_contacts)
    if DEMO in sources:  # a generated robot may collide with its feet alone
        assert any(other_contacts)
