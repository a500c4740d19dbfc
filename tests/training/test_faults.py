"""Crashes, full disks and bad numbers lose nothing."""

import errno
import gc
import os
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from support import QUICK, same_weights, unclocked

import gnnpolicy
from gnnpolicy import Error, load_run, train

JOB = {"bodies": "snake-3", "out": "run", "resume": True, "checkpoint_seconds": 0, "config": QUICK}


def assert_finishes_like(whole, steps):
    resumed = train(steps=steps, **JOB)
    assert same_weights(resumed, whole)
    assert unclocked(load_run("run").metrics) == unclocked(whole.metrics)


def test_the_folder_as_it_is_at_any_write_can_be_resumed(monkeypatch):
    whole, copies = train("snake-3", steps=200, config=QUICK), []

    def copying(function):
        def wrapper(*arguments):
            copies.append(shutil.copytree("run", f"copy{len(copies)}"))
            return function(*arguments)

        return wrapper

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copying(os.fsync))
        patch.setattr(Path, "touch", copying(Path.touch))
        train(steps=200, **JOB)
    assert len(copies) > 10
    for copy in copies:
        shutil.rmtree("run")
        shutil.move(copy, "run")
        if Path("run/metrics.jsonl").exists():
            with Path("run/metrics.jsonl").open("a") as file:
                file.write('{"steps": 12')  # a line cut short
        assert_finishes_like(whole, 200)


def test_a_full_disk_is_an_error_and_the_last_checkpoint_stands(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Error, match=r"No space left.*--resume"):
        train(
            steps=400,
            callback=lambda run, _: (
                patch.setattr(os, "fsync", full) if len(run.metrics) == 3 else None
            ),
            **JOB,
        )
    assert len(load_run("run").metrics) == 2
    assert_finishes_like(train("snake-3", steps=400, config=QUICK), 400)


class Exploding(gnnpolicy.Task):
    def reward(self, state):
        return np.where(state.time > 1, 1e38, 1.0)


def test_a_loss_that_is_not_finite_is_never_saved():
    job = JOB | {"config": QUICK | {"task.length": 1000}}
    with pytest.raises(Error, match="not finite"):
        train(task=Exploding, steps=1000, **job)
    run = load_run("run")
    assert len(run.metrics) == 2
    assert all(torch.isfinite(tensor).all() for tensor in run.policy.actor.state_dict().values())


def test_simulating_after_torch_has_run_neither_hangs_nor_leaves_threads():
    torch.randn(300, 300) @ torch.randn(300, 300)
    job = {"bodies": "snake-3", "config": QUICK | {"learner.horizon": 1}, "threads": 2}
    train(steps=1, **job)
    before = psutil.Process().num_threads()
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            train(callback=lambda *_: 1 / 0, **job)
    gc.collect()
    assert psutil.Process().num_threads() <= before and not psutil.Process().children()
