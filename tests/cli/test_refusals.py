"""Settings that contradict one another, or only look right, are refused with their cause."""

from pathlib import Path

import pytest
from support import DEMO

import gnnpolicy
from gnnpolicy.cli.main import main


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train robot-0 --preset transformer --network.kind pattern", "only one of the two"),
        ("train robot-0 --preset mlp --network.kind graph", "only one of the two"),
        ("train robot-0 --network.kind pattern --network.memory 4", "Leave network.memory out"),
        ("train Pendulum-v1 --network.kind graph", "of the kind graph"),
    ],
)
def test_the_message_names_what_was_given(command, cause, capsys):
    assert main(command.split()) == 2
    assert cause in capsys.readouterr().err


def test_make_env_gives_the_graph_of_the_kind_asked_or_refuses():
    for kind, nodes in {"limbs": 4, "graph": 13}.items():
        env = gnnpolicy.make_env(DEMO, config={"network.kind": kind})
        assert len(env.reset(seed=0)[0]) == nodes
    with pytest.raises(gnnpolicy.Error, match="pattern policy has no make_env"):
        gnnpolicy.make_env(DEMO, config={"network.kind": "pattern"})


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("seed =\N{NO-BREAK SPACE}1", "no-break space"),
        (
            "sensors = \N{LEFT DOUBLE QUOTATION MARK}full\N{RIGHT DOUBLE QUOTATION MARK}",
            "quotation",
        ),
        ("network.log_std = \N{MINUS SIGN}1", "minus sign"),
    ],
)
def test_a_character_pasted_into_toml_is_named(line, name):
    Path("pasted.toml").write_text(f"steps = 1\n{line}\n", encoding="utf-8")
    with pytest.raises(gnnpolicy.Error, match=name):
        gnnpolicy.load_body("snake-3", config="pasted.toml")


def test_a_period_that_has_to_be_rounded_is_noted(caplog):
    gnnpolicy.load_run("centipede").policy.bind(dt=0.0333)
    assert "not the 0.0333 s asked for" in caplog.text
