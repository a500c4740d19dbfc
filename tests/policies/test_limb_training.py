"""Training a limb policy: its ground, its curriculum, its reward, and that it learns."""

from itertools import islice
from unittest.mock import patch

import mujoco
import numpy as np
import pytest
import torch
from support import DEMO, SEED, lay_ground, same_weights, simulator, state_of, unclocked

import gnnpolicy
from gnnpolicy.envs.events.pushes import Pushes
from gnnpolicy.envs.events.siblings import Siblings
from gnnpolicy.rl.acting import act
from gnnpolicy.training import defaults

TRAINING = defaults.complete({"network.kind": "limbs"}, {}, {})
PLAIN = {"network.kind": "limbs", "task.recipe": "agile", "body.servo.motors": True}
SMALL = {"network.kind": "limbs", "network.width": 32, "network.rounds": 1, "network.memory": 8}
SMALL |= {"network.baseline_width": 32, "network.hidden": 32, "threads": 1, "seed": SEED}
BRIEF = {"learner.sims": 4, "learner.horizon": 12, "task.length": 15, "threads": 1}


def stand(env, steps):
    for _ in range(steps):
        step = env.step(torch.zeros(sum(env.state.action_counts), env.sims))
    return step


def on_one_ground(rise=0.0, slope=0j):
    """Return the demo robot, asked to walk toward stairs or on a slope."""
    config = PLAIN | {"task.random.ground": 0.5, "task.commands.vx": (0.4, 0.4)}
    config |= {"task.commands.vy": (0, 0), "task.commands.yaw_rate": (0, 0), "task.min_up": 0.5}
    env = simulator(DEMO, sims=1, config=config)
    return env, lay_ground(env, rise, slope)


@pytest.mark.parametrize("terrain", [{"rise": 0.015}, {"rise": 0, "slope": 0.06 - 0.04j}])
def test_the_feet_touch_the_ground_underfoot_where_its_formula_has_it(terrain):
    env, _ = on_one_ground(**terrain)
    body = state_of(env).body
    data = mujoco.MjData(body.model)
    errors = []
    for _ in islice(act(env, gnnpolicy.load_run("locomotion").policy.actor), 0, 300, 5):
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(data, name)[:] = env.simulation.batches[0].array(name)[0]
        mujoco.mj_forward(body.model, data)
        points = data.contact.pos[np.abs(data.contact.frame[:, 2]) > 0.99]
        formula = env.state.ground_under(torch.tensor(points)[None])[0].numpy()
        errors += np.abs(points[:, 2] - formula).tolist()
    assert float(env.state.ground_height) > 0.025
    assert len(errors) > 50
    assert np.quantile(errors, 0.9) < 0.005


def test_the_level_rises_after_a_whole_episode_and_sinks_after_a_fall():
    config = PLAIN | {"task.random.curriculum": True, "task.random.first_level": 0.5}
    env = simulator(DEMO, sims=2, config=config | {"task.length": 3})
    state_of(env).qpos[0, 3:7] = [0, 1, 0, 0]
    stand(env, 3)
    assert env.state.episodes.level.tolist() == pytest.approx([0.4, 0.6])


def test_a_fall_after_a_shove_lowers_only_the_level_of_shoves():
    config = PLAIN | {"task.random.curriculum": True, "task.random.first_level": 0.5}
    env = simulator(DEMO, sims=3, config=config | {"task.length": 3, "task.random.shove": 1e-6})
    [pushes] = [event for event in env.events if isinstance(event, Pushes)]
    pushes.seconds_since[0] = 0.5
    state_of(env).qpos[:2, 3:7] = [0, 1, 0, 0]
    stand(env, 3)
    assert env.state.episodes.push_level.tolist() == pytest.approx([0.4, 0.5, 0.6])
    assert env.state.episodes.level.tolist() == pytest.approx([0.5, 0.4, 0.6])


def test_the_stairs_get_lower_for_a_robot_that_stays_before_them():
    config = PLAIN | {"task.random.curriculum": True, "task.random.first_level": 0.5}
    env = simulator(DEMO, sims=2, config=config | {"task.length": 3})
    env.state.episodes.on_stairs.fill_(True)
    env.state.episodes.command.copy_(torch.tensor([[0.5, 0, 0], [0, 0, 0]]))
    stand(env, 3)
    assert env.state.episodes.stair_level.tolist() == pytest.approx([0.4, 0.6])


def test_robots_with_siblings_take_no_turns():
    config = SMALL | BRIEF | {"task.random.siblings": 0.01, "learner.bodies": 1}
    with patch.object(Siblings, "__init__", autospec=True, side_effect=Siblings.__init__) as made:
        run = gnnpolicy.train(["robot-0", "robot-1"], steps=200, config=config)
    assert len(run.metrics) > 2
    assert [len(call.args[1].robot_tasks) for call in made.call_args_list] == [2]


def test_the_reward_is_an_exponential_of_its_logged_costs():
    env = simulator(DEMO, "robot-1", sims=4, config=TRAINING)
    step = stand(env, 4)
    [terms] = env.reward.terms
    costs = -sum(terms.values()).numpy()
    assert (costs > 0).all()
    assert step.reward.ravel() == pytest.approx(4 * np.exp(-costs / 4) * ~step.terminated.ravel())


def test_arms_move_in_training_and_legs_do_not_with_them():
    name = next(
        name
        for name in (f"robot-{number}" for number in range(12))
        if len((body := gnnpolicy.load_body(name)).actions) > 6 * len(body.legs)
    )
    env = simulator(name, sims=16, config=PLAIN | {"task.random.arms": 1.0})
    [arms] = env.events
    controls = torch.zeros(16, len(body.actions), dtype=torch.float64)
    for _ in range(200):
        moved = arms.before_step(controls, env.rng).abs().amax(dim=0).numpy()
    leg_joints = [joint for leg in body.legs for joint in leg.joints]
    in_legs = np.isin([body.nodes[action.node].joint for action in body.actions], leg_joints)
    assert not moved[in_legs].any()
    assert moved[~in_legs].max() > 0.3


def test_a_stopped_run_resumes_as_if_it_had_not_stopped():
    keywords = {"steps": 200, "config": SMALL | BRIEF | {"task.random.first_level": 1}}
    bodies = ["robot-0", "robot-1"]
    whole = gnnpolicy.train(bodies, out="whole", **keywords)
    gnnpolicy.train(bodies, out="parts", callback=lambda *_: False, **keywords)
    resumed = gnnpolicy.train(bodies, out="parts", resume=True, **keywords)
    assert same_weights(whole, resumed)
    assert unclocked(whole.metrics) == unclocked(resumed.metrics)


def test_fine_tuning_that_ruins_the_policy_ends_with_the_first_weights():
    ruinous = BRIEF | {"learner.lr": 0.3, "learner.kl": "off", "task.length": 40}
    keywords = {"init": "locomotion", "steps": 200, "config": ruinous, "out": "run"}
    gnnpolicy.train(DEMO, callback=lambda *_: False, **keywords)
    run = gnnpolicy.train(DEMO, resume=True, **keywords)
    assert run.metrics[-1]["final/trained"] < 0.9 * run.metrics[-1]["final/start"]
    assert same_weights(gnnpolicy.load_run("run"), gnnpolicy.load_run("locomotion"))


def test_a_limb_policy_learns_from_nothing_to_crouch_for_a_term_of_the_users():
    standing = gnnpolicy.load_body(DEMO).height

    def crouch(state):
        return -100 * np.abs(state.height / standing - 0.8)

    config = SMALL | {"learner.sims": 64, "learner.horizon": 12, "learner.minibatch": 192}
    config |= {"learner.lr": 5e-3, "learner.value_lr": 5e-3, "learner.kl_target": 0.1}
    config |= {"learner.gamma": 0.8, "task.random.ground": 0}
    controller = gnnpolicy.train(DEMO, rewards=crouch, steps=16_000, config=config).policy.bind()
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    start_height = data.qpos[2]
    while data.time < 2:
        data.ctrl[:] = controller.act(data)
        mujoco.mj_step(controller.model, data, round(controller.dt / controller.model.opt.timestep))
    # Untrained, it sinks by 0.02.
    assert 0.07 < (start_height - data.qpos[2]) / standing < 0.3


def test_a_falling_kl_target_lowers_the_learning_rate():
    config = SMALL | BRIEF | {"learner.kl_target": 100.0}
    steady = gnnpolicy.train(DEMO, steps=300, config=config)
    assert steady.metrics[-1]["lr"] == steady.config.learner.lr
    config |= {"learner.kl_target": steady.metrics[-1]["kl"] / 2, "learner.kl_halving": 1}
    falling = gnnpolicy.train(DEMO, steps=600, config=config)
    assert falling.metrics[-1]["lr"] < 0.5 * steady.config.learner.lr
