"""Bad samples and wild goals never reach the motors, and a run goes from limp to limp."""

import itertools

import mujoco
import numpy as np
import pytest
import torch
from support import DEMO, SEED, pattern_run, random_policy

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.deploy.deployed import Deployed
from gnnpolicy.deploy.modes import next_mode
from gnnpolicy.deploy.status import ASKABLE, Mode, Status
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.walking.agile_commands import random_commands
from gnnpolicy_runtime import Driver
from gnnpolicy_runtime.simulation import measure

GOAL = (0.3, 0.0, 0.2)
ON_ITS_SIDE = [np.sqrt(0.5), np.sqrt(0.5), 0, 0]


@pytest.fixture(scope="module")
def policy():
    return gnnpolicy.load_run("locomotion").policy


@pytest.fixture(scope="module")
def controller(policy):
    return policy.bind(DEMO)


@pytest.fixture(scope="module")
def file(policy, tmp_path_factory):
    out = tmp_path_factory.mktemp("modes") / "modes.onnx"
    return gnnpolicy.export(policy, DEMO, out=out, inputs="mode")


class Robot:
    """The exported file, with MuJoCo's servos given the stiffness that each step asks for."""

    def __init__(self, file):
        self.driver = Driver(file)
        self.about = self.driver.about
        self.model = mujoco.MjSpec.from_file(str(file.with_name(self.about["body_file"]))).compile()
        self.data = mujoco.MjData(self.model)
        self.data.qpos[:] = self.about["mujoco"]["home"]["qpos"]
        self.fastest = 0.0

    def step(self, mode, **changes):
        sample = measure(self.model, self.data, self.about) | {"mode": mode, "goal": GOAL}
        self.data.ctrl[:] = self.driver.act(sample | changes, time=self.data.time)
        self.model.actuator_gainprm[:, 0] = self.driver.outputs["kp"]
        self.model.actuator_biasprm[:, 1] = -self.driver.outputs["kp"]
        for _ in range(round(self.about["dt"] / self.model.opt.timestep)):
            mujoco.mj_step(self.model, self.data)
            self.fastest = max(self.fastest, np.abs(self.data.qvel[6:]).max())
        return self.driver.mode

    def run(self, seconds, mode):
        """Return the modes that it goes through, none of them with a status."""
        modes = []
        for _ in range(round(seconds / self.about["dt"])):
            modes.append(self.step(mode))
            assert not self.driver.status
        return [mode for mode, _ in itertools.groupby(modes)]


def test_it_rises_gently_from_its_belly_walks_and_lies_down(file):
    robot = Robot(file)
    standing = robot.data.qpos[2]
    assert robot.run(3, "limp") == ["limp"] and robot.data.qpos[2] < standing / 2
    assert not robot.driver.outputs["kp"].any() and robot.driver.outputs["kd"].all()
    robot.fastest = 0.0
    assert robot.run(5, "stand") == ["rise", "stand"] and robot.fastest < 2
    assert robot.data.qpos[2] == pytest.approx(standing, rel=0.1)
    assert abs(robot.data.qpos[0]) < 0.1  # the goal counts only while it walks
    assert robot.run(2, "walk") == ["walk"] and robot.data.qpos[0] > 0.4
    assert robot.run(1.5, "lie") == ["stand"]
    robot.fastest = 0.0
    assert robot.run(4, "lie") == ["stand", "lie", "limp"] and robot.fastest < 2
    assert robot.data.qpos[2] < standing / 2


def test_a_fall_makes_it_limp_within_a_tenth_of_a_second_until_limp_is_asked_for(file):
    robot = Robot(file)
    robot.run(1, "walk")
    assert robot.step("walk", root_quat=ON_ITS_SIDE) == "walk"  # one sample may be wrong
    robot.run(0.1, "walk")
    steps = int(0.08 / robot.about["dt"])
    assert [robot.step("walk", root_quat=ON_ITS_SIDE) for _ in range(steps)][-1] == "tripped"
    assert {robot.step(mode) for mode in ("walk", "stand", "lie")} == {"tripped"}
    assert "fallen" in robot.driver.status and not robot.driver.outputs["kp"].any()
    assert {robot.step("limp") for _ in range(5)} == {"limp"} and not robot.driver.status
    assert robot.step("stand") == "rise"


@pytest.mark.parametrize(("quaternion", "cause"), [(ON_ITS_SIDE, "fallen"), ([0] * 4, "lost")])
def test_it_never_stiffens_on_its_side_or_without_its_imu(file, quaternion, cause):
    robot = Robot(file)
    for _ in range(10):
        robot.step("walk", root_quat=quaternion)
        assert not robot.driver.outputs["kp"].any()
    assert robot.driver.mode == "tripped" and cause in robot.driver.status


def test_each_bad_sample_holds_the_targets_and_a_run_of_them_makes_it_limp(file):
    robot = Robot(file)
    robot.run(1, "walk")
    sensors = {"joint_pos": "joints", "joint_vel": "joints", "root_quat": "imu", "root_gyro": "imu"}
    cases = [*itertools.product(sensors, (np.nan, np.inf, -1e6, 1e30))]
    for name, value in [*cases, ("joint_pos", "0"), ("root_quat", "0"), ("joint_pos", "jump")]:
        reading = measure(robot.model, robot.data, robot.about)[name].copy()
        if value == "0":
            reading[:] = 0
        else:
            reading[1] = reading[1] - 0.9 if value == "jump" else value
        before = robot.data.ctrl.copy()
        assert robot.step("walk", **{name: reading}) == "walk"
        assert robot.driver.status == [sensors[name]] and (robot.data.ctrl == before).all()
        robot.run(0.2, "walk")
    assert robot.data.qpos[0] > 0.5
    modes = [robot.step("walk", joint_pos=np.zeros(12)) for _ in range(8)]
    assert (modes.index("tripped") + 1) * robot.about["dt"] == pytest.approx(0.1, abs=0.01)
    assert robot.step("walk") == "tripped" and robot.driver.status == ["lost"]


def test_an_invalid_mode_keeps_the_last_and_an_invalid_goal_is_a_stop(file):
    robot = Robot(file)
    robot.run(1, "stand")
    session = robot.driver.session
    [at_a_stop] = session.run(["ctrl"], robot.driver.inputs)
    wrong = [{"mode": [value]} for value in (np.nan, 1.5, 4, -1)]
    for change in [*wrong, {"mode": [2], "goal": [np.nan, 0.3, 0]}]:
        inputs = {name: np.array(values, np.float32) for name, values in change.items()}
        ctrl, state = session.run(["ctrl", "next_state"], robot.driver.inputs | inputs)
        assert state[0] == Status.COMMAND and (ctrl == at_a_stop).all()


def test_no_input_and_no_state_gives_an_output_that_is_not_finite_or_beyond_a_limit(file):
    driver = Driver(file)
    servos = driver.about["servos"]
    rng = np.random.default_rng(SEED)
    inputs = driver.inputs | {"mode": np.array([2], np.float32)}
    for _ in range(1000):
        name = rng.choice(list(inputs))
        spoilt = inputs[name].copy()
        spoilt[rng.integers(min(len(spoilt), 80))] = rng.choice(
            [np.nan, np.inf, -3e38, 1e12, -7, 0]
        )
        ctrl, state, kp, kd = driver.session.run(None, inputs | {name: spoilt})
        assert np.isfinite([*state, *kp, *kd]).all()
        assert min(*(ctrl - servos["low"]), *(servos["high"] - ctrl)) > -1e-6
        inputs["state"] = state * (state[1] != Mode.TRIPPED)
    _, state, kp, _ = driver.session.run(None, inputs | {"state": state + np.nan})
    assert state[:2].tolist() == [Status.MEMORY, Mode.TRIPPED] and not kp.any()


def test_the_controller_and_the_file_agree_through_every_mode_and_fault(controller, file):
    robot = Robot(file)
    controller.reset()
    seen = set()
    plan = ["limp"] * 3 + ["stand"] * 45 + ["walk"] * 25 + ["limp", "stand", "lie", "lie"]
    for step, mode in enumerate(plan + ["stand"] * 8):
        spoilt = mujoco.MjData(robot.model)
        mujoco.mj_copyData(spoilt, robot.model, robot.data)
        if step in (10, 60) or step >= len(plan):
            spoilt.qpos[8] = np.nan if step == 10 else 1000
        ctrl = controller.act(spoilt, goal=GOAL, mode=mode)
        robot.step(mode, joint_pos=spoilt.qpos[7:])
        assert ctrl == pytest.approx(robot.data.ctrl, abs=1e-4)
        assert controller.kp == pytest.approx(robot.driver.outputs["kp"])
        assert (controller.mode, controller.status) == (robot.driver.mode, robot.driver.status)
        seen.add(controller.mode)
    assert seen == set(robot.about["modes"])


def test_a_goal_is_clamped_to_what_training_draws(controller, file):
    state = RobotState.of(controller._task)
    state.episodes.level[:] = 1
    drawn = random_commands(state, np.zeros(20_000, int), 0.3, np.random.default_rng(0)).numpy()
    low, high = controller.command_range
    assert np.array([drawn.min(axis=0), drawn.max(axis=0)]) == pytest.approx(
        controller.command_range, rel=0.02
    )
    limits = Driver(file).about["command_range"]
    assert (limits["low"], limits["high"]) == (low.tolist(), high.tolist())
    data = mujoco.MjData(controller.model)

    def first_step(goal):
        controller.reset(data)
        return controller.act(data, goal=goal).tolist(), controller.status

    assert not any(first_step(goal)[1] for goal in drawn[:30])
    for wild, nearest in [((0, 0, -30), (0, 0, low[2])), ((9, 9, 9), high * [1, 0.3, 0.3])]:
        assert first_step(wild) == (pytest.approx(first_step(nearest)[0]), ["command"])


def test_a_simulation_that_is_reset_is_no_jump(controller):
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    controller.act(data)
    for elapsed, status in [(controller.dt, ["joints"]), (-controller.dt, [])]:
        data.qpos[8] -= 0.6
        data.time += elapsed
        controller.act(data)
        assert controller.status == status


def test_a_pattern_policy_has_the_same_guards_and_modes():
    controller = gnnpolicy.load_run(pattern_run()).policy.bind()
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    for _ in range(45):
        data.ctrl[:] = controller.act(data, mode="stand")
        mujoco.mj_step(controller.model, data, round(controller.dt / controller.model.opt.timestep))
    data.qpos[3:7] = 0
    assert (controller.act(data) == data.ctrl).all()
    assert (controller.mode, controller.status) == ("stand", ["imu"])


def test_a_joint_graph_holds_its_torques_only_briefly_and_then_recovers():
    policy = random_policy()
    task = policy.task_on("Ant-v5")
    deployed = Deployed(policy.actor, task, policy.config).requires_grad_(False)
    good = {name: torch.tensor(values).float() for name, values in deployed.inputs.items()}
    first, state = deployed(*good.values())
    assert first.any()
    for name in good.keys() - {"goal", "state"}:
        ctrl, held = deployed(*(good | {"state": state, name: good[name] + np.nan}).values())
        assert torch.equal(ctrl, first) and held.isfinite().all() and 0 < held[0] < Status.MEMORY
    for _ in range(3):
        ctrl, state = deployed(*(good | {"state": state, "root_quat": torch.zeros(4)}).values())
    assert not ctrl.any() and state[0] == Status.IMU | Status.LOST
    ctrl, state = deployed(*(good | {"state": state}).values())
    assert torch.equal(ctrl, first) and state[0] == 0


def test_modes_that_cannot_be_had_are_refused(controller):
    with pytest.raises(Error, match=r"no mode 'walking'.*walk"):
        controller.act(mujoco.MjData(controller.model), mode="walking")
    for task, remedy in [("run", "train it to walk"), ("walk", "body.servo.motors")]:
        with pytest.raises(Error, match=remedy):
            gnnpolicy.export(random_policy(), "Ant-v5", out="a.onnx", task=task, inputs="mode")


def test_limp_is_always_granted_and_the_policy_is_reached_only_by_rising():
    for mode, asked, is_done, has_alarm in itertools.product(Mode, ASKABLE, (0, 1), (0, 1)):
        after = next_mode(mode, asked, is_done, has_alarm)
        if asked == Mode.LIMP or has_alarm or mode == Mode.TRIPPED:
            assert after == Mode.LIMP or (after == Mode.TRIPPED and asked != Mode.LIMP)
        if after in (Mode.STAND, Mode.WALK):
            assert mode in (Mode.STAND, Mode.WALK) or (mode == Mode.RISE and is_done)
