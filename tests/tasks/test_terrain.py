"""The ground's height, generated terrain, users' height fields and the curriculum."""

from functools import cache
from pathlib import Path

import imageio.v3 as iio
import mujoco
import numpy as np
import pytest
import torch
from support import (
    DEMO,
    QUICK,
    SEED,
    case,
    from_xml,
    mujoco_batch,
    simulator,
    state_of,
    step_robot,
    task_for,
)

from gnnpolicy import Error, evaluate, train
from gnnpolicy.envs.events.curriculum import next_level
from gnnpolicy.robots.scene.surface import SKY, Surface

TABLE = """<mujoco><worldbody>{}<body pos="0 0 .3"><freejoint/><geom type="box" size=".2 .2 .02"/>
<body><joint name="j" range="-9 9"/><geom type="box" size=".15 .15 .1" pos="0 0 -.2"/></body></body>
</worldbody><actuator><motor joint="j"/></actuator></mujoco>"""
FLOOR = '<geom type="plane" size="9 9 .1"/>'


@cache
def mixed():
    return task_for(DEMO, "walk", {"task.terrain.kind": "mixed"})


def by_ray(body, points):
    """Return the heights at which MuJoCo's own rays meet the scene."""
    model, data, down = body.model, body.home.data, np.array([0.0, 0, -1])
    root = body.robot.root_body
    return [p[2] - mujoco.mj_ray(model, data, p, down, None, True, root, None) for p in points]


def heights(task, xy):
    return Surface(task.body).under(np.insert(xy, 2, SKY, axis=-1)) - task.body.level


def test_the_ground_is_where_mujocos_rays_meet_it():
    task, rng = mixed(), np.random.default_rng(SEED)
    centres, reach, *_ = task.terrain
    xy = (centres + rng.uniform(-reach, reach, (20, *centres.shape))).reshape(-1, 2)
    points = np.insert(xy, 2, 5.0, axis=1)
    found = Surface(task.body).under(points)
    assert np.ptp(found) > task.body.height
    # A ray does not meet the floor outside the part that is drawn.
    rays = np.array(by_ray(task.body, points))
    assert found == pytest.approx(np.where(rays > 5, 0, np.maximum(rays, 0)), abs=1e-5)


def test_any_solid_is_ground_unless_it_is_overhead():
    solids = """<geom type="box" size=".5 .5 .2" pos="3 0 0" euler="10 20 30"/>
    <geom type="sphere" size=".5" pos="3 1 0"/><geom type="box" size="2 2 .1" pos="3 0 2"/>"""
    body = from_xml(TABLE.format(FLOOR + solids))
    points = np.random.default_rng(SEED).uniform([2.3, -0.7, 1], [3.7, 1.5, 1], (100, 3))
    found = Surface(body).under(points)
    assert 0.3 < found.max() <= 0.5 and found == pytest.approx(by_ray(body, points), abs=1e-9)


def test_going_down_a_slope_is_no_fall():
    body = from_xml(TABLE.format('<geom type="plane" size="9 9 .1" euler="0 5 0"/>'))
    robot = simulator(body, sims=2, task="walk", config={"task.reset_noise": 0})
    state_of(robot).qpos[1, :3] += [4, 0, -4 * np.tan(np.radians(5))]
    for _ in range(10):
        assert not step_robot(robot, np.zeros((2, 1))).terminated.any()
    assert state_of(robot).height[1] == pytest.approx(state_of(robot).height[0], abs=1e-4)


def test_steps_slopes_and_bumps_have_the_sizes_asked():
    task = mixed()
    h, line = task.body.height, np.outer(np.linspace(-6.4, -1.1, 200), [0, 1])
    for level, share in ((4, 1), (0, 0.2)):
        rough, stairs, slope = (
            heights(task, x + h * line) / h for x in task.terrain.centres[level]
        )
        assert np.unique(stairs.round(6)) == pytest.approx(0.25 * share * np.arange(5), abs=1e-5)
        assert np.degrees(np.arctan(np.ptp(slope) / 5.3)) == pytest.approx(20 * share, rel=0.01)
        assert 0.02 * share < rough.max() < 0.2 * share


def test_episodes_start_all_over_their_level_and_stand_on_it():
    task = mixed()
    config = {"task.terrain": {"kind": "mixed", "curriculum": False}}
    robot = simulator(DEMO, sims=30, task="walk", config=config)
    state, h = state_of(robot), task.body.height
    tile = np.abs(state.qpos[:, None, :2] - task.terrain.centres[-1]).max(axis=2) < 7 * h
    assert tile.any(axis=1).all() and tile.any(axis=0).all() and np.ptp(state.heading) > 4
    assert (
        min(mujoco_batch(robot).get_data(i).contact.dist.min(initial=0) for i in range(30))
        > -0.05 * h
    )
    assert np.median(state.feet.height.min(axis=1)) < 0.1 * h


def test_a_level_rises_with_success_and_sinks_with_failure():
    fell, made = np.array([False, False, False, True]), np.array([8, 5, 3, 10])
    assert next_level(np.full(4, 2), fell, made, np.full(4, 10)).tolist() == [3, 2, 1, 1]
    config = {"task.terrain.kind": "stairs", "task.length": 2, "task.commands.vx": [1, 1]}
    robot = simulator(DEMO, task="walk", config=config)
    [task] = robot.state.robot_tasks

    def levels_after(speed):
        task.progress = lambda _: torch.tensor([[speed, 1.0]] * 3)
        for _ in range(2):
            step_robot(robot, np.zeros((3, len(task.body.actions))))
        return (
            np.abs(state_of(robot).qpos[:, :1] - task.terrain.centres[:, 0, 0]).argmin(1).tolist()
        )

    assert [levels_after(x) for x in (1, 0.5, 0, 0)] == [[1, 2, 3], [1, 2, 3], [0, 1, 2], [0, 0, 1]]


def test_a_fall_after_a_shove_is_not_held_against_the_ground():
    config = {"task.terrain.kind": "stairs", "task.random.push": 1}
    robot = simulator(DEMO, sims=2, task="walk", config=config)
    pushes, course = robot.events
    course.level[:] = 2
    course.progress[:] = 0.5, 1
    pushes.seconds_since[0] = 0
    robot.state.episodes.steps[:] = 10  # short of the limit, so both have fallen
    robot.restart()
    assert course.level.tolist() == [2, 1]


@pytest.mark.parametrize("name", ["my hill é.npy", "HILL.PNG"])
def test_a_users_field_has_its_heights_the_right_way_round(name):
    table = np.array([[0, 0, 0.1], [0, 0, 0], [0.4, 0.2, 0]])  # the first row is at -y
    config = {"task.terrain.file": name, "task.terrain.width": 4}
    if name.endswith("PNG"):
        iio.imwrite(name, (table[::-1] / 0.4 * 240).astype(np.uint8), extension=".png")
        config["task.terrain.height"] = 0.4
    else:
        np.save(name, table)
    task = task_for(DEMO, "walk", config)
    corners = 1.9999 * np.array([[0, 0], [1, -1], [-1, 1], [0, 1]])
    for level, share in ((4, 1), (0, 0.2)):
        middle, *others = heights(task, task.terrain.centres[level, 0] + corners)
        assert others - middle == pytest.approx(share * np.array([0.1, 0.4, 0.2]), abs=1e-3)


@pytest.mark.parametrize(
    ("terrain", "cause"),
    [
        ({"file": "none.npy", "width": 1}, "There is no file"),
        ({"file": "flat.npy"}, "how wide"),
        ({"file": "flat.npy", "width": 1, "height": 1}, "holds metres"),
        ({"file": "flat.npy", "width": 1, "kind": "rough"}, "not both"),
        ({"file": "holes.npy", "width": 1}, "finite numbers"),
        ({"file": "row.npy", "width": 1}, "at least 2 by 2"),
        ({"file": "objects.npy", "width": 1}, "Cannot read"),
        ({"file": "huge.npy", "width": 1}, "Shrink it"),
        ({"file": "text.png", "width": 1, "height": 1}, "Cannot read"),
        ({"file": "hill.csv", "width": 1}, "is neither"),
    ],
)
def test_a_bad_field_is_refused_with_its_cause(terrain, cause):
    tables = {"flat": np.zeros((2, 2)), "holes": np.full((2, 2), np.nan), "row": np.zeros(5)}
    tables |= {"objects": np.array([[{}, {}]] * 2), "huge": np.zeros((2050, 2050), np.uint8)}
    for name, table in tables.items():
        np.save(name, table)
    Path("text.png").write_text("no picture")
    with pytest.raises(Error, match=cause):
        task_for(case(1), "walk", {"task.terrain": terrain})


def test_a_run_finds_its_field_from_another_folder(monkeypatch):
    np.save("hill.npy", np.eye(3) / 10)
    config = QUICK | {"task.length": 2, "task.terrain.width": 4}
    with pytest.raises(Error, match="Give that too"):
        train(case(1), steps=1, config=config)
    run = train(
        case(1), steps=1, out=Path.cwd() / "run", config=config | {"task.terrain.file": "hill.npy"}
    )
    monkeypatch.chdir("..")
    assert evaluate(run.path, episodes=1)[0]["length"] == 2


@pytest.mark.parametrize("body", [case(3), "snake-3", "reacher-2"])
def test_terrain_needs_a_free_robot_on_a_floor(body):
    with pytest.raises(Error, match="moves freely on a floor"):
        task_for(body, config={"task.terrain.kind": "rough"})


def test_a_scenes_own_ground_spreads_the_starts():
    body = from_xml(TABLE.format('<geom type="plane" size="9 9 .1" euler="0 5 0"/>'))
    state = state_of(simulator(body, sims=20, config={"task.terrain.kind": "scene"}))
    assert np.ptp(state.qpos[:, 2]) > 0.1 and np.ptp(state.height) < 0.01
    with pytest.raises(Error, match="kind scene"):
        task_for(body, config={"task.terrain.kind": "stairs"})
