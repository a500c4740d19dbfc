"""Booleans, tables and signed choices, on settings that are declared here."""

import json
import tomllib
from dataclasses import asdict, dataclass, fields
from typing import Literal

import pytest
import tomli_w

from gnnpolicy import Error
from gnnpolicy.cli import flags
from gnnpolicy.config import settings
from gnnpolicy.config.field import Table, setting


@dataclass(frozen=True)
class Added:
    switch: bool = setting(True, "a boolean")
    pose: str | Table = setting("", "a name or a table")  # noqa: RUF009
    axis: Literal["auto", "-y"] = setting("auto", "a signed choice")


@pytest.fixture(autouse=True)
def added(monkeypatch):
    for item in fields(Added):
        monkeypatch.setitem(settings.SETTINGS, f"body.{item.name}", item)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--body.switch robot.xml", {"body.switch": True}),
        ("robot.xml --body.switch", {"body.switch": True}),
        ("--body.switch False robot.xml", {"body.switch": False}),
        ("--body.switch=false robot.xml", {"body.switch": False}),
        ("--body.switch --body.axis -Y robot.xml", {"body.switch": True, "body.axis": "-y"}),
        ("robot.xml --body.pose Crouch", {"body.pose": "Crouch"}),
        ("robot.xml --body.pose L.hip=0.7,a-B=-1.4", {"body.pose": {"L.hip": 0.7, "a-B": -1.4}}),
    ],
)
def test_flags(words, expected):
    _, arguments, given = flags.parse(["train", *words.split()])
    assert arguments == {"bodies": ["robot.xml"]}
    assert settings.read(given) == expected


def test_a_table_survives_toml_and_json_and_can_be_hashed():
    given = settings.read(tomllib.loads('[Body.Pose]\nL.hip = 0.7\n"a-B.c" = -1'))
    config = settings.apply(Added(), given, "body.")
    assert config.pose == {"L.hip": 0.7, "a-B.c": -1.0}
    nested = {"body": asdict(config)}
    for stored in (tomllib.loads(tomli_w.dumps(nested)), json.loads(json.dumps(nested))):
        assert {settings.apply(Added(), settings.read(stored), "body."), config} == {config}


@pytest.mark.parametrize(
    "given",
    [{"switch": "maybe"}, {"switch": 1}, {"pose": 3}, {"pose": {"a": "x"}}]
    + [{"pose": text} for text in ("a=0,7", "a=1,a=2", "a=nan", "=1", "a=")],
)
def test_bad_values_are_refused(given):
    with pytest.raises(Error, match=f"body.{next(iter(given))}"):
        settings.read({"body": given})
