"""What a release has offered and stored still works."""

import inspect
import json
import shutil
import sys
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import onnxruntime
import pytest
import torch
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
from gnnpolicy.runs import writer
from gnnpolicy.runs.bodies import body_entry
from gnnpolicy.runs.conversion.old_values import OLD_VALUES
from gnnpolicy.runs.files import read_contents
from gnnpolicy.runs.opening import open_run
from gnnpolicy.runs.run import SHIPPED, VERSION
from gnnpolicy.tasks.choice import TASKS

PROMISED = Path(__file__).parent / "promised"
MEMBERS = {
    "Agent": "reset act",
    "Body": "name model notes graph",
    "Controller": "reset act status mode command_range",
    "Policy": "bind agent module make_env save",
    "Run": "path config policy metrics best genomes comparison",
    "Space": "sample mutate build",
    "Task": "reward ended reset success goal_size objects",
    "GraphNetwork": "forward to_sequences to_nodes state_size critic",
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


FIRST = ["graph", "nervenet", "mlp", "environment", "game", "search", "urdf", "species"]
FIRST += ["variations", "limbs-four", "limbs-two", "hardware", "codesign"]
KINDS_BY_FORMAT = {1: FIRST, 2: ["learned", "wheels"], 3: ["rolling", "mirrored", "brief"]}
KINDS = {kind: version for version, kinds in KINDS_BY_FORMAT.items() for kind in kinds}
EXPORTED = ["graph", "urdf", "limbs-four", "learned"]  # an export takes seconds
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


def files_of(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_opens_whole_and_exports_without_being_written_to(kind):
    pins.unpack()
    before = files_of(kind)
    run, checkpoint = open_run(Path(kind))
    assert len(run.metrics) == len(Path(kind, "metrics.jsonl").read_text().splitlines())
    for name, network in zip(("actor", "critic"), run.networks(), strict=True):
        torch.testing.assert_close(network.state_dict(), checkpoint[name], rtol=0, atol=0)
    if run.search:
        assert len(run.genomes) == len(Path(kind, "genomes.jsonl").read_text().splitlines())
        assert run.best.file.is_file()
        assert (run.comparison is not None) == (kind in ("codesign", "brief"))
    assert all(len(body.load().nodes) == body.nodes for body in run.policy.bodies)
    if kind in EXPORTED:
        body = "snake-2" if kind == "graph" else None  # which has two, so one must be named
        file = gnnpolicy.export(run, body, out="old.onnx")
        assert onnxruntime.InferenceSession(file).get_outputs()
    assert files_of(kind) == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_resumes_and_opens_the_same_after_each_file_is_replaced(kind, monkeypatch):
    pins.unpack()
    folders = [Path(shutil.copytree(kind, "before"))]

    def write_and_copy(file, content, write=writer.write_atomically):
        write(file, content)
        folders.append(Path(shutil.copytree(kind, f"killed-{len(folders)}")))

    monkeypatch.setattr(writer, "write_atomically", write_and_copy)
    assert_resumes(kind)
    versions = [read_contents(folder).manifest["version"] for folder in folders]
    assert (versions[0], versions[-1]) == (KINDS[kind], VERSION)
    original, _ = open_run(folders[0])
    for folder in folders[1 : versions.index(VERSION) + 1]:
        run, checkpoint = open_run(folder)
        assert replace(run.config, steps=1) == replace(original.config, steps=1)
        assert run.policy.model_spec == original.policy.model_spec
        assert list(map(body_entry, run.policy.bodies)) == list(
            map(body_entry, original.policy.bodies)
        )
        torch.testing.assert_close(
            run.policy.actor.state_dict(), original.policy.actor.state_dict()
        )
        assert not checkpoint.get("ranks")
    for folder in folders:
        assert gnnpolicy.load_run(folder).metrics


@pytest.fixture
def replace_everywhere(monkeypatch):
    """Change something as an edit of the source would, in every module that has imported it."""

    def substitute(old, new, but=None):
        for module in [x for name, x in sys.modules.items() if name.startswith("gnnpolicy.")]:
            for name in [name for name, value in vars(module).items() if value is old]:
                monkeypatch.setattr(module, name, old if module is but else new)

    assert gnnpolicy.evolve and gnnpolicy.train and gnnpolicy.export  # which imports the modules
    return substitute


@pytest.mark.parametrize("kind", ["graph", "nervenet", "mlp", "species"])
def test_so_it_does_after_a_setting_and_inputs_are_added(kind, replace_everywhere, monkeypatch):
    @dataclass(frozen=True)
    class Later(Config):
        added: float = setting(2.0, "a new setting")

    replace_everywhere(Config, Later)
    replace_everywhere(OLD_VALUES, OLD_VALUES | {"added": 1.0})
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
    pinned = np.load(PROMISED / "pins" / f"{kind}.npz")
    controls = pins.controls(gnnpolicy.load_run(kind), pinned["positions"], pinned["velocities"])
    np.testing.assert_allclose(controls, pinned["controls"], atol=1e-5)
    assert_resumes(kind)
    assert gnnpolicy.load_run(kind).config.added == 1.0


def assert_resumes(kind):
    run = gnnpolicy.load_run(kind)
    row = gnnpolicy.evaluate(run, episodes=2)[0]
    assert row.keys() >= json.loads(Path(kind, "score.json").read_text()).keys()
    assert np.isfinite(row["return_mean"])
    more = {"steps": run.metrics[-1]["steps"] + 1, "out": kind, "resume": True}
    spaces = {"variations": write(quadruped()).name, "codesign": Path(DEMO).name}
    spaces["brief"] = "legged"
    space = spaces.get(kind, "walker")
    resumed = gnnpolicy.evolve(space, **more) if run.search else gnnpolicy.train(**more)
    np.testing.assert_equal(resumed.metrics[: len(run.metrics)], run.metrics)
    assert len(resumed.metrics) > len(run.metrics)


def test_a_run_of_the_first_release_resumes_with_its_file_unless_that_is_edited():
    pins.unpack()
    file = write(quadruped())
    more = {"steps": gnnpolicy.load_run("urdf").metrics[-1]["steps"] + 1, "out": "urdf"}
    assert gnnpolicy.train(file.name, resume=True, **more).metrics[-1]["steps"] >= more["steps"]
    file.write_text(file.read_text().replace('<mass value="', '<mass value="1', 1))
    with pytest.raises(gnnpolicy.Error, match="has changed since it began"):
        gnnpolicy.train(file.name, resume=True, **more)


@pytest.mark.parametrize("policy", ["centipede", "graph"])
def test_a_shipped_or_stored_policy_stands_a_new_file_up_as_loading_does(policy):
    pins.unpack()
    file = DEMO
    standing = gnnpolicy.load_body(file).home.data.qpos
    as_drawn = gnnpolicy.load_body(file, config={"body.home": "file"}).home.data.qpos
    assert not np.allclose(standing, as_drawn)
    body = gnnpolicy.load_run(policy).policy.task_on(file).body
    np.testing.assert_array_equal(body.home.data.qpos, standing)


@pytest.mark.parametrize("name", POLICIES)
def test_a_shipped_policy_is_small_and_in_the_present_format(name):
    assert sum(file.stat().st_size for file in (SHIPPED / name).rglob("*.*")) < 2e6
    assert read_contents(SHIPPED / name).manifest["version"] == VERSION


def test_the_shipped_centipede_moves_a_longer_one():
    short = {"task.length": 100}
    [row] = gnnpolicy.evaluate("centipede", "centipede-10", episodes=2, seed=SEED, config=short)
    assert row["speed"] > 0.5
