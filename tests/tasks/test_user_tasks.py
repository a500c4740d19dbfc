"""What the manual promises to a user's `Task`, and of the numpy state that it reads."""

import mujoco
import numpy as np
import pytest
from support import DEMO, case, mujoco_batch, simulator, state_of, step_robot

import gnnpolicy


class Idle(gnnpolicy.Task):
    def reward(self, state):
        return np.zeros(state.sims)


def test_the_state_has_each_array_of_the_manual_in_its_shape():
    env = simulator(DEMO, task=Idle)
    step_robot(env, np.full((3, 12), 0.5))
    step_robot(env, np.full((3, 12), 3.0))
    state = state_of(env)
    model = state.body.model
    names_by_shape = {
        (): "height heading action_rate steps time",
        (3,): "root_position velocity forward up ang_vel tip memory goal",
        (12,): "action last_action",
        (model.nv,): "torque qvel qfrc_inverse",
        (model.nbody, 3): "xpos subtree_linvel",
        (model.nsensordata,): "sensordata",
        (model.nsite, 3): "site_xpos",
    }
    for shape, names in names_by_shape.items():
        for name in names.split():
            assert getattr(state, name).shape == (3, *shape), name
    for name in ("height", "contact", "air_time", "landed_after", "landing_speed"):
        assert getattr(state.feet, name).shape == (3, 4), name
    for name in ("position", "velocity", "force"):
        assert getattr(state.feet, name).shape == (3, 4, 3), name
    assert state.feet.other_contacts.shape == (3, model.nbody)
    assert state.contact_forces().shape == (3, model.nbody, 6)
    assert state.action_rate.tolist() == [0.25] * 3 and state.steps.tolist() == [2] * 3


def test_the_default_reset_adds_its_noise_to_what_a_subclass_has_written():
    class Dropped(Idle):
        def reset(self, state, sims, rng):
            state.qpos[sims, 2] += 1
            super().reset(state, sims, rng)
            state.qvel[sims, 0] = 2
            state.memory[sims] = 7

    env = simulator(DEMO, case(1), task=Dropped)
    for robot in range(2):
        state = state_of(env, robot)
        assert state.qpos[:, 2] == pytest.approx(state.body.home.data.qpos[2] + 1)
        assert (state.qpos[:, 7:] != state.body.home.data.qpos[7:]).any(axis=1).all()
        assert (state.qvel[:, 0] == 2).all() and (state.memory == 7).all()


def test_an_ending_by_the_step_count_does_not_reject_the_next_start():
    resets = []

    class Brief(Idle):
        def ended(self, state):
            return state.steps >= 2

        def reset(self, state, sims, rng):
            resets.append(sims.tolist())

    env = simulator("snake-3", task=Brief)
    endings = [step_robot(env, np.zeros((3, 2))).terminated.all() for _ in range(2)]
    assert endings == [False, True] and resets == [[0, 1, 2]] * 2


def test_reward_is_called_once_for_each_step():
    class Counting(gnnpolicy.Task):
        def reward(self, state):
            state.memory[:, 0] += 1
            return state.memory[:, 0]

    env = simulator("snake-3", task=Counting, config={"task.length": 3})
    assert [step_robot(env, np.zeros((3, 2))).reward[0, 0] for _ in range(4)] == [1, 2, 3, 1]


def test_a_robots_own_sensors_are_read_beside_the_contacts():
    spec = gnnpolicy.load_body(DEMO).source
    spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_JOINTPOS,
        objtype=mujoco.mjtObj.mjOBJ_JOINT,
        objname=spec.joints[-1].name,
    )
    env = simulator(spec, task=Idle)
    for _ in range(5):
        step_robot(env, np.full((3, 12), 0.1))
    state = state_of(env)
    assert state.feet.contact.any() and mujoco_batch(env).get_model(0).nsensor == 1
    assert np.array_equal(state.sensordata, state.qpos[:, -1:])
