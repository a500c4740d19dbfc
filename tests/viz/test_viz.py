"""Plots and videos."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import imageio.v2 as imageio
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from support import DEMO, QUICK, case
from urdf import arm, write

from gnnpolicy import Error, plot_body, render, train
from gnnpolicy.cli.main import main
from gnnpolicy.robots.graph import NODE_TYPES
from gnnpolicy.viz.diagram import COLOURS


def has_colour(image, colour):
    return (np.abs(image[..., :3] / 255 - to_rgb(colour)).max(axis=-1) < 0.01).sum() > 20


def test_the_plot_shows_the_colour_of_each_node_type_that_the_body_has():
    assert main(["inspect", str(case(4)), "--plot", "new folder/graph.png"]) == 0
    image = imageio.imread("new folder/graph.png")
    shown = {kind for kind in NODE_TYPES if has_colour(image, COLOURS[kind])}
    assert shown == {"root", "hinge", "tendon", "site", "body"}


def test_names_stay_text_in_a_plot():
    Path("r.xml").write_text(case(1).read_text().replace("front_hip", r"$\bad{&lt;script&gt;--$"))
    tree = ElementTree.parse(plot_body("r.xml", out="graph.svg"))
    assert not [element for element in tree.iter() if element.tag.endswith("script")]


@pytest.fixture
def opengl(small_run):
    try:
        render(small_run, out="probe.gif", seconds=0.01)
    except Error as error:
        if os.getenv("CI") or "OpenGL" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize("name", ["-my clip é.mp4", "clip.GIF"])
def test_a_video_has_the_length_asked_and_shows_the_robot_moving(small_run, name):
    assert (
        main(["render", str(small_run.path), "centipede-6", f"--out={name}", "--seconds", "0.3"])
        == 0
    )
    frames = np.array(imageio.mimread(Path(name).absolute()), dtype=int)[..., :3]
    assert frames.shape == (6, 480, 640, 3)
    orange = frames[:, 120:360, 160:480, 0] - frames[:, 120:360, 160:480, 2] > 60
    assert np.all(orange.mean(axis=(1, 2)) > 0.03) and np.any(orange[0] != orange[-1])
    assert not list(Path().glob("partial*"))


@pytest.mark.usefixtures("opengl")
def test_a_reach_video_marks_its_target():
    run = train(write(arm()), steps=1, config=QUICK | {"task.length": 2})
    frames = np.array(imageio.mimread(render(run, out="a.gif", seconds=0.2)), dtype=int)
    assert np.count_nonzero(frames[..., 0] - frames[..., 2] > 50) > 200


def test_training_needs_no_opengl_and_a_failed_render_says_what_to_install():
    script = (
        "from gnnpolicy.cli.main import main\n"
        "assert main('train snake-3 --steps 1 --learner.sims 2 --out r'.split()) == 0\n"
        "raise SystemExit(main('render r --out r.gif'.split()))"
    )
    environment = os.environ | {"MUJOCO_GL": "missing"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 2 and "libosmesa6" in done.stderr and "MUJOCO_GL" in done.stderr
    assert "Traceback" not in done.stderr and not Path("r.gif").exists()


def test_a_wrong_format_or_a_missing_extra_is_named(small_run, monkeypatch):
    with pytest.raises(Error, match=r"\.mp4 or \.gif"):
        render(small_run, out="clip.avi")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(Error, match=r"\[viz\]"):
        plot_body("snake-3", out="graph.png")


def test_a_video_takes_settings_as_eval_does(small_run, monkeypatch):
    filmed = []

    @contextmanager
    def camera(body):
        filmed.append(body)
        yield lambda *_: np.zeros((16, 16, 3), np.uint8)

    monkeypatch.setattr("gnnpolicy.viz.video.following_camera", camera)
    render(small_run, DEMO, out="a.gif", seconds=0.05, config={"body.servo.kp": 25})
    assert set(filmed[0].model.actuator_gainprm[:, 0]) == {25}
    with pytest.raises(Error, match="name the file"):
        render(small_run, out="a.gif", config={"body.servo.kp": 25})
