"""Turn whatever a caller gives as a body into a `Body`."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import mujoco

from gnnpolicy.config import settings
from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots import modular_rl
from gnnpolicy.robots.actuators.overshoot import unclamp_soft_servos
from gnnpolicy.robots.body import Body, Origin, analyse
from gnnpolicy.robots.generators import variations
from gnnpolicy.robots.generators.named import FAMILIES, SPLITS, find_named, is_named
from gnnpolicy.robots.generators.parts import TASK_TEXT
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.assets.meshes import find_images
from gnnpolicy.robots.io.files import ROBOT_SUFFIXES, Parsed, compile_spec, from_spec, read_file
from gnnpolicy.robots.io.mjcf.motor_ratings import rate_dc_motors
from gnnpolicy.robots.io.repairs import prepare
from gnnpolicy.robots.io.urdf.limits import restore_hard_limits
from gnnpolicy.robots.pose.home import record_home
from gnnpolicy.robots.scene import floor
from gnnpolicy.robots.timestep import fitted_timestep

BodySource: TypeAlias = str | os.PathLike[str] | Body | mujoco.MjSpec | mujoco.MjModel


def load_body(body: BodySource, *, config: settings.ConfigSource = None) -> Body:
    """Load a robot file, a built-in name or an `MjSpec`.

    Args:
        body: a path, a name from `list_bodies`, or an `MjSpec`, which is left unchanged.
        config: a TOML path or a nested dict, whose `body` settings apply.
    """
    return resolve(body, settings.apply(Config(), settings.read(config)).body)


def list_bodies() -> dict[str, str]:
    """Return a built-in name of each kind, with a line that describes it."""
    return dict(FAMILIES)


def expand(bodies: BodySource | Iterable[BodySource]) -> list[BodySource]:
    """Return one body or many as a list, with folders, ranges and benchmarks spelt out."""
    sources = bodies if isinstance(bodies, Iterable) and not isinstance(bodies, str) else [bodies]
    expanded: list[BodySource] = []
    for body in sources:
        if isinstance(body, str | os.PathLike) and Path(body).is_dir():
            robot_files = [
                path
                for path in sorted(Path(body).iterdir())
                if path.suffix.lower() in ROBOT_SUFFIXES and not path.name.startswith(".")
            ]
            if not robot_files and not is_named(str(body)):
                raise Error(f"The folder {body} holds no robot file. Name a file, or its folder.")
            expanded += robot_files or [body]
        elif isinstance(body, str) and not Path(body).exists():
            expanded += (
                SPLITS.get(body.strip().lower()) or modular_rl.members(body) or _spelt_out(body)
            )
        else:
            expanded.append(body)
    return expanded


def _spelt_out(name: str) -> list[str]:
    """Return the names in a range such as `centipede-4..8-crippled`, or else the name alone."""
    match = re.fullmatch(r"(.+-)(\d{1,9})\.\.(\d{1,9})(-\w+)?", name.strip())
    if not match:
        return [name]
    prefix, first, last, suffix = match.groups(default="")
    numbers = range(int(first), int(last) + 1)
    if not 0 < len(numbers) <= limits.MAX_BODIES:
        raise Error(
            f"{name} is {len(numbers):,} bodies. Give a range of 1 to {limits.MAX_BODIES:,}."
        )
    names = [f"{prefix}{number}{suffix}" for number in numbers]
    for end in (names[0], names[-1]):
        find_named(end)  # which refuses a size that is not offered, before any body is built
    return names


def resolve(body: BodySource, config: BodyConfig) -> Body:
    """Return one body. An `MjModel` is never repaired, and a `Body` is taken as it is."""
    quieten_mujoco()
    if isinstance(body, Body):
        return body
    if isinstance(body, mujoco.MjModel):
        return build(body, Origin("model"), config)
    if isinstance(body, mujoco.MjSpec):
        return build(body.copy(), Origin(body.modelname or "spec"), config, repair=True)
    if not isinstance(body, str | os.PathLike):
        raise Error(f"A body is a path, a name, a Body or an MjSpec, not {type(body).__name__}.")
    name = os.fspath(body)
    path = Path(body).expanduser()
    if path.is_file():
        return build(path, Origin(name), config, repair=True)
    if named := find_named(name):
        return _built_in(*named, config)
    if variation := variations.parse(name):
        return _varied(name, resolve(variation.base, config), variation.kind, variation.seed)
    if member := modular_rl.member(name):
        return _of_a_family(name, *member, config)
    raise Error(_why_no_body(name, path))


def _why_no_body(name: str, path: Path) -> str:
    """Return the message for a name that is not that of one body."""
    if _spelt_out(name) != [name]:
        return f"{name} is a range, and one body is needed here. Give one number."
    if path.is_dir():
        return f"{name} is a folder, and one body is needed here. Name a file in it."
    if path.suffix or len(path.parts) > 1:
        neighbours = [str(path.parent / file.name) for file in path.parent.glob("*.*")]
        advice = suggest(name, neighbours) if neighbours else ""
        return f"There is no file {name}. {advice if advice.endswith('?') else 'Check the path.'}"
    return f"'{name}' is no file, built-in body or Gymnasium id. {suggest(name, FAMILIES)}"


def _built_in(source: mujoco.MjSpec | bytes, origin: Origin, config: BodyConfig) -> Body:
    """Build a named body. It is only repaired if the settings change its motors or its step."""
    # Its task fixes which way it runs, so a run's settings for some other file must not apply.
    applicable = replace(config, forward="auto", root="auto")
    if applicable != config:
        origin = replace(origin, notes=("A named body ignores body.forward and body.root.",))
    home = AS_IN_FILE if config.home == AS_IN_FILE else "auto"
    if isinstance(source, mujoco.MjSpec) and source.key("home"):
        # A generated robot that comes with a stance faces +x, however its knees and toes look.
        applicable = replace(applicable, forward="+x")
    body = build(source, origin, replace(applicable, up="auto", home=home))
    needs_servos = config.servo.motors and any(action.kind == "force" for action in body.actions)
    needs_retuning = config.servo.retunes and any(
        action.kind == "position" for action in body.actions
    )
    timestep = body.model.opt.timestep
    if (
        needs_servos
        or needs_retuning
        or config.timestep
        or fitted_timestep(timestep, config) != timestep
    ):
        return build(editable(body), origin, body.config, repair=True)
    return body


def _of_a_family(name: str, path: Path, task: str, config: BodyConfig) -> Body:
    """Build a body of the modular-rl benchmark, with its family's task."""
    note = "As in the benchmark, episodes start in the file's own pose, even if home is moved."
    body = build(path, Origin(name, task, (note,)), config, repair=True)
    if body.origin.task != task:
        raise Error(f"{path} names its own task, {body.origin.task}. Give it with --task {task}.")
    return body


def _varied(name: str, base: Body, kind: str, seed: int) -> Body:
    """Build a variation of `base`. If its stance had to be solved again, record that in it."""
    try:
        spec, notes = variations.vary(base, kind, seed)
    except Error as error:
        raise Error(f"Cannot make {name}. {error}") from error
    origin = replace(base.origin, name=name, notes=(*base.origin.notes, *notes))
    body = build(spec, origin, base.config)
    if not body.home.solved:
        return body
    record_home(spec, body.model, body.robot, body.home)
    return build(spec, replace(origin, notes=origin.notes + body.home.notes), base.config)


def build(
    source: Path | bytes | mujoco.MjSpec | mujoco.MjModel,
    origin: Origin,
    config: BodyConfig,
    repair: bool = False,
) -> Body:
    """Compile and analyse a source. Errors are prefixed with the body's name."""
    quieten_mujoco()
    try:
        if isinstance(source, mujoco.MjModel):
            return analyse(source, None, origin, config)
        if isinstance(source, bytes):
            model = compile_spec(mujoco.MjSpec.from_string(source.decode()))
            return analyse(model, source, origin, config)
        return _build_spec(source, origin, config, repair)
    except UnicodeDecodeError as error:
        remedy = "A file that it includes is not UTF-8. Save that file again as UTF-8."
        raise Error(f"Cannot use {origin.name}. {remedy}") from error
    except Error as error:
        raise Error(f"Cannot use {origin.name}. {error}") from error


def _build_spec(
    source: Path | mujoco.MjSpec, origin: Origin, config: BodyConfig, repair: bool
) -> Body:
    notes = list(origin.notes)
    parsed = read_file(source, notes) if isinstance(source, Path) else from_spec(source)
    own_servos = {actuator.target for actuator in parsed.spec.actuators if actuator.biasprm[1]}
    model = repaired(parsed, config, notes) if repair else compile_spec(parsed.spec)
    task = next((text.data for text in parsed.spec.texts if text.name == TASK_TEXT), origin.task)
    body = analyse(model, parsed.spec, replace(origin, task=task, notes=tuple(notes)), config)
    if repair and not body.stands and floor.can_fall(model, body.robot, body.home.data):
        raise Error(
            "Its geoms collide only through <pair>, and no pair has a floor, so it would fall "
            "for ever. Load the scene that holds its floor, or set contype and conaffinity "
            "to 1 on its feet."
        )
    if repair and config.servo.motors and unclamp_soft_servos(parsed.spec, body, own_servos):
        return analyse(compile_spec(parsed.spec), parsed.spec, body.origin, config)
    return body


def repaired(parsed: Parsed, config: BodyConfig, notes: list[str]) -> mujoco.MjModel:
    """Make a parsed file fit to simulate, in place, and compile it."""
    find_images(parsed.spec, notes)
    rate_dc_motors(parsed.spec, parsed.nominals, notes)
    model = prepare(parsed, config, notes)
    if parsed.urdf and parsed.urdf.hard_limits:
        restore_hard_limits(parsed.spec, parsed.urdf)
        model = compile_spec(parsed.spec)
    return model


def quieten_mujoco() -> None:
    """Keep MuJoCo from writing MUJOCO_LOG.TXT into the working directory.

    Nothing is lost: the simulator reads the warning counters, and reports them in the metrics.
    """
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(logging.getLogger("gnnpolicy.mujoco").debug)
