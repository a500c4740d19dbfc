"""Bodies that have a name instead of a file: the generated ones, and Gymnasium's."""

import re
from importlib.util import find_spec
from pathlib import Path

import mujoco

from gnnpolicy.bodies import generated
from gnnpolicy.bodies.body import Origin
from gnnpolicy.errors import Error

GYMNASIUM_FILES = {
    "Hopper-v5": "hopper.xml",
    "HalfCheetah-v5": "half_cheetah.xml",
    "Walker2d-v5": "walker2d_v5.xml",
    "Ant-v5": "ant.xml",
    "Swimmer-v5": "swimmer.xml",
    "Humanoid-v5": "humanoid.xml",
}
MAX_LEGS, MAX_LINKS = 400, 400
FAMILIES = {
    "centipede-6": f"NerveNet's centipede, with any number of legs from 1 to {MAX_LEGS}",
    "centipede-8-crippled": "a centipede of 3 legs or more, without motors on its rear pair",
    "snake-4": f"NerveNet's swimming snake, with any number of links from 2 to {MAX_LINKS}",
} | dict.fromkeys(GYMNASIUM_FILES, "Gymnasium's environment: its physics, reward, ending and reset")


def find_named(name: str) -> tuple[mujoco.MjSpec | bytes, Origin] | None:
    """Return the spec or XML of a named body, in any letter case, or None if there is none."""
    name = name.strip().lower()
    for gymnasium_id, file in GYMNASIUM_FILES.items():
        if name == gymnasium_id.lower():
            package = find_spec("gymnasium")
            assert package and package.origin
            path = Path(package.origin).parent / "envs" / "mujoco" / "assets" / file
            return path.read_bytes(), Origin(gymnasium_id, task=gymnasium_id)
    if match := re.fullmatch(r"centipede-(\d{1,9})(-crippled)?", name):
        legs = _count(name, int(match[1]), 3 if match[2] else 1, MAX_LEGS, "legs")
        return generated.centipede(legs, bool(match[2])), Origin(name, task="centipede")
    if match := re.fullmatch(r"snake-(\d{1,9})", name):
        links = _count(name, int(match[1]), 2, MAX_LINKS, "links")
        return generated.snake(links), Origin(name, task="snake")
    return None


def _count(name: str, count: int, low: int, high: int, parts: str) -> int:
    if not low <= count <= high:
        raise Error(f"There is no body '{name}'. Choose from {low} to {high} {parts}.")
    return count
