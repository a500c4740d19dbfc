"""The defaults of real runs, against the tables in the manual."""

import math
from dataclasses import asdict
from itertools import product
from typing import get_args

import numpy as np
import pytest
from support import PROJECT

from gnnpolicy import Error, train
from gnnpolicy.cli import flags
from gnnpolicy.config import settings
from gnnpolicy.config.schema import SPACES, Config
from gnnpolicy.training import defaults

BRIEF = {"learner.horizon": 1, "learner.epochs": 1, "threads": 1, "workers": 1, "steps": 1}
# Between them they take every branch of the rules: short and long steps, few and many actions,
# and each side of the limit on the number of bodies.
BODIES = ["Hopper-v5", "Ant-v5", "Humanoid-v5", "centipede-6", "snake-2..5", "snake-2..6"]


@pytest.fixture(scope="module", params=BODIES)
def run(request, tmp_path_factory):
    return train(request.param, out=tmp_path_factory.mktemp("defaults") / "run", config=BRIEF)


def table_rows(page, header):
    """Return the cells of the table whose first row starts so, without their backticks."""
    text = (PROJECT / "docs" / page).read_text(encoding="utf-8")
    lines = text[text.index(header) :].partition("\n\n")[0].splitlines()
    return [[cell.strip().strip("`") for cell in line.split("|")[1:-1]] for line in lines]


def test_the_rules_in_the_manual_give_the_runs_settings(run):
    bodies = run.policy.bodies
    symbols = {
        "p": np.mean([body.dt for body in bodies]).round(9) / 0.02,
        "n": np.mean([len(body.load().actions) for body in bodies]),
        "bodies": len(bodies),
        "sqrt": math.sqrt,
        "log": math.log,
        "clip": np.clip,
    }
    rules = table_rows("how-it-works/ppo.md", "| Setting | Rule |")[2:]
    stored = settings.flatten(asdict(run.config))
    assert len(rules) >= 6
    for key, rule, _ in (row for row in rules if row[0] not in BRIEF):
        rounding = 5e-3 if key == "network.log_std" else 1e-5
        assert stored[key] == pytest.approx(eval(rule, symbols), abs=rounding), key


def test_a_run_has_each_default_that_is_not_auto(run):
    stored = settings.of(run.config)
    for key, item in settings.SETTINGS.items():
        if key not in BRIEF and not settings.has_auto(key):
            assert stored[key] == item.default, key


def test_only_auto_settings_differ_between_kinds_of_run():
    keys = ("network.kind", "learner.algorithm", "search.method")
    choices = [get_args(settings.SETTINGS[key].type) for key in keys]
    tables = [defaults.ENVIRONMENT, defaults.for_bodies(1, 0.02, 3), defaults.for_bodies(9, 1, 30)]
    for *chosen, space in product(*choices, ["robot", *SPACES]):
        given = dict(zip(keys, chosen, strict=True))
        *derived, _ = defaults.layers(given, {"seed": 0}, space, game=True)
        tables += [layer.values for layer in derived]
    plain = settings.of(Config())
    changed = {key for table in tables for key, value in table.items() if value != plain[key]}
    assert changed and not [key for key in changed if not settings.has_auto(key)]


def test_auto_undoes_a_preset_and_the_run_says_what_it_came_to(tmp_path, caplog):
    caplog.set_level("DEBUG", "gnnpolicy")
    config = BRIEF | {"learner.lr": "Auto", "learner.sims": "auto", "network.kind": "auto"}
    run = train("snake-3", preset="mlp", out=tmp_path / "run", config=config)
    assert (run.config.learner.lr, run.config.learner.sims) == (0.003, 64)
    assert run.config.network.kind == "mlp"
    [note] = [message for message in caplog.messages if "auto settings" in message]
    assert "learner.lr=0.003" in note and "learner.sims=64" in note
    assert f"body.dt={run.policy.bodies[0].dt:g}" in note
    assert "learner.epochs" not in note and "search." not in note
    assert train(out=run.path, resume=True, config=config).config == run.config


def test_flags_show_and_take_auto_only_where_a_default_is_derived():
    text = " ".join(flags.command_parser("train").format_help().split())
    assert "discount per control step, at the start; auto is fitted to the bodies (default:" in text
    _, arguments, given = flags.parse(["train", "--network.clipped-mean", "auto", "snake-3"])
    assert arguments["bodies"] == ["snake-3"]
    assert settings.read(given) == {"network.clipped_mean": "auto"}
    with pytest.raises(Error, match="seed must be a whole number"):
        settings.read({"seed": "auto"})


@pytest.mark.parametrize(
    ("config", "remedy"),
    [
        ({"learner.sims": 100_001}, "--learner.sims"),
        ({"learner.horizon": 1e6}, "--learner.horizon"),
        ({"learner.collect": "episodes", "task.length": 1e6}, "--task.length"),
        ({"network.width": 4096, "network.rounds": 4}, "--network.width"),
        ({"network.baseline_width": 512, "network.baseline_rounds": 64}, "baseline-rounds"),
    ],
)
def test_a_run_past_a_stated_limit_is_refused_before_anything_is_written(config, remedy, tmp_path):
    with pytest.raises(Error, match=f"at most .*{remedy}"):
        train("snake-3", out=tmp_path / "run", config=config)
    assert not (tmp_path / "run").exists()
