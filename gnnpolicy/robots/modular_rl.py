"""The bodies of the modular-rl benchmark (Huang et al., 2020), in the user's copy of its files.

`FILE@walker` is a robot with that family's task, and `FOLDER@walker-train` is a set of them.
A file's name only says which sets it is in. It never chooses a task.
"""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from gnnpolicy.errors import Error, listed, suggest

TASK_PREFIX = "modular-"
_PLACES = (".", "xmls", "environments/xmls", "src/environments/xmls")
log = logging.getLogger("gnnpolicy")


@dataclass(frozen=True)
class _Family:
    """Files are named by the prefix and one of the words in the other fields."""

    prefix: str
    trained: str
    held_out: str
    twins: str = ""
    """Those trained on as well, each of which is the same robot as a held-out one."""

    def files(self, split: str) -> list[str]:
        """Return the file names in a split, such as `-train`. The split "" has them all."""
        words = {
            "": [self.trained, self.twins, self.held_out],
            "-train": [self.trained, self.twins],
            "-train-strict": [self.trained],
            "-held-out": [self.held_out],
        }[split]
        return sorted(f"{self.prefix}{word}.xml" for word in " ".join(words).split())


_FAMILIES = {
    "cheetah": _Family(
        "cheetah_",
        "2_back 2_front 3_back 3_balanced 3_front 4_allback 4_allfront 4_back 5_back 5_front "
        "6_back 7_full",
        "4_front 5_balanced 6_front",
    ),
    "walker": _Family(
        "walker_",
        "2_flipped 2_main 3_flipped 3_main 4_flipped 4_main 7_flipped 7_main",
        "5_main 6_flipped",
        twins="5_flipped 6_main",
    ),
    "hopper": _Family("hopper_", "4 5", "3"),
    "humanoid": _Family(
        "humanoid_2d_",
        "7_left_arm 7_left_leg 7_right_leg 8_left_knee 8_right_knee 9_full",
        "7_lower_arms 7_right_arm",
    ),
}
_SETS = {
    family + split: (family, split)
    for family in _FAMILIES
    for split in ("", "-train", "-held-out", "-train-strict")
    if split != "-train-strict" or _FAMILIES[family].twins
}


def _parse(name: str) -> tuple[str, str, str] | None:
    """Return the path, the family and the split in a name that has them."""
    match = re.fullmatch(r"(.+)@([a-z_ -]+)", name.strip(), re.IGNORECASE)
    if not match:
        return None
    if match[2].lower() in _SETS:
        return match[1], *_SETS[match[2].lower()]
    if Path(match[1]).expanduser().exists():
        raise Error(
            f"'{match[2]}' in {name} is no benchmark, and a variation needs a number, as in "
            f"@lengths-0. {suggest(match[2], _SETS)}"
        )
    return None


def members(name: str) -> list[str] | None:
    """Return the bodies of a set such as `FOLDER@cheetah-train`, or None if it names no set."""
    if not (parsed := _parse(name)):
        return None
    given, family, split = parsed
    folder = Path(given).expanduser()
    if not folder.is_dir():
        if split:
            raise Error(
                f"There is no folder {given}. Name the one that holds modular-rl's files, or for "
                f"one robot write FILE@{family}."
            )
        return None
    files = _FAMILIES[family].files(split)

    def files_found(subfolder: str) -> int:
        return sum((folder / subfolder / file).is_file() for file in files)

    place = max(_PLACES, key=files_found)
    if missing := [file for file in files if not (folder / place / file).is_file()]:
        raise Error(
            f"{folder / place} lacks {listed(missing)}. Name a whole copy of "
            "github.com/huangwl18/modular-rl, or the folder in it that holds those files."
        )
    if split == "-train" and _FAMILIES[family].twins:
        log.warning(
            "As published, %s-train holds twins of held-out robots. %s-train-strict does not.",
            family,
            family,
        )
    return [f"{Path(given) / place / file}@{family}" for file in files]


def member(name: str) -> tuple[Path, str] | None:
    """Return the file and the task in a name such as `FILE@cheetah`, or None for another name."""
    if not (parsed := _parse(name)):
        return None
    given, family, split = parsed
    path = Path(given).expanduser()
    if split or path.is_dir():
        raise Error(f"{name} is a set of bodies, and one is needed here. Write FILE@{family}.")
    if not path.is_file():
        raise Error(f"There is no file or folder {given}. Check the path.")
    return path, TASK_PREFIX + family
