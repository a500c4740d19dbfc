"""Training reports the returns of whole, typical episodes, and nothing else."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from support import QUICK

import gnnpolicy
from gnnpolicy.cli.main import main
from gnnpolicy.envs.vec_env import Episode
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.rl.episode_stats import EpisodeStats


class OnePerStep(gnnpolicy.Task):
    def reward(self, state):
        return np.ones(len(state.steps))


def test_every_return_is_that_of_a_whole_episode_and_so_is_the_starting_score(small_run):
    run = gnnpolicy.train("snake-3", task=OnePerStep, steps=400, init=small_run, config=QUICK)
    lines = (run.path / "metrics.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    assert [row["return"] for row in rows] == [None, None, None, 25, 25, 25, 25]
    assert rows[0]["start_return"] == 25
    assert run.config.learner.patience == 0  # nothing but the user's task ends its episodes


def test_an_early_fall_is_not_the_return_of_robots_that_are_still_up():
    scores = EpisodeStats(["dog"], ALONE)
    scores.note([(0, Episode(0, 0, total=5.0, length=5))], {0: np.array([3, 8, 8, 8, 8, 8])})
    assert math.isnan(scores.metrics()["return"])
    whole = [(0, Episode(0, sim, total=20.0, length=20)) for sim in (1, 2)]
    scores.note(whole, {0: np.array([19, 4, 4, 18, 18, 18])})
    assert scores.metrics()["return"] == pytest.approx(15)


def test_the_console_gives_no_return_too_early_and_shows_the_terrains_level(capsys, monkeypatch):
    flags = "--steps 1 --learner.sims 3 --learner.horizon 2 --task.terrain.kind rough --threads 1"
    monkeypatch.setattr("gnnpolicy.cli.progress._SECONDS_PER_LINE", 0)
    assert main(f"train robot-0 --out run {flags}".split()) == 0
    printed = capsys.readouterr()
    assert "Trained for" in printed.out and "Return" not in printed.out
    assert "first episodes under way, terrain level 1.0 of 4" in printed.err
    assert Path("run").is_dir()
