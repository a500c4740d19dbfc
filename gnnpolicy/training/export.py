"""`export`: one ONNX file that drives one body, for a robot that has only onnxruntime."""

import copy
import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnnpolicy.deploy.deployed import Deployed
from gnnpolicy.errors import Error, require
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.joint_servos import joint_servos
from gnnpolicy.robots.loading import BodySource
from gnnpolicy.robots.robot import label
from gnnpolicy.robots.stored import write_body
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.task import Task
from gnnpolicy.training.checks import check_storable
from gnnpolicy.training.runs.opening import as_policy
from gnnpolicy.training.runs.run import PolicySource

log = logging.getLogger("gnnpolicy")


def export(
    policy: PolicySource,
    body: BodySource | None = None,
    *,
    out: PathLike,
    task: TaskChoice = None,
) -> Path:
    """Write a policy on one body as an ONNX file, and the prepared body beside it. Return the file.

    Args:
        policy: a policy, a run, a run's folder or a shipped policy's name.
        body: by default, the first that the policy was trained on.
        out: a .onnx file. The body of `walk.onnx` is `walk.body.mjz`, or `walk.body.xml`.
        task: as for `evaluate`.
    """
    path = output_path(out, (".onnx",))
    require("onnxscript", "onnx", "Exporting")
    policy = as_policy(policy)
    chosen = policy.task_on(body, from_caller(task), plain=True)
    check_storable(chosen.body)
    if isinstance(chosen, LimbWalk) and joint_servos(chosen.body).motor.any():
        raise Error(
            f"A limb policy gives joint targets, and {chosen.body.name} was loaded with torque "
            "motors. Give export its file, or load it with body.servo.motors."
        )
    actor = copy.deepcopy(policy.actor).requires_grad_(False)
    deployed = Deployed(actor, chosen, policy.config).eval()
    with replacing(path) as partial, tempfile.TemporaryDirectory() as scratch:
        program, staged = _trace(deployed), write_body(chosen.body, Path(scratch) / "body")
        beside = path.with_name(f"{path.stem}.{staged.name}")  # never the robot's own file
        metadata = _describe(deployed, chosen) | {"body_file": beside.name}
        metadata |= {"sensors": policy.config.sensors}
        program.model.metadata_props.update({key: json.dumps(x) for key, x in metadata.items()})
        program.save(partial, external_data=False)
        shutil.copy(staged, beside)
    log.info("The inputs are %s. The prepared body is %s.", ", ".join(deployed.inputs), beside)
    return path


def _trace(deployed: Deployed) -> Any:
    examples = tuple(torch.tensor(x, dtype=torch.float32) for x in deployed.inputs.values())
    try:
        with _quiet():
            program = torch.onnx.export(
                deployed,
                examples,
                input_names=list(deployed.inputs),
                output_names=["ctrl", "next_state"][: 1 + ("state" in deployed.inputs)],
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
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter has much to say about its own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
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
    numbers = {
        name: [x if np.isfinite(x) else None for x in column[joints].tolist()]
        for name, column in columns.items()
    }
    return {"servos": {"joint": [label(body.model, "joint", i) for i in joints]} | numbers}


def _describe(deployed: Deployed, task: Task) -> dict[str, Any]:
    """Return the metadata, with which a program that has no gnnpolicy can wire the robot up."""
    body, kinematics = task.body, deployed.kinematics
    controls = enumerate(body.model.actuator_ctrlnum)
    return _servos(body) | {
        "dt": task.dt,
        "control_rate": 1 / task.dt,
        "task": task.name,
        "joints": [node.name for node in kinematics.joints],
        "actuators": [label(body.model, "actuator", i) for i, n in controls for _ in range(n)],
        "root": body.nodes[0].name,
        "home": {name: x.tolist() for name, x in deployed.inputs.items() if name != "state"},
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
