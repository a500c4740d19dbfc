"""The viewer: its geometry, its simulation, and its page in a real browser."""

import copy
import json
import logging
import re
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import mujoco
import numpy as np
import psutil
import pytest
import torch
from imageio.v3 import imread
from promised import pins
from support import DEMO, QUICK, SEED, case, from_xml, random_policy, task_for

from gnnpolicy import Error, load_run, play, train
from gnnpolicy.cli.main import main
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.output import write_atomically
from gnnpolicy.robots.scene.floor import posed
from gnnpolicy.runs import best
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.viz.viewer import surfaces
from gnnpolicy.viz.viewer.following import Follower
from gnnpolicy.viz.viewer.player import Player
from gnnpolicy.viz.viewer.scene import colour, visible_geoms

SHAPES = """<mujoco>
<asset>
  <mesh name="m" vertex="0 0 0  .3 0 0  0 .2 0  0 0 .4"/>
  <hfield name="h" nrow="3" ncol="4" size=".4 .3 .2 .1" elevation="0 9 1 4  7 0 8 2  3 6 0 5"/>
</asset>
<worldbody><geom {} pos=".1 .2 .3" euler="10 20 30"/></worldbody>
</mujoco>"""
ARM = """<mujoco><asset><material name="red" rgba="1 0 0 1"/></asset><worldbody>
<geom type="plane" size="1 1 1" group="3" pos="0 0 -1"/><geom size=".1" pos="3 0 0" rgba="1 1 1 0"/>
<body><joint name="a"/><geom type="capsule" size=".02" fromto="0 0 0 .3 0 0" group="3"/>
<body pos=".3 0 0" euler="0 0 90"><joint name="b"/>
<geom type="capsule" size=".02" fromto="0 0 0 .3 0 0" group="{}" material="red"/></body></body>
</worldbody><actuator><motor joint="a"/><motor joint="b"/></actuator></mujoco>"""
CHROMIUM = """--disable-gpu --enable-unsafe-swiftshader --disable-quic --no-first-run --disable-sync
--disable-background-networking --disable-component-update"""


def first_hit(surface, start, direction):
    """Return how far a ray goes before it meets a triangle's outer side."""
    a, b, c = surface.vertices[surface.faces].swapaxes(0, 1)
    facing = np.cross(b - a, c - a) @ direction < -1e-12
    sides = np.stack([b - a, c - a, np.broadcast_to(-direction, a.shape)], axis=2)[facing]
    u, v, distance = np.linalg.solve(sides, (start - a)[facing, :, None])[..., 0].T
    return distance[(u >= 0) & (v >= 0) & (u + v <= 1)].min()


@pytest.mark.parametrize(
    "kind", ["sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh", "hfield"]
)
def test_a_surface_is_where_mujocos_rays_find_it(kind):
    shape = {"mesh": 'mesh="m"', "hfield": 'hfield="h"'}.get(kind, 'size=".2 .3 .25"')
    model = mujoco.MjModel.from_xml_string(SHAPES.format(f'type="{kind}" {shape}'))
    data, rng = posed(model, []), np.random.default_rng(SEED)
    surface, rotation = surfaces.surface(model, 0), data.geom_xmat[0].reshape(3, 3)
    twice = surfaces.joined([surface._replace(vertices=surface.vertices + 50), surface])
    for _ in range(30):
        direction = rng.normal(size=3)
        direction /= np.linalg.norm(direction)
        start = data.geom_xpos[0] - 2 * direction
        if kind == "hfield":
            direction = -rotation[:, 2]
            start = data.geom_xpos[0] + rotation @ [*rng.uniform(-0.3, 0.3, 2), 1]
        wanted = mujoco.mj_ray(model, data, start, direction, None, 1, -1, None)
        within = 1e-6 if kind in ("box", "mesh", "hfield") else 0.008
        assert first_hit(twice, start, direction) == pytest.approx(wanted, abs=within)


def test_a_thinned_height_field_keeps_its_extent(monkeypatch):
    model = mujoco.MjModel.from_xml_string(SHAPES.format('type="hfield" hfield="h"'))
    whole = surfaces.surface(model, 0).vertices
    monkeypatch.setattr(surfaces, "MOST_HEIGHTS", 4)
    assert np.allclose(surfaces.surface(model, 0).vertices, whole[[0, 2, 3, 8, 10, 11]])


def test_hidden_geoms_are_drawn_only_if_the_robot_has_no_other():
    assert visible_geoms(from_xml(ARM.format(3))).tolist() == [0, 2, 3]
    body = from_xml(ARM.format(2))
    assert visible_geoms(body).tolist() == [0, 3] and colour(body.model, 3) == (1, 0, 0, 1)


def test_a_textured_geom_has_its_textures_mean_colour():
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><asset><texture name="t" type="2d" builtin="checker" rgb1="1 0 0" rgb2="0 0 0"
        width="8" height="8"/><material name="m" texture="t"/></asset>
        <worldbody><geom size="1" material="m"/></worldbody></mujoco>"""
    )
    assert colour(model, 0) == pytest.approx((0.5, 0, 0, 1))


def test_each_stair_is_drawn_in_another_colour_than_the_next():
    body = task_for(DEMO, "walk", {"task.terrain.kind": "stairs"}).body
    model, shown = body.model, visible_geoms(body)
    boxes = shown[(model.geom_bodyid[shown] == 0) & (model.geom_size[shown, 0] > 0)]
    hardest = boxes[model.geom_pos[boxes, 0] == model.geom_pos[boxes, 0].max()]
    colours = [colour(model, geom) for geom in hardest[model.geom_size[hardest, 2].argsort()]]
    assert len(colours) == 5 and all(below != above for below, above in pairwise(colours))


@pytest.fixture(scope="module")
def walker():
    policy = load_run("locomotion").policy
    policy.config = nominal(policy.config)
    return policy, policy.task_on(DEMO)


def test_a_steered_robot_goes_where_it_is_told_for_longer_than_an_episode(walker):
    policy, task = walker
    task = copy.copy(task)
    task.length, task.command_seconds = 20, 0.5
    player = Player(policy, task, SEED)
    player.asked[:] = asked = 0.25 * task.body.pace, 0, 0.4
    places = []
    for _ in range(2):
        assert not any(player.step() for _ in range(round(1.5 / task.dt)))
        places.append((player.state.root_position[0, :2], player.state.heading[0]))
    (start, before), (end, after) = places
    assert player.measured == pytest.approx(asked, abs=0.12)
    assert player.measured[0] == pytest.approx(np.linalg.norm(end - start) / 1.5, rel=0.1)
    assert player.measured[2] == pytest.approx((after - before) / 1.5, rel=0.2)

    speeds = player.state.qvel[0].copy()
    player.shove(20, np.pi / 2)
    change = player.state.qvel[0] - speeds
    assert np.allclose(change[:3], [-20 * np.sin(after), 20 * np.cos(after), 0])
    assert np.allclose(change[3:], 0)
    assert any(player.step() for _ in range(100)) and player.falls == 1
    assert not player.step() and player.state.up[0, 2] > 0.99
    assert np.allclose(player.state.goal[0], asked)


@pytest.mark.parametrize(
    ("body", "task", "steerable"),
    [
        (DEMO, "walk", ["Ahead", "Left", "Turn"]),
        (case(3), "walk", ["Ahead"]),
        (DEMO, "run", ["Heading"]),
        (case(3), "run", []),
        ("centipede-4", None, []),
    ],
)
def test_a_joint_graph_takes_the_commands_that_its_task_has(body, task, steerable):
    player = Player(random_policy(), task_for(body, task), SEED)
    assert [axis.name for axis in player.axes if axis.steerable] == steerable
    player.asked[:] = 0.1, 0, 0.5
    player.step()
    assert np.isfinite(player.measured).all()
    if steerable:
        assert player.state.goal[0].tolist() == ([0.5, 0, 0] if task == "run" else [0.1, 0, 0.5])


def test_an_arm_is_steered_by_its_target_and_shoved_at_its_tip():
    arm = task_for(from_xml(ARM.format(0)), config={"task.reset_noise": 0})
    player = Player(random_policy(), arm, SEED)
    assert [axis.steerable for axis in player.axes] == [True, True, False]
    assert player.measured == pytest.approx([0.3, 0.3, 0], abs=0.03)
    player.shove(0.5, np.pi / 2)
    model, state, tip = arm.body.model, player.state, arm.body.tip
    later = posed(model, state.qpos[0] + 1e-6 * state.qvel[0])
    moved = later.xpos[tip.body] + later.xmat[tip.body].reshape(3, 3) @ tip.offset - state.tip[0]
    assert moved / 1e-6 == pytest.approx([0, 0.5, 0], abs=1e-3)


@pytest.mark.parametrize("which", ["last", "best"])
def test_new_checkpoints_take_over_and_bad_ones_do_not(small_run, which, caplog):
    file = Path(shutil.copytree(small_run.path, "run"), "checkpoint.safetensors")
    run = load_run("run", checkpoint=which)
    actor = copy.deepcopy(run.policy.actor)
    follower = Follower(run, actor)
    follower.poll()
    assert follower.steps == small_run.metrics[-1]["steps"]
    train(out="run", resume=True, steps=follower.steps + 1)
    state = decode(file.read_bytes())
    halved = {key: tensor // 2 for key, tensor in state["actor"].items()}
    write_atomically(file, encode(state | {best.KEY: {"actor": halved, "steps": 7}}))
    wanted = (halved, 7) if which == "best" else (state["actor"], state["steps"])
    faults = {
        "": lambda: None,
        "is damaged": lambda: write_atomically(file, b"cut short"),
        "another run": lambda: (
            shutil.rmtree("run"),
            train("snake-3", steps=1, out="run", config=QUICK),
        ),
    }
    for message, fault in faults.items():
        fault()
        follower.poll()
        torch.testing.assert_close((dict(actor.state_dict()), follower.steps), wanted)
        assert message in caplog.text


def test_what_cannot_be_played_says_why(small_run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Error, match="--port"):
        play(small_run, port=taken.getsockname()[1])
    with pytest.raises(Error, match="port must be"):
        play(small_run, port=65536)
    with pytest.raises(Error, match="no effect"):
        play(small_run, config={"learner.lr": 1})
    with pytest.raises(Error, match="drives no robot"):
        play(train("CartPole-v1", steps=1, config={"learner.sims": 2, "learner.horizon": 2}))
    monkeypatch.setitem(sys.modules, "viser", None)
    with pytest.raises(Error, match=re.escape("gnnpolicy[play]")):
        play(small_run)


def test_without_a_browser_nothing_is_simulated_and_stdout_is_json_alone(small_run, capsys):
    assert main(["play", str(small_run.path), "--port", "0", "--seconds", "0.2", "--json"]) == 0
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert result["url"] in output.err and (result["seconds"], result["falls"]) == (0, 0)


def browse(url):
    """Use the page as a person would."""
    from playwright.sync_api import expect, sync_playwright

    port, asked = urlsplit(url).port, []
    listening = [x.laddr for x in psutil.Process().net_connections() if x.status == "LISTEN"]
    assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM.split()
        )
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.set_default_timeout(90_000)
        page.context.on("request", lambda request: asked.append(request.url))
        page.on("websocket", lambda connection: asked.append(connection.url))
        page.goto(f"{url}?fixedDpr=0.2")  # few pixels, since they are drawn in software
        expect(page.get_by_text("<b>é & co.urdf, task walk")).to_be_visible()
        assert not page.locator(".tabler-icon-share").count()

        ahead = page.get_by_role("row").filter(has_text="Ahead").get_by_role("cell")
        for key in "iiik":
            page.keyboard.press(key)
        expect(ahead.nth(1)).to_have_text("0.40")
        expect(ahead.nth(2)).to_have_text(re.compile(r"0\.[34]\d"))
        page.keyboard.press("h")
        expect(page.get_by_text("Paused")).to_be_visible()
        page.keyboard.down("s")  # the camera flies off
        page.wait_for_timeout(1500)
        page.keyboard.up("s")
        page.wait_for_timeout(1000)
        page.keyboard.press("v")
        page.wait_for_timeout(1500)
        pixels = imread(page.screenshot(clip={"x": 200, "y": 160, "width": 400, "height": 440}))
        red, _, blue = pixels[..., :3].T.astype(int)
        assert (red - blue > 60).any() and (blue - red > 60).any()  # the two arrows
        red, _, blue = imread(page.locator(".uplot").screenshot())[..., :3].T.astype(int)
        assert (blue - red > 100).any()  # the line of the speed ahead

        page.keyboard.press("Space")
        expect(ahead.nth(1)).to_have_text("0.00")
        page.get_by_role("slider").last.press("End")
        page.get_by_role("button", name="Left").click()  # which also ends the pause
        expect(page.get_by_text("Playing")).to_be_visible()
        page.keyboard.press("p")
        expect(page.get_by_text(re.compile("Falls: [1-9]"))).to_be_visible()

        page.set_viewport_size({"width": 390, "height": 800})
        status = page.get_by_text("task walk")
        expect(status).to_be_visible()
        page.wait_for_timeout(1000)
        assert status.bounding_box()["y"] > 300  # the panel leaves room for the robot above it
        signal.raise_signal(signal.SIGINT)
        expect(page.get_by_text("Stopped.")).to_be_visible()
        browser.close()
    assert {urlsplit(one.removeprefix("blob:")).netloc for one in asked} == {f"127.0.0.1:{port}"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_steers_and_shoves_in_a_browser(caplog, monkeypatch):
    def visit():
        for _ in range(1200):
            if found := re.search(r"http://\S+", caplog.text):
                try:
                    return browse(found[0])
                except BaseException:
                    signal.raise_signal(signal.SIGINT)
                    raise
            time.sleep(0.05)

    name = "<b>é & co.urdf" if sys.platform != "win32" else pytest.skip("no such file name")
    monkeypatch.setattr("gnnpolicy.viz.viewer.play._FRAME", 0.15)  # each is drawn in software
    pins.unpack()  # what a key adds follows from the range of this policy's commands
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as pool, caplog.at_level(logging.WARNING):
        visitor = pool.submit(visit)
        result = play("limbs-four", shutil.copy(DEMO, name), port=0)
    signal.signal(signal.SIGINT, handler)
    visitor.result()
    assert result["falls"] >= 1 and result["seconds"] > 1
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(result["url"]).port))
