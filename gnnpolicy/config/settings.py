"""From presets, TOML files, dicts and flags to a checked `Config`.

Settings travel as flat dicts with dotted keys, such as `{"learner.epochs": 4}`.
"""

import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import Field, asdict, fields, is_dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from gnnpolicy.config.field import LARGEST, Bounds, Groups, Table
from gnnpolicy.config.schema import PRESETS, Config
from gnnpolicy.errors import Error, suggest

ConfigSource = Mapping[str, Any] | str | os.PathLike[str] | Config | None


def _declared(group: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for item in fields(group):
        if is_dataclass(item.type):
            yield from _declared(item.type, f"{prefix}{item.name}.")
        else:
            yield prefix + item.name, item


SETTINGS = dict(_declared(Config))
TRUTHS = {"true": True, "false": False}
_TOO_DEEP = "nests lists or tables too deeply. Correct that line."


def key_of(written: str) -> str:
    """Return a key in its main spelling."""
    return written.strip().lower().replace("-", "_")


def _takes_table(key: str) -> bool:
    kind = SETTINGS[key].type if key in SETTINGS else None
    return kind is Bounds or Table in get_args(kind)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested tables into dotted keys. A table that is one setting's value stays whole."""
    flat = {}
    for name, value in nested.items():
        if isinstance(value, Mapping) and not _takes_table(key_of(f"{prefix}{name}")):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def of(group: Any, prefix: str = "") -> dict[str, Any]:
    """Return a config dataclass as settings."""
    return flatten(asdict(group), prefix)


def read(source: ConfigSource) -> dict[str, Any]:
    """Return the checked settings that a TOML file, a nested dict or a `Config` holds."""
    if source is None:
        return {}
    if isinstance(source, Config):
        source = asdict(source)
    if isinstance(source, Mapping):
        return _checked(source)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"config must be a TOML file's path or a dict, not {type(source).__name__}.")
    table = load_toml(source)
    try:
        return _checked(table)
    except RecursionError:
        raise Error(f"{source} {_TOO_DEEP}") from None
    except Error as error:
        raise Error(f"In {source}: {error}") from error


def load_toml(source: str | os.PathLike[str]) -> dict[str, Any]:
    """Return what a TOML file holds."""
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Error(f"Cannot read {source}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise Error(f"{source} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise Error(f"{source} is not valid TOML: {error}. Correct that line.") from error
    except RecursionError:
        raise Error(f"{source} {_TOO_DEEP}") from None


def gather(
    preset: str | None, config: ConfigSource, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return what a call sets: `arguments` named as settings beat `config`, and it the preset."""
    preset = (preset or "default").lower()
    if preset not in PRESETS:
        raise Error(f"There is no preset '{preset}'. {suggest(preset, PRESETS)}")
    given = {key: arguments[key] for key in SETTINGS if arguments.get(key) is not None}
    settings = PRESETS[preset] | read(config) | read(given)
    if file := settings.get("task.terrain.file"):  # a run is used from other folders too
        settings["task.terrain.file"] = str(Path(file).expanduser().absolute())
    return settings


def apply(group: Any, settings: Mapping[str, Any], prefix: str = "") -> Any:
    """Return a copy of a config dataclass with the checked `settings` in place."""
    changes = {}
    for item in fields(group):
        key = prefix + item.name
        if is_dataclass(item.type):
            changes[item.name] = apply(getattr(group, item.name), settings, f"{key}.")
        elif key in settings:
            changes[item.name] = settings[key]
    return replace(group, **changes)


def migrate(stored: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a run's settings under `prefix`, with those added since at their old behaviour."""
    settings = {key: item.metadata["before"] for key, item in SETTINGS.items()} | dict(stored)
    settings = {key: value for key, value in settings.items() if key.startswith(prefix)}
    if missing := [key for key, value in settings.items() if value is None]:
        raise ValueError(f"it lacks {min(missing)}")
    return settings


def refuse_idle(given: Mapping[str, Any], prefixes: tuple[str, ...], subject: str) -> None:
    """Refuse a setting that begins with one of the prefixes, unless it has its default."""
    for key, value in given.items():
        if key.startswith(prefixes) and value != SETTINGS[key].default:
            raise Error(f"{key} has no effect on {subject}. Leave it out.")


def refuse_changes(fixed: dict[str, Any], given: dict[str, Any], owner: str, remedy: str) -> None:
    """Refuse any given setting that differs from its fixed value."""
    for key in sorted(fixed.keys() & given.keys()):
        if fixed[key] != given[key]:
            raise Error(f"{owner} has {key} = {fixed[key]!r}, not {given[key]!r}. {remedy}")


def _checked(nested: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    for written, value in flatten(nested).items():
        key = key_of(written)
        key = "task.name" if key == "task" else key
        if key not in SETTINGS:
            same_leaf = [known for known in SETTINGS if known.endswith("." + key.split(".")[-1])]
            advice = f"Did you mean '{same_leaf[0]}'?" if same_leaf else suggest(key, SETTINGS)
            raise Error(f"There is no setting '{written}'. {advice}")
        if key in settings:
            raise Error(f"The setting '{key}' is given twice. Keep one.")
        settings[key] = _convert(key, value)
    return settings


def _convert(key: str, value: Any) -> Any:
    kind = SETTINGS[key].type
    if kind in (int, float):
        return number(key, value, kind, *(SETTINGS[key].metadata[end] for end in ("low", "high")))
    if kind is bool:
        if (word := str(value).strip().lower()) not in TRUTHS:
            raise Error(f"{key} must be true or false, not {value!r}.")
        return TRUTHS[word]
    if kind is Bounds:
        return _bounds(key, value)
    if kind == Groups:
        return _groups(key, value)
    if _takes_table(key) and (isinstance(value, Mapping) or "=" in _text(key, value)):
        return _table(key, value)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if get_args(kind)[0] is float:
            return _range(key, items)
        return tuple(_text(key, item) for item in items)
    if get_origin(kind) is Literal:
        choice = _text(key, value).strip().lower()
        if choice not in get_args(kind):
            raise Error(f"{key} cannot be '{value}'. Choose from: {', '.join(get_args(kind))}.")
        return choice
    return _text(key, value)


def _range(key: str, ends: Any) -> tuple[float, ...]:
    """Read a lowest and a highest value, or none."""
    numbers = tuple(number(key, end, float, -LARGEST, LARGEST) for end in ends)
    if numbers and (len(numbers) != 2 or numbers[0] > numbers[1]):
        raise Error(f"{key} needs two numbers, the lower first, such as [-0.5, 1], not {ends}.")
    return numbers


def _table(key: str, value: Mapping[str, Any] | str) -> Table:
    """Read a table, or text such as `hip=0.7,knee=-1.4`."""
    table = Table()
    for name, amount in _entries(key, value, "hip=0.7,knee=-1.4").items():
        table[name] = number(f"{name} in {key}", amount, float, -math.inf)
    return table


def _bounds(key: str, value: Any) -> Bounds:
    """Read a table of pairs, or text such as `calf.length=0.1:0.3`."""
    bounds, example = Bounds(), "calf.length=0.1:0.3"
    for name, pair in (_entries(key, value, example) if value != "" else {}).items():
        ends = pair.split(":") if isinstance(pair, str) else pair
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise Error(
                f"{name} in {key} needs a lowest and a highest value, not {pair!r}. Write "
                f'"{name}" = [0.1, 0.3] in a file, or {name}=0.1:0.3 after a flag.'
            )
        low = number(f"The lowest {name} in {key}", ends[0], float, -math.inf)
        bounds[name] = low, number(f"The highest {name} in {key}", ends[1], float, low)
    return bounds


def _entries(key: str, value: Any, example: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        pairs = list(flatten(value).items())  # TOML nests a bare name that has dots
    else:
        parts = [part.rpartition("=") for part in str(value).strip(", ").split(",")]
        pairs = [(name.strip(), amount) for name, _, amount in parts]
    entries = dict(pairs)
    if "" in entries or len(entries) < len(pairs):
        raise Error(f"{key} needs each name once, as in {example}, not {value!r}.")
    return entries


def _groups(key: str, value: Any) -> Groups:
    """Read one list of names, or several: each a list, or text with commas between the names."""
    groups, given = [], value if isinstance(value, list | tuple) else [value]
    flat = given and all(isinstance(name, str) and "," not in name for name in given)
    for group in [given] if flat else given:
        names = group if isinstance(group, list | tuple) else _text(key, group).split(",")
        groups.append(tuple(_text(key, name).strip() for name in names))
    return tuple(groups)


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise Error(f"{key} must be text, not {value!r}. Put it in quotes.")
    return os.fspath(value)


def number(name: str, value: Any, kind: Any, low: float, high: float = math.inf) -> Any:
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
