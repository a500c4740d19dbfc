"""Each experiment script runs, in its quick form, and writes its results."""

import json
from importlib import import_module
from pathlib import Path

import pytest
from support import CASES, case


def results_of(script, *words):
    common = ["--quick", "--runs", "runs", "--results", "results", "--seeds", "0"]
    assert not import_module(script).main([*map(str, words), *common])
    return json.loads(Path(f"results/{script}.json").read_text())


@pytest.mark.parametrize(
    ("script", "words", "key"),
    [
        ("centipede", [], "centipede-12, sampled"),
        ("running", [case(3)], "speed"),
        ("reaching", [case(2)], "within 5 cm"),
        ("walking", [case(9)], "turn left"),
    ],
)
def test_a_script_records_its_measure(script, words, key):
    [entry] = results_of(script, *words).values()
    assert key in entry and entry["steps"] == 32


def test_every_case_trains_but_the_one_in_global_coordinates():
    outcomes = {name: entry["outcome"] for name, entry in results_of("sweep", CASES).items()}
    assert outcomes.pop("cases/14_broken_global_coordinates.xml") == "refused"
    assert list(outcomes.values()) == ["trained"] * 15
