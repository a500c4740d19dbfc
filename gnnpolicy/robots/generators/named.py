"""Bodies that have a name instead of a file: the generated ones, and Gymnasium's."""

import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import mujoco

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Origin
from gnnpolicy.robots.generators import legged, linked, nervenet, realistic
from gnnpolicy.robots.generators.walkers import WALKERS, walker

GYMNASIUM_FILES = {
    "Hopper-v5": "hopper.xml",
    "HalfCheetah-v5": "half_cheetah.xml",
    "Walker2d-v5": "walker2d_v5.xml",
    "Ant-v5": "ant.xml",
    "Swimmer-v5": "swimmer.xml",
    "Humanoid-v5": "humanoid.xml",
}
MAX_PARTS = 400
MAX_SEED = 999_999_999


class _Numbered(NamedTuple):
    """A family of bodies whose names hold a size or a seed."""

    build: Callable[[int], mujoco.MjSpec]
    lowest: int
    highest: int
    task: str | None = None
    plans: int = 0
    """If not 0, bodies whose numbers differ by a multiple of it can share a batch."""


class Kin(NamedTuple):
    """The generated robots of one plan: `family-N`, for each N that is `plan` modulo `plans`."""

    family: str
    plan: int
    plans: int


_NUMBERED = {
    "centipede-N": _Numbered(nervenet.centipede, 1, MAX_PARTS, "centipede"),
    "centipede-N-crippled": _Numbered(
        partial(nervenet.centipede, crippled=True), 3, MAX_PARTS, "centipede"
    ),
    "snake-N": _Numbered(nervenet.snake, 2, MAX_PARTS, "snake"),
    "reacher-N": _Numbered(nervenet.reacher, 1, MAX_PARTS, "reacher"),
    "pendulum-N": _Numbered(nervenet.pendulum, 1, MAX_PARTS, "pendulum"),
    "planar-N": _Numbered(legged.planar, 0, MAX_SEED),
    "legged-N": _Numbered(legged.spatial, 0, MAX_SEED),
    **{
        f"{name}-N": _Numbered(partial(realistic.robot, family=name), 0, MAX_SEED, plans=len(plans))
        for name, plans in realistic.FAMILY_PLANS.items()
    },
    "linked-N": _Numbered(linked.robot, 0, MAX_SEED, plans=len(linked.PLANS)),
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
    "wheeled-0": "such a robot with wheels on its legs: four of them, or two for an odd number",
    "awkward-0": "such a robot with canted hips, weak ankles under a heavy chest, or hobby servos",
    "linked-0": "such a robot whose knees or ankles are driven through cranks and rods",
    "centipede-6@varied-0": "a variation of any body: varied, lengths, masses, limb or motor",
} | dict.fromkeys(GYMNASIUM_FILES, "Gymnasium's environment: its physics, reward, ending and reset")
_SEEN_PLANS = (0, 1, 2, 3, 4, 5, 7)
_UNSEEN_PLANS = (6, 8, 9, 10, 11)
_FIRST_TESTED = 1200
SPLITS = {
    "legs-train": [f"robot-{12 * row + plan}" for row in range(4) for plan in _SEEN_PLANS],
    "legs-seen": [f"robot-{_FIRST_TESTED + plan}" for plan in _SEEN_PLANS],
    "legs-unseen": [f"robot-{_FIRST_TESTED + plan}" for plan in _UNSEEN_PLANS],
}
"""The benchmark of legged robots. Its bodies never change, so that results can be compared."""


def _number(name: str) -> int:
    return int(name.split("-")[1])


def _pattern(name: str) -> str:
    """Return a name in lower case, with N in place of its number."""
    return re.sub(r"-\d{1,9}(?=-|$)", "-N", name.strip().lower(), count=1)


def is_named(name: str) -> bool:
    """Whether a built-in body has this name, in any letter case."""
    return _pattern(name) in _NUMBERED or name.strip().lower() in map(str.lower, FAMILIES)


def kin_of(name: str) -> Kin | None:
    """Return the robots that have a body's plan, if it is one such as `robot-0`."""
    family = _NUMBERED.get(_pattern(name))
    if not family or not family.plans:
        return None
    return Kin(_pattern(name).removesuffix("-N"), _number(name) % family.plans, family.plans)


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
    family = _NUMBERED[_pattern(name)]
    number = _number(name)
    if not family.lowest <= number <= family.highest:
        raise Error(
            f"There is no body '{name}'. Choose a number from {family.lowest} to {family.highest}."
        )
    return family.build(number), Origin(name, task=family.task)
