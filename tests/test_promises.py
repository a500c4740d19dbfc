"""What a release has offered and stored still works."""

import inspect
import json
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args

import pytest

import gnnpolicy
from gnnpolicy.cli import flags
from gnnpolicy.config.schema import POLICIES, PRESETS, SPACES
from gnnpolicy.config.settings import SETTINGS
from gnnpolicy.tasks.choice import TASKS
from gnnpolicy.training.runs.run import SHIPPED, VERSION

PROMISED = Path(__file__).parent / "promised"
MEMBERS = {
    "Agent": "reset act",
    "Body": "name model notes graph",
    "Controller": "reset act",
    "Policy": "bind agent",
    "Run": "path config policy metrics best genomes",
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


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("kind", ["graph", "nervenet", "mlp", "environment", "game", "search"])
def test_a_stored_run_opens_scores_as_it_did_and_resumes(version, kind):
    shutil.unpack_archive(PROMISED / f"format-{version}.zip")
    run, then = gnnpolicy.load_run(kind), json.loads(Path(kind, "score.json").read_text())
    now = gnnpolicy.evaluate(run, episodes=2)[0]
    assert {key: now[key] for key in then} == {
        k: pytest.approx(x, abs=1e-3) for k, x in then.items()
    }
    more = {"steps": run.metrics[-1]["steps"] + 1, "out": kind, "resume": True}
    resumed = gnnpolicy.evolve("walker", **more) if kind == "search" else gnnpolicy.train(**more)
    assert resumed.metrics[:-1] == run.metrics


@pytest.mark.parametrize(
    ("name", "body"), [("centipede", "centipede-10"), ("generalist", "planar-0")]
)
def test_a_shipped_policy_is_small_and_moves(name, body):
    assert sum(file.stat().st_size for file in (SHIPPED / name).rglob("*.*")) < 1e6
    [row] = gnnpolicy.evaluate(name, body, episodes=2, config={"task.length": 100})
    assert row["speed"] > 0.5
