"""What a release has offered and stored still works."""

import inspect
import json
import sys
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from promised import pins
from support import DEMO, SEED
from torch.nn.functional import pad
from urdf import quadruped, write

import gnnpolicy
from gnnpolicy.cli import flags
from gnnpolicy.config.field import setting
from gnnpolicy.config.schema import POLICIES, PRESETS, SPACES, Config
from gnnpolicy.config.settings import SETTINGS
from gnnpolicy.envs.joint_graph import features
from gnnpolicy.envs.joint_graph.features import FEATURES, node_features
from gnnpolicy.robots import descriptors
from gnnpolicy.robots.descriptors import NODE_DESCRIPTORS, describe_nodes
from gnnpolicy.runs.run import SHIPPED
from gnnpolicy.tasks.choice import TASKS

PROMISED = Path(__file__).parent / "promised"
MEMBERS = {
    "Agent": "reset act",
    "Body": "name model notes graph",
    "Controller": "reset act",
    "Policy": "bind agent module make_env save",
    "Run": "path config policy metrics best genomes comparison",
    "Space": "sample mutate build",
    "Task": "reward ended reset",
}


def parameters(name, function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        how = "keyword" if one.kind == one.KEYWORD_ONLY else f"place {place}"
        yield f"{name}({one.name}): {how}, {'required' if one.default is one.empty else 'optional'}"


def offered():
    """Yield a line for each name, argument, flag, setting and choice."""
    for name in gnnpolicy.__all__:
        thing = getattr(gnnpolicy, name)
        yield from parameters(name, thing) if inspect.isfunction(thing) else [name]
        attributes = [item.name for item in fields(thing)] if is_dataclass(thing) else []
        for member in MEMBERS.get(name, "").split():
            found = None if member in attributes else getattr(thing, member)
            label = f"{name}.{member}"
            yield from parameters(label, found) if inspect.isfunction(found) else [label]
    for command in flags.COMMANDS:
        every = flags.flags_of(flags.command_parser(command))
        yield from dict.fromkeys(f"gnnpolicy {command} {flag.split('.')[0]}" for flag in every)
    for key, item in SETTINGS.items():
        choices = [choice for choice in get_args(item.type) if isinstance(choice, str)]
        yield from [f"setting {key} = {choice}" for choice in choices] or [f"setting {key}"]
    named = {"task": TASKS, "preset": PRESETS, "space": SPACES, "policy": POLICIES}
    for kind, names in (named | {"body": gnnpolicy.list_bodies()}).items():
        yield from (f"{kind} {name}" for name in names)


def test_the_interface_is_the_promised_one():
    promised, now = set((PROMISED / "interface.txt").read_text().splitlines()), set(offered())
    assert not promised - now, "This breaks a promise."
    assert not now - promised, "Add these to interface.txt, if they are meant to stay for ever."


KINDS = ["graph", "nervenet", "mlp", "environment", "game", "search", "urdf", "species"]
KINDS += ["variations", "limbs-four", "limbs-two", "hardware", "codesign"]
PINNED = sorted(file.stem for file in (PROMISED / "pins").glob("*.npz"))


@pytest.mark.parametrize("kind", PINNED)
def test_a_stored_run_gives_its_pinned_controls_and_state(kind):
    pins.unpack()
    run = gnnpolicy.load_run(kind)
    pinned = np.load(PROMISED / "pins" / f"{kind}.npz")
    controls = pins.controls(run, pinned["positions"], pinned["velocities"])
    assert np.ptp(pinned["controls"], axis=0).max() > 1e-4
    np.testing.assert_allclose(controls, pinned["controls"], atol=1e-5)
    if "state.qpos" in pinned:
        for name, values in pins.state_trace(run).items():
            expected = pinned[f"state.{name}"]
            np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_opens_scores_as_it_did_and_resumes(kind):
    pins.unpack()
    assert_scores_as_it_did_and_resumes(kind)


@pytest.fixture
def replace_everywhere(monkeypatch):
    """Change something as an edit of the source would, in every module that has imported it."""

    def replace(old, new, but=None):
        for module in [x for name, x in sys.modules.items() if name.startswith("gnnpolicy.")]:
            for name in [name for name, value in vars(module).items() if value is old]:
                monkeypatch.setattr(module, name, old if module is but else new)

    assert gnnpolicy.evolve and gnnpolicy.train and gnnpolicy.export  # which imports the modules
    return replace


@pytest.mark.parametrize("kind", ["graph", "nervenet", "mlp", "species"])
def test_so_it_does_after_a_setting_and_inputs_are_added(kind, replace_everywhere, monkeypatch):
    @dataclass(frozen=True)
    class Later(Config):
        added: float = setting(2.0, "a new setting", before=1.0)

    replace_everywhere(Config, Later)
    monkeypatch.setitem(SETTINGS, "added", fields(Later)[-1])
    replace_everywhere(NODE_DESCRIPTORS, (*NODE_DESCRIPTORS, "added"), but=descriptors)
    replace_everywhere(
        describe_nodes, lambda body: np.c_[describe_nodes(body), np.ones(len(body.nodes))]
    )
    replace_everywhere(FEATURES, (*FEATURES, "added"), but=features)
    replace_everywhere(node_features, lambda *given: pad(node_features(*given), (0, 1), value=3.0))
    pins.unpack()
    if kind == "graph":
        assert gnnpolicy.export(kind, "snake-2", out="old.onnx").exists()
    assert_scores_as_it_did_and_resumes(kind)
    assert gnnpolicy.load_run(kind).config.added == 1.0


def assert_scores_as_it_did_and_resumes(kind):
    run, then = gnnpolicy.load_run(kind), json.loads(Path(kind, "score.json").read_text())
    now = gnnpolicy.evaluate(run, episodes=2)[0]
    then.pop("trial", None)  # the pinned controls stand for it
    for key, value in then.items():
        assert now[key] == pytest.approx(value, abs=1e-2), key
    more = {"steps": run.metrics[-1]["steps"] + 1, "out": kind, "resume": True}
    spaces = {"variations": write(quadruped()).name, "codesign": Path(DEMO).name}
    space = spaces.get(kind, "walker")
    resumed = gnnpolicy.evolve(space, **more) if run.search else gnnpolicy.train(**more)
    np.testing.assert_equal(resumed.metrics[: len(run.metrics)], run.metrics)
    assert len(resumed.metrics) > len(run.metrics)


@pytest.mark.parametrize(
    ("name", "body"), [("centipede", "centipede-10")]
)
def test_a_shipped_policy_is_small_and_moves(name, body):
    assert sum(file.stat().st_size for file in (SHIPPED / name).rglob("*.*")) < 1e6
    [row] = gnnpolicy.evaluate(name, body, episodes=2, seed=SEED, config={"task.length": 100})
    assert row["speed"] > 0.5
