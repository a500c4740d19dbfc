"""The commands and their flags. Settings' flags are made from the config dataclasses."""

import argparse
import os
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple, NoReturn, get_args, get_origin

from gnnpolicy.config.field import Table
from gnnpolicy.config.schema import PRESETS, SPACES
from gnnpolicy.config.settings import AUTO, SETTINGS, TRUTHS, has_auto
from gnnpolicy.errors import Error, suggest

_METAVARS: dict[object, str] = {
    int: "N",
    float: "X",
    bool: "[true|false]",
    float | Table: "X|PATTERN=X...",
    Table: "NAME=X...",
}
_BODY = "a robot file, a folder of them, or a name from `gnnpolicy list`"
_RUN = "a run's folder, or a shipped policy"
_NEW_TASK = "a name from `gnnpolicy list`, or file.py:Class (default: one that suits the body)"
_TASK = "the task; by default the body's own, else the run's"
_TOML = "a TOML file of settings; flags beat it"
_CODE = "FILE.py:NAME"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        raise Error(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class Command(NamedTuple):
    """One command's help and flags."""

    usage: str
    summary: str
    add_flags: Callable[[_Parser], None]


def parse(words: Sequence[str]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the command, its arguments, and the settings that flags gave, by dotted key."""
    for word in words:
        if word != (readable := word.encode(errors="replace").decode()):
            raise Error(f"{readable} is not UTF-8 text. Rename the file or folder.")
    if not words or words[0].startswith("-"):
        _overview().parse_args(words or ["--help"])
    command = words[0]
    if command not in COMMANDS:
        raise Error(f"There is no command '{command}'. {suggest(command, COMMANDS)}")
    parser = command_parser(command)
    parsed, unknown = parser.parse_known_intermixed_args(_joined(words[1:]))
    for word in unknown:
        if word.startswith("-"):
            flag = word.split("=")[0]
            raise Error(f"There is no flag {flag}. {suggest(flag, flags_of(parser))}")
    if unknown:
        parser.error(f"too many arguments: {' '.join(unknown)}")
    arguments = vars(parsed)
    settings = {key: arguments.pop(key) for key in list(arguments) if "." in key}
    return command, arguments, settings


def flags_of(parser: argparse.ArgumentParser) -> list[str]:
    """Return a command's flags, each in its main spelling."""
    return [action.option_strings[0] for action in parser._actions if action.option_strings]


def _joined(words: Sequence[str]) -> list[str]:
    """Join a setting's flag to its value wherever argparse would misread the two."""
    joined = []
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        setting = SETTINGS.get(word[2:].replace("-", "_")) if word.startswith("--") else None
        following = remaining[0].lower() if remaining else None
        if setting and setting.type is bool:  # alone it is true, and a body may follow it
            word += "=" + (remaining.pop(0) if following in (*TRUTHS, AUTO) else "true")
        elif setting and following in get_args(setting.type):  # -y would pass for a flag
            word += "=" + remaining.pop(0)
        elif setting and Table in (setting.type, *get_args(setting.type)):
            # A body may follow the entries.
            entries = list(takewhile(_is_table_entry, remaining))
            if entries:
                word += "=" + ",".join(entry.strip(",") for entry in entries)
                del remaining[: len(entries)]
        joined.append(word)
    return joined


def _is_table_entry(word: str) -> bool:
    """Whether a word is like `knee=1.5`, and is neither a flag nor a file."""
    return "=" in word and not word.startswith("-") and not os.path.exists(word)  # noqa: PTH110


def _overview() -> _Parser:
    parser = _Parser(
        prog="gnnpolicy",
        description="Graph policies for robots: train on one body, run on another.",
        epilog="Try: gnnpolicy eval centipede centipede-20",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return parser


def command_parser(command: str) -> argparse.ArgumentParser:
    """Return one command's parser. A flag that is not given is absent from what it parses."""
    usage, summary, add_flags = COMMANDS[command]
    parser = _Parser(
        prog=f"gnnpolicy {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        usage=f"%(prog)s {usage}",
        argument_default=argparse.SUPPRESS,
    )
    add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, and no table")
    return parser


def _train(parser: _Parser) -> None:
    text = f"{_BODY}; or a Gymnasium id, or openspiel:GAME"
    parser.add_argument("bodies", nargs="*", metavar="BODY", help=text)
    text = "a run or a shipped policy, whose joint targets are imitated before PPO"
    parser.add_argument("--teacher", metavar="RUN", help=text)
    _add_rewards(parser)
    _add_features(parser)
    _add_training(parser, ("layer", "network"), ("body", "task", "network", "learner", "eval"))


def _evolve(parser: _Parser) -> None:
    add = parser.add_argument
    methods = get_args(SETTINGS["search.method"].type)
    add("space", metavar="SPACE", help=f"{', '.join(SPACES)}; a robot, to vary; or file.py:Class")
    add("--method", metavar="M", help=f"one of: {', '.join(methods)} (default: {methods[0]})")
    add("--fitness", metavar=_CODE, help="your function to maximise, in place of the return")
    _add_training(parser, ("layer",), ("search", "body", "task", "network", "learner"))


def _add_training(parser: _Parser, code: Sequence[str], groups: Sequence[str]) -> None:
    """Add what `train` and `evolve` share, with flags for kinds of code and groups of settings."""
    add = parser.add_argument
    add("--out", metavar="RUN", help="the run's folder (default: a new one under runs/)")
    add("--task", metavar="T", help=_NEW_TASK)
    _add_settings(parser, ("steps", "seed", "sensors"))
    add("--init", metavar="RUN", help="start from the weights of a run, or of a shipped policy")
    add("--checkpoint", metavar="last|best", help="which weights of --init (default: last)")
    add("--resume", action="store_true", help="start, continue or skip the run, as needed")
    add("--preset", metavar="P", help=f"one of: {', '.join(PRESETS)}")
    add("--config", metavar="FILE", help=_TOML)
    _add_settings(parser, ("workers", "device"))
    rarer = parser.add_argument_group("further options")
    _add_settings(rarer, ("threads", "checkpoint_seconds"))
    rarer.add_argument("--tensorboard", action="store_true", help="also log to RUN/tensorboard")
    _add_code(rarer, code)
    for group in groups:
        _add_settings(parser.add_argument_group(f"{group} settings"), _keys_of(group))


def _eval(parser: _Parser) -> None:
    add = parser.add_argument
    add("policy", metavar="RUN", help=_RUN)
    add("bodies", nargs="*", metavar="BODY", help=f"{_BODY} (default: the run's own)")
    add("--task", metavar="T", help=_TASK)
    _add_rewards(parser)
    add("--episodes", metavar="N", help="episodes per body (default: 10)")
    add("--stochastic", action="store_true", help="sample actions instead of taking the mean")
    add("--seed", metavar="S", help="seed of the starts and the samples (default: 0)")
    text = "whether a limb policy takes the agility trial (default: on up to 20 bodies)"
    add("--agility", action=argparse.BooleanOptionalAction, help=text)
    _add_loading(parser)
    _add_overrides(parser)


def _play(parser: _Parser) -> None:
    add = parser.add_argument
    _add_binding(parser)
    add("--port", metavar="N", help="on 127.0.0.1; 0 is any (default: 8080, or the next free)")
    add("--seconds", metavar="X", help="stop after this long (default: at Ctrl-C)")
    add("--seed", metavar="S", help="seed of the starts (default: 0)")
    _add_overrides(parser)


def _add_overrides(parser: _Parser) -> None:
    """Add the `body` and `task` settings, with which a stored policy's own are overridden."""
    parser.add_argument("--config", metavar="FILE", help="a TOML file of body and task settings")
    for group in ("body", "task"):
        title = f"{group} settings (by default the run's, without randomisation)"
        _add_settings(parser.add_argument_group(title), _keys_of(group), show_defaults=False)


def _inspect(parser: _Parser) -> None:
    add = parser.add_argument
    add("body", metavar="BODY", help="a robot file, or a name from `gnnpolicy list`")
    add("--task", dest="task.name", metavar="T", help=_NEW_TASK)
    add("--plot", metavar="FILE", help="draw the graph on the robot, as .png, .svg or .pdf")
    add("--config", metavar="FILE", help=_TOML)
    _add_settings(parser.add_argument_group("body settings"), _keys_of("body"))


def _render(parser: _Parser) -> None:
    _add_binding(parser, "an .mp4 or .gif file")
    parser.add_argument("--seconds", metavar="X", help="the video's length (default: 8)")
    parser.add_argument("--seed", metavar="S", help="seed of the starts (default: 0)")
    _add_overrides(parser)


def _export(parser: _Parser) -> None:
    _add_binding(parser, "an .onnx or .c file; the prepared body is written beside it")
    text = "to take at each step: mode, and for a limb policy any of style, heights and held"
    parser.add_argument("--inputs", nargs="+", action="extend", metavar="NAME", help=text)
    _add_overrides(parser)


def _add_binding(parser: _Parser, out: str = "") -> None:
    """Add the arguments that put a stored policy on one body. With `out` as its help, --out too."""
    add = parser.add_argument
    add("policy", metavar="RUN", help=_RUN)
    add(
        "body",
        nargs="?",
        metavar="BODY",
        help="a robot file or a name (default: the run's; export needs one of several)",
    )
    if out:
        add("--out", metavar="FILE", required=True, help=out)
    add("--task", metavar="T", help=_TASK)
    _add_loading(parser)


def _report(parser: _Parser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help=_RUN)
    add("--out", metavar="FILE", required=True, help="an .html file")
    add("--bodies", nargs="+", metavar="BODY", help="bodies to score on (default: the runs' own)")
    add("--task", metavar="T", help=_TASK)
    add("--episodes", metavar="N", help="episodes per body and run; 0 scores none (default: 10)")
    _add_loading(parser, several=True)
    _add_overrides(parser)


def _replay(parser: _Parser) -> None:
    add = parser.add_argument
    add("recording", metavar="RECORDING", help="a CSV file from the runtime's Driver")
    text = "the robot's file (default: the export's prepared body, beside the recording)"
    add("body", nargs="?", metavar="BODY", help=text)
    add("--out", metavar="FILE", help="a .toml file for the fitted settings, which train takes")
    add("--plot", metavar="FILE", help="draw measured and simulated joints, as .png, .svg or .pdf")
    add("--config", metavar="FILE", help="a TOML file of body settings")
    _add_settings(parser.add_argument_group("body settings, as in training"), _keys_of("body"))


def _compare(parser: _Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a TOML file of bodies, seeds and variants")
    add("--out", metavar="FOLDER", help="for runs and results (default: runs/ and the file's name)")
    add("--robots", metavar="FOLDER", help="where its robot files are (default: beside the file)")
    add("--jobs", metavar="N", help="runs that train at once (default: one for each core)")
    add("--steps", metavar="N", help="control steps of each run, in place of the file's")
    add("--seeds", nargs="+", metavar="S", help="each seed, in place of the file's")
    add("--variants", nargs="+", metavar="NAME", help="those to compare (default: all)")


COMMANDS = {
    "train": Command("BODY... [flags]", "train a policy on one body or several", _train),
    "evolve": Command("SPACE [flags]", "search for a body, and train its policy", _evolve),
    "compare": Command(
        "FILE [flags]", "train variants with several seeds, for one table", _compare
    ),
    "eval": Command(
        "RUN [BODY...] [flags]", "score a policy, on its own bodies or on others", _eval
    ),
    "play": Command("RUN [BODY] [flags]", "steer and shove a robot, in a browser", _play),
    "inspect": Command("BODY [flags]", "show a body's graph, actions and notes", _inspect),
    "render": Command("RUN [BODY] --out FILE [flags]", "film a policy, as MP4 or GIF", _render),
    "report": Command(
        "RUN... --out FILE [flags]", "write an HTML page that compares runs", _report
    ),
    "export": Command(
        "RUN [BODY] --out FILE [flags]", "write a policy on one body as ONNX or C", _export
    ),
    "replay": Command(
        "RECORDING [BODY] [flags]", "check a real robot's wiring, and fit its motors", _replay
    ),
    "list": Command(
        "[--json]", "list the built-in bodies, tasks, spaces and policies", lambda _: None
    ),
}


def _add_rewards(parser: _Parser) -> None:
    text = "a function of the state, to add to the task's reward; repeat the flag for more"
    parser.add_argument("--reward", dest="rewards", action="append", metavar=_CODE, help=text)


def _add_features(parser: _Parser) -> None:
    text = "a function of the state, for each node to read; repeat the flag for more"
    parser.add_argument("--feature", dest="features", action="append", metavar=_CODE, help=text)


def _add_loading(parser: _Parser, several: bool = False) -> None:
    """Add the arguments of `load_run`."""
    parser.add_argument("--checkpoint", metavar="last|best", help="which weights (default: last)")
    _add_code(parser, several=several)
    _add_features(parser)


def _add_code(
    parser: argparse._ActionsContainer,
    kinds: Sequence[str] = ("layer", "network"),
    several: bool = False,
) -> None:
    texts = {"layer": "your PyG layer, for the messages", "network": "your whole network"}
    action = "append" if several else "store"
    more = "; repeat the flag for other runs'" if several else ""
    for kind in kinds:
        parser.add_argument(f"--{kind}", action=action, metavar=_CODE, help=texts[kind] + more)


def _keys_of(group: str) -> list[str]:
    return [key for key in SETTINGS if key.startswith(f"{group}.")]


def _add_settings(
    parser: argparse._ActionsContainer, keys: Sequence[str], show_defaults: bool = True
) -> None:
    """Add a flag for each setting. Its value stays text, which `settings.read` converts."""
    for key in keys:
        setting = SETTINGS[key]
        help_text = setting.metadata["help"]
        default = AUTO if has_auto(key) else setting.default
        if show_defaults and default not in ("", ()):
            help_text += f" (default: {str(default).lower()})"
        main_spelling = f"--{key.replace('_', '-')}"
        spellings = dict.fromkeys([main_spelling, f"--{key}"])
        action = parser.add_argument(*spellings, dest=key, help=help_text, **_value_keywords(key))
        action.option_strings = [main_spelling]  # both spellings work; help shows one


def _value_keywords(key: str) -> dict[str, Any]:
    """Return the keywords of `add_argument` that say what values follow a setting's flag."""
    value_type = SETTINGS[key].type
    if get_origin(value_type) is Literal:
        return {"metavar": "|".join(get_args(value_type))}
    if value_type == tuple[float, ...]:
        return {"metavar": ("LOW", "HIGH"), "nargs": 2}
    if get_origin(value_type) is tuple:
        metavar = {"eval.bodies": "BODY", "search.legs": "N"}.get(key, "NAME")
        return {"metavar": metavar, "nargs": "+", "action": "extend"}
    return {"metavar": _METAVARS.get(value_type, "TEXT")}
