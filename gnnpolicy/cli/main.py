"""The entry point. Each command is a thin shell over one function of the library."""

import json
import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import gnnpolicy
from gnnpolicy.cli import flags
from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import POLICIES, PRESETS, SPACES
from gnnpolicy.errors import Error

_CHECK = "Check its name, its permissions and the free space."
_NO_MEMORY = "Memory ran out. Lower --learner.sims, .horizon or .minibatch, or --episodes."


def main(words: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        _command(sys.argv[1:] if words is None else words)
        return 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        return 0
    except Error as error:
        message = str(error)
    except OSError as error:
        message = f"Cannot use {error.filename or 'a file'}: {error.strerror or error}. {_CHECK}"
    except Exception as error:
        # MuJoCo and torch have no error class for this.
        if not isinstance(error, MemoryError) and "allocate memory" not in str(error):
            raise
        message = _NO_MEMORY
    print(f"gnnpolicy: {message}", file=sys.stderr)
    return 2


def _command(words: Sequence[str]) -> None:
    command, arguments, given = flags.parse(words)
    from gnnpolicy.cli import display

    _import_mujoco_without_opengl()
    as_json = arguments.pop("json", False)
    if given:
        from_flags = settings.read(given)
        arguments["config"] = settings.read(arguments.get("config"), from_flags) | from_flags
    with display.notes():
        result = _run(command, arguments)
    try:
        if as_json and result is not None:
            print(json.dumps(result), flush=True)
        elif result and command != "play":  # whose page has shown it all
            display.show(command, result)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python retries at exit
        error.filename = "the standard output"
        raise
    if command == "compare" and result and (failures := result["failures"]):
        raise Error(
            f"Runs that failed: {len(failures)}. See {failures[0]['file']}. "
            "Repeat the command to try them again."
        )


def _import_mujoco_without_opengl() -> None:
    """A wrong MUJOCO_GL breaks the import. Only `render` needs it, and starts OpenGL itself."""
    asked = os.environ.pop("MUJOCO_GL", None)
    try:
        import_module("mujoco")
    finally:
        if asked is not None:
            os.environ["MUJOCO_GL"] = asked


def _run(command: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    if command in ("train", "evolve"):
        return _train(getattr(gnnpolicy, command), arguments)
    if command == "compare":
        return gnnpolicy.compare(**arguments)
    if command == "list":
        from gnnpolicy.tasks.choice import describe_tasks

        names = {"spaces": SPACES, "presets": list(PRESETS), "policies": POLICIES}
        return {"bodies": gnnpolicy.list_bodies(), "tasks": describe_tasks()} | names
    if command == "inspect":
        if "plot" in arguments:
            gnnpolicy.plot_body(out=arguments.pop("plot"), **arguments)
        return gnnpolicy.inspect(**arguments)
    code = {name: arguments.pop(name, None) for name in ("layer", "network")}
    code["features"] = arguments.pop("features", ())
    which = arguments.pop("checkpoint", "last")
    if command == "report":
        arguments["runs"] = [_load_with_its_code(x, which, code) for x in arguments["runs"]]
    else:
        arguments["policy"] = gnnpolicy.load_run(arguments["policy"], checkpoint=which, **code)
    if command == "eval":
        return {"results": gnnpolicy.evaluate(**arguments)}
    if command == "play":
        return gnnpolicy.play(**arguments)
    return {"file": str(getattr(gnnpolicy, command)(**arguments))}


def _train(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any] | None:
    from gnnpolicy.cli.progress import progress_bar

    if checkpoint := arguments.pop("checkpoint", None):
        if "init" not in arguments:
            raise Error("--checkpoint chooses the weights of --init. Give that too.")
        arguments["init"] = gnnpolicy.load_run(arguments["init"], checkpoint=checkpoint)
    with progress_bar() as callback:
        run = function(**arguments, callback=callback)
    if os.environ.get("RANK", "0") != "0":
        return None  # under torchrun, rank 0 speaks for all
    if not run.metrics:
        return {}  # a finished run whose log is lost
    last = run.metrics[-1]
    result = {
        "run": str(run.path),
        "steps": last["steps"],
        "seconds": last["seconds"],
        "steps_per_second": last["steps"] / last["seconds"],
    }
    if run.search:
        best = {"file": str(run.best.file), "fitness": run.best.fitness}
        dropped = sum(row["dropped"] for row in run.metrics)
        result |= {"best": best, "bodies": run.search.born, "dropped": dropped}
        return result | (run.comparison or {})
    diverged = sum(row["diverged"] for row in run.metrics)
    mean_return = last["return"] if math.isfinite(last["return"]) else None
    result |= {"return": mean_return, "diverged": diverged}
    if "start_return" in run.metrics[0]:
        result["start_return"] = run.metrics[0]["start_return"]
    if "terrain/level" in last:
        result["terrain_level"] = last["terrain/level"]
    return result


def _load_with_its_code(path: str, checkpoint: str, code: dict[str, Any]) -> Any:
    """Open one of several runs with whichever of the given code it was trained with."""
    from gnnpolicy.runs.opening import features_for

    run, refusals = gnnpolicy.load_run(path), []
    features = features_for(run.path, code["features"])
    tries: list[dict[str, Any]] = [{}] if features else []
    for kind in ("layer", "network"):
        if name := getattr(run.policy.model_spec, kind):
            sources = sorted(code[kind] or (), key=lambda one: usercode.name_of(one) != name)
            tries = [{kind: source} for source in sources]
    for own in tries:
        try:
            return gnnpolicy.load_run(path, checkpoint=checkpoint, features=features, **own)
        except Error as error:
            refusals.append(error)
    if refusals:
        logging.getLogger("gnnpolicy").warning("%s It is reported without scores.", refusals[0])
    return run if checkpoint == "last" else gnnpolicy.load_run(path, checkpoint=checkpoint)
