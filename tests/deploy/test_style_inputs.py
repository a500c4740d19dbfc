"""A limb policy's style, heights and held joints, in `Controller` and in an exported file."""

import mujoco
import numpy as np
import onnx
import pytest
from support import DEMO

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.cli.main import main
from gnnpolicy.tasks.walking.style import style_ranges
from gnnpolicy_runtime import Driver
from gnnpolicy_runtime.names import OPTIONAL, SENSORS
from gnnpolicy_runtime.simulation import measure

GOAL = (0.4, 0.0, 0.2)
AHEAD = (0.4, 0.0, 0.0)
ARM = "shoulder"


@pytest.fixture(scope="module")
def policy():
    return gnnpolicy.load_run("locomotion").policy


def with_an_arm(actuator):
    """The demo quadruped with an arm of one joint, whose range is -1 to 1.2 rad."""
    spec = gnnpolicy.load_body(DEMO).source.copy()
    trunk = next(joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE).parent
    arm = trunk.add_body(pos=[0, 0, 0.08])
    degrees = np.degrees(1.0) if spec.compiler.degree else 1.0
    arm.add_joint(name=ARM, axis=[0, 1, 0], range=[-degrees, 1.2 * degrees], armature=0.01)
    arm.add_geom(size=[0.02, 0, 0], pos=[0, 0, 0.1], mass=0.1, contype=0, conaffinity=0)
    drives = spec.add_actuator(
        target=ARM, trntype=mujoco.mjtTrn.mjTRN_JOINT, gear=[2, 0, 0, 0, 0, 0]
    )
    if actuator == "servo":
        drives.set_to_position(kp=5, kv=0.1)
    else:
        drives.set_to_motor()
        drives.ctrlrange = [-3, 3]
    for key in list(spec.keys):
        spec.delete(key)
    return spec


def simulate(controller, seconds, **arguments):
    """Yield the data after each call of `act`."""
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    while data.time < seconds:
        data.ctrl[:] = controller.act(data, **arguments)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
        yield data


def test_a_style_changes_the_phases_the_frequency_and_the_height(policy):
    controller = policy.bind(DEMO)
    body = controller._task.body
    knees = controller.model.jnt_qposadr[[leg.joints[-1] for leg in body.legs]]
    sides = np.sign([leg.patch[0] @ body.home.frame[:, 1] for leg in body.legs])
    same_side = np.flatnonzero(sides == sides[0])[1]
    frequency = style_ranges(body)["frequency"][1]
    height = 0.7 * style_ranges(body)["height"][0]

    def walk(style):
        poses = [data.qpos.copy() for data in simulate(controller, 3, goal=AHEAD, style=style)]
        poses = np.array(poses)[round(1 / controller.dt) :]
        bends = np.abs(poses[:, knees])
        spectrum = np.abs(np.fft.rfft(bends[:, 0] - bends[:, 0].mean(), 4096))
        strides = np.fft.rfftfreq(4096, controller.dt)[spectrum.argmax()]
        return np.corrcoef(bends.T)[0, same_side], strides, poses[:, 2].mean()

    trot_likeness, _, trot_height = walk(None)
    likeness, strides, low_height = walk({"gait": "pace", "frequency": frequency, "height": height})
    assert trot_likeness < -0.3 and likeness > 0.5
    assert strides == pytest.approx(frequency, rel=0.05)
    assert low_height - trot_height == pytest.approx(height, rel=0.4)


def test_heights_count_from_the_world_and_none_is_blind(policy):
    controller = policy.bind(DEMO)
    data = mujoco.MjData(controller.model)
    floor = np.zeros(len(controller.scan_points))

    def first_controls(heights, raised=0.0):
        controller.reset(data)
        data.qpos[2] += raised
        return controller.act(data, goal=GOAL, heights=heights)

    assert controller.scan_points.shape == (20, 2)
    assert first_controls(floor + 3, raised=3) == pytest.approx(first_controls(floor), abs=1e-6)
    assert np.abs(first_controls(floor + 0.05) - first_controls(floor)).max() > 1e-3
    assert first_controls(None, raised=3) == pytest.approx(first_controls(None), abs=1e-6)


@pytest.mark.parametrize("actuator", ["servo", "motor"])
@pytest.mark.parametrize(("target", "reached"), [(0.7, 0.7), (-5.0, -1.0)])
def test_an_arm_goes_where_it_is_held_within_its_range(policy, actuator, target, reached):
    controller = policy.bind(with_an_arm(actuator).compile())
    assert (controller.dt == controller.model.opt.timestep) == (actuator == "motor")
    *_, data = simulate(controller, 0.8, held={ARM: target})
    assert data.joint(ARM).qpos[0] == pytest.approx(reached, abs=0.06)


def test_bad_arguments_are_refused_and_leave_the_memory_as_it_was(policy):
    controller = policy.bind(with_an_arm("servo"))
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    expected = controller.act(data, goal=GOAL)
    controller.reset(data)
    for arguments, message in [
        ({"style": "pace"}, "A style is a dict"),
        ({"style": {"gate": "pace"}}, "no 'gate'.*gait"),
        ({"style": {"gait": "gallop"}}, "no gait 'gallop'"),
        ({"style": {"frequency": 50}}, "frequency of .* strides a second"),
        ({"style": {"lift": float("nan")}}, "lift"),
        ({"style": {"lift": np.ones(2)}}, "lift"),
        ({"heights": [0, 0]}, "20 finite numbers"),
        ({"heights": [np.nan] * 20}, "20 finite numbers"),
        ({"held": np.zeros(2)}, "must be a dict"),
        ({"held": {controller.model.joint(1).name: 0}}, "outside its legs"),
        ({"held": {ARM: np.inf}}, f"target of {ARM}"),
    ]:
        with pytest.raises(Error, match=message):
            controller.act(data, goal=GOAL, **arguments)
    assert np.array_equal(controller.act(data, goal=GOAL), expected)


def test_a_joint_graph_takes_none_of_them(small_run):
    controller = small_run.policy.bind()
    data = mujoco.MjData(controller.model)
    for name, value in [("style", {"gait": "pace"}), ("heights", [0]), ("held", {"a": 0})]:
        with pytest.raises(Error, match="locomotion"):
            controller.act(data, **{name: value})
        with pytest.raises(Error, match="locomotion"):
            gnnpolicy.export(small_run, out="a.onnx", inputs=name)


def assert_agree(driver, controller, steps):
    """Take a step for each pair of arguments: the controller's, and the driver's."""
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    for arguments, inputs in steps(data):
        ctrl = driver.act(measure(model, data, driver.about) | {"goal": GOAL} | inputs)
        assert ctrl == pytest.approx(controller.act(data, goal=GOAL, **arguments), abs=1e-4)
        data.ctrl[:] = ctrl
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))


def test_a_plain_export_is_blind_and_keeps_the_style_of_its_settings(policy):
    words = ["export", "locomotion", DEMO, "--out", "a.onnx", "--task.style.gait", "bound"]
    assert main([*words, "--task.style.height", "-0.02"]) == 0
    driver = Driver("a.onnx")
    assert list(driver.inputs) == [*SENSORS[:4], "goal", "state"]
    assert "Atan" not in {node.op_type for node in onnx.load("a.onnx").graph.node}  # the heading
    style = {"gait": "bound", "height": -0.02}
    assert_agree(driver, policy.bind(DEMO), lambda _: [({"style": style}, {})] * 50)
    with pytest.raises(ValueError, match="--inputs style"):
        driver.update({"style": style})


@pytest.fixture(scope="module")
def full_export(policy, tmp_path_factory):
    out = tmp_path_factory.mktemp("inputs") / "a.onnx"
    return gnnpolicy.export(policy, with_an_arm("servo"), out=out, inputs=OPTIONAL)


def test_an_export_with_all_inputs_equals_the_controller(policy, full_export):
    driver = Driver(full_export)
    controller = policy.bind(with_an_arm("servo"))
    assert np.allclose(driver.about["scan_points"], controller.scan_points)
    assert driver.about["held"]["joint"] == [ARM]
    ranges = driver.about["style"]["ranges"][3]
    styles = [None, {"gait": "pace"}, {"gait": "walk"} | {key: ranges[key][0] for key in ranges}]
    rng = np.random.default_rng(0)

    def steps(data):
        for step in range(90):
            held = {ARM: rng.uniform(-2, 2)} if step % 4 else None
            arguments = {"style": styles[step // 30], "held": held}
            if step % 3:
                heights = rng.uniform(-0.02, 0.02, 20)
                from_root = heights - data.qpos[2]
                yield arguments | {"heights": heights}, arguments | {"heights": from_root}
            else:
                yield arguments, arguments

    assert_agree(driver, controller, steps)


def test_wild_optional_inputs_give_the_nearest_sound_ones(full_export):
    def first_controls(inputs):
        driver = Driver(full_export)
        return driver.act(driver.about["home"] | {"goal": GOAL, "heights": None} | inputs)

    gaps = {"style": [np.nan] * 4, "heights": [np.nan] + [0] * 19, "held": [np.nan]}
    assert np.array_equal(first_controls(gaps), first_controls({}))
    assert np.array_equal(
        first_controls({"style": [9, 0, 0, 0]}), first_controls({"style": {"gait": "walk"}})
    )
    for inputs in ({"style": {"gait": "gallop"}}, {"style": {"gate": 1}}, {"held": {"leg": 0}}):
        with pytest.raises(ValueError, match=r"no (gait )?'"):
            first_controls(inputs)


def test_an_unknown_input_and_sight_without_heights_are_refused(policy):
    with pytest.raises(Error, match=r"no optional input 'height'.*heights"):
        gnnpolicy.export(policy, DEMO, out="a.onnx", inputs=["height"])
    with pytest.raises(Error, match="Add --inputs heights"):
        gnnpolicy.export(policy, DEMO, out="a.onnx", config={"task.sighted": True})
