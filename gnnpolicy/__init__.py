"""Graph policies for robots: train on one body, run on another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnnpolicy.envs.gymnasium.registration import register as _register

# For type checkers and editors, to which `name as name` marks a name as public.
if TYPE_CHECKING:
    from gnnpolicy.comparison.compare import compare as compare
    from gnnpolicy.deploy.agent import Agent as Agent
    from gnnpolicy.deploy.controller import Controller as Controller
    from gnnpolicy.deploy.make_env import make_env as make_env
    from gnnpolicy.errors import Error as Error
    from gnnpolicy.evolution.evolve import evolve as evolve
    from gnnpolicy.evolution.spaces.space import Space as Space
    from gnnpolicy.identification.replay import replay as replay
    from gnnpolicy.models.graph_network import GraphNetwork as GraphNetwork
    from gnnpolicy.robots.body import Body as Body
    from gnnpolicy.robots.loading import list_bodies as list_bodies
    from gnnpolicy.robots.loading import load_body as load_body
    from gnnpolicy.runs.opening import load_run as load_run
    from gnnpolicy.runs.policy import Policy as Policy
    from gnnpolicy.runs.run import Run as Run
    from gnnpolicy.tasks.user.task import Task as Task
    from gnnpolicy.training.evaluation import evaluate as evaluate
    from gnnpolicy.training.exporting.export import export as export
    from gnnpolicy.training.train import train as train
    from gnnpolicy.viz.diagram import plot_body as plot_body
    from gnnpolicy.viz.inspection import inspect as inspect
    from gnnpolicy.viz.report.page import report as report
    from gnnpolicy.viz.video import render as render
    from gnnpolicy.viz.viewer.play import play as play

# Each public name, and its module. A module is imported on first use, because
# torch and PyG take seconds, and `--help` needs neither.
_MODULES = {
    "Agent": "deploy.agent",
    "Body": "robots.body",
    "Controller": "deploy.controller",
    "Error": "errors",
    "GraphNetwork": "models.graph_network",
    "Policy": "runs.policy",
    "Run": "runs.run",
    "Space": "evolution.spaces.space",
    "Task": "tasks.user.task",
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
    "replay": "identification.replay",
    "report": "viz.report.page",
    "train": "training.train",
}
__all__ = list(_MODULES)

_register()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gnnpolicy' has no attribute {name!r}")
    return getattr(import_module(f"gnnpolicy.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
