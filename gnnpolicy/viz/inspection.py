"""`inspect`: what the library makes of a body."""

from dataclasses import asdict
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.tasks.choice import from_caller, make_task


def inspect(body: BodySource, *, config: settings.ConfigSource = None) -> dict[str, Any]:
    """Return a body's root, mass (kg), control period (s), task, graph, actions and notes.

    Args:
        body: a path, a name, a `Body` or an `MjSpec`.
        config: a TOML path or a nested dict, whose `body` and `task` settings apply.
    """
    chosen = settings.apply(Config(), settings.read(config))
    loaded = resolve(body, chosen.body)
    task = make_task(loaded, chosen, from_caller(chosen.task.name))
    action_keys = ("ctrl", "node", "target", "kind", "low", "high", "neutral")
    return {
        "body": loaded.name,
        "root": loaded.robot.root,
        "mass": loaded.mass,
        "dt": task.dt,
        "task": task.name,
        "nodes": [{"id": index, **node} for index, node in loaded.graph.nodes(data=True)],
        "edges": [asdict(edge) for edge in loaded.edges],
        "actions": [{key: getattr(a, key) for key in action_keys} for a in loaded.actions],
        "notes": list(loaded.notes),
    }
