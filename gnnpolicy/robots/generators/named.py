"""Bodies that have a name instead of a file: the generated ones, and Gymnasium's."""

import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import mujoco

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Origin
from gnnpolicy.robots.generators import legged, nervenet, realistic
from gnnpolicy.robots.generators.walkers import WALKERS, walker

GYMNASIUM_FILES = {
    "Hopper-v5": "hopper.xml",
    "HalfCheetah-v5": "half_cheetah.xml",
    "Walker2d-v5": "walker2d_v5.xml",
    "Ant-v5": "ant.xml",
    "Swimmer-v5": "swimmer.xml",
    "Humanoid-v5": "humanoid.xml",
}
MAX_PARTS, MAX_SEED = 400, 999_999_999
# The builder of each numbered name, its lowest and highest number, and its own task.
_NUMBERED: dict[str, tuple[Callable[[int], mujoco.MjSpec], int, int, str | None]] = {
    "centipede-N": (nervenet.centipede, 1, MAX_PARTS, "centipede"),
    "centipede-N-crippled": (
        partial(nervenet.centipede, crippled=True),
        3,
        MAX_PARTS,
        "centipede",
    ),
    "snake-N": (nervenet.snake, 2, MAX_PARTS, "snake"),
    "reacher-N": (nervenet.reacher, 1, MAX_PARTS, "reacher"),
    "pendulum-N": (nervenet.pendulum, 1, MAX_PARTS, "pendulum"),
    "planar-N": (legged.planar, 0, MAX_SEED, None),
    "legged-N": (legged.spatial, 0, MAX_SEED, None),
    "robot-N": (realistic.robot, 0, MAX_SEED, None),
}
FAMILIES = {
    "centipede-6": f"NerveNet's centipede, with any number of legs from 1 to {MAX_PARTS}",
    "centipede-8-crippled": "a centipede of 3 legs or more, without motors on its rear pair",
    "snake-4": "NerveNet's swimming snake, with 2 links or more",
    "reacher-3": "NerveNet's planar arm, with any number of links",
    "pendulum-2": "NerveNet's cart, with any number of poles",
    **{f"walker-{kind}": "one of NerveNet's five planar walkers" for kind in WALKERS},
    "planar-0": "a random legged body in a plane, from any seed; planar-0..99 is a hundred",
    "legged-0": "a random legged body in space, likewise",
    "robot-0": "a realistic robot of 2 to 8 legs, with servos and a stance, likewise",
    "centipede-6@varied-0": "a variation of any body: varied, lengths, masses, limb or motor",
} | dict.fromkeys(GYMNASIUM_FILES, "Gymnasium's environment: its physics, reward, ending and reset")


def _pattern(name: str) -> str:
    return re.sub(r"-\d{1,9}(?=-|$)", "-N", name.strip().lower(), count=1)


def is_named(name: str) -> bool:
    """Whether a built-in body has this name, in any letter case."""
    return _pattern(name) in _NUMBERED or name.strip().lower() in map(str.lower, FAMILIES)


def plan_of(name: str) -> int | None:
    """Return which of the generator's plans a body has, if it is a `robot-N`."""
    return int(name.split("-")[1]) % len(realistic.PLANS) if _pattern(name) == "robot-N" else None


def find_named(name: str) -> tuple[mujoco.MjSpec | bytes, Origin] | None:
    """Return the spec or XML of a named body, or None if there is none."""
    name = name.strip().lower()
    for gymnasium_id, file in GYMNASIUM_FILES.items():
        if name == gymnasium_id.lower():
            package = find_spec("gymnasium")
            assert package and package.origin
            path = Path(package.origin).parent / "envs" / "mujoco" / "assets" / file
            return path.read_bytes(), Origin(gymnasium_id, task=gymnasium_id)
    if name.startswith("walker-") and (kind := name.removeprefix("walker-")) in WALKERS:
        return walker(kind), Origin(name, task=name)
    if _pattern(name) not in _NUMBERED:
        return None
    build, low, high, task = _NUMBERED[_pattern(name)]
    if not low <= (number := int(name.split("-")[1])) <= high:
        raise Error(f"There is no body '{name}'. Choose a number from {low} to {high}.")
    return build(number), Origin(name, task=task)
