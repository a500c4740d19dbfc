"""The runtime's wiring, deadlines and recordings, on a small ONNX file whose answers are known."""

import ast
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model
from support import PROJECT

from gnnpolicy_runtime import Driver, read_recording

RUNTIME = PROJECT / "runtime"
# The motors are the wheel's and the hip's, in that order. Each control is its joint's position
# plus the goal, and the state counts the steps.
GRAPH = """<ir_version: 10, opset_import: ["" : 20]>
toy (float[3] joint_pos, float[3] joint_vel, float[4] root_quat, float[1] goal, float[1] mode,
     float[3] state) => (float[2] ctrl, float[3] next_state, float[2] kp, float[2] kd)
<int64[2] motors = {2, 0}, int64[1] last = {2}, float[1] status = {6}, float[1] step = {1}>
{
    positions = Gather(joint_pos, motors)
    ctrl = Add(positions, goal)
    count = Gather(state, last)
    next_count = Add(count, step)
    next_state = Concat<axis = 0>(status, mode, next_count)
    kp = Constant<value = float[2] {0, 20}>()
    kd = Constant<value = float[2] {1, 2}>()
}"""
SENSORS = {"joint_pos": [0.1, 0.2, 0.3], "joint_vel": [1, 2, 3], "root_quat": [1, 0, 0, 0]}
ABOUT = {
    "dt": 0.02,
    "joints": ["hip", "spring", "wheel"],
    "actuators": ["roll", "lift"],
    "wheels": [2],
    "home": SENSORS | {"goal": [0], "mode": [0]},
    "status": {"joints": 1, "imu": 2, "other_input": 4},
    "modes": {"limp": 0, "stand": 1, "walk": 2, "lie": 3, "rise": 4},
    "servos": {
        "joint": ["wheel", "hip"],
        "kp": [0, 50],
        "kd": [3, 5],
        "torque": [None, 9],
        "takes_speed": [True, False],
    },
}
FILE = "toy.onnx"


@pytest.fixture(autouse=True)
def toy_file(in_scratch_folder):
    model = parse_model(GRAPH)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in ABOUT.items()})
    onnx.save(model, FILE)


def test_order_signs_and_zeros_apply_both_ways_and_a_speed_has_no_zero():
    wiring = {"signs": {"hip": -1, "wheel": -1}, "zeros": {"hip": 0.5, "wheel": 0.25}}
    with Driver(FILE, joints=["spring", "hip", "wheel"], record="a.csv", **wiring) as driver:
        ctrl = driver.act(SENSORS | {"goal": 1, "joint_torque": [4, 5, 6]})
    recording = read_recording("a.csv")
    assert recording["joint_pos"][0] == pytest.approx([0.3, 0.1, -0.05])
    assert recording["joint_vel"][0].tolist() == [-2, 1, -3]
    assert recording["joint_torque"][0].tolist() == [-5, 4, -6]
    assert recording["ctrl"][0] == pytest.approx([0.95, 1.3])
    assert recording.header["wiring"]["zeros"] == wiring["zeros"] and recording.about == ABOUT
    assert driver.motors == ["hip", "wheel"] and ctrl == pytest.approx([-0.8, -0.95])
    assert driver.outputs["kp"].tolist() == [20, 0]
    assert driver.torques([0.3, 50], [0.1, 7], [1, 10]) == pytest.approx([2, 40])
    assert driver.torques([3, 0], [0, 0], [0, np.nan]).tolist() == [9, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"joints": ["hip", "spring", "wheels"]}, "joints has 'wheels'.*Its joints are 'hip'"),
        ({"joints": ["hip", "wheel", "hip"]}, "each joint once: see 'hip', 'spring'"),
        ({"signs": {"knee": -1}}, "signs has 'knee'"),
        ({"signs": {"hip": 0}}, "1 or -1"),
        ({"zeros": {"hip": np.nan}}, "finite"),
        ({"record": FILE}, "Cannot record to toy.onnx: File exists"),
    ],
)
def test_a_mistake_in_the_wiring_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Driver(FILE, **arguments)


def test_another_file_is_refused():
    onnx.save(parse_model(GRAPH), "bare.onnx")
    Path("text.onnx").write_text("not a model")
    for name, message in {"bare": "lacks", "text": "Cannot open", "none": "No such"}.items():
        with pytest.raises(ValueError, match=message):
            Driver(f"{name}.onnx")


def test_modes_and_status_go_by_name_and_a_refused_step_changes_nothing():
    driver = Driver(FILE)
    assert (driver.mode, driver.status) == ("limp", [])
    driver.act(SENSORS | {"mode": "lie", "imu_quat_xyzw": [0.6, 0, 0, 0.8]})
    assert (driver.mode, driver.status) == ("lie", ["imu", "other_input"])
    assert driver.inputs["root_quat"] == pytest.approx([0.8, 0.6, 0, 0])
    for mistake in ({"mode": "rise"}, {"joint_vel": "fast"}, {"joint_torque": [1]}):
        with pytest.raises(ValueError, match=next(iter(mistake))):
            driver.act({"goal": 5} | SENSORS | mistake)
    assert driver.inputs["goal"] == 0 and driver.inputs["state"].tolist() == [6, 3, 1]
    driver.reset()
    assert not driver.inputs["state"].any() and driver.mode == "limp"


def test_a_late_step_is_counted_logged_and_recorded(caplog):
    times = 7 + np.cumsum([0, 0.02, 0.029, 0.031, 0.02, 0.1, 0.04])
    with Driver(FILE, record="a.csv") as driver:
        for seconds in times:
            driver.act(SENSORS, seconds)
    recording = read_recording("a.csv")
    assert recording["late"].ravel().tolist() == [0, 0, 0, 1, 0, 1, 1]
    assert recording["time"].ravel() == pytest.approx(times - 7)
    assert (driver.missed, driver.late, len(caplog.records)) == (3, True, 2)


def test_waiting_keeps_the_period_and_does_not_hurry_after_a_stall(monkeypatch):
    clock = [0.0]
    for name in ("time.perf_counter", "gnnpolicy_runtime.driver.perf_counter"):
        monkeypatch.setattr(name, lambda: clock[-1])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock[-1] + seconds + 0.001))
    driver = Driver(FILE)
    starts = []
    for work in (0.005, 0.015, 0.1, 0.005, 0):
        driver.wait()
        starts.append(clock[-1])
        driver.act(SENSORS)
        clock.append(clock[-1] + work)
    assert np.diff(starts) == pytest.approx([0.02, 0.02, 0.101, 0.02]) and driver.missed == 1


@pytest.mark.filterwarnings("error")
def test_a_recording_keeps_bad_samples_and_opens_however_it_is_cut():
    with Driver(FILE, record="a.csv") as driver:
        for angle in (0.5, np.nan, -np.inf, 1e300):
            driver.act(SENSORS | {"joint_pos": [0, 0, angle]})
    recording = read_recording("a.csv")
    assert recording.is_complete
    np.testing.assert_equal(recording["joint_pos"][:, 2], [0.5, np.nan, -np.inf, 1e300])
    whole = Path("a.csv").read_bytes()
    head = len(b"".join(whole.splitlines(keepends=True)[:2]))
    for length in range(head, len(whole), 7):
        for hole in (b"", bytes(64) + whole[length + 64 :]):  # a power cut can leave zeros
            Path("cut.csv").write_bytes(whole[:length] + hole)
            cut = read_recording("cut.csv")
            assert len(cut) == whole[head:length].count(b"\n")
            assert cut.is_complete == (whole[:length].endswith(b"\n") and not hole)
            np.testing.assert_equal(cut["ctrl"], recording["ctrl"][: len(cut)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a recording"),
        ("#" + "[" * 10**5, "not a recording"),
        ('# {"format": "gnnpolicy recording", "version": 1, "about": 3}\n', "not a recording"),
        ('# {"format": "gnnpolicy recording", "version": 2}\ntime\n', "version 2"),
        ('# {"format": "gnnpolicy recording", "version": 1}\ntime,ct', "no steps"),
    ],
    ids=range(5),
)
def test_what_is_no_recording_is_refused(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_recording("a.csv")


def test_a_full_disk_ends_the_recording_and_not_the_run(monkeypatch, caplog):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    driver = Driver(FILE, record="a.csv")
    driver.act(SENSORS)
    driver.close()
    assert "No space left" in caplog.text
    assert driver.act(SENSORS) == pytest.approx([0.3, 0.1])


@pytest.mark.parametrize("ending", ["1 / 0", "kill_once_written()"])
def test_a_crash_loses_no_step(ending):
    script = f"""import os, time, gnnpolicy_runtime
def kill_once_written():
    while open("a.csv").read().count("\\n") < 52:
        time.sleep(0.01)
    os.kill(os.getpid(), {signal.SIGTERM.value})
driver = gnnpolicy_runtime.Driver("{FILE}", record="a.csv")
for step in range(50):
    driver.act({SENSORS}, step / 50)
{ending}"""
    environment = os.environ | {"PYTHONPATH": str(RUNTIME)}
    assert subprocess.run([sys.executable, "-c", script], env=environment, timeout=60).returncode
    assert len(read_recording("a.csv")) == 50


def test_it_imports_only_what_its_distribution_requires():
    alone, whole = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (RUNTIME, PROJECT)
    )
    assert alone["version"] == whole["version"]
    allowed = {requirement.partition(">")[0] for requirement in alone["dependencies"]}
    assert allowed == {"numpy", "onnxruntime"}
    for file in (RUNTIME / "gnnpolicy_runtime").glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 10))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [node.names[0].name for node in nodes if isinstance(node, ast.Import)]
        packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
        optional = {"mujoco"} if file.name == "simulation.py" else set()
        assert packages <= allowed | optional | {"gnnpolicy_runtime"}
