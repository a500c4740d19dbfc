"""The limb policy: its gait, its kinematics, its symmetry, its memory, and what it has learned."""

import copy

import mujoco
import numpy as np
import pytest
import torch
from support import DEMO, SEED, forward, simulator, state_of

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.limbs.terms import ACTOR_TERMS, column_names
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl.acting import collect
from gnnpolicy.robots.legs.leg_model import leg_model
from gnnpolicy.tasks.walking import gait
from gnnpolicy.tasks.walking.style import style_ranges
from gnnpolicy.training import defaults

TRAINING = defaults.complete({"network.kind": "limbs"}, {}, {})
PLAIN = {"network.kind": "limbs", "task.recipe": "agile", "body.servo.motors": True}
COLUMNS = column_names(ACTOR_TERMS)
BIPED = "robot-1"


@pytest.fixture(scope="module")
def shipped():
    return gnnpolicy.load_run("locomotion").policy


def term(observation, name):
    first = COLUMNS.index(f"{name}_0")
    return observation[..., first : first + ACTOR_TERMS[name].width].numpy()


def feet_of(body, qpos):
    data = mujoco.MjData(body.model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(body.model, data)
    rotations = data.xmat.reshape(-1, 3, 3)
    return np.array([data.xpos[leg.foot] + rotations[leg.foot] @ leg.point for leg in body.legs])


def drive(controller, seconds, goal, **keywords):
    """Return `qpos` after each control step of a plain MuJoCo loop."""
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    track = []
    while data.time < seconds:
        data.ctrl[:] = controller.act(data, goal=goal(data.time), **keywords)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
        track.append(data.qpos.copy())
    return np.array(track)


@pytest.mark.parametrize("swing", [0.24, 0.42, 0.57])
def test_a_foot_leaves_and_meets_the_ground_at_the_speed_of_the_ground(swing):
    phase = torch.linspace(0, 1, 20_001, dtype=torch.float64)
    swing = torch.tensor(swing, dtype=torch.float64)
    speed = (gait.foot_sweep(phase, swing).diff() / phase.diff()).numpy()
    landing = round(float(swing) * 20_000)
    ground_speed = -2 / (1 - float(swing))
    assert speed[[0, landing - 1, landing + 1, -1]] == pytest.approx(ground_speed, rel=0.01)
    raised = gait.foot_raise(phase, swing)
    assert raised[landing // 2] == pytest.approx(1)
    assert raised[landing:].max() < 1e-6


@pytest.mark.parametrize("name", ["robot-0", BIPED, "robot-2"])
def test_a_leg_sees_its_foot_where_mujoco_puts_it(name):
    env = simulator(name, sims=1, config=PLAIN)
    state = state_of(env)
    body = state.body
    home = body.home.data.qpos
    turns = np.random.default_rng(SEED).uniform(-0.2, 0.2, len(home) - 7)
    state.qpos[0] = home + np.r_[np.zeros(7), turns]
    forward(env)
    moved = (feet_of(body, state.qpos[0]) - feet_of(body, home)) / body.leg_length
    moved[:, 1] *= leg_model(body).side
    assert np.abs(moved).max() > 0.05
    assert term(env.observe(), "foot")[:, 0, :3] == pytest.approx(moved, abs=0.015)


def test_the_steps_of_a_rollout_replay_at_once_with_the_same_means(shipped):
    env = simulator("robot-0", BIPED, sims=3, config=PLAIN | {"task.length": 5})
    rollout = collect(env, shipped.actor, 12, torch.Generator().manual_seed(SEED))
    restarted = rollout.restarted.transpose(0, 1)
    assert restarted.any()
    blank = torch.zeros_like(rollout.last_hidden_state)
    replayed, _ = shipped.actor.unroll(rollout.observation.clone(), env.graph, blank, restarted)
    assert torch.allclose(replayed.mean, rollout.behaviour.mean, atol=1e-4)


def test_swapping_left_and_right_legs_swaps_their_actions(shipped):
    env = simulator(BIPED, sims=2, config=PLAIN)
    observation = torch.randn(env.observe().shape, generator=torch.Generator().manual_seed(SEED))
    means = [shipped.actor(seen, env.graph)[0].mean for seen in (observation, observation.flip(0))]
    left, right = means[0].chunk(2)
    assert torch.allclose(torch.cat([right, left]), means[1], atol=1e-4)
    assert not torch.allclose(left, right, atol=0.01)


def test_the_network_keeps_a_biped_up_and_the_open_loop_gait_alone_does_not(shipped):
    body = gnnpolicy.load_body(BIPED)
    zeroed = copy.deepcopy(shipped)
    for parameter in zeroed.actor.output.parameters():
        parameter.data.zero_()

    def walk_then_stop(time):
        return (0.3 * body.pace * (time < 4), 0, 0)

    track = drive(shipped.bind(BIPED), 7, walk_then_stop)
    assert track[:, 2].min() > 0.8 * track[0, 2]
    assert track[-1, 0] == pytest.approx(4 * 0.3 * body.pace, rel=0.3)
    assert np.ptp(track[-20:, 0]) < 0.05 * body.height
    assert drive(zeroed.bind(BIPED), 7, walk_then_stop)[:, 2].min() < 0.5 * track[0, 2]


@pytest.mark.parametrize(
    ("name", "rear_left", "front_right"), [("trot", -1, -1), ("pace", 1, -1), ("bound", -1, 1)]
)
def test_a_quadruped_steps_in_the_gait_and_at_the_frequency_asked(
    shipped, name, rear_left, front_right
):
    body = gnnpolicy.load_body(DEMO, config=shipped.config)
    controller = shipped.bind(DEMO)
    frequency = np.mean(style_ranges(body)["frequency"]) + 0.2
    style = {"gait": name, "frequency": frequency}
    track = drive(controller, 4, lambda _: (0.2 * body.pace, 0, 0), style=style)
    heights = np.array([feet_of(body, qpos)[:, 2] for qpos in track[len(track) // 4 :]])
    ahead, left, _ = feet_of(body, body.home.data.qpos).T
    heights = heights[:, np.argsort(2 * (ahead < 0) + (left < 0))]
    together = np.corrcoef(heights.T)[0]
    assert together[1] * front_right > 0.15
    assert together[2] * rear_left > 0.15
    spectrum = np.abs(np.fft.rfft(heights[:, 0] - heights[:, 0].mean(), 4096))
    measured = np.fft.rfftfreq(4096, controller.dt)[spectrum.argmax()]
    assert measured == pytest.approx(frequency, rel=0.05)


@pytest.mark.parametrize(
    ("body", "config", "words"),
    [
        (DEMO, {"task.style.frequency": 30}, "strides a second"),
        (DEMO, {"task.style.lift": 5}, "can be asked for a lift"),
        (BIPED, {"task.style.gait": "pace"}, "for four legs"),
    ],
)
def test_a_style_that_the_robot_cannot_do_is_refused(shipped, body, config, words):
    with pytest.raises(Error, match=words):
        gnnpolicy.evaluate(shipped, body, config=config)


def test_another_kind_of_policy_refuses_a_style():
    with pytest.raises(Error, match="takes no style"):
        gnnpolicy.evaluate("centipede", config={"task.sighted": True})


def test_a_fresh_policy_is_the_open_loop_gait():
    actor, _ = make_networks(TRAINING.network, ModelSpec(), SEED)
    env = simulator("robot-0", sims=2, config=TRAINING)
    assert not actor(env.observe(), env.graph)[0].mean.any()
