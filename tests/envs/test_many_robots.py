"""Robots of different sizes share one environment, and the padding between them leaks nothing."""

import numpy as np
import pytest
import torch
from support import DEMO, SEED, case, forward, mujoco_batch, simulator, state_of, task_for

import gnnpolicy
from gnnpolicy.envs import checkpointing
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.training import defaults

LEG_TERMS = ["air_time", "clearance", "slip", "impact", "stand_still"]
JOINT_TERMS = ["torque", "acceleration", "joint_limits", "contacts", "posture"]
JOINT_WEIGHTS = {f"task.{name}_weight": 1.0 for name in JOINT_TERMS}
ALL_WEIGHTS = JOINT_WEIGHTS | {f"task.{name}_weight": 1.0 for name in LEG_TERMS}
PATTERN = {"network.kind": "pattern"}
# Noise and shoves are drawn for all robots together, so a lone robot would get others.
LIMBS = {"network.kind": "limbs", "task.random.noise": 0.0, "task.random.shove": 0.0}
LEGGED = ["robot-1", "robot-2", "robot-0"]  # with two, six and four legs
SIMS = 2


def settings_of(given):
    return defaults.complete(given, {}, {})


def terms_of(env, robot):
    """Return one robot's weighted terms that are not 0, each `[sims]`."""
    first = robot * env.sims
    for (_, part), terms in zip(env.state.by_task, env.reward.terms, strict=True):
        if part.rows.start <= first < part.rows.stop:
            rows = slice(first - part.rows.start, first - part.rows.start + env.sims)
            return {name: values[rows] for name, values in terms.items() if values[rows].any()}


def assert_each_steps_as_if_alone(tasks, config):
    together = env_for(tasks, config, SIMS, SEED)
    lone_envs = [env_for([task], config, SIMS, SEED + 1) for task in tasks]
    node_counts = together.graph.ptr.diff().tolist()
    generator = torch.Generator().manual_seed(SEED)
    for _ in range(12):
        for robot, alone in enumerate(lone_envs):
            checkpointing.load_robot_state(alone, 0, checkpointing.robot_state(together, robot))
            alone.observe()
        action = 0.5 * torch.randn(len(together.graph.action_node), SIMS, generator=generator)
        step = together.step(action, with_final=True)
        seen = step.observation if step.final_observation is None else step.final_observation
        for robot, alone in enumerate(lone_envs):
            expected = alone.step(action.split(together.state.action_counts)[robot], True)
            assert step.terminated[robot].tolist() == expected.terminated[0].tolist()
            assert step.reward[robot] == pytest.approx(expected.reward[0], abs=1e-4)
            torch.testing.assert_close(
                terms_of(together, robot), terms_of(alone, 0), atol=1e-4, rtol=1e-4
            )
            final = expected.final_observation
            torch.testing.assert_close(
                seen.split(node_counts)[robot],
                expected.observation if final is None else final,
                atol=1e-4,
                rtol=1e-4,
            )
        assert not any(episode.diverged for episode in step.episodes)


@pytest.mark.parametrize(
    ("sources", "task", "given"),
    [
        (LEGGED, "walk", ALL_WEIGHTS),
        (LEGGED, None, ALL_WEIGHTS | PATTERN),
        (LEGGED, None, PATTERN | {"task.terrain.kind": "mixed", "task.latency": 0.01}),
        (LEGGED, None, ALL_WEIGHTS | LIMBS),
        (LEGGED, "run", {"task.terrain.kind": "rough", "task.random.mass": 0.2}),
        ([case(3), "snake-3", DEMO, case(7)], "run", JOINT_WEIGHTS),
        ([case(2), "snake-3", case(1), "pendulum-2"], "balance", JOINT_WEIGHTS),
        ([case(2), "reacher-2", case(5)], "reach", {"sensors": "onboard"}),
        (["centipede-4", "centipede-8", "snake-5", "snake-3"], None, {}),
        (["pendulum-1", "pendulum-3", "reacher-4", "reacher-2"], None, {}),
        (["Ant-v5", "walker-horse", "Hopper-v5", "walker-ostrich"], None, {}),
    ],
)
def test_each_robot_gets_the_terms_and_the_observation_that_it_gets_alone(sources, task, given):
    config = settings_of(given)
    assert_each_steps_as_if_alone([task_for(source, task, config) for source in sources], config)


class Crouch(gnnpolicy.Task):
    def reward(self, state):
        state.memory[:, 0] += state.action.min(axis=1)
        return state.memory[:, 0] - state.height + state.qpos[:, -1]

    def ended(self, state):
        return state.steps >= 5


def last_leg(state):
    """Reads the ends of arrays, where any padding would be."""
    return state.feet.height[:, -1] + state.torque[:, -1] + state.last_action[:, -1]


def test_a_users_tasks_and_terms_run_beside_built_in_ones():
    config = settings_of({})
    choices = ["walk", "walk", Crouch, Crouch, "run"]
    sources = [*LEGGED, "robot-1", "robot-0"]
    tasks = [task_for(source, task) for source, task in zip(sources, choices, strict=True)]
    for task in tasks:
        task.user_rewards = {"last_leg": (0.5, last_leg)}
    assert_each_steps_as_if_alone(tasks, config)

    env = env_for(tasks, config, SIMS, SEED)
    action = torch.full((len(env.graph.action_node), SIMS), 0.25)
    for _ in range(2):
        env.step(action)
    for robot in range(len(tasks)):
        expected = 0.5 * last_leg(state_of(env, robot))
        assert terms_of(env, robot)["last_leg"].numpy() == pytest.approx(expected)
    state = state_of(env, 3)
    assert state.action.shape == (SIMS, len(tasks[3].body.actions))
    assert terms_of(env, 3)["task"].numpy() == pytest.approx(0.5 - state.height + state.qpos[:, -1])


SIBLINGS = PATTERN | {"task.random.siblings": 1.0, "task.terrain.kind": "mixed", "task.payload": 1}


@pytest.mark.parametrize("source", ["robot-0", "robot-1"])
def test_siblings_keep_their_payload_their_draws_and_their_terrain(source):
    config = settings_of(SIBLINGS | {"task.random.mass": 0.2, "task.random.friction": 0.3})
    env = simulator(source, config=config)
    siblings, randomization, _ = env.events
    first_numbers = siblings.numbers.copy()
    env.step(torch.zeros(len(env.graph.action_node), 3))
    env.reset(np.array([1]))
    assert (siblings.numbers != first_numbers).tolist() == [False, True, False]

    [task] = env.state.robot_tasks
    for sim, number in enumerate(siblings.numbers):
        plain = gnnpolicy.load_body(f"robot-{number}", config=config)
        body = env.state.env_tasks[sim].body
        model = mujoco_batch(env).get_model(sim)
        links = body.robot.bodies
        assert body.model.body_mass[links].sum() == pytest.approx(plain.mass + 1)
        factors = 1 + 0.2 * randomization.draws["mass"][sim]
        assert model.body_mass[links] == pytest.approx(factors * body.model.body_mass[links])
        factor = 1 + 0.3 * randomization.draws["friction"][sim]
        assert model.geom_friction[:, 0] == pytest.approx(factor * body.model.geom_friction[:, 0])
        # The ground's height is looked up in the first robot's scene.
        scenery = model.geom_bodyid == 0
        assert model.geom_pos[scenery] == pytest.approx(task.body.model.geom_pos[scenery])
        assert np.array_equal(model.hfield_data, task.body.model.hfield_data)
        assert model.opt.timestep == task.body.model.opt.timestep
        assert env.state.feet.height[sim].min().abs() < 0.15 * body.height


def test_each_sibling_steps_as_that_robot_does_alone():
    config = settings_of(SIBLINGS | ALL_WEIGHTS)
    env = simulator("robot-0", config=config)
    action = 0.3 * torch.randn(len(env.graph.action_node), 3)
    for _ in range(3):
        env.step(action)
    env.reset(np.array([0, 2]))
    stored = checkpointing.robot_state(env, 0)
    steps = [env.step(action) for _ in range(3)]

    lone_config = settings_of(SIBLINGS | ALL_WEIGHTS | {"task.random.siblings": 0})
    for sim, task in enumerate(env.state.env_tasks):
        alone = env_for([task], lone_config, 3, SEED)
        checkpointing.load_robot_state(alone, 0, stored)
        forward(alone)
        for step in steps:
            expected = alone.step(action)
            assert step.reward[0, sim] == pytest.approx(expected.reward[0, sim], abs=1e-4)
            assert torch.allclose(step.observation[:, sim], expected.observation[:, sim], atol=1e-4)
