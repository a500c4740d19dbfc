"""Graph policies for robots: train on one body, run on another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnnpolicy.envs.gymnasium.registration import register as _register

if TYPE_CHECKING:
    from gnnpolicy.comparison.compare import compare
    from gnnpolicy.deploy.agent import Agent
    from gnnpolicy.deploy.controller import Controller
    from gnnpolicy.deploy.make_env import make_env
    from gnnpolicy.errors import Error
    from gnnpolicy.evolution.evolve import evolve
    from gnnpolicy.evolution.spaces.space import Space
    from gnnpolicy.robots.body import Body
    from gnnpolicy.robots.loading import list_bodies, load_body
    from gnnpolicy.runs.opening import load_run
    from gnnpolicy.runs.policy import Policy
    from gnnpolicy.runs.run import Run
    from gnnpolicy.tasks.task import Task
    from gnnpolicy.training.evaluation import evaluate
    from gnnpolicy.training.exporting.export import export
    from gnnpolicy.training.train import train
    from gnnpolicy.viz.diagram import plot_body
    from gnnpolicy.viz.inspection import inspect
    from gnnpolicy.viz.report.page import report
    from gnnpolicy.viz.video import render
    from gnnpolicy.viz.viewer.play import play

__all__ = [
    "Agent",
    "Body",
    "Controller",
    "Error",
    "Policy",
    "Run",
    "Space",
    "Task",
    "compare",
    "evaluate",
    "evolve",
    "export",
    "inspect",
    "list_bodies",
    "load_body",
    "load_run",
    "make_env",
    "play",
    "plot_body",
    "render",
    "report",
    "train",
]

# Imported on first use: torch and PyG take seconds, and `--help` needs neither.
_MODULES = {
    "Agent": "deploy.agent",
    "Body": "robots.body",
    "Controller": "deploy.controller",
    "Error": "errors",
    "Policy": "runs.policy",
    "Run": "runs.run",
    "Space": "evolution.spaces.space",
    "Task": "tasks.task",
    "compare": "comparison.compare",
    "evaluate": "training.evaluation",
    "evolve": "evolution.evolve",
    "export": "training.exporting.export",
    "inspect": "viz.inspection",
    "list_bodies": "robots.loading",
    "load_body": "robots.loading",
    "load_run": "runs.opening",
    "make_env": "deploy.make_env",
    "play": "viz.viewer.play",
    "plot_body": "viz.diagram",
    "render": "viz.video",
    "report": "viz.report.page",
    "train": "training.train",
}

_register()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gnnpolicy' has no attribute {name!r}")
    return getattr(import_module(f"gnnpolicy.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
