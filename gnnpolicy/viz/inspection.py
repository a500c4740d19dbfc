"""`inspect`: what the library makes of a body."""

from dataclasses import asdict
from typing import Any

import numpy as np

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.robots.robot import label
from gnnpolicy.tasks.choice import from_caller, make_task


def inspect(body: BodySource, *, config: settings.ConfigSource = None) -> dict[str, Any]:
    """Say how a body was read.

    Args:
        body: a path, a name, a `Body` or an `MjSpec`.
        config: a TOML path or a nested dict, whose `body` and `task` settings apply.

    Returns:
        The dict of `inspect --json`.

        - `body`, `root`, `mass` (kg), `dt` (s), `task` and `notes`.
        - `forward` and `up`, as the file's axes, and the root's standing `height` (m).
        - `legs`, each with its `joints` and its `foot`.
        - By joint: its position at `home`, and under `servos` its `kp`, `kd`, `torque` and `speed`.
        - `nodes` with `id`, `type` and `name`, and `edges` with `source`, `target` and `type`.
        - `actions`, each with `ctrl`, `node`, `target`, `kind`, and the controls `low`, `neutral`
          and `high` that the actions -1, 0 and 1 give.
    """
    full_config = settings.apply(Config(), settings.read(config))
    loaded = resolve(body, full_config.body)
    task = make_task(loaded, full_config, from_caller(full_config.task.name))
    model = loaded.model
    action_keys = ("ctrl", "node", "target", "kind", "low", "high", "neutral")
    return {
        "body": loaded.name,
        "root": loaded.robot.root,
        "mass": loaded.mass,
        "dt": task.dt,
        "task": task.name,
        "nodes": [{"id": index, **node} for index, node in loaded.graph.nodes(data=True)],
        "edges": [asdict(edge) for edge in loaded.edges],
        "actions": [
            {key: getattr(action, key) for key in action_keys} for action in loaded.actions
        ],
        "legs": [
            {
                "joints": [label(model, "joint", joint) for joint in leg.joints],
                "foot": label(model, "body", leg.foot),
                **({"wheel": label(model, "joint", leg.wheel.joint)} if leg.wheel else {}),
            }
            for leg in loaded.legs
        ],
        "forward": loaded.home.axes.forward,
        "up": loaded.home.axes.up,
        "height": loaded.height,
        "home": {
            node.name: float(loaded.home.data.qpos[model.jnt_qposadr[node.joint]])
            for node in loaded.nodes
            if node.type in ("hinge", "slide")
        },
        "servos": _servos(loaded),
        "notes": list(loaded.notes),
    }


def _servos(body: Body) -> dict[str, dict[str, float | None]]:
    """Return the gains and limits of each joint that has a servo. No limit is None."""
    servos = joint_servos(body)
    columns = {
        "kp": servos.kp,
        "kd": servos.kd - servos.damping,
        "torque": servos.torque,
        "speed": servos.speed,
    }
    return {
        label(body.model, "joint", joint): {
            name: float(column[joint]) if np.isfinite(column[joint]) else None
            for name, column in columns.items()
        }
        for joint in np.flatnonzero((servos.action >= 0) & ~servos.motor).tolist()
    }
