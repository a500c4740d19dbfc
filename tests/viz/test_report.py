"""The report, as a browser builds it, and TensorBoard's log."""

import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, SEARCH, case
from tensorboardX.proto.event_pb2 import Event

import gnnpolicy
from gnnpolicy.cli.main import main
from gnnpolicy.viz.charts import band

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
    shown = [float(number) for number in re.findall(r"-?[\d.]+", own[1])]
    assert shown == pytest.approx([np.mean(scores), *scores], rel=0.01)
    assert "An MLP policy fits only" in own[2] and float(snake[2])
    differing = {row[0]: row[1:] for row in page.tables["differences"]}
    assert differing["network.kind"] == ["graph", "mlp", "graph"]
    assert not {"seed", "learner.epochs"} & differing.keys()
    assert all(words in page.text for words in ("Family tree", "Best fitness", "Clip fraction"))
    assert all(link.startswith("data:") for link in page.links)


@pytest.mark.skipif(not BROWSER, reason="needs chromium")
def test_in_a_browser_a_robots_names_stay_text(folder, tmp_path):
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [BROWSER, *flags.split(), offline, f"--user-data-dir={tmp_path}", folder / "a.html"]
    page = Page(
        subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    )
    assert NAME in page.text and "<script>.xml" in page.text
    assert not {"script", "b"} & set(page.tags) and page.tags.count("img") > 15


def test_an_environment_has_a_report_too():
    run = gnnpolicy.train("CartPole-v1", steps=100, config=QUICK)
    page = Page(gnnpolicy.report(run, out="a.html").read_text(encoding="utf-8"))
    assert page.tables["scores"][1][0] == "CartPole-v1" and float(page.tables["scores"][1][1]) > 0


def test_a_band_is_the_range_and_median_as_far_as_every_seed_went():
    curves = [([1, 2, 3], [0, 0, 0]), ([1, 3, 5], [2, 6, 9]), ([1, 2, 3, 4], [1, 9, 1, 1])]
    found = band([tuple(map(np.array, curve)) for curve in curves])
    assert np.array(found).tolist() == [[1, 2, 3], [0, 0, 0], [1, 4, 1], [2, 9, 6]]


def test_tensorboard_gets_every_metric(monkeypatch):
    run = gnnpolicy.train("snake-3", steps=200, config=QUICK, tensorboard=True)
    [file] = (run.path / "tensorboard").iterdir()
    data, logged = file.read_bytes(), {}
    while data:  # a record is its length, a checksum, an event and a checksum
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        logged |= {(event.step, x.tag): x.simple_value for x in event.summary.value}
    expected = {(row["steps"], key): x for row in run.metrics for key, x in row.items()}
    assert logged == pytest.approx(expected)
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(gnnpolicy.Error, match=r"gnnpolicy\[tensorboard\]"):
        gnnpolicy.train("snake-3", out="b", tensorboard=True)
    assert not Path("b").exists()
