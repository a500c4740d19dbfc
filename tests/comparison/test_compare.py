"""`compare`, from its file to its tables."""

import csv
import errno
import json
import os
import re
import shutil
import sys
import tomllib
from collections import deque
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tomli_w
from support import DEMO, PROJECT, QUICK, case, same_weights

import gnnpolicy
from gnnpolicy.cli.main import main
from gnnpolicy.comparison import compare as comparing
from gnnpolicy.comparison import jobs, pool
from gnnpolicy.comparison.identity import code_identity
from gnnpolicy.comparison.stored_scores import read_scores
from gnnpolicy.comparison.study import read_study
from gnnpolicy.robots.modular_rl import _FAMILIES
from gnnpolicy.viz import standings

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
    monkeypatch.setattr("gnnpolicy.viz.report.page._DIAGNOSTICS", {})
    monkeypatch.setattr("gnnpolicy.viz.report.page.MOST_BODIES", 0)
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
    margin = 12.706 * abs(held_out[0] - held_out[1]) / 2  # Student's t for two seeds
    ends = [sum(held_out) / 2 - margin, sum(held_out) / 2 + margin]
    assert standings.interval(ours["held_out"]) == pytest.approx(ends, abs=1e-4 * margin)
    assert (run.config.seed, ours["steps"], ours["held_out"]["episodes"]) == (1, 128, 4)
    assert len(gnnpolicy.load_run(ceiling["runs"][0]).policy.bodies) == 2

    shown = capsys.readouterr().out
    assert odd in shown and "ceiling trains on 1 of 1 held" in shown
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


def test_a_terrain_file_counts_by_its_content(trained):
    heights = np.random.default_rng(0).uniform(0, 0.02, (8, 8))
    top = {"bodies": [DEMO], "task.terrain.file": "ground.npy", "task.terrain.width": 4}
    np.save("ground.npy", heights)
    [first] = compare(**top)["variants"]
    assert compare(steps=192, **top)["variants"][0]["runs"] == first["runs"]
    np.save("ground.npy", 2 * heights)
    assert compare(**top)["variants"][0]["runs"] != first["runs"]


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
        ({"preset": "transformer"}, {"network.kind": "pattern"}, "variant .last.: The preset"),
        ({"network.kind": "graph"}, {"preset": "mlp"}, "variant .last.: The preset"),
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
    [text] = re.findall(
        "```toml\n(.*?)```", (PROJECT / "docs/research/compare.md").read_text("utf-8"), re.S
    )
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


def test_another_file_of_the_same_name_is_refused_and_a_moved_project_is_not(trained):
    for folder in ("project/a", "project/b"):
        Path(folder).mkdir(parents=True)
        write(name=f"{folder}/study.toml")
    with chdir("project"):
        gnnpolicy.compare("a/study.toml", jobs=1)
        Path("runs/study/table.csv").write_text("of a")
        with pytest.raises(gnnpolicy.Error, match=r"another file, .*a.study\.toml.*--out"):
            gnnpolicy.compare("b/study.toml", jobs=1)
    with chdir(shutil.copytree("project", "copy")):
        gnnpolicy.compare(Path("a/study.toml").absolute(), jobs=1)
        assert Path("runs/study/table.csv").read_text() == "of a"
    assert len(trained) == 1


@pytest.mark.parametrize("case", ["shared folder", "file is gone", "owner is unknown"])
def test_tables_that_may_be_another_files_are_kept(trained, case):
    compare()
    Path("runs/study/table.csv").write_text("the first")
    Path("b").mkdir()
    second = write(name="b/study.toml")
    if case == "file is gone":
        Path("study.toml").unlink()
    if case == "owner is unknown":
        Path("runs/study/.comparison").write_text("")
    for _ in range(2):
        gnnpolicy.compare(second, out="runs/study" if case == "shared folder" else None, jobs=1)
    [kept] = Path("runs/study").glob("**/table.csv")
    assert (kept.parent.name, kept.read_text()) == ("earlier.1", "the first")
    assert len(trained) == 1


def test_damaged_scores_are_made_again(trained):
    first = compare()
    files = sorted(Path("runs").glob("**/scores-*.json"))
    whole = json.loads(files[-1].read_text())
    [row] = whole["rows"]
    wrong_rows = [[], [{}], [row, row], 3, "a", [row | {"returns": [1.0]}]]
    wrong_rows += [[row | {"return_mean": value}] for value in (None, "1", float("nan"), 10**400)]
    damaged = [{}, [], None, {"rows": [row]}, *(whole | {"rows": rows} for rows in wrong_rows)]
    for text in [*map(json.dumps, damaged), "[" * 10_000, "{"]:
        files[-1].write_text(text)
        assert read_scores(files[-1], 1, 2, has_run=True) is None, text[:80]
    for file in files:
        file.write_text("{}")
    assert compare() == first


def test_scores_are_of_todays_versions_and_mixed_runs_are_noted(trained, monkeypatch):
    [run] = compare()["variants"][0]["runs"]
    manifest = json.loads(Path(run, "run.json").read_text())
    manifest["packages"]["mujoco"] = "0.1"
    Path(run, "run.json").write_text(json.dumps(manifest))
    monkeypatch.setattr("gnnpolicy.comparison.identity.version", lambda _: "99")
    result = compare(seeds=[0, 1])
    assert result["variants"][0]["runs"][0] == run
    assert len(list(Path(run).glob("scores-*.json"))) == 2
    assert any("different versions of mujoco (0.1, " in note for note in result["notes"])


@pytest.mark.parametrize(
    "place",
    [
        "gnnpolicy.comparison.folder.FileLock",
        "gnnpolicy.training.plan.store",
        "gnnpolicy.runs.writer.write_atomically",
        "gnnpolicy.comparison.jobs.write_atomically",
        "gnnpolicy.output.os.getpid",
    ],
)
def test_a_full_disk_gets_a_remedy_that_compare_has(place, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    if place.startswith("gnnpolicy.output"):  # as the tables are written
        monkeypatch.setattr("gnnpolicy.output.os", SimpleNamespace(**vars(os) | {"getpid": fail}))
    else:
        monkeypatch.setattr(place, fail)
    with pytest.raises(gnnpolicy.Error, match=r"No space left.*repeat the command") as caught:
        compare()
    assert "--resume" not in str(caught.value)


def test_no_name_that_a_run_has_stored_is_run(trained):
    top = {"held_out": ["snake-4"], "eval.every": 64, "eval.episodes": 1}
    [run] = compare(**top)["variants"][0]["runs"]
    Path("hello.py").write_text("open('ran.txt', 'w').close()\ndef make(): ...\n")
    stored = tomllib.loads(Path(run, "config.toml").read_text())
    stored["eval"]["bodies"] = ["hello.py:make"]
    Path(run, "config.toml").write_text(tomli_w.dumps(stored))
    assert compare(steps=192, **top)["variants"][0]["runs"] == [run]
    assert not Path("ran.txt").exists()
    assert "eval/snake-4" in gnnpolicy.load_run(run).metrics[-1]


def test_on_windows_runs_train_in_the_process_that_ctrl_c_reaches(monkeypatch, caplog):
    assert pool.jobs_at_once(2, threads=1) == (1 if sys.platform == "win32" else 2)
    monkeypatch.setattr(pool, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(pool, "core_count", lambda: 8)
    assert [pool.jobs_at_once(asked, threads=1) for asked in (None, 1, 2)] == [1, 1, 1]
    assert "one at a time" in caplog.text


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ("[variants.lr0.001]\nlearner.lr = 1e-3", '[variants."lr0.001"]'),
        ("[variants.v1.2.3]", '[variants."v1.2.3"]'),
        ("[variants.high.lr]", '[variants."high.lr"]'),
        ("[variants.a]\nlerner.lr = 1", "Did you mean 'learner'"),
        ('[variants."Doing  nothing "]', "their own row"),
        ('[variants."doing nothing (a)"]', "their own row"),
        ('[variants."a b"]\n[variants."a  b"]', "Two variants"),
    ],
)
def test_a_name_that_would_mislead_is_refused(tables, words):
    Path("study.toml").write_text(f'bodies = ["snake-3"]\n{tables}\n')
    with pytest.raises(gnnpolicy.Error, match=re.escape(words)):
        read_study("study.toml")


def test_the_manuals_example_needs_only_what_its_page_gives():
    page = (PROJECT / "docs/research/compare.md").read_text("utf-8")
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.S):
        Path(name).write_text(text)
    assert len(comparing._check(read_study("snakes.toml", only=["attention"]))) == 1


def test_a_variant_that_starts_from_scratch_gets_no_tip_to_fine_tune(caplog):
    caplog.set_level("INFO", "gnnpolicy")
    gnnpolicy.compare(write(bodies=[str(DEMO)], steps=1), out="study", jobs=1)
    assert "demo.urdf: task" in caplog.text
    assert "Tip" not in caplog.text
