"""The exported C file compiles cleanly, and does what the ONNX file and `Controller` do."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import quoteattr

import mujoco
import numpy as np
import onnx
import pytest
from compiled import WARNINGS, CompiledRobot, build
from onnx.parser import parse_model
from onnx.reference import ReferenceEvaluator
from support import DEMO, PROJECT, SEED, random_policy

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.cli import flags
from gnnpolicy.training.exporting.body_file import check_replaceable, digest
from gnnpolicy.training.exporting.c import source
from gnnpolicy.training.exporting.c.graph import translate
from gnnpolicy.training.exporting.c.rewrites import rewrite
from gnnpolicy_runtime import Driver, read_recording
from gnnpolicy_runtime.simulation import SimulatedRobot

NAMES = ['a"); exit(1); /* é', "b */ ??/\n#error \\", "{{ 1 }}%s\t1"]
MANUAL = (PROJECT / "docs" / "guides" / "c.md").read_text(encoding="utf-8")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def export_both(policy, body, folder, **keywords):
    """Export as C, keep the ONNX model that it was made from, and return the compiled library."""

    def keeping(model):
        onnx.save(model, folder / "my robot é.onnx")
        return translate(model)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "translate", keeping)
        return build(gnnpolicy.export(policy, body, out=folder / "my robot é.c", **keywords), "-Og")


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    """The demo quadruped with awkward names for three joints, and every input that it can have."""
    spec = gnnpolicy.load_body(DEMO).source.copy()
    for actuator, name in zip(spec.actuators, NAMES, strict=False):
        spec.joint(actuator.target).name = name
        actuator.target = name
    policy = gnnpolicy.load_run("locomotion").policy
    folder = tmp_path_factory.mktemp("c")
    library = export_both(policy, spec, folder, inputs=["mode", "style", "heights"])
    return library, policy.bind(spec)


def assert_agree(library, commands, steps, spoil=lambda readings: readings):
    """Let ONNX drive, and compare C with it. Yield the robot and C's outputs at each step."""
    compiled = CompiledRobot(library)
    driver = Driver(library.with_suffix(".onnx"))
    robot = SimulatedRobot(library.with_suffix(".onnx"))
    for step in range(steps):
        readings = spoil(robot.read() | commands(step))
        ctrl = driver.act(readings, robot.time)
        compiled.update(readings)
        assert compiled.step() == driver.outputs["status"]
        for name, values in driver.outputs.items():
            member = compiled.outputs[name.removeprefix("actual_")]
            assert np.ravel(member) == pytest.approx(values, rel=1e-5, abs=1e-4), (step, name)
        yield robot, compiled.outputs
        robot.send(ctrl, driver.outputs.get("kp"), driver.outputs.get("kd"))


@needs_cc
def test_c_onnx_and_the_controller_agree_along_a_walk(walker):
    library, controller = walker
    goal = (0.4, 0.0, 0.2)
    controller.reset()
    for robot, outputs in assert_agree(library, lambda _: {"goal": goal, "mode": 2}, 150):
        expected = controller.act(robot.data, goal=goal, mode="walk")
        assert outputs["ctrl"] == pytest.approx(expected, abs=1e-4) and outputs["status"] == 0
    assert robot.data.qpos[0] > 0.4


def spoiler():
    rng = np.random.default_rng(SEED)

    def spoil(readings):
        for name, values in readings.items():
            readings[name] = np.array(values, float, ndmin=1)
            if name != "mode" and readings[name].size and rng.random() < 0.03:
                wild = rng.choice([np.nan, np.inf, -np.inf, 1e30, 50])
                readings[name][rng.integers(readings[name].size)] = wild
        return readings

    return spoil


@needs_cc
def test_they_agree_on_bad_samples_styles_scans_and_changes_of_mode(walker):
    def commands(step):
        heights = np.full(20, -0.2 if step % 3 else np.nan)
        mode = [1, 2, 2, 3, 0][step // 60]
        return {"goal": (0.3, 0, 0), "mode": mode, "style": [1, 0, 0.04, 0], "heights": heights}

    steps = assert_agree(walker[0], commands, 300, spoiler())
    assert {0, 1, 2, 16} <= {int(outputs["status"]) for _, outputs in steps}


@needs_cc
def test_a_joint_graph_with_memory_agrees_too(tmp_path):
    library = export_both(random_policy(memory=8, rounds=1), "snake-2", tmp_path)
    steps = assert_agree(library, lambda _: {}, 100, spoiler())
    statuses = [int(outputs["status"]) for _, outputs in steps]
    assert 0 < statuses.count(0) < 100


@needs_cc
def test_a_sensor_that_is_never_set_shows_in_the_status(walker):
    compiled = CompiledRobot(walker[0])
    home = compiled.about["home"]
    compiled.update({name: home[name] for name in home if name != "root_gyro"})
    assert compiled.step() == compiled.about["status"]["imu"]


@needs_cc
@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_cpp_includes_the_header_and_finds_the_names_as_text(walker):
    library = walker[0]
    Path("names.cpp").write_text(
        '#include "my robot é.h"\n'
        'extern "C" const char *name(int i) { return robot_joint_names[robot_servo_joint[i]]; }\n'
        "void reset(robot_memory *memory) { robot_reset(memory, nullptr); }\n",
        encoding="utf-8",
    )
    options = ["-std=c++11", *WARNINGS[1:], "-shared", "-fPIC", "-I", library.parent]
    subprocess.run(["c++", *options, "names.cpp", library, "-o", "names.so"], check=True)
    name = ctypes.CDLL(Path("names.so").resolve()).name
    name.restype = ctypes.c_char_p
    assert [name(place).decode() for place in range(3)] == NAMES


def run_the_manual(library, first_word):
    """Run the commands of the manual that begin so, on a copy of the exported files."""
    shutil.copytree(library.parent, ".", dirs_exist_ok=True)
    shutil.copytree(PROJECT / "examples", "examples")
    for suffix in (".c", ".h"):
        shutil.copy(library.with_suffix(suffix), f"robot{suffix}")
    script = re.search(f"```sh\n({first_word}.*?)```", MANUAL, re.DOTALL)[1]
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    command = ["bash", "-ec", script]
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@needs_cc
@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="there is no cross compiler")
def test_it_compiles_for_a_cortex_m7_without_a_warning(walker):
    run_the_manual(walker[0], "arm-none-eabi-gcc")
    assert 0.8e6 < Path("robot.o").stat().st_size < 1.1e6


@needs_cc
@pytest.mark.skipif(sys.platform != "linux", reason="the manual's command is for Linux")
def test_the_example_walks_and_its_recording_is_what_onnx_would_do(walker):
    ahead, aside, _ = map(float, run_the_manual(walker[0], "MUJOCO").split()[-3:])
    assert 1.4 < ahead < 2.1 and abs(aside) < 0.3
    recording = read_recording("walk.csv")
    driver = Driver(walker[0].with_suffix(".onnx"))
    assert recording.is_complete and recording.about == driver.about
    for step in range(len(recording)):
        inputs = recording.columns.keys() & driver.inputs.keys()
        ctrl = driver.act({name: recording[name][step] for name in inputs}, 0.0)
        assert ctrl == pytest.approx(recording["ctrl"][step], abs=1e-4)


@needs_cc
def test_the_manuals_loop_compiles_and_its_export_is_a_command(walker):
    shutil.copy(walker[0].with_suffix(".h"), "robot.h")
    Path("loop.c").write_text(re.search("```c\n(.*?)```", MANUAL, re.DOTALL)[1])
    subprocess.run(["cc", *WARNINGS, "-c", "loop.c"], check=True)
    assert flags.parse(re.search("^gnnpolicy (.*)", MANUAL, re.MULTILINE)[1].split())


@needs_cc
def test_it_rises_gently_in_pybullet_and_goes_limp_when_tipped_over(walker):
    pybullet = pytest.importorskip("pybullet", reason="the extra dev has it where it has a wheel")
    from bullet_robot import Hardware
    from c_bullet import Session

    urdf = Path(DEMO).read_text()
    for joint, name in zip(("roll", "pitch", "knee"), NAMES, strict=True):
        urdf = urdf.replace(f'"front_left_{joint}"', quoteattr(name))
    Path("robot.urdf").write_text(urdf, encoding="utf-8")
    pybullet.connect(pybullet.DIRECT)
    try:
        session = Session(walker[0], "robot.urdf", Hardware(latency=0.02), SEED)
        session.robot.stand(session.about["lying_pose"], [1, 0, 0, 0])
        session.motions(0.5, "limp")
        lying_height = session.robot.root()[0]
        risen = session.change_posture("stand")
        assert risen["fastest joint"] < 2 and risen["height"] > 2 * lying_height
        assert session.tip_over() < 0.1 and session.mode == "tripped"
    finally:
        pybullet.disconnect()


@needs_cc
def test_fast_math_is_refused(walker):
    command = ["cc", "-ffast-math", "-E", walker[0].with_suffix(".c"), "-o", "unused"]
    assert "without -ffast-math" in subprocess.run(command, capture_output=True, text=True).stderr


@needs_cc
@pytest.mark.skipif(not shutil.which("nm"), reason="there is no nm")
def test_it_needs_no_heap_and_shows_only_its_own_names(walker):
    lines = subprocess.check_output(["nm", "-g", walker[0]], text=True).splitlines()
    symbols = [line.split()[-2:] for line in lines]
    defined = {name.lstrip("_") for kind, name in symbols if kind in "TRDBS"}
    assert defined == {"robot_reset", "robot_step", "robot_record", "robot_recording_head"}
    assert not any("alloc" in name or "fopen" in name for _, name in symbols)


@needs_cc
def test_a_later_export_may_replace_the_body_of_an_earlier_one(walker):
    file = walker[0].with_suffix(".c")
    body_file = file.with_suffix(".body.mjz")
    assert mujoco.MjSpec.from_file(str(body_file)).joint(NAMES[0])
    check_replaceable(body_file, "another body's digest", file)
    Path("edited.mjz").write_text("an edit")
    with pytest.raises(Error, match="would replace"):
        check_replaceable(Path("edited.mjz"), digest(body_file), file)


@pytest.mark.parametrize("name", ["robot.c", "robot.h"])
def test_the_users_own_source_is_not_replaced(name):
    Path(name).write_text("int main(void);")
    with pytest.raises(Error, match=f"would replace {name}"):
        gnnpolicy.export("locomotion", DEMO, out="robot.c")
    assert [file.read_text() for file in Path().iterdir()] == ["int main(void);"]


@pytest.mark.parametrize("name", ['a".c', "a\nb.c", "a??-.c", "a.C"])
def test_a_name_that_c_cannot_include_is_refused(name):
    with pytest.raises(Error, match="name"):
        gnnpolicy.export("locomotion", DEMO, out=name)


@pytest.mark.parametrize("equation", ["ijns,njk->kins", "ij,jk->ik", "in,nk->nki", "ij,j->i"])
def test_an_einsum_and_a_reversed_slice_are_rewritten_to_the_same_numbers(equation):
    rng = np.random.default_rng(SEED)
    sizes = {"i": 2, "j": 3, "k": 4, "n": 5, "s": 1}
    shapes = [[sizes[axis] for axis in axes] for axes in equation.replace("->", ",").split(",")]
    model = parse_model(f"""<ir_version: 10, opset_import: ["" : 20]>
        g (float{shapes[0]} a, float{shapes[1]} b) => (float{shapes[2]} c)
        <int64[1] last = {{-1}}, int64[1] far = {{-99}}, float{shapes[0]} flipped>
        {{ flipped = Slice(a, last, far, last, last)
           c = Einsum<equation = "{equation}">(flipped, b) }}
    """)
    rewrite(model.graph)
    assert not {"Slice", "Einsum"} & {node.op_type for node in model.graph.node}
    left, right = (rng.normal(size=shape).astype(np.float32) for shape in shapes[:2])
    [result] = ReferenceEvaluator(model).run(None, {"a": left, "b": right})
    assert result == pytest.approx(np.einsum(equation, left[..., ::-1], right), abs=1e-5)


def test_what_the_generator_lacks_is_refused(monkeypatch):
    text = '<ir_version: 10, opset_import: ["" : 20, "mine" : 1]> g (float[2] a) => (float[2] b)'
    with pytest.raises(Error, match=r"cannot be written as C.*as \.onnx"):
        translate(parse_model(text + "{ b = mine.Odd(a) }"))
    monkeypatch.setitem(sys.modules, "emx_onnx_cgen", None)
    with pytest.raises(Error, match=r"gnnpolicy\[onnx\]"):
        gnnpolicy.export("locomotion", DEMO, out="robot.c")
