"""The paper's other bodies, random bodies, variations, and training on many."""

import gc
from collections import Counter

import mujoco
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    QUICK,
    case,
    from_xml,
    hold,
    noted,
    random_networks,
    simulator,
    state_of,
    task_for,
)

from gnnpolicy import Body, Error, evaluate, load_body, train
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.rl import robot_collector
from gnnpolicy.rl.distributed import ProcessGroup, partition
from gnnpolicy.rl.robot_collector import RobotCollector
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.loading import expand
from gnnpolicy.runs.bodies import fingerprint
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.sim.batch import RobotBatch

ARM = """<mujoco><worldbody><body pos="0 0 2" euler="0 30 20"><joint axis="0 1 0" pos=".1 0 0"/>
  <geom type="box" pos="{x} 0 0" size="{half} {y} {z}"/>
  <body pos="{hand} 0 0"><joint name="j" pos="-.05 0 0"/><geom size=".05"/></body></body>
  </worldbody><actuator><motor joint="j"/></actuator></mujoco>"""


def ended(env):
    """Return which episodes the task ends in the state that has just been written."""
    env.simulation.forward(np.arange(env.sims))
    return env.state.robot_tasks[0].terminated(env.state).tolist()


@pytest.mark.parametrize(
    ("name", "actions", "mass"),
    [
        ("walker-hopper", 3, 15.820),
        ("walker-halfhumanoid", 6, 27.975),
        ("walker-ostrich", 8, 27.807),
        ("walker-horse", 7, 31.420),
        ("walker-wolf", 12, 55.702),
    ],
)
def test_a_walker_has_the_papers_motors_mass_reward_and_ending(name, actions, mass):
    sim = simulator(name, sims=1)
    state = state_of(sim)
    [task] = sim.state.robot_tasks
    assert (len(task.body.actions), task.body.mass, task.dt) == pytest.approx(
        (actions, mass, 0.008), abs=1e-3
    )
    before, step = state.qpos[0, 0], sim.step(torch.full((actions, 1), 1.5))
    cost = (0.1 if actions in (7, 12) else 0.001) * actions * 1.5**2
    assert step.reward[0, 0] == pytest.approx((state.qpos[0, 0] - before) / 0.008 + 1 - cost)
    assert ended(sim) == [False]
    state.qpos[0, 1:3] = -0.6, 0
    assert ended(sim) == [True]


def test_a_drooping_head_ends_the_ostrichs_episode_alone():
    for name, ends in (("walker-ostrich", True), ("walker-halfhumanoid", False)):
        env = simulator(name, sims=1)
        state_of(env).qpos[0, 1:4] = -0.3, 0.9, 0
        assert ended(env) == [ends]


def test_the_reacher_by_hand():
    sim = simulator("reacher-3", sims=200)
    state = state_of(sim)
    angles = state.qpos.cumsum(axis=1)
    tip = np.column_stack([f(angles) @ [0.1, 0.1, 0.11] for f in (np.cos, np.sin)])
    miss = np.linalg.norm(state.goal[:, :2] - tip, axis=1)
    assert 0.29 < np.abs(state.goal[:, :2]).max() < 0.3 and sim.state.robot_tasks[0].length == 50
    assert np.allclose(sim.step(torch.full((3, 200), 0.5)).reward, -2 / 3 * miss - 0.75)


@pytest.mark.parametrize(("poles", "actions"), [(1, 1), (2, 1), (4, 3)])
def test_the_pendulum_by_hand(poles, actions):
    env = simulator(f"pendulum-{poles}", sims=2)
    state = state_of(env)
    state.qpos[:], state.qvel[:] = 0, 2
    state.qpos[0, 0], state.qpos[1, 1] = 1, 0.85  # whose cosine is just under 0.4 / 0.6
    assert ended(env) == [False, True] and state.action.shape[1] == actions
    expected = 10 - 0.01 - 0.8**2 - 0.004 - 0.04 * (poles - 1) / poles
    assert env.reward()[0].item() == pytest.approx(expected)


@given(st.sampled_from(["planar", "legged"]), st.integers(0, 10**9 - 1))
def test_a_random_body_repeats_stands_on_the_floor_and_survives_full_effort(family, seed):
    body = load_body(f"{family}-{seed}")
    assert fingerprint(body) == fingerprint(load_body(f"{family.upper()}-{seed}"))
    assert body.robot.root == {"planar": "planar", "legged": "free"}[family]
    assert not body.notes and 0 <= body.home.gap < 0.05
    assert len(body.actions) == len(body.nodes) - 1
    hold(body, 1.0, 0.5)


def test_random_bodies_differ_in_topology_and_in_their_axes():
    bodies = [load_body(name) for name in expand("planar-0..29")]
    assert len({tuple(node.parent for node in body.nodes) for body in bodies}) > 15
    signs = np.concatenate([body.model.jnt_axis[3:, 1] for body in bodies])
    assert abs(signs.mean()) < 0.25


def test_stretching_a_link_gives_what_mujoco_makes_of_the_longer_file():
    short = from_xml(ARM.format(x=0.3, half=0.2, y=0.02, z=0.04, hand=0.55))
    long = from_xml(ARM.format(x=0.4, half=0.3, y=0.04, z=0.08, hand=0.75)).model
    ours = reshape.reshaped(short, {1: reshape.Change(length=1.5, thickness=2)}).compile()
    for field in ("body_mass", "body_pos", "body_ipos", "geom_pos", "geom_size", "dof_M0"):
        assert np.allclose(getattr(ours, field), getattr(long, field)), field


@pytest.mark.parametrize("base", ["HalfCheetah-v5", "centipede-4", case(9), case(11)])
def test_each_kind_of_variation_changes_only_its_own_thing(base):
    plain = load_body(base)
    varied = {
        kind: load_body(f"{base}@{kind}-3") for kind in ("lengths", "masses", "limb", "motor")
    }
    for body in varied.values():
        assert (body.origin.task, body.robot.root) == (plain.origin.task, plain.robot.root)
        hold(body, 0.3, 0.2)
    lengths, masses, limb, motor = (body.model for body in varied.values())
    assert not np.allclose(lengths.geom_size, plain.model.geom_size)
    assert np.allclose(masses.geom_size, plain.model.geom_size)
    ratios = masses.body_mass[plain.robot.bodies] / plain.model.body_mass[plain.robot.bodies]
    assert 0.6 <= ratios.min() < ratios.max() <= 1.6
    assert limb.nbody < plain.model.nbody and noted(varied["limb"], "is gone")
    assert motor.nu == plain.model.nu - 1 and np.allclose(motor.body_mass, plain.model.body_mass)
    assert fingerprint(varied["masses"]) != fingerprint(load_body(f"{base}@masses-4"))


def test_a_mesh_keeps_its_size_with_a_note():
    spec = load_body("walker-hopper").source.copy()
    spec.add_mesh(name="m", uservert=np.vstack([np.eye(3), np.zeros(3)]).flatten() / 20)
    spec.body("foot_0").add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="m")
    spec.compile()
    spec.to_file("meshed.xml")
    body = load_body("meshed.xml@lengths-0")
    assert noted(body, "a mesh keep their size: foot_0")
    assert np.allclose(body.model.geom_size[-2], [0.06, 0.195, 0])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("snake-3@lenghts-1", "Did you mean 'lengths'"),
        ("snake-2@motor-1", "no motor to spare"),
        ("planar-9..1", "Give a range"),
        ("planar-0..99999999", "Give a range"),
        ("none.xml@varied-0..3", "There is no file none.xml"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(Error, match=message):
        train(name)


def test_bodies_take_turns_with_few_in_memory_and_each_finishes_its_episodes():
    alive = []

    def count(run, _):
        if len(run.metrics) % 30 == 0:
            gc.collect()
            alive.append(sum(type(thing) is Body for thing in gc.get_objects()))

    count(type("Nothing", (), {"metrics": []}), None)
    config = QUICK | {f"learner.{key}": 4 for key in ("bodies", "sims")}
    config |= {"learner.horizon": 2, "task.length": 40}
    run = train("snake-2@masses-0..11", steps=8 * 73, config=config, callback=count)
    turns = Counter(key for row in run.metrics for key in row if key.startswith("return/"))
    assert len(turns) == 12 and set(turns.values()) == {24}
    assert max(alive) - alive[0] <= 2 * 4  # each with its cheap copy
    # An episode is 20 rollouts, and a stay 8, so only one that is resumed can end.
    assert run.metrics[-1]["length"] == 40
    assert len(evaluate(run, episodes=1)) == 12


def collector_of(names, config):
    """Return a collector that has two bodies at once, and a list of the bodies that it loads."""
    config = config | {"learner.bodies": 2, "learner.sims": 4, "learner.horizon": 2}
    chosen, loaded = settings.apply(Config(), config), []
    tasks = [task_for(name, config.get("task.name"), config) for name in names]

    def task_of(body):
        loaded.append(body)
        return tasks[body]

    return RobotCollector(task_of, names, [1] * len(names), chosen, ProcessGroup()), loaded


def rollouts_of(collector, count):
    """Return the observations and rewards of a policy that acts on each body's descriptors."""
    actor, seen = random_networks()[0], []
    for _ in range(count):
        collector.advance()
        rollout = collector.collect(actor, collector.graph)
        seen += [rollout.observation, rollout.reward, rollout.terminated]
    return seen


@pytest.mark.parametrize(
    ("names", "config", "shared"),
    [
        ([f"{case(11)}@lengths-{i}" for i in range(4)], {"task.name": "walk"}, True),
        (["Ant-v5", "planar-1", "snake-3", "Ant-v5@masses-1", "Ant-v5@lengths-1"], {}, True),
        (["robot-0", "robot-12", "robot-24"], {"task.terrain.kind": "rough"}, True),
        (expand("snake-2@masses-0..2"), {"task.random.mass": 0.2}, False),
    ],
)
def test_a_body_does_in_a_shared_batch_just_what_it_does_in_its_own(
    names, config, shared, monkeypatch
):
    monkeypatch.setattr(robot_collector, "_LONGEST_FIRST_TURN", 1)
    config = config | {"task.length": 3, "learner.stay": 1}
    together, _ = collector_of(names, config)
    seen = rollouts_of(together, 6)
    assert any(batch._is_pooled for batch in together.env.simulation.batches) == shared
    monkeypatch.setattr(RobotBatch, "can_run", lambda *_: False)
    apart, _ = collector_of(names, config)
    assert all(map(torch.equal, seen, rollouts_of(apart, 6)))
    assert together.metrics() == apart.metrics()


def test_a_run_resumes_exactly_while_its_turns_grow_longer(monkeypatch):
    monkeypatch.setattr(robot_collector, "_LONGEST_FIRST_ROUND", 2)
    names = expand("snake-2@lengths-0..3")
    (straight, loaded), (resumed, _) = (collector_of(names, {}) for _ in range(2))
    rollouts_of(straight, 4)
    resumed.load_state_dict(decode(encode(straight.state_dict())))
    assert all(map(torch.equal, rollouts_of(straight, 11), rollouts_of(resumed, 11)))
    assert len(loaded) == 2 + 3 * 4  # rounds of 2, 4 and 8 rollouts


def test_thousands_of_bodies_are_all_met_soon_and_then_compiled_less_often():
    ends = [robot_collector.turns_over(n, 2000, 16, 4) for n in (125, 375, 875, 1375)]
    assert ends == [2000, 4000, 6000, 8000]
    # As in a run of the first release:
    assert robot_collector.turns_over(1375, 2000, 16, 1) == 16 * 1375


@given(st.integers(0, 5000), st.integers(1, 5000), st.integers(1, 40), st.integers(1, 20))
def test_no_body_misses_its_turn(rollouts, bodies, at_once, stay):
    now, then = (robot_collector.turns_over(rollouts + i, bodies, at_once, stay) for i in (0, 1))
    assert 0 <= then - now <= at_once


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 9))
def test_ranks_hold_every_body_between_them_and_simulate_few(count, most, size):
    teams = [ProcessGroup() for _ in range(size)]
    for rank, pg in enumerate(teams):
        pg.rank, pg.size = rank, size
    shares = [partition(pg, [1] * count, 128, most) for pg in teams]
    assert {body for share in shares for body in share.bodies} == set(range(count))
    assert all(0 < share.at_once <= min(len(share.bodies), max(most, size)) for share in shares)
    assert sum(share.weight for share in shares) == pytest.approx(1)
