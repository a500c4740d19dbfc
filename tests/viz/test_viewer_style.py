"""A limb policy's style and sight, in the viewer and in a video."""

import numpy as np
import pytest
from support import DEMO, SEED, random_policy, task_for

from gnnpolicy import load_run
from gnnpolicy.config import settings
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.robots.scene.surface import SKY, Surface
from gnnpolicy.tasks.walking.style import style_ranges
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.viz import video
from gnnpolicy.viz.viewer.panel import Panel
from gnnpolicy.viz.viewer.player import Player
from gnnpolicy.viz.viewer.scene import Scene
from gnnpolicy.viz.viewer.serving import serving

STYLED = {"task.style.gait": "pace", "task.style.height": -0.02, "task.sighted": True}
STYLED_ROW = [1, 0, 0, -0.02, 0]


def locomotion_on(body, config):
    policy = with_settings(load_run("locomotion").policy, settings.read(config), True)
    return policy, policy.task_on(body)


@pytest.fixture
def server():
    with serving(0) as (server, _):
        yield server


def controls_of(server):
    """The inputs of the page, by the first word of their labels."""
    handles = server.gui._gui_input_handle_from_uuid.values()
    return {handle.label.split()[0].strip(","): handle for handle in handles if handle.label}


def test_a_video_keeps_the_style_through_its_tour_and_a_reset(monkeypatch):
    envs = []

    def recorded_env(*arguments):
        envs.append(env_for(*arguments))
        return envs[-1]

    monkeypatch.setattr(video, "env_for", recorded_env)
    policy, task = locomotion_on(DEMO, STYLED)
    for frame, _ in enumerate(video.poses(policy, task, 16, 1, SEED, randomised=True)):
        if frame == 8:
            envs[0].restart()
        episodes = envs[0].state.episodes
        assert episodes.style[0].tolist() == STYLED_ROW and episodes.sighted[0]


def test_the_controls_begin_as_set_stay_in_range_and_outlast_a_restart(server):
    player = Player(*locomotion_on(DEMO, STYLED), SEED)
    panel = Panel(server.gui, player)
    controls = controls_of(server)
    episodes = player._env.state.episodes

    def style_in_force():
        panel.obey()
        player.restart()
        player.step()
        return episodes.style[0].tolist()

    assert style_in_force() == STYLED_ROW and episodes.sighted[0]
    assert controls["Lift"].label == "Lift, m (auto)" and controls["Height"].label == "Height, m"

    controls["Frequency"].value = 1e9
    controls["Lift"].value = float("nan")
    controls["Sees"].value = False
    ranges = style_ranges(player.body, 1)
    _, frequency, lift, _, _ = style_in_force()
    assert frequency == pytest.approx(ranges["frequency"][1], rel=0.01) and not episodes.sighted[0]
    assert ranges["lift"][0] <= lift <= ranges["lift"][1]

    controls["Gait"].value = "walk"
    assert style_in_force()[:2] == [3, style_ranges(player.body, 3)["frequency"][1]]
    panel._style.reset()
    assert style_in_force() == [0] * 5 and controls["Height"].label == "Height, m (auto)"


def test_a_biped_has_no_gaits(server):
    Panel(server.gui, Player(*locomotion_on("robot-17", {}), SEED))
    assert "Lift" in controls_of(server) and "Gait" not in controls_of(server)


def test_a_joint_graph_has_no_style(server):
    Panel(server.gui, Player(random_policy(), task_for(DEMO, "walk"), SEED))
    assert not {"Gait", "Lift", "Sees"} & controls_of(server).keys()


def test_the_scan_is_drawn_on_the_ground_while_it_sees(server):
    player = Player(*locomotion_on(DEMO, STYLED | {"task.terrain.kind": "rough"}), SEED)
    scene = Scene(server, player)
    cloud = scene._scan
    points = cloud.points + cloud.position
    ground = Surface(player.body).under(points + np.array([0, 0, SKY]))
    assert cloud.visible and len(points) == 20 and np.ptp(ground) > 0.005
    assert points[:, 2] - cloud.point_size / 2 == pytest.approx(ground, abs=2e-3)
    player.sighted = False
    scene.draw()
    assert not cloud.visible
