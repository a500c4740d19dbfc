"""The entry point. Each command is a thin shell over one function of the library."""

import json
import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gnnpolicy
from gnnpolicy.cli import flags
from gnnpolicy.cli.notes import printing_notes
from gnnpolicy.config import settings, usercode
from gnnpolicy.config.schema import POLICIES, PRESETS, SPACES
from gnnpolicy.errors import Error

if TYPE_CHECKING:
    from gnnpolicy.runs.run import Run

_EXIT_BAD_INPUT = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
_CHECK = "Check its name, its permissions and the free space."
_NO_MEMORY = "Memory ran out. Lower --learner.sims, .horizon or .minibatch, or --episodes."


def main(words: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        _command(sys.argv[1:] if words is None else words)
        return 0
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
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
    return _EXIT_BAD_INPUT


def _command(words: Sequence[str]) -> None:
    """Parse the command line, run the command and print its result."""
    command, arguments, flag_settings = flags.parse(words)
    _import_mujoco_without_opengl()
    as_json = arguments.pop("json", False)
    if flag_settings:
        overrides = settings.read(flag_settings)
        arguments["config"] = settings.read(arguments.get("config"), overrides) | overrides
    with printing_notes():
        result = _run(command, arguments)
    if result is None:
        return
    _print_result(command, result, as_json)
    if command == "compare" and (failures := result["failures"]):
        raise Error(
            f"Runs that failed: {len(failures)}. See {failures[0]['file']}. "
            "Repeat the command to try them again."
        )


def _print_result(command: str, result: dict[str, Any], as_json: bool) -> None:
    from gnnpolicy.cli import display

    try:
        if as_json:
            print(json.dumps(result), flush=True)
        elif result and command != "play":  # the viewer's page has shown it all
            display.show(command, result)
    except OSError as error:
        # Python flushes stdout again at exit, which would fail with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        error.filename = "the standard output"
        raise


def _import_mujoco_without_opengl() -> None:
    """A wrong MUJOCO_GL breaks the import. Only `render` needs it, and starts OpenGL itself."""
    backend = os.environ.pop("MUJOCO_GL", None)
    try:
        import_module("mujoco")
    finally:
        if backend is not None:
            os.environ["MUJOCO_GL"] = backend


def _run(command: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Call the command's function, and return what `--json` prints."""
    if command in ("train", "evolve"):
        return _train(getattr(gnnpolicy, command), arguments)
    if command in ("compare", "replay"):
        return getattr(gnnpolicy, command)(**arguments)
    if command == "list":
        return _built_in_names()
    if command == "inspect":
        if "plot" in arguments:
            gnnpolicy.plot_body(out=arguments.pop("plot"), **arguments)
        return gnnpolicy.inspect(**arguments)
    _open_runs(arguments)
    if command == "eval":
        return {"results": gnnpolicy.evaluate(**arguments)}
    if command == "play":
        return gnnpolicy.play(**arguments)
    write_file = getattr(gnnpolicy, command)  # render, report or export
    return {"file": str(write_file(**arguments))}


def _built_in_names() -> dict[str, Any]:
    from gnnpolicy.tasks.choice import describe_tasks

    return {
        "bodies": gnnpolicy.list_bodies(),
        "tasks": describe_tasks(),
        "spaces": SPACES,
        "presets": list(PRESETS),
        "policies": POLICIES,
    }


def _open_runs(arguments: dict[str, Any]) -> None:
    """Replace the paths in `arguments` by opened runs, and remove the flags of `load_run`."""
    code = {
        "layer": arguments.pop("layer", None),
        "network": arguments.pop("network", None),
        "features": arguments.pop("features", ()),
    }
    checkpoint = arguments.pop("checkpoint", "last")
    if "runs" in arguments:
        paths = arguments["runs"]
        arguments["runs"] = [_load_with_its_code(path, checkpoint, code) for path in paths]
    else:
        arguments["policy"] = gnnpolicy.load_run(arguments["policy"], checkpoint=checkpoint, **code)


def _train(function: Callable[..., "Run"], arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Call `train` or `evolve` under a progress bar, and summarise the run."""
    from gnnpolicy.cli.progress import progress_bar

    if checkpoint := arguments.pop("checkpoint", None):
        if "init" not in arguments:
            raise Error("--checkpoint chooses the weights of --init. Give that too.")
        arguments["init"] = gnnpolicy.load_run(arguments["init"], checkpoint=checkpoint)
    with progress_bar() as callback:
        run = function(**arguments, callback=callback)
    if os.environ.get("RANK", "0") != "0":
        return None  # under torchrun, only rank 0 prints
    if not run.metrics:
        return {}  # a finished run whose log is lost
    last = run.metrics[-1]
    result = {
        "run": str(run.path),
        "steps": last["steps"],
        "seconds": last["seconds"],
        "steps_per_second": last["steps"] / last["seconds"],
    }
    return result | (_search_summary(run) if run.search else _training_summary(run))


def _search_summary(run: "Run") -> dict[str, Any]:
    assert run.search
    summary = {
        "best": {"file": str(run.best.file), "fitness": run.best.fitness},
        "bodies": run.search.born,
        "dropped": sum(row["dropped"] for row in run.metrics),
    }
    return summary | (run.comparison or {})


def _training_summary(run: "Run") -> dict[str, Any]:
    first = run.metrics[0]
    last = run.metrics[-1]
    summary = {
        "return": last["return"] if math.isfinite(last["return"]) else None,
        "diverged": sum(row["diverged"] for row in run.metrics),
    }
    if "start_return" in first:
        summary["start_return"] = first["start_return"]
    if "final/start" in last:
        is_better = last["final/trained"] >= last["final/start"]
        summary["kept"] = "trained" if is_better else "start"
    if "terrain/level" in last:
        summary["terrain_level"] = last["terrain/level"]
    return summary


def _load_with_its_code(path: str, checkpoint: str, code: dict[str, Any]) -> "Run":
    """Open one of several runs with whichever of the given code it was trained with.

    Each given layer or network is tried in turn, those with the stored name first. If `load_run`
    refuses them all, the run is opened without its code.
    """
    from gnnpolicy.runs.opening import features_for

    run = gnnpolicy.load_run(path)
    refusals = []
    features = features_for(run.path, code["features"])
    candidates: list[dict[str, Any]] = [{}] if features else []
    for kind in ("layer", "network"):
        if name := getattr(run.policy.model_spec, kind):
            sources = sorted(code[kind] or (), key=lambda source: usercode.name_of(source) != name)
            candidates = [{kind: source} for source in sources]
    for keywords in candidates:
        try:
            return gnnpolicy.load_run(path, checkpoint=checkpoint, features=features, **keywords)
        except Error as error:
            refusals.append(error)
    if refusals:
        logging.getLogger("gnnpolicy").warning("%s It is reported without scores.", refusals[0])
    return run if checkpoint == "last" else gnnpolicy.load_run(path, checkpoint=checkpoint)
