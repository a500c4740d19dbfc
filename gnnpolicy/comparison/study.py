"""Read a comparison's TOML file into a `Study`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.schema import POLICIES
from gnnpolicy.config.usercode import is_reference
from gnnpolicy.errors import Error, suggest
from gnnpolicy.output import PathLike
from gnnpolicy.robots.generators.named import is_named
from gnnpolicy.robots.io.files import ROBOT_SUFFIXES
from gnnpolicy.robots.loading import expand

MOST_VARIANTS = 24
MOST_SEEDS = 100
MOST_BODIES = 200
MOST_EPISODES = 1000
LONGEST_NAME = 60
NOTHING = "doing nothing"
SEEDS = (0, 1, 2, 3, 4)
EPISODES = 10
# The keys that are not settings: those that only the file may have, and those of a variant too.
_OF_THE_FILE = ("held_out", "seeds", "episodes", "agility", "match_weights", "variants")
_CODE_LISTS = ("rewards", "features")
_CODE = ("layer", "network", *_CODE_LISTS)
_OF_A_VARIANT = ("bodies", "preset", "init", "teacher", *_CODE)
_REFUSED = {
    "seed": "Give `seeds`, such as [0, 1, 2], at the top of the file.",
    "eval.bodies": "Give `held_out`. With eval.every, those bodies are scored during training.",
}


@dataclass(frozen=True)
class Variant:
    """One way to train, with every path absolute."""

    name: str
    bodies: list[str]
    given: dict[str, Any]
    """The settings that its preset and the file set."""
    code: dict[str, Any]
    """The keywords of `train` that name the user's code, each as `file.py:name`."""
    init: str | None


@dataclass(frozen=True)
class Study:
    """What to compare. Every variant is scored on `bodies` and on `held_out`."""

    variants: list[Variant]
    bodies: list[str]
    held_out: list[str]
    seeds: list[int]
    episodes: int
    splits: dict[str, list[str]]
    """The held-out bodies, by the name of their group."""
    agility: bool
    """Whether those take the agility trial too."""
    weights: int | Variant | None
    """The number of weights that every policy should have, or the variant that has it."""


def without_resume(message: str) -> str:
    """Reword training's advice for `compare`, which continues without a flag."""
    return re.sub(r"\w+ with --resume", "repeat the command", message)


@contextmanager
def about(place: str) -> Iterator[None]:
    """Say where a mistake is, be it ours to explain or one in the user's code."""
    try:
        yield
    except Error as error:
        raise Error(f"In {place}: {without_resume(str(error))}") from error
    except Exception as error:
        error.add_note(f"This happened in {place}.")
        raise


def read_study(
    file: PathLike,
    robots: PathLike | None = None,
    steps: float | None = None,
    seeds: Iterable[int] | None = None,
    only: Iterable[str] | None = None,
) -> Study:
    """Return what a file describes. No body is loaded, and no code is run.

    The other arguments are those of `compare`.
    """
    table = settings.load_toml(file)
    file_folder = Path(file).absolute().parent
    robot_folder = file_folder if robots is None else Path(robots).expanduser().absolute()
    if not robot_folder.is_dir():
        raise Error(f"There is no folder {robots}. Give --robots the one with the robot files.")
    overrides = {} if steps is None else settings.read({"steps": steps})
    with about(str(file)):
        file_keys, file_settings = _split(table, _OF_THE_FILE + _OF_A_VARIANT)
        splits = _splits(file_keys, robot_folder)
        held_out = [body for split in splits.values() for body in split]
        bodies = _trained_bodies(file_keys, held_out, robot_folder)
        variants = []
        for name, variant_table in _variant_tables(file_keys.get("variants")).items():
            with about(f"the variant '{name}'"):
                variant_keys, variant_settings = _split(variant_table, _OF_A_VARIANT, name)
                if "steps" in variant_settings:
                    raise Error("All variants share `steps`. Move it to the top of the file.")
                keys = file_keys | variant_keys
                given = _anchored(file_settings | variant_settings | overrides, file_folder)
                variants.append(_variant(name, keys, given, held_out, file_folder, robot_folder))
        episodes = file_keys.get("episodes", EPISODES)
        episodes = settings.number("episodes", episodes, int, 1, MOST_EPISODES)
        agility = file_keys.get("agility", False)
        if not isinstance(agility, bool) or (agility and not held_out):
            raise Error("`agility` is true or false, and scores the bodies of `held_out`.")
        weights = _weights(file_keys.get("match_weights"), variants)
        file_seeds = _seeds(file_keys.get("seeds", SEEDS))
    chosen_seeds = file_seeds if seeds is None else _seeds(seeds)
    chosen = _select(variants, only)
    return Study(chosen, bodies, held_out, chosen_seeds, episodes, splits, agility, weights)


def _splits(file_keys: Mapping[str, Any], folder: Path) -> dict[str, list[str]]:
    """Return the file's `held_out`, which is one list or a table of them, by name."""
    table = file_keys.get("held_out")
    if not isinstance(table, Mapping):
        return {"held out": _bodies(file_keys, "held_out", folder)}
    splits = {name: _bodies(table, name, folder) for name in table}
    _check_bodies("held_out", [body for split in splits.values() for body in split])
    return splits


def _weights(given: object, variants: list[Variant]) -> int | Variant | None:
    if given is None:
        return None
    if isinstance(given, str):
        return _select(variants, given)[0]
    return settings.number("match_weights", given, int, 1, 10**9)


def _trained_bodies(file_keys: Mapping[str, Any], held_out: list[str], folder: Path) -> list[str]:
    bodies = _bodies(file_keys, "bodies", folder)
    if not bodies:
        raise Error('No body is given. Begin with a line such as bodies = ["centipede-6"].')
    if both := set(bodies) & set(held_out):
        raise Error(f"{min(both)} is in both `bodies` and `held_out`. Keep it in one.")
    return bodies


def _split(
    table: Mapping[str, Any], keys: Sequence[str], variant: str = ""
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return those keys of the file's or a variant's table, and the settings that the rest are."""
    picked = {}
    rest = {}
    for written, value in table.items():
        key = settings.key_of(written)
        if key in picked:
            raise Error(f"`{key}` is given twice. Keep one.")
        # `network` is a group of settings as well.
        if key in keys and not (key == "network" and isinstance(value, Mapping)):
            picked[key] = value
        elif key in _OF_THE_FILE:
            raise Error(f"All variants share `{key}`. Move it to the top of the file.")
        else:
            rest[written] = value
    for written, value in rest.items():
        _check_key(written, value, variant)
    given = settings.read(rest)
    for key in given.keys() & _REFUSED.keys():
        raise Error(f"A comparison takes no `{key}`. {_REFUSED[key]}")
    settings.refuse_idle(given, ("search.",), "a comparison, being for evolve")
    return picked, given


def _check_key(written: str, value: object, variant: str) -> None:
    """Refuse a key that begins with neither a group of settings nor a key of a comparison."""
    groups = {key.split(".")[0] for key in settings.SETTINGS}
    known = {"task", *_OF_THE_FILE, *_OF_A_VARIANT, *groups}
    first_part = settings.key_of(written).split(".")[0]
    if first_part in known:
        return
    spelling = suggest(first_part, sorted(known))
    if variant and isinstance(value, Mapping):
        raise Error(
            f"There is no key '{written}'. If it is part of the variant's name, put quotes "
            f'round a name with a dot: [variants."{_dotted(variant, written, value)}"].'
            + (f" {spelling}" if spelling.endswith("?") else "")
        )
    # A setting without its group is left to `settings.read`, which names the group.
    if not any(key.endswith(f".{first_part}") for key in settings.SETTINGS):
        raise Error(f"There is no key '{written}'. {spelling}")


def _dotted(variant: str, key: str, table: Mapping[str, Any]) -> str:
    """Return the name that TOML has cut at its dots, into tables within tables."""
    name = f"{variant}.{key}"
    if len(table) == 1:
        [(inner_key, inner)] = table.items()
        is_key = any(known.split(".")[0] == inner_key for known in settings.SETTINGS)
        if isinstance(inner, Mapping) and not is_key:
            return _dotted(name, inner_key, inner)
    return name


def _variant_tables(variants: object) -> dict[str, dict[str, Any]]:
    """Return the file's `variants`, if it is a table of tables whose names can be told apart."""
    if not (
        variants
        and isinstance(variants, dict)
        and all(isinstance(table, dict) for table in variants.values())
    ):
        raise Error("Each variant needs a table, which may be empty, such as [variants.ours].")
    if len(variants) > MOST_VARIANTS:
        raise Error(f"There are {len(variants)} variants. Keep up to {MOST_VARIANTS} in a file.")
    shown = set()
    for name in variants:
        if not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
            raise Error(
                f"{name[: 2 * LONGEST_NAME]!r} cannot name a variant. "
                f"Use one line of 1 to {LONGEST_NAME} characters."
            )
        words = " ".join(name.split())
        if words.lower().partition(" (")[0] == NOTHING:
            raise Error(f"The tables have their own row '{NOTHING}'. Rename the variant '{name}'.")
        if words in shown:
            raise Error(f"Two variants are called '{words}', but for spaces. Rename one.")
        shown.add(words)
    return variants


def _variant(
    name: str,
    keys: dict[str, Any],
    given: dict[str, Any],
    held_out: list[str],
    file_folder: Path,
    robot_folder: Path,
) -> Variant:
    """Check a variant's keys, complete its settings and make its paths absolute."""
    for key in keys.keys() & {"preset", "init", "teacher", "layer", "network"}:
        if not isinstance(keys[key], str):
            raise Error(f"`{key}` must be one text in quotes, not {keys[key]!r}.")
    code = {
        key: _texts(keys, key) if key in _CODE_LISTS else keys[key] for key in _CODE if key in keys
    }
    for key in code:
        if wrong := [text for text in _texts(code, key) if not is_reference(text)]:
            raise Error(f"`{key}` names your own code, as \"file.py:name\", not '{wrong[0]}'.")
    asked = given
    given = settings.gather(keys.get("preset"), asked, {})
    # One core each, so that neither a result nor its seconds depend on how many run at once.
    given["workers"] = given.get("workers") or 1
    given["threads"] = given.get("threads") or given["workers"]
    if given.get("eval.every"):
        given["eval.bodies"] = tuple(held_out)
    if teacher := keys.get("teacher", asked.get("learner.teacher")):
        given["learner.teacher"] = _run_beside(teacher, file_folder)
    init = _run_beside(keys["init"], file_folder) if keys.get("init") else None
    return Variant(
        name, _bodies(keys, "bodies", robot_folder), given, _anchored(code, file_folder), init
    )


def _run_beside(name: str, folder: Path) -> str:
    """Return a run's path from the file's folder, or a shipped policy's name as it is."""
    is_shipped = name.strip().lower() in POLICIES and not (folder / name).exists()
    return name if is_shipped else _beside(name, folder)


def _texts(table: Mapping[str, Any], key: str) -> list[str]:
    """Return a key's list of strings. A single string counts as a list of one."""
    value = table.get(key, [])
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise Error(f"`{key}` must be a list of names in quotes, not {value!r}.")
    return texts


def _beside(path: str, folder: Path) -> str:
    return str(folder / Path(path).expanduser())


def _anchored(table: Mapping[str, Any], home: Path) -> dict[str, Any]:
    """Return a table in which the files that it names are found from `home`."""

    def anchored(value: object) -> object:
        if isinstance(value, list | tuple):
            return tuple(map(anchored, value))
        if isinstance(value, str) and is_reference(value):
            return _beside(value, home)
        return value

    result: dict[str, Any] = {key: anchored(value) for key, value in table.items()}
    if terrain := result.get("task.terrain.file"):
        result["task.terrain.file"] = _beside(terrain, home)
    return result


def _bodies(table: Mapping[str, Any], key: str, folder: Path) -> list[str]:
    """Return each body that a key names: a file or a folder under `folder`, or else a name."""
    bodies: list[str] = []
    for name in _texts(table, key):
        bodies += map(str, expand(_located(name, folder)))
    _check_bodies(key, bodies)
    return bodies


def _check_bodies(key: str, bodies: list[str]) -> None:
    if len(bodies) > MOST_BODIES:
        raise Error(f"`{key}` has {len(bodies):,} bodies. Keep up to {MOST_BODIES}.")
    if twice := [name for index, name in enumerate(bodies) if name in bodies[:index]]:
        raise Error(f"`{key}` has {twice[0]} twice. Keep one.")


def _located(name: str, folder: Path) -> str:
    """Return a body's path under `folder`, or its name as it is if it means no file."""
    # A variation or a benchmark may follow the path after an @, and the path itself may hold one.
    parts = name.split("@")
    paths = [Path(_beside("@".join(parts[: end + 1]), folder)) for end in range(len(parts))]
    if any(path.exists() for path in paths):
        return _beside(name, folder)
    shortest = paths[0]
    is_path = len(parts) > 1 or shortest.suffix.lower() in ROBOT_SUFFIXES or Path(name).exists()
    if is_path and not is_named(parts[0]):
        advice = suggest(shortest.name, [file.name for file in shortest.parent.glob("*")])
        advice = f"{advice} Or give" if advice.endswith("?") else "Give"
        raise Error(
            f"There is no {parts[0]} in {folder}. {advice} --robots the folder that holds it."
        )
    return name


def _seeds(given: object) -> list[int]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise Error(f"`seeds` must list each seed, such as [0, 1, 2], and not be {given!r}.")
    seeds = [settings.read({"seed": seed})["seed"] for seed in given]
    if not 0 < len(seeds) <= MOST_SEEDS or len(set(seeds)) < len(seeds):
        raise Error(f"`seeds` must list 1 to {MOST_SEEDS} seeds, each once.")
    return seeds


def _select(variants: list[Variant], only: Iterable[str] | None) -> list[Variant]:
    names = [variant.name for variant in variants]
    wanted = [only] if isinstance(only, str) else list(only or names)
    for name in wanted:
        if name not in names:
            raise Error(f"There is no variant '{name}'. {suggest(name, names)}")
    return [variant for variant in variants if variant.name in wanted]
