"""`compare`, from its file to its tables."""

import csv
import json
import re
import shutil
import sys
from collections import deque
from pathlib import Path

import pytest
import tomli_w
from support import PROJECT, QUICK, case, same_weights

import gnnpolicy
from gnnpolicy.cli.main import main
from gnnpolicy.comparison import compare as comparing
from gnnpolicy.comparison import jobs, pool
from gnnpolicy.comparison.identity import code_identity
from gnnpolicy.comparison.study import read_study
from gnnpolicy.robots.modular_rl import _FAMILIES
from gnnpolicy.viz import standings
from gnnpolicy.viz.answer import Table

SMALL = QUICK | {"network.width": 8, "task.length": 4, "learner.minibatch": 64}
TOP = SMALL | {"bodies": ["snake-3"], "seeds": [0], "steps": 128, "episodes": 2}
LAYER = """
import os, signal, torch
from torch_geometric.nn import SimpleConv

class Fragile(SimpleConv):
    def forward(self, x, edge_index):
        if len(x) > 100:  # as only in an update
            {}
        return super().forward(x, edge_index)

def layer(width):
    return Fragile()
"""


def write(variants=None, name="study.toml", **top):
    Path(name).write_text(tomli_w.dumps(TOP | top | {"variants": variants or {"ours": {}}}))
    return name


def compare(variants=None, **top):
    return gnnpolicy.compare(write(variants, **top), jobs=1)


@pytest.fixture
def trained(monkeypatch):
    """Draw nothing, and list the folders that `train` is called on."""
    calls = []

    def train(**keywords):
        calls.append(keywords["out"])
        return gnnpolicy.train(**keywords)

    monkeypatch.setattr(jobs, "train", train)
    monkeypatch.setattr(comparing, "write_results", lambda *_: None)
    return calls


def test_the_command_scores_as_eval_does_and_writes_every_file(capsys, monkeypatch):
    monkeypatch.setattr("gnnpolicy.viz.page._DIAGNOSTICS", {})
    monkeypatch.setattr("gnnpolicy.viz.page.MOST_BODIES", 0)
    odd = r"=_<b>50% $\x$"
    variants = {odd: {}, "ceiling": {"bodies": ["snake-3..4"]}}
    assert main(["compare", write(variants, held_out="snake-4", seeds=[3, 1]), "--jobs", "1"]) == 0
    out = Path("runs/study")
    result = json.loads((out / "results.json").read_text())
    ours, ceiling = result["variants"]
    run = gnnpolicy.load_run(ours["runs"][1])
    rows = gnnpolicy.evaluate(run, ["snake-3", "snake-4"], episodes=2, seed=1)
    assert [body["returns"][1] for body in ours["bodies"]] == [x["return_mean"] for x in rows]
    held_out = ours["bodies"][1]["returns"]
    assert ours["held_out"]["iqm"] == pytest.approx(sum(held_out) / 2)
    assert [ours["held_out"][end] for end in ("low", "high")] == sorted(held_out)
    assert (run.config.seed, ours["steps"], ours["held_out"]["episodes"]) == (1, 128, 4)
    assert len(gnnpolicy.load_run(ceiling["runs"][0]).policy.bodies) == 2

    shown = capsys.readouterr().out
    assert odd in shown and "only 2 seeds" in shown and "ceiling trains on 1 of 1 held" in shown
    table = list(csv.DictReader((out / "table.csv").read_text().splitlines()))
    assert [row["variant"] for row in table] == [f"'{odd}", "ceiling", "doing nothing"]
    assert float(table[0]["held_out_iqm"]) == ours["held_out"]["iqm"]
    assert len((out / "bodies.csv").read_text().splitlines()) == 1 + 3 * 2 * 2
    for name in ("table.tex", "bodies.tex"):
        assert r"50\% \$\textbackslash{}x\$" in (out / name).read_text()
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "=_&lt;b&gt;50%" in page and "<b>" not in page and "Return against the clock" in page
    assert b"/Count 3" in (out / "curves.pdf").read_bytes()


def test_own_code_is_used_and_doing_nothing_is_an_action_of_zero(trained):
    Path("own.py").write_text(
        "import gnnpolicy\n"
        "class Time(gnnpolicy.Task):\n"
        "    def reward(self, state):\n"
        "        return 1 + abs(state.action).sum(axis=1)\n"
        "def clock(state):\n"
        "    return state.steps / 10\n"
        "def fine(state):\n"
        "    return 0 * state.action[:, 0] - 100\n"
    )
    own = {"rewards": "own.py:fine", "features": ["own.py:clock"]}
    result = compare({"ours": own, "longer": {"task.length": 6}}, task="own.py:Time")
    run = gnnpolicy.load_run(result["variants"][0]["runs"][0])
    assert (run.metrics[-1]["reward/fine"], run.config.network.own_features) == (-100, ("clock",))
    assert [entry["trained"]["iqm"] for entry in result["doing_nothing"]] == [4, 6]
    assert result["variants"][0]["trained"]["iqm"] > 4
    assert result["variants"][0]["trained"]["low"] is None
    assert any("longer is scored with other settings" in note for note in result["notes"])


def test_only_what_is_missing_trains(trained):
    [first] = compare()["variants"]
    renamed, twin = compare({"new name": {}, "twin": {"network.width": 8}})["variants"]
    assert renamed == first | {"name": "new name"} and twin["runs"] == first["runs"]
    assert len(trained) == 1

    [longer] = compare(steps=256)["variants"]
    assert (longer["runs"], longer["steps"]) == (first["runs"], 256)
    assert compare()["variants"] == [first] and len(trained) == 2
    [between] = compare(steps=150)["variants"]
    assert (between["runs"], between["steps"]) == ([first["runs"][0] + ".2"], 192)

    [changed] = compare({"ours": {"learner.lr": 1e-3}})["variants"]
    assert gnnpolicy.load_run(changed["runs"][0]).config.learner.lr == 1e-3


def test_a_stopped_comparison_ends_as_if_it_had_never_stopped(trained, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jobs, "train", lambda **given: gnnpolicy.train(**given | {"callback": stop}))
        compare(steps=192)
    [folder] = compare(steps=192)["variants"][0]["runs"]
    whole = gnnpolicy.train("snake-3", steps=192, config=SMALL)
    assert same_weights(gnnpolicy.load_run(folder), whole)


def test_an_edited_robot_trains_afresh_and_a_moved_one_does_not(trained):
    Path("a").mkdir()
    shutil.copy(case(3), "a/robot.xml")
    name = write(bodies=["robot.xml"])
    first = gnnpolicy.compare(name, robots="a", jobs=1)
    Path("a").rename("b")
    assert gnnpolicy.compare(name, robots="b", jobs=1) == first and len(trained) == 1
    text = Path("b/robot.xml").read_text()
    Path("b/robot.xml").write_text(text.replace("<worldbody", '<option density="9"/><worldbody'))
    gnnpolicy.compare(name, robots="b", jobs=1)
    assert trained[0].parent != trained[1].parent


def test_code_is_known_by_its_text_and_that_of_the_modules_it_imports(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("own.py").write_text("import os, torch\nfrom own_sizes import HEADS\n")
    Path("own_sizes.py").write_text("HEADS = 2\n")
    [(name, files)] = before = code_identity(["own.py:layer", "walk", 3])
    assert (name, len(files)) == ("layer", 2)
    Path("own_sizes.py").write_text("HEADS = 4\n")
    assert code_identity(["own.py:layer"]) != before


def test_code_that_is_edited_while_a_run_waits_is_not_trained(trained, monkeypatch):
    work = comparing.work_through

    def edit_first(*arguments):
        Path("own.py").write_text(LAYER.format("x = 2 * x"))
        work(*arguments)

    Path("own.py").write_text(LAYER.format("pass"))
    monkeypatch.setattr(comparing, "work_through", edit_first)
    with pytest.raises(gnnpolicy.Error, match="changed since the start"):
        compare({"own": {"layer": "own.py:layer"}})
    assert not trained


def test_a_run_that_fails_stops_no_other(trained, capsys):
    Path("own.py").write_text(LAYER.format("1 / 0"))
    name = write({"bad": {"layer": "own.py:layer"}, "good": {}})
    assert main(["compare", name, "--jobs", "1", "--json"]) == 2
    result = json.loads(capsys.readouterr().out)
    [failure] = result["failures"]
    assert [entry["seeds"] for entry in result["variants"]] == [[], [0]]
    assert failure["error"].startswith("ZeroDivisionError")
    assert "own.py" in Path(failure["file"]).read_text()
    assert standings.summary(result).rows[0][:3] == ["bad", "0", "failed"]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
def test_a_process_takes_job_after_job_and_its_death_is_a_failure(trained):
    Path("own.py").write_text(LAYER.format("os.kill(os.getpid(), signal.SIGKILL)"))
    study = read_study(write({"good": {"learner.lr": 1e-3}, "bad": {"layer": "own.py:layer"}}))
    pairs = jobs.make_jobs(study, comparing._check(study), Path("runs/study"))
    good, bad = (pairs[name][0][0] for name in pairs)
    ends = []
    pool._lane(deque([good, bad]), [], [], lambda job, failure: ends.append(failure))
    assert ends[0] == "" and good.result()["steps"] == 128
    assert "died of SIGKILL" in ends[1] and not bad.result()


@pytest.mark.parametrize(
    ("variant", "top", "words"),
    [
        (
            {"presets": "mlp"},
            {},
            "'last': There is no key 'presets'. Did you mean 'preset'",
        ),
        ({"preset": "nervnet"}, {}, "Did you mean 'nervenet'"),
        ({"network": {"round": 3}}, {}, "Did you mean 'network.rounds'"),
        ({"layer": "absent.py:layer"}, {}, "variant 'last': There is no file .*absent.py"),
        ({"layer": "GATConv"}, {}, "file.py:name"),
        ({"bodies": ["snak-3"]}, {}, "variant 'last'.*snak-3"),
        ({"bodies": ["robot.xml"]}, {}, "--robots"),
        ({"bodies": ["modular-rl@cheetah-train"]}, {}, "no modular-rl in .* --robots"),
        ({"bodies": ["CartPole-v1"]}, {}, "takes robots"),
        ({"steps": 5}, {}, "share `steps`"),
        ({"held_out": ["snake-4"]}, {}, "share `held_out`"),
        ({}, {"heldout": ["snake-4"]}, "Did you mean 'held_out'"),
        ({}, {"held_out": ["snake-3"]}, "in both"),
        ({}, {"held_out": ["snake-0"]}, "snake-0"),
        ({}, {"seeds": 3}, r"such as \[0, 1, 2\]"),
        ({}, {"seeds": [1, 1]}, "each once"),
        ({}, {"seed": 1}, "Give `seeds`"),
        ({}, {"bodies": ["planar-0..200"]}, "up to 200"),
    ],
)
def test_a_mistake_shows_before_anything_is_written(variant, top, words):
    with pytest.raises(gnnpolicy.Error, match=words):
        compare({"first": {}, "last": variant}, **top)
    assert not Path("runs").exists()


def test_another_folder_is_left_alone():
    with pytest.raises(gnnpolicy.Error, match="is not a comparison"):
        gnnpolicy.compare(write(), out=".")


def test_the_manuals_file_is_read_from_its_own_folder_as_people_save_it():
    [text] = re.findall("```toml\n(.*?)```", (PROJECT / "docs/compare.md").read_text("utf-8"), re.S)
    file = Path("mes études/snakes.toml").absolute()
    file.parent.mkdir()
    file.write_text(text.replace("held_out", "Held-Out"), encoding="utf-8-sig", newline="\r\n")
    study = read_study(file, steps=7, seeds=["4"], only=["attention", "ceiling"])
    attention, ceiling = study.variants
    assert attention.code == {"layer": f"{file.parent / 'attention.py'}:attention"}
    assert ceiling.bodies == study.bodies + study.held_out
    assert (study.seeds, ceiling.given["steps"]) == ([4], 7)


@pytest.mark.parametrize(("name", "counts"), [("cheetahs", (12, 3)), ("walkers", (8, 2))])
def test_the_published_files_find_their_robots(name, counts):
    Path("modular-rl").mkdir()
    for file in _FAMILIES[name[:-1]].files(""):
        Path("modular-rl", file).touch()
    study = read_study(PROJECT / "experiments" / f"{name}.toml", robots=".")
    assert (len(study.bodies), len(study.held_out)) == counts


def test_names_stay_text_in_latex():
    text = standings.latex(
        Table(["a", "b"], [["[x] --y\n^~{#&}", "-1"], ["*", "2"]]), ["two\nlines"]
    )
    assert text.splitlines()[0] == "% two lines"
    assert text.splitlines()[5:7] == [
        r"{}[x] -{}-y \textasciicircum{}\textasciitilde{}\{\#\&\} & $-$1 \\",
        r"{}* & 2 \\",
    ]
