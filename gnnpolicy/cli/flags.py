"""The commands and their flags. Settings' flags are made from the config dataclasses."""

import argparse
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from gnnpolicy.config import PRESETS
from gnnpolicy.errors import Error, suggest
from gnnpolicy.settings import SETTINGS

COMMANDS = {
    "train": "train a policy on one body or several",
    "eval": "score a run's policy, on its own bodies or on others",
    "inspect": "show a body's graph, actions and notes",
    "render": "film a run's policy, as MP4 or GIF",
    "list": "list the built-in bodies, tasks and presets",
}
_USAGE = {
    "train": "BODY... [flags]",
    "eval": "RUN [BODY...] [flags]",
    "inspect": "BODY [flags]",
    "render": "RUN [BODY] --out FILE [flags]",
    "list": "[--json]",
}
_METAVARS: dict[object, str] = {int: "N", float: "X"}
_BODY = "a robot file, a folder of them, or a name from `gnnpolicy list`"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        raise Error(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(words: Sequence[str]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the command, its arguments, and the settings that flags gave, by dotted key."""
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
    given = vars(parsed)
    settings = {key: given.pop(key) for key in list(given) if "." in key}
    return command, given, settings


def flags_of(parser: argparse.ArgumentParser) -> list[str]:
    """Return a command's flags, each in its main spelling."""
    return [action.option_strings[0] for action in parser._actions if action.option_strings]


def _joined(words: Sequence[str]) -> list[str]:
    """Keep `--body.forward -y` together, which argparse would read as two flags."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] == "--body.forward":
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _overview() -> _Parser:
    parser = _Parser(
        prog="gnnpolicy",
        description="Graph policies for robots: train on one body, run on another.",
        epilog="Try: gnnpolicy train centipede-6 --out runs/six",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, text in COMMANDS.items():
        commands.add_parser(name, help=text)
    return parser


def command_parser(command: str) -> argparse.ArgumentParser:
    """Return one command's parser. A flag that is not given is absent from what it parses."""
    parser = _Parser(
        prog=f"gnnpolicy {command}",
        description=COMMANDS[command].capitalize() + ".",
        usage=f"%(prog)s {_USAGE[command]}",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    task = "a name from `gnnpolicy list`, or file.py:Class (default: one that suits the body)"
    toml = "a TOML file of settings; flags beat it"
    if command == "train":
        add("bodies", nargs="*", metavar="BODY", help=_BODY)
        add("--task", metavar="T", help=task)
        _add_settings(parser, "")
        add("--out", metavar="RUN", help="the run's folder (default: a new one under runs/)")
        add("--init", metavar="RUN", help="start from this run's weights")
        add("--resume", action="store_true", help="start, continue or skip the run, as needed")
        add("--preset", metavar="P", help=f"one of: {', '.join(PRESETS)}")
        add("--config", metavar="FILE", help=toml)
        _add_code(parser)
        for group in ("body", "task", "network", "learner", "eval"):
            _add_settings(parser.add_argument_group(f"{group} settings"), group)
    elif command == "eval":
        add("policy", metavar="RUN", help="a run's folder")
        add("bodies", nargs="*", metavar="BODY", help=f"{_BODY} (default: the run's own)")
        add("--task", metavar="T", help="the task; by default the body's own, else the run's")
        add("--episodes", metavar="N", help="episodes per body (default: 10)")
        add("--stochastic", action="store_true", help="sample actions instead of taking the mean")
        add("--seed", metavar="S", help="seed of the starts and the samples (default: 0)")
        add("--config", metavar="FILE", help="a TOML file of body and task settings")
        _add_code(parser)
        for group in ("body", "task"):
            title = f"{group} settings (by default the run's, without randomisation)"
            _add_settings(parser.add_argument_group(title), group, show_defaults=False)
    elif command == "render":
        add("policy", metavar="RUN", help="a run's folder")
        add("body", nargs="?", metavar="BODY", help="a robot file or a name (default: the run's)")
        add("--out", metavar="FILE", required=True, help="an .mp4 or .gif file")
        add("--task", metavar="T", help="the task; by default the body's own, else the run's")
        add("--seconds", metavar="X", help="the video's length (default: 8)")
        add("--seed", metavar="S", help="seed of the starts (default: 0)")
        _add_code(parser)
    elif command == "inspect":
        add("body", metavar="BODY", help="a robot file, or a name from `gnnpolicy list`")
        add("--task", dest="task.name", metavar="T", help=task)
        add("--plot", metavar="FILE", help="draw the graph on the robot, as .png, .svg or .pdf")
        add("--config", metavar="FILE", help=toml)
        _add_settings(parser.add_argument_group("body settings"), "body")
    add("--json", action="store_true", default=False, help="print one JSON object, and no table")
    return parser


def _add_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--layer", metavar="FILE.py:NAME", help="your PyG layer, for the messages")
    parser.add_argument(
        "--network", metavar="FILE.py:NAME", help="your network, in the MLP's place"
    )


def _add_settings(
    parser: argparse._ActionsContainer, group: str, show_defaults: bool = True
) -> None:
    for key, item in SETTINGS.items():
        if key.rpartition(".")[0].split(".")[0] != group:
            continue
        shape: dict[str, Any] = {"metavar": _METAVARS.get(item.type, "TEXT")}
        if get_origin(item.type) is Literal:
            shape = {"metavar": "|".join(get_args(item.type))}
        elif get_origin(item.type) is tuple:
            shape = {"metavar": "BODY", "nargs": "+", "action": "extend"}
        default = (
            f" (default: {item.default})" if show_defaults and item.default not in ("", ()) else ""
        )
        spellings = dict.fromkeys([f"--{key.replace('_', '-')}", f"--{key}"])
        action = parser.add_argument(
            *spellings, dest=key, help=item.metadata["help"] + default, **shape
        )
        action.option_strings = list(spellings)[:1]  # both spellings work; help shows one
