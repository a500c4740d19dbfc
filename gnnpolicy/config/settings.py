"""From presets, TOML files, dicts and flags to a checked `Config`.

Settings travel as flat dicts with dotted keys, such as `{"learner.epochs": 4}`.
"""

import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import Field, asdict, fields, is_dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from gnnpolicy.config.field import LARGEST, Bounds, Groups, Table
from gnnpolicy.config.schema import LIMB_PRESETS, PRESETS, Config
from gnnpolicy.config.usercode import USER_PREFIX, names_code
from gnnpolicy.errors import Error, suggest

ConfigSource = Mapping[str, Any] | str | os.PathLike[str] | Config | None
Settings = dict[str, Any]
"""Values by dotted key."""
_LIMBS = {"network.kind": "limbs"}
AUTO = "auto"
Number = TypeVar("Number", int, float)


def _declared(group: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for item in fields(group):
        if is_dataclass(item.type):
            yield from _declared(item.type, f"{prefix}{item.name}.")
        else:
            yield prefix + item.name, item


SETTINGS = dict(_declared(Config))
TRUTHS = {"true": True, "false": False}
_MAY_NAME_CODE = ("task.name", "eval.bodies")
_NO_TERRAIN_FILE = {"task.terrain.file": "", "task.terrain.width": 0.0, "task.terrain.height": 0.0}
_LOOKALIKES = "ZCPS"  # Unicode's classes of spaces, controls, punctuation and symbols
_TOO_DEEP = "nests lists or tables too deeply. Correct that line."


def key_of(written: str) -> str:
    """Return a key in its main spelling."""
    return written.strip().lower().replace("-", "_")


def has_auto(key: str) -> bool:
    """Whether a setting's default is derived for each run, and so may be given as `auto`."""
    return bool(SETTINGS[key].metadata["auto"])


def without_auto(given: Mapping[str, Any]) -> Settings:
    """Return checked settings without those given as `auto`, which count as not given."""
    return {key: value for key, value in given.items() if not (value == AUTO and has_auto(key))}


def _takes_table(key: str) -> bool:
    kind = SETTINGS[key].type if key in SETTINGS else None
    return kind in (Bounds, Table) or Table in get_args(kind)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Settings:
    """Turn nested tables into dotted keys. A table that is one setting's value stays whole."""
    flat = {}
    for name, value in nested.items():
        if isinstance(value, Mapping) and not _takes_table(key_of(f"{prefix}{name}")):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def of(group: Any, prefix: str = "") -> Settings:
    """Return a config dataclass as settings."""
    return flatten(asdict(group), prefix)


def read(source: ConfigSource, overridden: Container[str] = ()) -> Settings:
    """Return the checked settings that a TOML file, a nested dict or a `Config` holds.

    A run's own settings may not name code, unless the caller has `overridden` that key.
    """
    if source is None:
        return {}
    if isinstance(source, Config):
        settings = _checked(asdict(source))
        refuse_stored_code(settings, overridden, "The run's config")
        return settings
    if isinstance(source, Mapping):
        return _checked(source)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"config must be a TOML file's path or a dict, not {type(source).__name__}.")
    settings = read_file(source)
    if (Path(source).parent / "run.json").exists():
        refuse_stored_code(settings, overridden, f"The run's file {source}")
    return settings


def read_file(path: str | os.PathLike[str]) -> Settings:
    """Return the checked settings of a TOML file."""
    table = load_toml(path)
    try:
        return _checked(table)
    except RecursionError:
        raise Error(f"{path} {_TOO_DEEP}") from None
    except Error as error:
        raise Error(f"In {path}: {error}") from error


def refuse_stored_code(stored: Mapping[str, Any], overridden: Container[str], owner: str) -> None:
    """Refuse a stored setting that would run code which the caller has not named."""
    for key in _MAY_NAME_CODE:
        value = stored.get(key, ())
        names = [value] if isinstance(value, str) else value
        code = [name for name in names if names_code(name) and not _is_user_task(key, name)]
        if code and key not in overridden:
            raise Error(
                f"{owner} names code in {key}: {code[0]}. Nothing that a run has stored is run. "
                f"If you trust that code, name it yourself with --{key}."
            )


def _is_user_task(key: str, name: str) -> bool:
    """Whether this is the plain name under which a run remembers the user's task."""
    plain = name.removeprefix(USER_PREFIX)
    return key == "task.name" and plain != name and plain.isidentifier()


def load_toml(source: str | os.PathLike[str]) -> dict[str, Any]:
    """Return what a TOML file holds."""
    try:
        text = Path(source).read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise Error(f"Cannot read {source}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise Error(f"{source} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise Error(f"{source} is not valid TOML: {error}. {_toml_remedy(text, error)}") from error
    except RecursionError:
        raise Error(f"{source} {_TOO_DEEP}") from None


def _toml_remedy(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Name a character that only looks like a space, a quote or a minus, if the line has one."""
    place = re.search(r"line (\d+)", str(error))
    lines = text.split("\n")
    line = lines[int(place[1]) - 1] if place else lines[-1]
    for character in line:
        if not character.isascii() and unicodedata.category(character)[0] in _LOOKALIKES:
            name = unicodedata.name(character, "control character").lower()
            return f"That line has a {name} (U+{ord(character):04X}). Type it again in plain ASCII."
    return "Correct that line."


def gather(preset: str | None, config: ConfigSource, keywords: Mapping[str, Any]) -> Settings:
    """Return what a call sets. `keywords` that are not None beat `config`, and it the preset."""
    preset = (preset or "default").lower()
    if preset not in PRESETS:
        raise Error(f"There is no preset '{preset}'. {suggest(preset, PRESETS)}")
    given = {key: keywords[key] for key in SETTINGS if keywords.get(key) is not None}
    asked = read(config) | read(given)
    values = PRESETS[preset]
    if _LIMBS.items() <= asked.items():
        values = LIMB_PRESETS.get(preset, values)
    settings = without_auto(values | asked)
    kind = values.get("network.kind")
    if kind and settings.setdefault("network.kind", kind) != kind:
        raise Error(
            f"The preset {preset} is a network of the kind {kind}, and network.kind asks for "
            f"{settings['network.kind']}. Give only one of the two."
        )
    if file := settings.get("task.terrain.file"):  # a run is used from other folders too
        settings["task.terrain.file"] = str(Path(file).expanduser().absolute())
    teacher = settings.get("learner.teacher")
    if teacher and Path(teacher).expanduser().exists():
        settings["learner.teacher"] = str(Path(teacher).expanduser().absolute())
    return settings


def apply(group: Any, settings: Mapping[str, Any], prefix: str = "") -> Any:
    """Return a copy of a config dataclass with the checked `settings` in place."""
    settings = without_auto(settings)
    changes = {}
    for item in fields(group):
        key = prefix + item.name
        if is_dataclass(item.type):
            changes[item.name] = apply(getattr(group, item.name), settings, f"{key}.")
        elif key in settings:
            changes[item.name] = settings[key]
    return replace(group, **changes)


def refuse_idle(given: Mapping[str, Any], prefixes: tuple[str, ...], subject: str) -> None:
    """Refuse a setting that begins with one of the prefixes, unless it has its default."""
    for key, value in without_auto(given).items():
        if key.startswith(prefixes) and value != SETTINGS[key].default:
            raise Error(f"{key} has no effect on {subject}. Leave it out.")


def refuse_changes(fixed: Settings, given: Settings, owner: str, remedy: str) -> None:
    """Refuse any given setting that differs from its fixed value."""
    for key in sorted(fixed.keys() & given.keys()):
        if fixed[key] != given[key]:
            raise Error(f"{owner} has {key} = {fixed[key]!r}, not {given[key]!r}. {remedy}")


def _checked(nested: Mapping[str, Any]) -> Settings:
    """Return a nested dict as settings, with each key in its main spelling and value converted."""
    settings = {}
    for written, value in flatten(nested).items():
        key = key_of(written)
        if key == "task":
            key = "task.name"
        if key not in SETTINGS:
            same_leaf = [known for known in SETTINGS if known.endswith("." + key.split(".")[-1])]
            advice = f"Did you mean '{same_leaf[0]}'?" if same_leaf else suggest(key, SETTINGS)
            raise Error(f"There is no setting '{written}'. {advice}")
        if key in settings:
            raise Error(f"The setting '{key}' is given twice. Keep one.")
        settings[key] = _convert(key, value)
    return _with_one_ground(settings)


def _with_one_ground(settings: Settings) -> Settings:
    """Let a kind of terrain replace a file that is set elsewhere, and a file replace a kind."""
    if settings.get("task.terrain.file"):
        return {"task.terrain.kind": "flat"} | settings
    if "task.terrain.kind" in settings or "task.terrain.file" in settings:
        return _NO_TERRAIN_FILE | settings
    return settings


def _convert(key: str, value: object) -> object:
    """Return a value, or a flag's text, as the type that the setting declares."""
    if has_auto(key) and isinstance(value, str) and value.strip().lower() == AUTO:
        return AUTO
    kind = SETTINGS[key].type
    metadata = SETTINGS[key].metadata
    if kind in (int, float):
        return number(key, value, kind, metadata["low"], metadata["high"])
    if kind == float | Table:
        if isinstance(value, Mapping) or "=" in str(value):
            return _table(key, value, "*hip*=100,*knee*=150", metadata["low"], metadata["high"])
        return number(key, value, float, metadata["low"], metadata["high"])
    if kind is bool:
        if (word := str(value).strip().lower()) not in TRUTHS:
            raise Error(f"{key} must be true or false, not {value!r}.")
        return TRUTHS[word]
    if kind is Bounds:
        return _bounds(key, value)
    if kind is Table:
        return _table(key, value, "speed=1,payload=5", 0, LARGEST) if value else Table()
    if kind == Groups:
        return _groups(key, value)
    if _takes_table(key) and (isinstance(value, Mapping) or "=" in _text(key, value)):
        return _table(key, value, "hip=0.7,knee=-1.4", -math.inf, math.inf)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if get_args(kind)[0] is float:
            return _range(key, items)
        if get_args(kind)[0] is int:
            words = [word for item in items for word in str(item).replace(",", " ").split()]
            return tuple(
                number(key, word, int, metadata["low"], metadata["high"]) for word in words
            )
        return tuple(_text(key, item) for item in items)
    if get_origin(kind) is Literal:
        choice = _text(key, value).strip().lower()
        if choice not in get_args(kind):
            raise Error(f"{key} cannot be '{value}'. Choose from: {', '.join(get_args(kind))}.")
        return choice
    return _text(key, value)


def _range(key: str, ends: Sequence[object]) -> tuple[float, ...]:
    """Read a lowest and a highest value, or none."""
    numbers = tuple(number(key, end, float, -LARGEST, LARGEST) for end in ends)
    if numbers and (len(numbers) != 2 or numbers[0] > numbers[1]):
        raise Error(f"{key} needs two numbers, the lower first, such as [-0.5, 1], not {ends}.")
    return numbers


def _table(key: str, value: object, example: str, low: float, high: float) -> Table:
    """Read a table of numbers within [low, high], or text such as `hip=0.7,knee=-1.4`."""
    table = Table()
    for name, amount in _entries(key, value, example).items():
        table[name] = number(f"{name} in {key}", amount, float, low, high)
    return table


def _bounds(key: str, value: object) -> Bounds:
    """Read a table of pairs, or text such as `calf.length=0.1:0.3`."""
    bounds = Bounds()
    if value == "":
        return bounds
    for name, pair in _entries(key, value, "calf.length=0.1:0.3").items():
        ends = pair.split(":") if isinstance(pair, str) else pair
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise Error(
                f"{name} in {key} needs a lowest and a highest value, not {pair!r}. Write "
                f'"{name}" = [0.1, 0.3] in a file, or {name}=0.1:0.3 after a flag.'
            )
        low = number(f"The lowest {name} in {key}", ends[0], float, -math.inf)
        high = number(f"The highest {name} in {key}", ends[1], float, low)
        bounds[name] = (low, high)
    return bounds


def _entries(key: str, value: object, example: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        pairs = list(flatten(value).items())  # TOML nests a bare name that has dots
    else:
        parts = [part.rpartition("=") for part in str(value).strip(", ").split(",")]
        pairs = [(name.strip(), amount) for name, _, amount in parts]
    entries = dict(pairs)
    if "" in entries or len(entries) < len(pairs):
        raise Error(f"{key} needs each name once, as in {example}, not {value!r}.")
    return entries


def _groups(key: str, value: object) -> Groups:
    """Read one list of names, or several: each a list, or text with commas between the names."""
    given = value if isinstance(value, list | tuple) else [value]
    if given and all(isinstance(name, str) and "," not in name for name in given):
        given = [given]  # plain names make up one group
    groups = []
    for group in given:
        names = group if isinstance(group, list | tuple) else _text(key, group).split(",")
        groups.append(tuple(_text(key, name).strip() for name in names))
    return tuple(groups)


def _text(key: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise Error(f"{key} must be text, not {value!r}. Put it in quotes.")
    return os.fspath(value)


def number(
    name: str, value: object, kind: type[Number], low: float, high: float = math.inf
) -> Number:
    """Return `value` as an int or a float within [low, high]. Text such as `1e6` is accepted."""
    try:
        parsed = float(value) if isinstance(value, str | Real) else math.nan
    except (ValueError, OverflowError):
        parsed = math.nan
    if isinstance(value, bool) or not math.isfinite(parsed) or (kind is int and parsed % 1):
        example = "a whole number, such as 4 or 1e6" if kind is int else "a number, such as 0.5"
        raise Error(f"{name} must be {example}, not {value!r}.")
    if not low <= parsed <= high:
        unbounded = parsed < low and high >= LARGEST
        bounds = f"at least {low:g}" if unbounded else f"between {low:g} and {high:g}"
        raise Error(f"{name} must be {bounds}, not {value}.")
    return kind(parsed)
