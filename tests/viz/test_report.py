"""The report, as a browser builds it, and TensorBoard's log."""

import base64
import io
import json
import re
import shutil
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import DEMO, QUICK, SEARCH, case, shorten_agility_trial
from tensorboardX.proto.event_pb2 import Event

import gnnpolicy
from gnnpolicy.cli.main import main
from gnnpolicy.viz.report import charts, progress
from gnnpolicy.viz.report.charts import band

NAME = "<script>document.title='owned'</script>"
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.tables, self.text, self._rows = [], [], {}, "", None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "table":
            self._rows = self.tables.setdefault(dict(attributes).get("id"), [])
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")

    def handle_endtag(self, tag):
        self._rows = None if tag == "table" else self._rows

    def handle_data(self, data):
        self.text += data
        if self._rows and self._rows[-1]:
            self._rows[-1][-1] += data.strip()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    robot = folder / "<script>.xml"
    robot.write_text(case(1).read_text().replace("front_hip", NAME.replace("<", "&lt;")))
    for seed in (0, 1):
        gnnpolicy.train(robot, steps=200, seed=seed, out=folder / f"<b>{seed}", config=QUICK)
    gnnpolicy.train("snake-3", steps=200, out=folder / "flat", preset="mlp", config=QUICK)
    gnnpolicy.evolve("walker", steps=300, out=folder / "search", config=SEARCH)
    runs = [str(folder / name) for name in ("<b>0", "flat", "<b>1", "search")]
    assert main(["report", *runs, "--out", str(folder / "a.html"), "--episodes", "1"]) == 0
    return folder


def test_seeds_are_grouped_and_the_tables_hold_the_scores_and_the_differences(folder):
    page = Page((folder / "a.html").read_text(encoding="utf-8"))
    header, own, snake, _ = page.tables["scores"]
    assert header == ["Body", "<b>0, <b>1", "flat", "search"]
    scores = [gnnpolicy.evaluate(folder / f"<b>{s}", episodes=1)[0]["return_mean"] for s in (0, 1)]
    shown = [float(number) for number in re.findall(r"-?[\d.]+", own[1].partition(",")[0])]
    assert shown == pytest.approx([np.mean(scores), *scores], rel=0.01)
    assert "An MLP policy fits only" in own[2] and re.fullmatch(
        r"-?[\d.]+snake, 0 of 1 fell", snake[2]
    )
    differing = {row[0]: row[1:] for row in page.tables["differences"]}
    assert differing["network.kind"] == ["graph", "mlp", "graph"]
    assert not {"seed", "learner.epochs"} & differing.keys()
    assert all(words in page.text for words in ("Family tree", "Best fitness", "Clip fraction"))
    assert all(link.startswith("data:") for link in page.links)


@pytest.mark.skipif(not BROWSER, reason="needs chromium")
def test_in_a_browser_the_answer_comes_first_fits_a_phone_and_names_stay_text(folder):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-gpu"])
        page = browser.new_page(offline=True)
        page.goto((folder / "a.html").as_uri())
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            clip = page.locator(".card img.clip").first
            assert clip.bounding_box()["y"] < 300
            assert clip.evaluate("image => image.naturalWidth") > 0
            for cell in page.locator("#scores td, #runs td").all():
                box = cell.bounding_box()
                assert box["x"] + box["width"] <= width
        shown = Page(page.content())
        browser.close()
    assert NAME in shown.text and "<script>.xml" in shown.text and str(folder) not in shown.text
    assert not {"script", "b"} & set(shown.tags) and shown.tags.count("img") > 15


def test_a_limb_policys_card_has_its_verdict_its_scorecard_and_a_clip_that_moves(monkeypatch):
    shorten_agility_trial(monkeypatch, 0.1)
    monkeypatch.setattr("gnnpolicy.training.walking_trial.SECONDS", 2.5)
    monkeypatch.setattr("gnnpolicy.viz.report.cards._CLIP_SECONDS", 0.5)
    config = {"task.length": 40}
    file = gnnpolicy.report("locomotion", out="a.html", bodies=DEMO, episodes=1, config=config)
    page = Page(file.read_text("utf-8"))
    assert re.search(r"demo\.urdf (follows|walks)", page.text) and "16 of 16" in page.text
    [clip] = [link for link in page.links if link.startswith("data:image/webp")]
    assert Image.open(io.BytesIO(base64.b64decode(clip.partition(",")[2]))).n_frames > 4


def test_an_environment_has_a_report_too():
    run = gnnpolicy.train("CartPole-v1", steps=100, config=QUICK)
    page = Page(gnnpolicy.report(run, out="a.html").read_text(encoding="utf-8"))
    assert page.tables["scores"][1][0] == "CartPole-v1" and float(page.tables["scores"][1][1]) > 0


def test_a_band_is_the_range_and_median_as_far_as_every_seed_went():
    curves = [([1, 2, 3], [0, 0, 0]), ([1, 3, 5], [2, 6, 9]), ([1, 2, 3, 4], [1, 9, 1, 1])]
    found = band([tuple(map(np.array, curve)) for curve in curves])
    assert np.array(found).tolist() == [[1, 2, 3], [0, 0, 0], [1, 4, 1], [2, 9, 6]]


def test_a_seed_counts_in_a_band_only_from_its_first_point():
    found = band([(np.array([1, 2]), np.array([0, 0])), (np.array([2, 3]), np.array([8, 8]))])
    assert np.array(found).tolist() == [[1, 2], [0, 0], [0, 4], [0, 8]]


def tables_of(runs, **keywords):
    return Page(gnnpolicy.report(runs, out="a.html", **keywords).read_text("utf-8")).tables


def as_cell(row):
    return f"{row['return_mean']:.3g}{row['task']}, {row['fell']} of {len(row['returns'])} fell"


@pytest.fixture
def drawn(monkeypatch):
    """List each chart's curves and starting scores, and draw none."""
    calls = []
    monkeypatch.setattr(
        charts, "lines", lambda curves, _, __, starts: calls.append((curves, starts))
    )
    monkeypatch.setattr(charts, "portrait", lambda *_: "")
    monkeypatch.setattr("gnnpolicy.viz.report.clips.animation", lambda _: "")
    return calls


@pytest.fixture
def two_runs(drawn):
    """Runs that prepare one robot file differently, and a run on another body."""
    shutil.copy(DEMO, "robot.urdf")
    stiff = QUICK | {"body.servo.kp": 60, "task.length": 10}
    return [
        gnnpolicy.train("robot.urdf", task="walk", steps=1, out="stiff", config=stiff),
        gnnpolicy.train("snake-3", steps=1, out="snake", config=QUICK),
    ]


def test_a_cell_is_what_eval_gives_on_the_robots_own_file_with_its_task(two_runs):
    two_runs.append(gnnpolicy.train("robot.urdf", steps=1, out="soft", config=QUICK))
    _, robot, snake = tables_of(two_runs)["scores"]
    for name, *cells in (robot, snake):
        assert cells == [as_cell(gnnpolicy.evaluate(run, name)[0]) for run in two_runs]
    assert "walk," in robot[1] and "run," in robot[2]


@pytest.mark.parametrize("change", ["edited", "gone", "xacro"])
def test_another_runs_copy_stands_in_only_under_the_same_body_settings(
    two_runs, change, monkeypatch
):
    twin = gnnpolicy.train("snake-3", steps=1, config=QUICK | {"body.servo.kp": 60})
    wanted = gnnpolicy.evaluate(twin, "robot.urdf", episodes=1)[0]["return_mean"]
    robot = Path("robot.urdf")
    if change == "edited":
        robot.write_text(robot.read_text().replace('mass value="2.04"', 'mass value="3"'))
    else:
        robot.rename("robot.urdf.xacro")
    if change == "xacro":
        manifest = json.loads(Path("stiff/run.json").read_text())
        manifest["bodies"][0]["name"] = "robot.urdf.xacro"
        Path("stiff/run.json").write_text(json.dumps(manifest))
    monkeypatch.setattr("gnnpolicy.robots.io.files.expand_xacro", lambda *_: pytest.fail("run"))
    _, _, other_settings, same_settings = tables_of(["stiff", "snake", twin], episodes=1)["scores"][
        1
    ]
    assert "Give the file with --bodies" in other_settings
    assert float(same_settings.partition("run")[0]) == pytest.approx(wanted, rel=0.01)


def test_the_report_takes_settings_as_eval_does(two_runs):
    run, config = two_runs[0], {"body.servo.kp": 5, "task.length": 20, "task": "run"}
    [row] = gnnpolicy.evaluate(run, "robot.urdf", episodes=1, config=config)
    scores = tables_of(run, bodies="robot.urdf", episodes=1, config=config)["scores"]
    assert scores[1] == ["robot.urdf", as_cell(row)] and row["task"] == "run"
    with pytest.raises(gnnpolicy.Error, match="name the file"):
        tables_of(run, config=config)
    with pytest.raises(gnnpolicy.Error, match="no effect"):
        tables_of(run, config={"learner.lr": 1})


@pytest.mark.parametrize(
    ("rows", "points", "shown"),
    [
        ([{"return": 5, "episodes": 0}, {"return": 9, "episodes": 0}], [], ["\u2013"]),
        ([{"return": x, "episodes": x == 20} for x in (5, 20, 21)], [20, 21], ["21"]),
        ([{"return": x, "finished": 0} for x in (None, float("nan"))], [], ["\u2013"]),
        (
            [{"return": None, "start_return": 7, "finished": 0}, {"return": 8, "finished": 1}],
            [8],
            ["7", "8"],
        ),
    ],
)
def test_no_figure_comes_from_unfinished_episodes(small_run, drawn, rows, points, shown):
    metrics = [{"steps": 64 * n, "seconds": n, "episodes": 0} | x for n, x in enumerate(rows, 1)]
    table = tables_of(replace(small_run, metrics=metrics), episodes=0)["runs"]
    assert table[1][6:] == shown
    assert [y for curves, _ in drawn[:1] for _, values in curves[0] for y in values] == points
    assert [starts for _, starts in drawn[:1] if any(starts)] == [[[7]]] * (len(shown) - 1)


@pytest.mark.parametrize(
    ("stored", "shown"), [([-354, -360], [None, None]), ([None, 9], [None, 9])]
)
def test_a_search_shows_no_return_of_its_short_trials(folder, stored, shown):
    run = gnnpolicy.load_run(folder / "search")
    run.metrics = [{"steps": 1, "return": value} for value in stored]
    assert [row.get("return") for row in progress.finished_rows(run)] == shown


def test_one_bodys_falls_do_not_vouch_for_anothers_unfinished_episodes():
    run = gnnpolicy.train(["snake-3", "snake-4"], steps=1, config=QUICK)
    # Each simulation takes 8 steps an update. One body falls after 4, and the other lasts all 25.
    run.metrics = [
        {"steps": 64 * n, "episodes": 8, "return": n, "length": (4 + min(8 * n, 25)) / 2}
        for n in range(1, 6)
    ]
    assert [row.get("return") for row in progress.finished_rows(run)] == [None, None, None, 4, 5]


def test_tensorboard_gets_every_metric(monkeypatch):
    run = gnnpolicy.train("snake-3", steps=200, config=QUICK, tensorboard=True)
    [file] = (run.path / "tensorboard").iterdir()
    data, logged = file.read_bytes(), {}
    while data:  # a record is its length, a checksum, an event and a checksum
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        logged |= {(event.step, x.tag): x.simple_value for x in event.summary.value}
    expected = {(row["steps"], key): x for row in run.metrics for key, x in row.items()}
    logged, expected = (
        {key: value for key, value in values.items() if np.isfinite(value)}
        for values in (logged, expected)
    )
    assert logged == pytest.approx(expected) and len(expected) > 40
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(gnnpolicy.Error, match=r"gnnpolicy\[tensorboard\]"):
        gnnpolicy.train("snake-3", out="b", tensorboard=True)
    assert not Path("b").exists()
