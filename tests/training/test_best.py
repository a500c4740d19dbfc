"""The best checkpoint: how it is chosen, kept and loaded."""

import json
import logging
import math
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import PROJECT, QUICK, same_weights

from gnnpolicy import Error, Task, evaluate, load_run, train
from gnnpolicy.cli.main import main
from gnnpolicy.runs import best
from gnnpolicy.runs.opening import open_run

TINY = QUICK | {"learner.sims": 4, "learner.horizon": 2, "task.length": 2}


def rows(*updates):
    """Return metrics from each update's episodes, length and return, at 100 steps an update."""
    return [
        {"steps": 100 * (1 + i), "episodes": count, "length": length, "return": total}
        for i, (count, length, total) in enumerate(updates)
    ]


def winner(*candidates):
    held = None
    for place, candidate in enumerate(candidates):
        held = best.better(held, {"steps": place}, *candidate)
    return held and held["steps"]


def test_the_first_short_episodes_give_no_score():
    # Every step costs 1. The few that fall at once seem to do far better than the rest.
    early, steady = [(1, 5, -5)] * 10, [(2, 50, -50)] * 9 + [(4, 25, -28)]
    assert math.isnan(best.settled_return(rows(*early)))
    assert math.isnan(best.settled_return(rows(*steady[:9])))
    assert math.isnan(best.settled_return(rows(*[(0, 20, -20)] * 10)))
    assert best.settled_return(rows(*early, *steady)) == pytest.approx((-900 - 112) / 22)


def test_a_scoring_is_the_mean_over_bodies_or_a_games_distance_from_equilibrium():
    assert best.scoring({"return": 9, "eval/a": 1, "eval/b": 2}) == 1.5
    assert best.scoring({"eval/player 0": 5, "eval/nash_conv": 0.25}) == -0.25
    assert math.isnan(best.scoring({"return": 9}))


@given(st.lists(st.floats(), unique=True))
def test_on_level_ground_the_highest_finite_score_wins(scores):
    finite = [place for place, score in enumerate(scores) if math.isfinite(score)]
    assert winner(*zip(scores)) == max(finite, key=scores.__getitem__, default=None)


def test_harder_terrain_beats_a_higher_return():
    climb = [(100, 0), (90, 2), (60, 5), (70, 4.8), (65, 5.1)]
    assert winner(*climb) == 3
    assert winner(*climb, (75, 4.5), (80, 4.2), (99, 1)) == 3  # sliding back wins nothing
    assert winner(*climb, (40, 6)) == 5


class Peaked(Task):
    """Pays most in the 12th update, whatever the robot does."""

    update = 1

    def reward(self, state):
        return 0 * state.steps - abs(Peaked.update - 12.2)


def test_the_weights_at_the_peak_are_kept_through_a_resume_and_a_crash(monkeypatch, caplog):
    monkeypatch.setattr(Peaked, "update", 1)
    seen = {}

    def watch(run, metrics):
        Peaked.update = len(run.metrics) + 1
        seen[len(run.metrics)] = best.snapshot(*run.networks(), metrics["steps"])
        if len(run.metrics) == 19 and run.path.name == "run":
            shutil.copytree("run", "killed")
        return len(run.metrics) not in (14, 22)

    job = {"task": Peaked, "out": "run", "resume": True, "config": TINY, "callback": watch}
    train("snake-3", **job)
    last = train(**job)
    returns = [row["return"] for row in last.metrics]
    peak = max(range(10, 23), key=lambda end: sum(returns[end - 10 : end]))
    with caplog.at_level(logging.INFO):
        kept = load_run("run", checkpoint="Best")
    assert 14 < peak < 22 and f"from step {seen[peak - 1]['steps']} of" in caplog.text
    torch.testing.assert_close(dict(kept.policy.actor.state_dict()), seen[peak - 1]["actor"])
    assert same_weights(load_run("run"), last) and not same_weights(kept, last)

    Peaked.update = 15
    train(**job | {"out": "killed"})
    assert same_weights(load_run("killed", checkpoint="best"), kept)


def test_scorings_decide_if_a_run_has_them(capsys, monkeypatch):
    scores = iter([1.0, 3.0, 2.0])
    with monkeypatch.context() as patch:
        patch.setattr(
            "gnnpolicy.training.train.score",
            lambda *_: [{"body": "snake-3", "return_mean": next(scores)}],
        )
        config = TINY | {"eval.every": 1}
        second = train("snake-3", out="run", config=config, callback=lambda r, _: not r.metrics[1:])
        last = train(out="run", resume=True, callback=lambda *_: False)
    assert same_weights(load_run("run", checkpoint="best"), second)
    assert main(["eval", "run", "--checkpoint", "best", "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["results"] == evaluate(second) != evaluate(last)
    assert "scored 3" in output.err


def test_a_run_that_keeps_no_best_gives_its_last_and_says_why(small_run, caplog):
    for archive in (PROJECT / "tests" / "promised").glob("*.zip"):
        shutil.unpack_archive(archive)
    assert open_run(small_run.path)[1][best.KEY] is None
    reasons = {small_run.path: "no weights yet", "graph": "no weights yet", "search": "a search"}
    for path, reason in (reasons | {"centipede": "shipped"}).items():
        caplog.clear()
        with caplog.at_level(logging.INFO):
            assert same_weights(load_run(path, checkpoint="best"), load_run(path))
        assert reason in caplog.text
    with pytest.raises(Error, match="Did you mean 'best'"):
        load_run("graph", checkpoint="bset")
