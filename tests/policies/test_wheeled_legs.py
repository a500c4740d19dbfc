"""Wheeled legs: how they are read, how they roll and step, and what that earns."""

from itertools import islice

import mujoco
import numpy as np
import pytest
import torch
from support import CASES, SEED, from_xml, lay_ground, put, simulator

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.policies.limbs.slots import used_slots
from gnnpolicy.policies.limbs.terms import ACTOR_TERMS, column_names
from gnnpolicy.rl.acting import act
from gnnpolicy.tasks.walking.leg_units import command_unit
from gnnpolicy.training import walking_trial
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy_runtime import Driver
from gnnpolicy_runtime.simulation import SimulatedRobot

QUADRUPED = CASES / "reported" / "wheeled_quadruped.urdf"
RADIUS = 0.07
PLAIN = {"network.kind": "limbs", "task.recipe": "agile", "body.servo.motors": True}
COLUMNS = column_names(ACTOR_TERMS)
WHEEL_SLOT = 6
HASTE_SLOT = 7
URGE_SLOT = 8


@pytest.fixture(scope="module")
def shipped():
    return with_settings(gnnpolicy.load_run("locomotion").policy, {}, has_bodies=True)


def mjcf(drive='motor ctrlrange="-8 8"', wheeled=4, knee="0 1 0"):
    """A quadruped whose right wheels turn about -y. The first `wheeled` legs have one."""
    legs = ""
    actuators = ""
    for leg, (x, y) in enumerate([(0.2, 1), (0.2, -1), (-0.2, 1), (-0.2, -1)]):
        axle = f'<joint name="wheel{leg}" axis="0 {y} 0" limited="false"/>' * (leg < wheeled)
        legs += f"""<body pos="{x} {0.14 * y} 0"><joint name="roll{leg}" axis="1 0 0"/>
          <joint name="hip{leg}" axis="0 1 0"/><geom fromto="0 0 0 0 0 -.2"/>
          <body pos="0 0 -.2"><joint name="knee{leg}" axis="{knee}"/><geom fromto="0 0 0 0 0 -.2"/>
          <body pos="0 0 -.2">{axle}<geom type="cylinder" size="{RADIUS} .015" zaxis="0 1 0"/>
          </body></body></body>"""
        for joint in ("roll", "hip", "knee"):
            actuators += f'<motor joint="{joint}{leg}" ctrlrange="-30 30"/>'
        actuators += f'<{drive} joint="wheel{leg}"/>' * (leg < wheeled)
    return f"""<mujoco><compiler angle="radian"/><option integrator="implicitfast"/><default>
      <joint range="-2.5 2.5" armature=".005"/><geom type="capsule" size=".015" conaffinity="0"/>
      </default><worldbody><geom type="plane" size="0 0 1" conaffinity="1"/>
      <body pos="0 0 1"><freejoint/><geom type="box" size=".22 .1 .04"/>{legs}</body>
      </worldbody><actuator>{actuators}</actuator></mujoco>"""


def drive(controller, goal, seconds=2.0):
    """Return the root's velocity at the end of a plain MuJoCo loop, and the last controls."""
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    while data.time < seconds:
        data.ctrl[:] = controller.act(data, goal=goal)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
    return data.qvel[:3], data.ctrl


def commanded(name, command, **config):
    """Return an environment whose robot keeps a command in its own units."""
    env = simulator(name, sims=1, config=PLAIN | {"task.reset_noise": 0.0} | config)
    task = env.state.robot_tasks[0]
    task.command_seconds = 0.0
    env.state._stacks.clear()
    put(env, command=np.multiply([command], command_unit(task)))
    return env


def action_in(env, slot, values):
    """Return an action that is 0 but for one slot of each leg."""
    is_used = used_slots(env.state.robot_tasks[0].body)
    by_slot = torch.zeros(is_used.shape)
    by_slot[:, slot] = values
    return by_slot[is_used][:, None]


def seen(env, name, column=0):
    return env.observe()[:, 0, COLUMNS.index(f"{name}_{column}")]


def costs(env):
    [terms] = env.reward.terms
    return {name: -float(value) for name, value in terms.items()}


def test_a_wheel_is_the_foot_of_its_leg():
    body = gnnpolicy.load_body(QUADRUPED)
    assert [len(leg.joints) for leg in body.legs] == [3] * 4 and len(body.actions) == 16
    assert list(body.wheel_radii.values()) == pytest.approx([RADIUS] * 4)
    assert body.height == pytest.approx(0.72 * 0.4 + RADIUS, rel=0.02)
    assert gnnpolicy.inspect(QUADRUPED)["legs"][0]["wheel"] == "front_left_wheel_joint"


def test_a_wheel_on_a_limb_that_cannot_bend_in_its_plane_is_on_no_leg():
    assert len(from_xml(mjcf()).legs) == 4
    assert not from_xml(mjcf(knee="0 0 1")).legs


def test_a_quadruped_rolls_ahead_and_steps_to_go_sideways_and_to_turn(shipped, monkeypatch):
    monkeypatch.setattr(walking_trial, "SECONDS", 4.0)
    task = shipped.task_on(QUADRUPED)
    asked = np.vstack([walking_trial.trial_commands(task.body)[2:4], [1.5 * task.body.pace, 0, 0]])
    left, turn, fast = rows = walking_trial.follow(shipped, task, asked)
    for row, axis in zip(rows, (1, 2, 0), strict=True):
        assert row["measured"][axis] == pytest.approx(row["asked"][axis], rel=0.3)
    assert min(left["clearance"], turn["clearance"]) > 0.05 and fast["clearance"] == 0
    assert fast["slip"] < 0.02 and fast["cost_of_transport"] < 0.2 * left["cost_of_transport"]


@pytest.mark.parametrize(
    ("wheel_drive", "is_compiled", "per_radian"),
    [
        ('motor ctrlrange="-8 8"', False, 1),
        ('motor ctrlrange="-4 4" gear="-2"', True, None),
        ('velocity kv=".1" gear="2" ctrlrange="-90 90"', False, 2),
    ],
)
def test_it_rolls_whatever_drives_its_wheels(shipped, wheel_drive, is_compiled, per_radian):
    spec = mujoco.MjSpec.from_string(mjcf(wheel_drive))
    velocity, ctrl = drive(shipped.bind(spec.compile() if is_compiled else spec), (0.7, 0, 0))
    assert velocity == pytest.approx([0.7, 0, 0], abs=0.1)
    if per_radian:
        assert ctrl[3::4] == pytest.approx(per_radian * 0.7 / RADIUS * np.array([1, -1] * 2), 0.15)


def test_a_robot_with_two_wheels_and_two_feet_walks(shipped):
    controller = shipped.bind(mujoco.MjSpec.from_string(mjcf(wheeled=2)))
    velocity, _ = drive(controller, (0.4, 0, 0))
    assert velocity[0] > 0.15


def test_what_cannot_drive_a_wheel_says_so(shipped):
    with pytest.raises(Error, match="drives the wheel 'wheel0'"):
        shipped.bind(mujoco.MjSpec.from_string(mjcf('position kp="5"')))
    with pytest.raises(Error, match="cannot drive the wheels"):
        simulator(QUADRUPED, config={"network.kind": "pattern"})


def test_the_export_rolls_and_says_which_controls_are_speeds(shipped):
    driver = Driver(gnnpolicy.export(shipped, QUADRUPED, out="roll.onnx"))
    servos = driver.about["servos"]
    assert servos["takes_speed"] == ["wheel" in name for name in servos["joint"]]
    driver.update({"goal": [1.0, 0, 0]})
    robot = SimulatedRobot("roll.onnx")
    while robot.time < 2.0:
        robot.send(driver.act(robot.read(), robot.time))
    position = robot.data.xpos[driver.about["mujoco"]["root"]]
    assert position[:2] == pytest.approx([1.75, 0], abs=0.15)


def test_a_rolling_wheel_costs_no_slip_and_a_locked_one_does():
    env = commanded(QUADRUPED, [1, 0, 0], **{"task.slip_weight": 1.0, "task.posture_weight": 1.0})
    for _ in range(80):
        env.step(action_in(env, WHEEL_SLOT, 0))
    assert seen(env, "wheel_speed").tolist() == pytest.approx([1] * 4, abs=0.03)
    assert max(costs(env)[name] for name in ("slip", "posture")) < 0.02
    for _ in range(3):
        env.step(action_in(env, WHEEL_SLOT, -3.3))
    assert costs(env)["slip"] > 0.2


def test_a_biped_falls_on_its_wheels_and_their_action_can_balance_it():
    def last_speed(gain):
        """Return None after a fall."""
        env = commanded("wheeled-1", [0.3, 0, 0])
        for _ in range(200):
            lean = -seen(env, "up")
            push = 12 * lean + 6 * seen(env, "gyro", 1) - 4.5 * seen(env, "wheel_error")
            if env.step(action_in(env, WHEEL_SLOT, gain * push)).terminated.any():
                return None
        return float(seen(env, "wheel_speed").mean())

    assert last_speed(gain=0) is None
    assert last_speed(gain=1) == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("haste", [-1.0, 1.0])
def test_haste_changes_the_rate_of_the_policys_clock_and_the_tasks_alike(haste):
    env = commanded("robot-0", [0.2, 0, 0])
    clocks = []
    for step in range(6):
        env.step(action_in(env, HASTE_SLOT, haste * (step >= 2)))
        clocks.append(float(env.history[0, 0, 0]))
        assert float(env.state.episodes.memory[0, 3]) == pytest.approx(clocks[-1], abs=1e-6)
    usual, *_, hasty = np.diff(clocks)
    assert hasty / usual == pytest.approx(np.exp(haste / 2), rel=1e-3)


def test_an_urge_makes_a_standing_robot_step_at_a_cost():
    env = commanded("robot-0", [0, 0, 0], **{"task.clearance_weight": 2.0})
    for urge in (-1.0, 1.0):
        for _ in range(25):
            env.step(action_in(env, URGE_SLOT, urge))
        assert float(seen(env, "gate")[0]) == pytest.approx(max(urge, 0), abs=0.05)
        assert costs(env)["steering"] == pytest.approx(max(urge, 0))


def on_ground(name, rise=0.0, slope=0j, **config):
    env = commanded(name, [0.3, 0, 0], **{"task.random.ground": 0.5} | config)
    lay_ground(env, rise, slope)
    return env


def test_wheels_roll_up_a_slope_and_are_lifted_over_a_step_in_sight(shipped):
    slope = on_ground(QUADRUPED, slope=0.15, **{"task.sighted": True})
    for _ in islice(act(slope, shipped.actor), 100):
        pass
    assert float(slope.state.ground_height) > 0.1 and float(seen(slope, "gate")[0]) < 0.2
    assert slope.state.feet.height.abs().max() < 0.01

    stairs = on_ground(QUADRUPED, rise=0.06, **{"task.sighted": True})
    gates = [float(seen(stairs, "gate")[0]) for _ in islice(act(stairs, shipped.actor), 150)]
    assert max(gates) > 0.6 and float(stairs.state.ground_height) > 0.1


@pytest.mark.parametrize("name", ["robot-0", "robot-1", "wheeled-0"])
def test_a_shin_meets_its_step_and_not_its_plane(name):
    body = on_ground(name).state.robot_tasks[0].body
    model = body.model
    shin = body.legs[0].shin
    bone = model.body_geomadr[shin]
    touched = []
    for ground in (0, 1):  # the first leg's plane, and its step
        data = mujoco.MjData(model)
        data.qpos[:] = body.home.data.qpos
        data.mocap_pos[ground] = body.home.data.geom_xpos[bone]
        mujoco.mj_forward(model, data)
        touched.append(bone in data.contact.geom)
    assert touched == [False, True]


def test_the_added_families_share_a_batch_and_train_beside_a_plain_robot():
    config = {"learner.sims": 14, "learner.horizon": 12, "task.random.siblings": 0.5}
    config |= {"task.length": 15, "threads": 1, "learner.keep_start": False, "seed": SEED}
    bodies = ["robot-0", "wheeled-0..1", "awkward-0..4"]
    run = gnnpolicy.train(bodies, init="locomotion", steps=300, config=config)
    start = gnnpolicy.load_run("locomotion").policy.actor.output.weight
    change = (run.policy.actor.output.weight - start).abs().amax(dim=1)
    assert change[[WHEEL_SLOT, HASTE_SLOT, URGE_SLOT]].min() > 0
