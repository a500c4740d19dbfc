"""An exported file holds all that a robot with torque motors needs."""

import json
from pathlib import Path

import mujoco
import numpy as np
import pytest
from disguise import PLAIN, disguised
from support import DEMO, random_state

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.training.exporting.export import _servos
from gnnpolicy_runtime import Driver
from gnnpolicy_runtime.simulation import measure

HARD = {"task.terrain.kind": "stairs", "task.payload": 0.25, "task.latency": 0.01}
GAINS = {"body.servo.kp": 9.0, "body.servo.kd": 0.17}
STIFFER_KNEES = {"body.servo.kp": {"*": 9.0, "*knee*": 10.0}}
BRIEF = {"learner.sims": 2, "learner.horizon": 2, "learner.lr": 1e-6, "threads": 1}
ARM = """<mujoco><compiler angle="radian"/><default><geom size=".05" pos=".1 0 0"/></default>
<worldbody><body><joint name="a" axis="0 1 0" range="-.3 .5" damping="2"/><geom/>
<body pos=".2 0 0"><joint name="b" damping=".1"/><geom/></body></body></worldbody><actuator>
<position name="second" joint="b" kp="7" kv=".4" ctrlrange="-1 2" forcerange="-3 3"/>
<position name="first" joint="a" kp="50" ctrlrange="-6 6"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A run that was trained in all that a robot does not take along, and its file."""
    folder, config = tmp_path_factory.mktemp("servos"), HARD | GAINS | STIFFER_KNEES | BRIEF
    run = gnnpolicy.train(
        DEMO, init="locomotion", preset="hardware", steps=1, config=config, out=folder / "run"
    )
    return run, gnnpolicy.export(run, out=folder / "walk.onnx")


def makers_robot():
    """Return the URDF as MuJoCo itself reads it, free on a floor, and with no actuators."""
    spec = mujoco.MjSpec.from_string(
        Path(DEMO)
        .read_text()
        .replace("</robot>", '<mujoco><compiler fusestatic="false"/></mujoco></robot>')
    )
    spec.body("trunk").add_freejoint()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    spec.option.timestep = 0.001
    return spec.compile()


def test_the_file_matches_the_controller_on_a_body_without_terrain_or_payload(exported):
    run, file = exported
    driver, controller, goal = Driver(file), run.policy.bind(), (0.3, 0.0, -0.5)
    about, imu = driver.about, {"root_quat", "root_gyro"}
    assert driver.inputs.keys() == imu | {"joint_pos", "joint_vel", "goal", "state"}
    model = mujoco.MjSpec.from_file(str(file.with_name(about["body_file"]))).compile()
    for one in (model, controller.model):
        assert one.nhfield == 0 and one.ngeom == gnnpolicy.load_body(DEMO).model.ngeom
        assert one.body_mass.sum() == pytest.approx(makers_robot().body_mass.sum())
    data = mujoco.MjData(model)
    controller.reset(data)
    for _ in range(60):
        data.ctrl[:] = driver.act(measure(model, data, about) | {"goal": goal})
        assert data.ctrl == pytest.approx(controller.act(data, goal=goal), abs=1e-4)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))


def test_a_plain_pd_loop_walks_the_makers_file(exported):
    driver, model = Driver(exported[1]), makers_robot()
    about, data = driver.about, mujoco.MjData(model)
    servos = about["servos"]
    assert servos["kp"] == [9.0, 9.0, 10.0] * 4 and servos["kd"] == pytest.approx([0.17] * 12)
    assert (servos["torque"], servos["speed"]) == ([4, 4, 5] * 4, [20, 20, 16] * 4)
    assert servos["joint_damping"] == pytest.approx([0.02] * 12)
    limits = [model.joint(name).range for name in servos["joint"]]
    assert np.c_[servos["low"], servos["high"]] == pytest.approx(np.array(limits))

    measured, driven = (
        np.array([model.joint(name).dofadr[0] for name in names])
        for names in (about["joints"], servos["joint"])
    )
    data.qpos[2], data.qpos[measured + 1] = 0.22, about["home"]["joint_pos"]
    for step in range(4000):
        if step % round(about["dt"] / 0.001) == 0:
            joints = {"joint_pos": data.qpos[measured + 1], "joint_vel": data.qvel[measured]}
            imu = {"root_quat": data.qpos[3:7], "root_gyro": data.qvel[3:6]}
            targets = driver.act(joints | imu | {"goal": (0.4, 0, 0)})
        position, speed = data.qpos[driven + 1], data.qvel[driven]
        data.qfrc_applied[driven] = driver.torques(targets, position, speed)
        mujoco.mj_step(model, data)
    assert data.qpos[:2] == pytest.approx([1.5, 0], abs=0.3) and data.qpos[3] > 0.97


def test_no_reading_takes_a_target_beyond_its_joints_limits(exported):
    driver, rng = Driver(exported[1]), np.random.default_rng(0)
    wild = [{k: rng.normal(0, 5, x.shape) for k, x in driver.inputs.items()} for _ in range(100)]
    targets, servos = np.array([*map(driver.act, wild)]), driver.about["servos"]
    below, above = targets - servos["low"], servos["high"] - targets
    assert min(below.min(), above.min()) == pytest.approx(0, abs=1e-6)


def test_nor_does_a_servo_whose_range_is_wider_than_its_joints():
    body = gnnpolicy.load_body(mujoco.MjSpec.from_string(ARM))
    ctrl = np.zeros((2, 2))
    body.write_ctrl(ctrl, np.array([[-1.0], [1.0]]))
    assert pytest.approx(np.array([[-1, 2], [-0.3, 0.5]])) == ctrl.T


def test_servos_are_listed_in_the_order_of_the_actuators():
    servos = _servos(gnnpolicy.load_body(mujoco.MjSpec.from_string(ARM)))["servos"]
    assert json.loads(json.dumps(servos, allow_nan=False)) == {
        "joint": ["b", "a"],
        "takes_speed": [False, False],
        "kp": [7, 50],
        "kd": pytest.approx([0.4, 2]),  # a servo without damping keeps it in the joint
        "joint_damping": pytest.approx([0.1, 0]),
        "torque": [3, None],
        "speed": [None, None],
        "low": [-1, -0.3],
        "high": [2, 0.5],
        "overshoot": [0, 0],
    }


@pytest.mark.parametrize("config", [{}, GAINS, {"body.servo.motors": True}])
@pytest.mark.parametrize("motors", [False, True])
def test_no_damping_hides_in_the_joint(config, motors):
    source = disguised(12, 0, **PLAIN | {"motors": True}).spec if motors else DEMO
    body = gnnpolicy.load_body(
        source, config=config | ({"body.servo.motors": True} if motors else {})
    )
    model, data, servos = body.model, random_state(body), _servos(body)["servos"]
    dofs = np.array([model.joint(name).dofadr[0] for name in servos["joint"]])
    data.qpos[:], error = body.home.data.qpos, np.linspace(-0.02, 0.02, model.nu)
    data.ctrl[:], speed = data.qpos[dofs + 1] + error, data.qvel[dofs].clip(-0.5, 0.5)
    data.qvel[dofs] = speed
    mujoco.mj_forward(model, data)
    own = (source.compile() if motors else makers_robot()).dof_damping[dofs]
    loop = servos["kp"] * error - servos["kd"] * speed
    felt = (data.qfrc_actuator + data.qfrc_damper)[dofs]
    assert felt == pytest.approx(loop - own * speed, abs=1e-4)


def test_a_limb_policy_is_not_exported_for_torque_motors():
    body = gnnpolicy.load_body(disguised(12, 0, **PLAIN | {"motors": True}).spec)
    with pytest.raises(Error, match=r"joint targets.*body\.servo\.motors"):
        gnnpolicy.export("locomotion", body, out="walk.onnx")
