"""modular-rl's tasks and split, on stand-ins for its files."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import (
    QUICK,
    SEED,
    case,
    forward,
    put,
    simulator,
    state_of,
    step_robot,
    task_for,
    terminated,
)

import gnnpolicy
from gnnpolicy.robots.loading import expand

HELD_OUT = {
    "cheetah": ["cheetah_4_front", "cheetah_5_balanced", "cheetah_6_front"],
    "walker": ["walker_5_main", "walker_6_flipped"],
    "hopper": ["hopper_3"],
    "humanoid": ["humanoid_2d_7_lower_arms", "humanoid_2d_7_right_arm"],
}


def chain(links, path="robot.xml", timestep=0.002, ref=1.25):
    """Write an upright chain on a planar root, and return its path."""
    length = 1.2 / links
    geom = f'<geom type="capsule" size=".04" fromto="0 0 0 0 0 -{length}"/>'
    limbs = "".join(
        f'<body pos="0 0 -{length}"><joint name="j{i}" axis="0 1 0" range="-60 60" armature=".1"/>'
        + geom
        for i in range(links - 1)
    )
    motors = "".join(f'<motor joint="j{i}" gear="40" ctrlrange="-1 1"/>' for i in range(links - 1))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"""<mujoco><option timestep="{timestep}"/><worldbody>
      <geom type="plane" size="9 9 1"/>
      <body pos="0 0 1.25"><joint type="slide" axis="1 0 0"/>
        <joint type="slide" axis="0 0 1" ref="{ref}"/><joint axis="0 1 0"/>{geom}{limbs}
      {"</body>" * links}</worldbody><actuator>{motors}</actuator></mujoco>""")
    return str(path)


def env_of(name, sims=1):
    return simulator(name, sims=sims)


def stems(name):
    return [Path(body.rpartition("@")[0]).stem for body in expand(name)]


@pytest.mark.parametrize(
    ("family", "timestep", "alive", "cost", "goes_on"),
    [
        ("cheetah", 0.01, 0, 0.1, lambda height, angle: True),
        ("walker", 0.002, 1, 1e-3, lambda height, angle: abs(angle) < 1 and 0.664 < height < 1.864),
        ("hopper", 0.002, 1, 1e-3, lambda height, angle: abs(angle) < 1 and height > 0.6),
        ("humanoid", 0.002, 1, 1e-3, lambda height, angle: abs(angle) < 1 and 0.4 < height < 2.1),
    ],
)
def test_an_episode_is_that_of_a_plain_mujoco_loop(family, timestep, alive, cost, goes_on):
    path = chain(4, timestep=timestep)
    env, rng = env_of(f"{path}@{family}"), np.random.default_rng(SEED)
    model = mujoco.MjModel.from_xml_path(path)
    data = mujoco.MjData(model)
    data.qpos[:], data.qvel[:] = state_of(env).qpos[0], state_of(env).qvel[0]
    assert env.state.robot_tasks[0].length == 1000
    for _ in range(400 if alive else 50):
        action, before = rng.uniform(-1.5, 1.5, (1, 3)), data.qpos[0]
        step = step_robot(env, action)
        reward = step.reward[0]
        ended = step.terminated[0]
        data.ctrl[:] = action[0].clip(-1, 1)
        mujoco.mj_step(model, data, 4)
        speed = (data.qpos[0] - before) / (4 * timestep)
        assert reward[0] == pytest.approx(speed + alive - cost * data.ctrl @ data.ctrl, abs=1e-6)
        assert ended[0] != goes_on(*data.qpos[1:3])
        if ended[0]:
            break
    assert ended[0] == bool(alive)


@pytest.mark.parametrize(("family", "expected"), [("cheetah", 1.875), ("walker", 2.99875)])
def test_the_reward_by_hand(family, expected):
    env = env_of(f"{chain(3)}@{family}")
    put(env, velocity=[2, 5, 7], action=[0.5, -1])
    assert env.reward().numpy() == pytest.approx([expected])


@pytest.mark.parametrize(
    ("family", "links", "low", "high"),
    [
        ("walker", 2, 0.54, 1.74),
        ("walker", 3, 0.54, 1.74),
        ("walker", 4, 0.664, 1.864),
        ("walker", 5, 0.8, 2.0),
        ("hopper", 3, 0.45, None),
        ("hopper", 4, 0.6, None),
        ("hopper", 5, 0.95, None),
        ("humanoid", 7, 0.4, 2.1),
    ],
)
def test_the_endings_go_by_the_links_and_not_by_the_files_name(family, links, low, high):
    env = env_of(f"{chain(links, 'walker_7_main.xml')}@{family}", 8)
    state, top = state_of(env), high or 50
    state.qpos[:4, 1] = low - 1e-3, low + 1e-3, top - 1e-3, top + 1e-3
    state.qpos[4:7, 2] = 0.999, 1.001, -1.001
    state.qvel[7, -1] = -101
    expected = [True, False, False, bool(high), False, True, True, family == "hopper"]
    forward(env)
    assert terminated(env).tolist() == expected


@pytest.mark.parametrize(
    ("family", "pose", "speed"), [("cheetah", 0.1, 0.1), ("hopper", 0.005, 0.005 / 3**0.5)]
)
def test_the_noise_of_a_reset(family, pose, speed):
    state = state_of(env_of(f"{chain(3)}@{family}", 300))
    offsets = state.qpos - state.body.model.qpos0
    assert 0.98 * pose < np.abs(offsets).max() <= pose and abs(offsets.mean()) < 0.1 * pose
    assert state.qvel.std() == pytest.approx(speed, rel=0.1)


def test_a_name_alone_chooses_no_task_and_a_robot_that_does_not_fit_is_refused():
    assert task_for(chain(3, "hopper_3.xml")).name == "run"
    assert task_for("hopper_3.xml", "modular-hopper").dt == 0.008
    assert task_for("hopper_3.xml@Hopper@masses-1").name == "modular-hopper"
    misfits = f"{chain(6)}@hopper", f"{chain(3, 'low.xml', ref=0)}@walker", f"{case(2)}@cheetah"
    for name in misfits:
        with pytest.raises(gnnpolicy.Error, match=r"needs .* is not that"):
            task_for(name)


def test_the_split(monkeypatch, caplog):
    Path("copy").mkdir()
    monkeypatch.setattr(Path, "is_file", lambda path: True)
    for family, count in {"cheetah": 12, "walker": 10, "hopper": 2, "humanoid": 6}.items():
        trained = stems(f"copy@{family}-train")
        assert stems(f"copy@{family}-held-out") == HELD_OUT[family] and len(set(trained)) == count
        assert stems(f"copy@{family}") == sorted({*trained, *HELD_OUT[family]})
    assert caplog.text.count("twins") == 1
    strict = [f"walker_{links}_{side}" for links in (2, 3, 4, 7) for side in ("flipped", "main")]
    assert stems("copy@walker-train-strict") == strict


@pytest.fixture
def hoppers():
    for links in (3, 4, 5, 6):
        chain(links, f"my copy@2/src/environments/xmls/hopper_{links}.xml")
    return "my copy@2"


def test_a_run_trains_on_a_set_and_is_scored_on_the_held_out_one(hoppers):
    config = QUICK | {"task.length": 5}
    run = gnnpolicy.train([f"{hoppers}@hopper-train", f"{chain(3)}@walker"], steps=1, config=config)
    run = gnnpolicy.load_run(run.path)
    tasks = ["modular-hopper", "modular-hopper", "modular-walker"]
    assert [row["task"] for row in gnnpolicy.evaluate(run, episodes=1)] == tasks
    [row] = gnnpolicy.evaluate(run, f"{hoppers}@hopper-held-out", episodes=1)
    assert row["body"].endswith("hopper_3.xml@hopper") and row["task"] == "modular-hopper"
    with pytest.raises(gnnpolicy.Error, match="Several of the run's tasks fit"):
        gnnpolicy.evaluate(run, "robot.xml")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("{}@cheetah-held-out", "lacks cheetah_4_front.xml"),
        ("{}@hopper-heldout", "Did you mean 'hopper-held-out'"),
        ("nowhere@hopper-train", "no folder nowhere"),
        ("nowhere.xml@hopper", "no file or folder nowhere.xml"),
    ],
)
def test_a_wrong_name_is_explained(hoppers, name, message):
    with pytest.raises(gnnpolicy.Error, match=message):
        gnnpolicy.load_body(expand(name.format(hoppers))[0])
    with pytest.raises(gnnpolicy.Error, match="a set of bodies"):
        gnnpolicy.load_body(f"{hoppers}@hopper")
