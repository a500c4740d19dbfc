"""The manual's examples run, and its reference agrees with the code."""

import re
import runpy
import shlex
import shutil
import tomllib
from ctypes.util import find_library
from pathlib import Path

import pytest
import recordings
import tomli_w
from stable_baselines3 import PPO
from support import DEMO, PROJECT, QUICK, SEARCH, SMALL_NETWORK, shorten_agility_trial
from tasks.test_modular_rl import chain

import gnnpolicy
from gnnpolicy.cli import flags
from gnnpolicy.cli.main import main
from gnnpolicy.config import settings
from gnnpolicy.config.settings import read
from gnnpolicy.robots import modular_rl
from gnnpolicy.robots.generators.named import SPLITS
from gnnpolicy.tasks.choice import WALK_RECIPES
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy_runtime import Driver, read_recording, simulation

PAGES = ["README.md"]
PAGES += sorted(file.relative_to(PROJECT).as_posix() for file in (PROJECT / "docs").rglob("*.md"))
EXAMPLES = [
    name
    for name in PAGES
    if re.search("```((sh|console)\ngnn|python)", (PROJECT / name).read_text("utf-8"))
    and name not in ("docs/guides/deploy.md", "docs/guides/c.md")  # each has a test of its own
]
REFERENCE = runpy.run_path(PROJECT / "docs" / "reference.py")
SHORTER = {"render": ["--seconds", "0.1"], "play": ["--seconds", "0.1", "--port", "0"]}


def page(name):
    return (PROJECT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.fixture
def brief(monkeypatch):
    """Cut training, episodes and comparisons short."""

    def shortened(function, settings):
        def call(subject=None, config=None, **keywords):
            has_weights = "init" in keywords or keywords.get("space") == "legged"
            fixed = SMALL_NETWORK if has_weights else ()
            config = {key: settings[key] for key in settings if key not in fixed} | read(config)
            chosen = keywords | {"steps": 1, "workers": 1, "config": config}
            return function(*[subject] * (subject is not None), **chosen)

        return call

    monkeypatch.setattr(gnnpolicy, "train", shortened(gnnpolicy.train, QUICK))
    monkeypatch.setattr(gnnpolicy, "evolve", shortened(gnnpolicy.evolve, SEARCH))
    compare = gnnpolicy.compare

    def compare_briefly(file, variants=None, **keywords):
        study = tomllib.loads(Path(file).read_text())
        learner = study.get("learner", {}) | {"sims": 16, "horizon": 2, "epochs": 1}
        Path(file).write_text(tomli_w.dumps(study | {"episodes": 1, "learner": learner}))
        return compare(file, **keywords | {"steps": 1, "seeds": [0], "jobs": 1}, variants=variants)

    monkeypatch.setattr(gnnpolicy, "compare", compare_briefly)
    learn = PPO.learn
    monkeypatch.setitem(SPLITS, "legs-train", ["robot-0", "robot-1"])
    monkeypatch.setitem(SPLITS, "legs-seen", ["robot-12"])
    monkeypatch.setitem(SPLITS, "legs-unseen", ["robot-6"])
    monkeypatch.setattr(PPO, "learn", lambda model, _: learn(model, 1))
    for task in (TensorTask, *WALK_RECIPES.values()):
        monkeypatch.setattr(task, "default_length", 5)
    monkeypatch.setattr("gnnpolicy.training.walking_trial.SECONDS", 0.1)
    monkeypatch.setattr("gnnpolicy.training.walking_trial.SETTLING", 0.0)
    shorten_agility_trial(monkeypatch, 0.1)


def write_inputs(name):
    """Write the files that a page's examples read: its own, and stand-ins for the reader's."""
    for robot in ("robot.urdf", "a1.urdf"):
        shutil.copy(DEMO, robot)
    for text in blocks(name, "python") + blocks(name, "toml"):
        if named := re.match(r"# (\w+\.(py|toml))", text):
            Path(named[1]).write_text(text)
    if "gnnpolicy replay run.csv" in "".join(blocks(name, "sh")):
        recordings.write(recordings.simulate(seconds=1))
    if not blocks(name, "console"):
        return
    for file in modular_rl._FAMILIES["cheetah"].files(""):
        chain(int(file.split("_")[1]), f"modular-rl/{file}")


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_run(name):
    write_inputs(name)
    lines = "".join(blocks(name, "(?:sh|console)")).replace("\\\n", "").splitlines()
    commands = [shlex.split(x, comments=True)[1:] for x in lines if x.startswith("gnnpolicy")]
    for words in commands:
        if words[0] == "render" and not find_library("OSMesa"):
            assert flags.parse(words)
            continue
        assert main([*words, *SHORTER.get(words[0], [])]) == 0, words
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists(), words
    for line in lines:
        if line.startswith("python -m gnnpolicy_runtime"):
            simulation.main(shlex.split(line)[3:])
    scripts = blocks(name, "python")
    assert scripts or commands
    for script in scripts:
        Path("example.py").write_text(script)
        runpy.run_path("example.py")


@pytest.mark.usefixtures("brief")
def test_the_builders_page_leads_from_a_file_to_a_first_step(monkeypatch, capsys):
    write_inputs("docs/guides/deploy.md")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(Driver, "wait", lambda _: None)
    for language, text in re.findall(
        "```(sh|python)\n(.*?)```", page("docs/guides/deploy.md"), re.S
    ):
        if language == "python":
            Path("example.py").write_text(text)
            runpy.run_path("example.py")
            continue
        for line in text.replace("\\\n", "").splitlines():
            words = shlex.split(line)[1:]
            assert main([*words, *SHORTER.get(words[0], [])]) == 0, words
    modes = re.findall(r"^(\w+) \[\] up", capsys.readouterr().out, re.M)
    assert modes == ["limp", "limp", "stand", "walk", "walk", "stand", "walk", "limp"]
    assert not read_recording("floor.csv")["status"].any()


@pytest.mark.parametrize("name", [*PAGES, "CONTRIBUTING.md", "CHANGELOG.md"])
def test_every_link_leads_somewhere(name):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"]\((\S+?)\)", page(name))
    ):
        file = (PROJECT / name).parent / target if target else PROJECT / name
        assert file.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", page(file).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", REFERENCE["PAGES"])
def test_a_generated_page_is_up_to_date(name):
    made = REFERENCE["HEAD"] + REFERENCE["PAGES"][name]()
    assert page(f"docs/reference/{name}") == made, "Run `make docs`."


def test_the_example_of_a_settings_file_is_read():
    Path("example.toml").write_text(blocks("docs/reference/settings.md", "toml")[0])
    assert settings.read("example.toml")["task.random.push"] == 0.5


def test_every_public_name_and_metric_is_documented(small_run):
    assert all(f"## {name}\n" in page("docs/reference/api.md") for name in gnnpolicy.__all__)
    metrics = {re.sub("^reward/.*", "reward/NAME", key) for key in small_run.metrics[0]}
    assert all(f"`{key}`" in page("docs/reference/run-format.md") for key in metrics)


def test_the_list_of_features_has_every_one_in_order():
    rows = re.findall(r"^- `(\w+)`(, a vector)?:", page("docs/reference/built-in.md"), re.M)
    ends = {"": [""], ", a vector": ["_x", "_y", "_z"]}
    columns = tuple(name + end for name, kind in rows for end in ends[kind])
    assert columns == gnnpolicy.make_env("snake-3", drop_features=[]).features


def test_the_manual_stays_short():
    written = [name for name in PAGES[1:] if not page(name).startswith(REFERENCE["HEAD"])]
    assert sum(len(page(name).split()) for name in written) < 25_000
