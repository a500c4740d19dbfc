"""The batches that a machine gets, against the manual's table."""

import re
from pathlib import Path

import pytest

from gnnpolicy.config import settings
from gnnpolicy.training import defaults
from gnnpolicy.training.machine import for_machine
from gnnpolicy.training.parallel.workers import worker_count

MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "more-cores.md"
LIMBS = {"network.kind": "limbs"}


def scaled(given):
    config = defaults.complete(given, defaults.for_bodies(1, 0.02, 12), {})
    return settings.apply(config, for_machine(config, given, "network.kind" in given))


def batches(given):
    learner = scaled(given).learner
    return f"{learner.sims:,} \N{MULTIPLICATION SIGN} {learner.horizon}, {learner.minibatch:,}"


def test_the_batches_of_a_long_run_are_those_of_the_manual():
    rows = re.findall(r"^\| (\d+) \| (.*?) \| (.*?) \|$", MANUAL.read_text(), re.MULTILINE)
    assert len(rows) == 4
    for cores, joints, limbs in rows:
        given = {"threads": int(cores), "steps": 10**7}
        assert (batches(given), batches(given | LIMBS)) == (joints, limbs)


@pytest.mark.parametrize("steps", [10**6, 3 * 10**6])
def test_a_large_machine_leaves_a_run_enough_updates(steps):
    learner = scaled({"threads": 64, "steps": steps}).learner
    assert 240 <= steps / (learner.sims * learner.horizon) < 480


@pytest.mark.parametrize("given", [{"learner.minibatch": 512}, {"steps": 50_000}])
def test_a_batch_that_the_caller_sets_and_a_short_run_are_left_alone(given):
    assert batches(given | {"threads": 16}) == batches({"threads": 1})


def test_the_callers_kl_target_stays_whatever_the_machine():
    learner = scaled({"threads": 16, "learner.kl_target": 0.01}).learner
    assert (learner.kl_target, learner.kl_halving) == (0.01, 0)


def test_a_gpu_gets_large_batches_with_no_other_flag():
    config = scaled(LIMBS | {"device": "cuda", "threads": 8})
    assert (config.learner.sims, worker_count(config)) == (4096, 2)
