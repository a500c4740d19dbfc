"""The manual's examples run, and its reference agrees with the code."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from support import PROJECT, QUICK
from urdf import quadruped, write

import gnnpolicy
from gnnpolicy import settings
from gnnpolicy.cli import flags
from gnnpolicy.cli.main import main
from gnnpolicy.training import loop


def page(name):
    return (PROJECT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.fixture
def brief_training(monkeypatch):
    def train(bodies, config=None, **keywords):
        return loop.train(bodies, **keywords | {"steps": 1, "config": QUICK | (config or {})})

    monkeypatch.setattr(gnnpolicy, "train", train, raising=False)


@pytest.mark.usefixtures("brief_training")
@pytest.mark.parametrize("name", ["README.md", "docs/your-robot.md", "docs/api.md"])
def test_the_examples_run(name):
    write(quadruped())
    scripts = blocks(name, "python")
    for script in scripts:
        if named := re.match(r"# (\w+\.py)", script):
            Path(named[1]).write_text(script)
    for line in "".join(blocks(name, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[:2] == ["gnnpolicy", "render"]:
            flags.parse(words[1:])  # test_viz renders
        elif words[:1] == ["gnnpolicy"]:
            assert main(words[1:]) == 0, line
    assert scripts
    for script in scripts:
        Path("example.py").write_text(script)
        runpy.run_path("example.py")


def test_the_settings_table_has_every_setting_with_its_default():
    rows = dict(re.findall(r"^\| `([\w.]+)` \| `?(.*?)`? \|.*\|$", page("docs/commands.md"), re.M))
    for key, item in settings.SETTINGS.items():
        assert settings.read({key: rows[key] or item.default}) == {key: item.default}
        assert item.metadata["help"] in page("docs/commands.md")
    Path("example.toml").write_text(blocks("docs/commands.md", "toml")[0])
    assert settings.read("example.toml")["task.random.push"] == 0.5


def test_every_flag_public_name_and_metric_is_documented(small_run):
    for command in flags.COMMANDS:
        usage = re.search(
            f"gnnpolicy {command} .*?(?=\ngnnpolicy|```)", page("docs/commands.md"), re.S
        )
        for flag in flags.flags_of(flags.command_parser(command)):
            assert "." in flag or flag == "-h" or flag in usage[0]
    assert all(re.search(f"`{name}[`(]", page("docs/api.md")) for name in gnnpolicy.__all__)
    assert all(f"`{key}`" in page("docs/run-format.md") for key in small_run.metrics[0])
