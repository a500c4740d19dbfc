import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[1]
ELSEWHERE = {"gnnpolicy.assets", "gnnpolicy_runtime"}


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {path.parent.relative_to(PROJECT) for path in PROJECT.glob("gnnpolicy/**/*.py")}
    assert set(listed["packages"]) - ELSEWHERE == {".".join(f.parts) for f in folders}
