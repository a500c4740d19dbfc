"""Features that the user adds or drops: in training, in a stored run, and in a controller."""

import json
import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from support import QUICK, random_state, state_of
from urdf import quadruped, write

import gnnpolicy
from gnnpolicy import Error, load_run, make_env, train
from gnnpolicy.cli.main import main
from gnnpolicy.envs.joint_graph.user_features import READABLE, READABLE_OF_FEET
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.viz.viewer.player import Player


def clock(state):
    return np.sin(state.steps / 3)


def place(state):
    return state.xpos[:, state.links, ::2]


def named(name, function):
    function.__name__ = name
    return function


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = QUICK | {"network.drop_features": ["spin"], "sensors": "onboard"}
    out = tmp_path_factory.mktemp("features") / "run"
    return train(["snake-3", "snake-4"], features=[clock, place], steps=64, out=out, config=config)


def test_each_node_of_each_body_gets_its_own_values(run):
    tasks = [run.policy.task_on(body) for body in run.policy.bodies]
    env = env_for(tasks, run.config, 2, 0, 1)
    seen = env.step(torch.ones(len(env.graph.action_node), 2)).observation
    states = [state_of(env, robot) for robot in range(2)]
    places = [state.xpos[:, [node.body for node in state.body.nodes]] for state in states]
    x, z = np.concatenate(places, axis=1).T[::2]
    for network in run.networks():
        expected = np.stack([np.full_like(x, np.sin(1 / 3)), x, z], axis=-1)
        assert network.inputs == 33 and np.allclose(network.view(seen)[..., -3:], expected)
    assert run.policy.make_env().features[-4:] == ("last_action", "clock", "place_0", "place_1")


def test_a_controller_gives_a_feature_all_that_training_does():
    calls = []

    def spy(state):
        values = [getattr(state, name) for name in READABLE]
        values += [getattr(state.feet, name) for name in READABLE_OF_FEET]
        calls.append([x.copy() for x in values if isinstance(x, np.ndarray)])
        return state.height

    policy = train(write(quadruped()), features=spy, steps=1, config=QUICK).policy
    env, controller = policy.make_env(), policy.bind()
    data = mujoco.MjData(controller.model)
    env.reset(seed=0)
    state = state_of(env._simulations._env)
    for _ in range(8):
        data.qpos[:], data.qvel[:], data.ctrl[:] = state.qpos[0], state.qvel[0], state.ctrl[0]
        controller.act(data, goal=state.goal[0, 0])
        for trained, driven in zip(*calls[-2:], strict=True):
            assert np.allclose(trained.astype(float), driven, atol=1e-3)
        env.step(np.full(env.action_space.shape, 0.2))


def test_a_run_reopens_and_resumes_with_its_features_in_any_order(run):
    again = load_run(run.path, features=[place, clock])
    assert gnnpolicy.evaluate(again, episodes=1) == gnnpolicy.evaluate(run, episodes=1)
    shutil.copytree(run.path, "copy")
    assert len(train(features=[place, clock], steps=129, out="copy", resume=True).metrics) == 2


def test_a_feature_reaches_the_workers_and_the_viewer():
    Path("mine.py").write_text("def age(state):\n    return state.steps + 50.0")
    run = train("snake-3", features="mine.py:age", steps=1, workers=2, out="run", config=QUICK)
    assert run.policy.actor.normaliser.mean[-1] >= 50  # which both workers' samples go into
    words = ["play", "run", "--port", "0", "--seconds", "0.1"]
    assert main([*words, "--feature", "mine.py:age"]) == 0 and main(words) != 0
    seen = []
    run.policy.actor.normaliser.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, 0, -1]))
    player = Player(run.policy, run.policy.task_on(run.policy.bodies[0]), 0)
    for _ in range(3):
        player.step()
    assert seen == [50, 51, 52]


def test_a_feature_that_is_missing_extra_or_another_is_refused(run, caplog):
    bare, other = load_run(run.path), named("clock", lambda state: np.sin(state.steps / 4))
    assert bare.metrics == run.metrics
    for use in (bare.policy.bind, bare.policy.module, lambda: load_run(run.path, features=place)):
        with pytest.raises(Error, match=r"feature, clock, .* --feature file.py:clock"):
            use()
    with pytest.raises(Error, match="has no feature more"):
        load_run(run.path, features=[clock, place, named("more", lambda state: state.height)])
    with pytest.raises(Error, match="clock gives other values"):
        load_run(run.path, features=[other, place])
    manifest = Path(shutil.copytree(run.path, "older"), "run.json")
    stored = json.loads(manifest.read_text())
    stored["packages"]["mujoco"] = "1.0"
    manifest.write_text(json.dumps(stored))
    assert load_run("older", features=[other, place]) and "other values" in caplog.text


def test_what_cannot_run_a_feature_says_so(run):
    with pytest.raises(Error, match="ONNX file cannot hold"):
        gnnpolicy.export(run, "snake-3", out="own.onnx")
    with pytest.raises(Error, match="a search cannot"):
        gnnpolicy.evolve("walker", init=run)
    with pytest.raises(Error, match="belong to the joint graph"):
        train("CartPole-v1", features=clock)
    with pytest.raises(Error, match="none of your features gives"):
        train("snake-3", config=run.config)


@pytest.mark.parametrize("preset", ["default", "mlp", "nervenet", "transformer"])
def test_init_with_added_features_begins_as_it_was_and_a_dropped_one_stays_at_its_mean(preset):
    config = QUICK | {"network.drop_features": "last_action"}
    old = train("snake-3", steps=1, preset=preset, config=config)
    config = {"network.drop_features": "ball_turn"}  # which is always 0 here
    stored = []
    new = train(
        "snake-3",
        features=[clock, place],
        init=old,
        config=QUICK | config,
        callback=lambda run, _: stored.append(load_run(run.path, features=[clock, place])) or False,
    )
    assert new.policy.actor.inputs == 33 and not stored[0].metrics
    controllers = [run.policy.bind() for run in (old, stored[0])]
    data = random_state(gnnpolicy.load_body("snake-3"))
    data.ctrl[:] = 0.5
    assert np.allclose(*(controller.act(data) for controller in controllers), atol=1e-6)


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        (lambda state: state.xpos[:, state.links, 2].T, r"\[sims, nodes\].*shape \[3, 8\]"),
        (lambda state: None, "returned object"),
        (lambda state: np.full(state.sims, np.nan), "is not finite"),
        (lambda state: np.random.default_rng().random(state.sims), "each time"),
        (lambda state: state.velocity[:, 0], r"cannot read state\.velocity"),
        (lambda state: state.feet.air_time, r"cannot read state\.feet\.air_time"),
        (named("spin", lambda state: state.height), "Two features are called spin"),
        ("height", "function of the state"),
    ],
)
def test_a_wrong_feature_is_explained(feature, message):
    with pytest.raises(Error, match=message):
        make_env("snake-3", features=feature)


def test_an_environment_has_every_feature_that_is_not_dropped():
    usual = make_env("snake-3", config={"network.drop_features": "spin"})
    assert usual.observation_space.shape == (3, 33) and usual.features[-1] == "last_action"
    assert make_env("snake-3", drop_features=["last_action"]).features == usual.features[:-1]
    env = make_env("snake-3", features=clock, num_envs=2)
    env.reset(seed=0)
    seen = env.step(np.array([[0.5, 2], [0, -0.25]]))[0]
    assert np.allclose(seen[..., env.features.index("last_action")], [[0, 0.5, 1], [0, 0, -0.25]])
    assert np.allclose(seen[..., env.features.index("clock")], np.sin(1 / 3))


def test_a_network_of_the_users_observes_what_an_environment_shows():
    class Fixed(torch.nn.Linear):
        def forward(self, observation, flat, state):
            return super().forward(flat), state

    assert train("snake-3", network=Fixed(3 * 33, 32), steps=1, config=QUICK).metrics
