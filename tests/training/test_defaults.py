"""The defaults of real runs, against the tables in docs/networks.md and docs/commands.md."""

import math
import re
from dataclasses import asdict

import numpy as np
import pytest
from support import PROJECT

from gnnpolicy import train
from gnnpolicy.config import settings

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
    header, _, *rules = table_rows("networks.md", "| Setting | Rule |")
    cautious = eval(header[2].removeprefix("If `"), symbols)
    stored = settings.flatten(asdict(run.config))
    assert len(rules) >= 8
    for key, usual_rule, cautious_rule, _ in rules:
        rule = cautious_rule if cautious and cautious_rule != "the same" else usual_rule
        rounding = 5e-3 if key == "network.log_std" else 1e-5
        assert stored[key] == pytest.approx(eval(rule, symbols), abs=rounding), key


def test_the_settings_table_gives_each_value_that_a_run_has_or_says_that_it_is_fitted(run):
    fitted = [row[0] for row in table_rows("networks.md", "| Setting | Rule |")]
    stored = settings.flatten(asdict(run.config))
    wrong = {}
    for key, default, meaning in table_rows("commands.md", "| Setting | Default |")[2:]:
        if key in BRIEF or default in ("", "auto") or key not in stored:
            continue
        if settings.read({key: default})[key] == stored[key]:
            continue
        words = re.findall(r"[\w.]+", meaning)
        states_the_value = ("on" if stored[key] is True else str(stored[key])) in words
        states_a_rule = key in fitted and {"fitted", "scaled", "few"} & set(words)
        if not (states_the_value or states_a_rule):
            wrong[key] = stored[key]
    assert not wrong
