"""What several test files share."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import torch

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.envs.events.underfoot import GroundUnderfoot
from gnnpolicy.envs.joint_graph.features import FEATURES, FIELDS, join, node_features
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies import kinds
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.runs.policy import Policy
from gnnpolicy.tasks.choice import from_caller
from gnnpolicy.tasks.user.state import State
from gnnpolicy.training.agility.plan import plan_episodes

CASES = Path(__file__).parent / "cases"
PROJECT = Path(__file__).parent.parent
SEED = int(os.environ.get("TEST_SEED", 0))
"""The seed of each test that learns or samples. Such a test must pass with any."""
DEMO = str(PROJECT / "assets" / "robots" / "demo.urdf")
SMALL_NETWORK = {"network.rounds": 1, "network.baseline_width": 16, "network.hidden": 32}
QUICK = SMALL_NETWORK | {
    "learner.sims": 8,
    "learner.horizon": 8,
    "learner.minibatch": 32,
    "learner.epochs": 1,
    "task.length": 25,
    "threads": 1,
}
LEARNS = SMALL_NETWORK | {
    "seed": SEED,
    "learner.sims": 64,
    "learner.horizon": 16,
    "learner.minibatch": 256,
    "threads": 1,
}
SEARCH = QUICK | {
    "seed": SEED,
    "learner.sims": 4,
    "task.length": 10,
    "search.population": 4,
    "search.updates": 1,
}
CLOCKED = ("seconds", "steps_per_second")


def case(number):
    return next(CASES.glob(f"{number:02}_*"))


def pattern_run(folder="stored"):
    """Unpack a stored run of the kind `pattern` that walks well, and return its path."""
    shutil.unpack_archive(PROJECT / "tests" / "promised" / "format-1-limbs.zip", folder)
    return Path(folder, "limbs-four")


def from_xml(text, **config):
    return gnnpolicy.load_body(mujoco.MjSpec.from_string(text), config=config)


def task_for(source, task=None, config=None):
    chosen = settings.apply(Config(), settings.read(config))
    return kinds.task_for(gnnpolicy.load_body(source, config=chosen), chosen, from_caller(task))


def simulator(*sources, sims=3, seed=SEED, task=None, config=None):
    chosen = settings.apply(Config(), settings.read(config))
    tasks = [task_for(source, task, config) for source in sources]
    return kinds.env_for(tasks, chosen, sims, seed, 1)


def random_networks(seed=SEED, **network):
    """Return a policy and a baseline in which every weight matters, residuals included."""
    networks = make_networks(NetworkConfig(baseline_rounds=1, **network), ModelSpec(), seed)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for network in networks:
            for parameter in network.parameters():
                parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return networks


def random_policy(seed=SEED, config=None, **network):
    chosen = settings.apply(Config(), settings.read(config))
    return Policy(random_networks(seed, **network)[0], chosen, [], ModelSpec())


def random_state(body, seed=SEED):
    rng, model = np.random.default_rng(seed), body.model
    data = mujoco.MjData(model)
    body.put_home(data)
    mujoco.mj_integratePos(model, data.qpos, rng.uniform(-0.4, 0.4, model.nv), 1.0)
    data.qvel[:] = rng.normal(size=model.nv)
    mujoco.mj_forward(model, data)
    return data


def features_of(body, data, command=None):
    """Return `[nodes, features]` from data that `mj_forward` has been run on."""
    command = np.zeros(7) if command is None else np.ravel(command)
    readings = np.concatenate([[0], command, *(getattr(data, name).ravel() for name in FIELDS)])
    return node_features(torch.from_numpy(readings[:, None]), join([body]))[:, 0].numpy()


def columns(features, name):
    """Return a scalar feature, or the three of a vector."""
    if name in FEATURES:
        return features[..., FEATURES.index(name)]
    start = FEATURES.index(f"{name}_x")
    return features[..., start : start + 3]


def step_robot(env, action):
    """Step an environment of one robot with `[sims, actions]`, and return the `Step`."""
    return env.step(torch.tensor(np.array(action, float)).T)


def state_of(env, robot=0):
    """Return one robot's simulations as a user's task sees them, in numpy."""
    return State(env.state.part(robot, robot + 1))


def forward(env):
    """Bring the derived fields up to date, after writes to the state's arrays."""
    env.simulation.forward(np.arange(env.state.num_envs))


def lay_ground(env, rise, slope):
    """Give the one simulation stairs that rise along x, or a slope, and return that ground."""
    [ground] = [event for event in env.events if isinstance(event, GroundUnderfoot)]
    ground.rise[:] = rise
    ground.slope[:] = slope
    ground.roughness[:] = 0
    ground.uphill[:] = 1
    ground.place(np.arange(1), env.rng)
    return ground


def put(env, **buffers):
    """Overwrite some of the episodes' buffers, such as `command` or `velocity`."""
    for name, values in buffers.items():
        getattr(env.state.episodes, name)[:] = torch.tensor(np.array(values))


def without_resets(env):
    """Let the simulations run on past their endings. `RobotEnv.reset(env, ...)` still resets."""
    env.reset = lambda env_ids: None
    return env


def terminated(env):
    """Return which simulations their tasks would end in the present state."""
    return env.state.for_each_task(lambda task, part: task.terminated(part)).numpy()


def mujoco_batch(env, robot=0):
    """Return MuJoCo's own batch, from which to read each simulation's model and data."""
    return env.simulation.batches[robot]._batch


def unclocked(metrics):
    """Return rows that compare equal if the training was the same. NaN becomes None."""
    rows = [
        {key: None if value != value else value for key, value in row.items() if key not in CLOCKED}
        for row in metrics
    ]
    # A run that ended and was resumed has the scores of that ending in an earlier row.
    earlier = [
        {key: value for key, value in row.items() if not key.startswith("final/")}
        for row in rows[:-1]
    ]
    return earlier + rows[-1:]


def same_weights(first, second):
    a, b = (run.policy.actor.state_dict() for run in (first, second))
    return all(torch.equal(a[name], b[name]) for name in a)


def noted(body, words):
    return any(words in note for note in body.notes)


def hold(body, action=0.0, seconds=1.0):
    """Return the data after holding one action from the home pose."""
    data = mujoco.MjData(body.model)
    body.put_home(data)
    body.write_ctrl(data.ctrl, np.zeros(len(body.actions)) + action)
    mujoco.mj_step(body.model, data, round(seconds / body.model.opt.timestep))
    assert not data.warning.number.any()
    return data


def shorten_agility_trial(monkeypatch, seconds):
    """Cut each of its episodes off after this long."""
    monkeypatch.setattr(
        "gnnpolicy.training.agility.trial.plan_episodes",
        lambda body: [replace(episode, seconds=seconds) for episode in plan_episodes(body)],
    )
