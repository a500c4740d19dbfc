"""The legged benchmark: its splits, the agility trial in a comparison, and matched weights."""

from dataclasses import replace

import numpy as np
import pytest

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.comparison import agility
from gnnpolicy.comparison.statistics import mean_interval
from gnnpolicy.robots.generators.named import kin_of
from gnnpolicy.robots.loading import expand

STUDY = """
bodies = "robot-0"
seeds = [0, 1]
steps = 1
episodes = 1
agility = true
match_weights = "ours"
network.kind = "limbs"
network.memory = 8
learner.sims = 2
task.length = 5

[held_out]
seen = "robot-12"
unseen = ["robot-6"]

[variants.ours]
network.width = 32

[variants."no messages"]
network.messages = "none"
"""


def test_the_splits_share_plans_as_their_names_say_and_no_robot():
    train, seen, unseen = (expand(f"legs-{name}") for name in ("train", "seen", "unseen"))
    plans = [{kin_of(name).plan for name in split} for split in (train, seen, unseen)]
    assert plans[0] == plans[1]
    assert sorted([*plans[0], *plans[2]]) == list(range(12))
    assert not set(train) & set(seen)


def test_the_interval_of_a_mean_is_students():
    np.testing.assert_allclose(mean_interval(np.array([1.0, 2, 3])), [-0.484, 4.484], atol=1e-3)


def test_a_comparison_matches_weights_and_scores_agility_by_split(tmp_path, monkeypatch):
    plan = agility.plan_episodes
    monkeypatch.setattr(
        agility, "plan_episodes", lambda body: [replace(e, seconds=0.1) for e in plan(body)]
    )
    file = tmp_path / "legs.toml"
    file.write_text(STUDY)
    result = gnnpolicy.compare(file, out=tmp_path / "out", jobs=1)
    ours, other = result["variants"]
    assert other["parameters"] == pytest.approx(ours["parameters"], rel=0.1)
    assert gnnpolicy.load_run(other["runs"][0]).config.network.width > 32
    # In so short a time no robot falls, and none makes its speed or crosses its stairs.
    for entry in (ours, *result["doing_nothing"]):
        assert list(entry["agility"]) == ["seen", "unseen"]
        assert entry["agility"]["unseen"]["passed"]["mean"] == pytest.approx(20 / 28)
    assert len((tmp_path / "out" / "agility.csv").read_text().splitlines()) == 1 + 2 * 3
    assert "Agility" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('match_weights = "ours"', 'match_weights = "our"', "no variant 'our'"),
        ('match_weights = "ours"', "match_weights = 5", "No network.width gives"),
        ('["robot-6"]', '["robot-12"]', "robot-12 twice"),
        ('network.kind = "limbs"', "", "needs a legged robot at the task walk"),
    ],
)
def test_a_benchmark_that_cannot_be_run_is_refused(old, new, message, tmp_path):
    file = tmp_path / "legs.toml"
    file.write_text(STUDY.replace(old, new).replace('network.messages = "none"', ""))
    with pytest.raises(Error, match=message):
        gnnpolicy.compare(file, out=tmp_path / "out", jobs=1)
