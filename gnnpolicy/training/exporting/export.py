"""`export`: one ONNX or C file that drives one body, for a robot that has no gnnpolicy."""

import copy
import io
import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch

from gnnpolicy.config import settings
from gnnpolicy.deploy.deployed import Deployed
from gnnpolicy.deploy.optional_inputs import finite_or_none
from gnnpolicy.deploy.status import Mode, Status, numbers_by_name
from gnnpolicy.errors import Error, listed, require
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.overshoot import overshoots
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource
from gnnpolicy.robots.robot import label
from gnnpolicy.runs.bodies import write_body
from gnnpolicy.runs.opening import as_policy
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import PolicySource
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.training.checks import check_storable
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.training.exporting.body_file import check_replaceable, digest
from gnnpolicy.training.exporting.c.files import check_destination, is_c, write_c

_EXPORTED_SETTINGS = (
    "body.",
    "task.name",
    "task.straddle",
    "task.max_speed",
    "task.max_turn",
    "task.commands.",
    "task.style.",
    "task.sighted",
    "threads",
)
log = logging.getLogger("gnnpolicy")


def export(
    policy: PolicySource,
    body: BodySource | None = None,
    *,
    out: PathLike,
    task: TaskChoice = None,
    inputs: str | Iterable[str] = (),
    config: settings.ConfigSource = None,
) -> Path:
    """Write a policy on one body as ONNX or as C, and the prepared body beside it. Return the file.

    Args:
        policy: a policy, a run, a run's folder or a shipped policy's name.
        body: the robot to drive. It may be left out if the policy was trained on just one.
        out: a .onnx file, or a .c file, which gets a header beside it. The body of `walk.onnx` is
            `walk.body.mjz`, or `walk.body.xml`.
        task: as for `evaluate`.
        inputs: any of `style`, `heights` and `held`, for a limb policy to take at each step.
            Without them it keeps to `task.style`, walks blind, and holds other joints at home.
            With `mode`, any walking policy can also go limp, rise and lie down.
        config: a TOML path or a nested dict of `body` and `task` settings, in place of the run's.
    """
    path = output_path(out, (".onnx", ".c"))
    require("onnxscript", "onnx", "Exporting")
    if is_c(path):
        check_destination(path)
    policy = as_policy(policy)
    if body is None:
        _check_single_body(policy)
    given = settings.without_auto(settings.read(config))
    _check_settings(policy, given)
    policy = with_settings(policy, given, body is not None)
    body_task = policy.task_on(body, from_caller(task or given.get("task.name")), plain=True)
    check_storable(body_task.body)
    kind_of(policy.config.network).check_simulable(body_task.body)
    actor = copy.deepcopy(policy.actor).requires_grad_(False)
    deployed = Deployed(actor, body_task, policy.config, inputs).eval()
    if policy.config.task.sighted and "heights" not in deployed.inputs:
        blindness = "An export sees the ground only through an input. Add --inputs heights"
        if given.get("task.sighted"):
            raise Error(f"{blindness}, or leave task.sighted out.")
        log.warning("%s, or this file walks blind.", blindness)
    with replacing(path) as partial, tempfile.TemporaryDirectory() as scratch:
        staged = write_body(body_task.body, Path(scratch) / "body")
        body_file = path.with_name(f"{path.stem}.{staged.name}")
        body_digest = digest(staged)
        check_replaceable(body_file, body_digest, path)
        program = _trace(deployed)
        metadata = _describe(deployed, body_task) | {
            "body_file": body_file.name,
            "body_digest": body_digest,
            "sensors": policy.config.sensors,
        }
        program.model.metadata_props.update(
            {key: json.dumps(value) for key, value in metadata.items()}
        )
        if is_c(path):
            write_c(program.model_proto, partial, header_file=path.with_suffix(".h"))
        else:
            program.save(partial, external_data=False)
        with replacing(body_file) as partial_body:
            shutil.copyfile(staged, partial_body)
    interface = f"The inputs are {', '.join(deployed.inputs)}"
    if is_c(path):
        interface = f"Its header, {path.with_suffix('.h')}, describes the inputs"
    name = body_task.body.name
    log.info("%s drives %s. %s. The prepared body is %s.", path, name, interface, body_file)
    return path


def _check_single_body(policy: Policy) -> None:
    if len(policy.bodies) > 1:
        names = [stored.origin.name for stored in policy.bodies]
        raise Error(
            f"This policy was trained on {listed(names)}, and an ONNX file drives one robot. "
            "Name that robot after the run: one of these, or another file or name."
        )


def _check_settings(policy: Policy, given: dict[str, Any]) -> None:
    """Refuse a change that the exported files would not show."""
    stored = settings.of(policy.config)
    changed = {key: value for key, value in given.items() if value != stored[key]}
    for key in sorted(changed):
        if not key.startswith(_EXPORTED_SETTINGS):
            raise Error(
                f"{key} has no effect on an export, which holds no reward, terrain, payload or "
                "latency. Leave it out, or give it to train or eval."
            )


def _trace(deployed: Deployed) -> "torch.onnx.ONNXProgram":
    examples = tuple(torch.tensor(value, dtype=torch.float32) for value in deployed.inputs.values())
    try:
        with _quiet():
            program = torch.onnx.export(
                deployed,
                examples,
                input_names=list(deployed.inputs),
                output_names=deployed.outputs,
                verbose=False,
            )
    except torch.onnx.errors.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise Error(
            f"torch cannot write this network as ONNX: {cause} "
            "Keep your own layer or network to operations whose shapes do not depend on the data."
        ) from error
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of the exporting computer
    return program


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter, which logs, warns and prints whole graphs. Its error says enough."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(before)


def _servos(body: Body) -> dict[str, Any]:
    """Return the gains and limits of a PD loop, if every control is a joint's target."""
    servos = joint_servos(body)
    plain = (servos.action >= 0) & ~servos.motor & (servos.slope == 1) & (servos.offset == 0)
    joints = np.flatnonzero(plain)[np.argsort(servos.action[plain])]
    if len(joints) != body.model.nu:
        return {}
    columns = {
        name: getattr(servos, name) for name in ("kp", "kd", "torque", "speed", "low", "high")
    }
    # A loop must supply the servo's damping, wherever the model keeps it, but not the mechanism's.
    columns |= {"kd": servos.kd - servos.damping, "joint_damping": servos.damping}
    columns["overshoot"] = overshoots(body, servos)
    numbers = {name: finite_or_none(column[joints]) for name, column in columns.items()}
    names = [label(body.model, "joint", joint) for joint in joints]
    takes_speed = servos.takes_speed[joints].tolist()
    return {"servos": {"joint": names, "takes_speed": takes_speed} | numbers}


def _guards(deployed: Deployed) -> dict[str, Any]:
    """Return the meaning of the status and of the modes, and the goals that are not clamped."""
    metadata = {"status": numbers_by_name(Status)} | deployed.step.goal_limits.describe()
    if "mode" in deployed.inputs:
        metadata["modes"] = numbers_by_name(Mode)
        metadata["lying_pose"] = deployed.step.modes.lying_pose.tolist()
        metadata["fall_tilt"] = deployed.step.modes.fall_tilt
    return metadata


def _wheels(deployed: Deployed, body: Body) -> list[int]:
    """Return the places in `joint_pos` of the angles whose whole turns the policy cannot tell.

    Those are of hinges without limits that no tendon measures and no position servo holds.
    """
    model = body.model
    endless = (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value) & (model.jnt_limited == 0)
    on_tendon = model.wrap_objid[model.wrap_type == mujoco.mjtWrap.mjWRAP_JOINT.value]
    held = {body.nodes[action.node].joint for action in body.actions if action.kind == "position"}
    return [
        deployed.kinematics.qpos.index(model.jnt_qposadr[node.joint])
        for node in deployed.kinematics.joints
        if endless[node.joint] and node.joint not in on_tendon and node.joint not in held
    ]


def _describe(deployed: Deployed, task: TensorTask) -> dict[str, Any]:
    """Return the metadata, with which a program that has no gnnpolicy can wire the robot up."""
    body = task.body
    kinematics = deployed.kinematics
    control_names = [
        label(body.model, "actuator", actuator)
        for actuator, controls in enumerate(body.model.actuator_ctrlnum)
        for _ in range(controls)
    ]
    return {
        **_servos(body),
        **deployed.optional.describe(),
        **deployed.imu.describe(),
        **_guards(deployed),
        "dt": task.dt,
        "control_rate": 1 / task.dt,
        "task": task.name,
        "joints": [node.name for node in kinematics.joints],
        "wheels": _wheels(deployed, body),
        "actuators": control_names,
        "root": body.nodes[0].name,
        "home": {
            name: value.tolist() for name, value in deployed.inputs.items() if name != "state"
        },
        "mujoco": {
            "qpos": kinematics.qpos,
            "qvel": kinematics.qvel,
            "root": body.robot.root_body,
            "floor": body.home.floor or 0.0,
            "home": {
                name: getattr(deployed.home, name).tolist() for name in ("qpos", "act", "ctrl")
            },
        },
    }
