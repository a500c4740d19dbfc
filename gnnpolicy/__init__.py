"""Graph policies for robots: train on one body, run on another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnnpolicy.registration import register as _register

if TYPE_CHECKING:
    from gnnpolicy.agent import Agent
    from gnnpolicy.bodies.body import Body
    from gnnpolicy.bodies.loading import list_bodies, load_body
    from gnnpolicy.envs import make_env
    from gnnpolicy.errors import Error
    from gnnpolicy.evaluation import evaluate
    from gnnpolicy.evolution.loop import evolve
    from gnnpolicy.evolution.space import Space
    from gnnpolicy.exporting import export
    from gnnpolicy.inspection import inspect
    from gnnpolicy.policy import Controller, Policy
    from gnnpolicy.runs.run import Run, load_run
    from gnnpolicy.tasks.task import Task
    from gnnpolicy.training.loop import train
    from gnnpolicy.viz.diagram import plot_body
    from gnnpolicy.viz.page import report
    from gnnpolicy.viz.video import render

__all__ = [
    "Agent",
    "Body",
    "Controller",
    "Error",
    "Policy",
    "Run",
    "Space",
    "Task",
    "evaluate",
    "evolve",
    "export",
    "inspect",
    "list_bodies",
    "load_body",
    "load_run",
    "make_env",
    "plot_body",
    "render",
    "report",
    "train",
]

# Imported on first use: torch and PyG take seconds, and `--help` needs neither.
_MODULES = {
    "Agent": "agent",
    "Body": "bodies.body",
    "Controller": "policy",
    "Error": "errors",
    "Policy": "policy",
    "Run": "runs.run",
    "Space": "evolution.space",
    "Task": "tasks.task",
    "evaluate": "evaluation",
    "evolve": "evolution.loop",
    "export": "exporting",
    "inspect": "inspection",
    "list_bodies": "bodies.loading",
    "load_body": "bodies.loading",
    "load_run": "runs.run",
    "make_env": "envs",
    "plot_body": "viz.diagram",
    "render": "viz.video",
    "report": "viz.page",
    "train": "training.loop",
}

_register()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gnnpolicy' has no attribute {name!r}")
    return getattr(import_module(f"gnnpolicy.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
