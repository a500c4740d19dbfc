"""Check a variant as far as can be done without training it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gnnpolicy.comparison.identity import scoring_identity, training_identity
from gnnpolicy.comparison.study import Study, Variant
from gnnpolicy.config import usercode
from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.errors import Error
from gnnpolicy.policies.kind import check_actuated
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import act
from gnnpolicy.runs.bodies import fingerprint
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import Run, find_run
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.environments import find_environment
from gnnpolicy.training.plan import Request, chosen_task, name_task, plan_bodies


@dataclass(frozen=True)
class Plan:
    """A variant's complete settings, and the identities under which its results are stored."""

    variant: Variant
    config: Config
    training: str
    """A digest of all that decides its runs, but for seed and steps."""
    scoring: dict[str, Any]
    """All that decides the return of given actions."""
    trained_on: list[bool]
    """Whether the variant trains on each of the study's bodies, the held-out ones last."""


def load_code(variant: Variant) -> dict[str, Any]:
    """Return the keywords of `train` that hold code, as objects which no later edit changes."""
    references = variant.code | {"task": variant.given.get("task.name")}
    return {
        key: tuple(map(usercode.find, reference))
        if isinstance(reference, tuple)
        else usercode.find(reference)
        for key, reference in references.items()
    }


def make_plan(
    study: Study, variant: Variant, code: dict[str, Any]
) -> tuple[Plan, list[TensorTask]]:
    """Load the bodies, build the networks and take a step. Also return what to score on."""
    scored_bodies = [*study.bodies, *study.held_out]
    for body in [*variant.bodies, *scored_bodies]:
        if environment := find_environment(body):
            raise Error(
                f"{environment.name} is a plain environment, and a comparison takes robots."
            )
    user_code = UserCode(**code)
    run = planned_run(variant, user_code)
    policy = Policy(run.policy.actor, nominal(run.config), run.policy.bodies, run.policy.model_spec)
    tasks = [policy.task_on(body, chosen_task(run.config, user_code)) for body in scored_bodies]
    for task in tasks:
        check_actuated(task.body)
        if study.agility and not (isinstance(task, Walk) and task.body.legs):
            raise Error(
                f"The agility trial needs a legged robot at the task walk, and {task.body.name} is "
                f'at {task.name}. Add task = "walk", or leave `agility` out.'
            )
    _take_a_step(run, tasks)
    references = [*variant.code.values(), *variant.given.values()]
    watched = tasks[len(study.bodies) :] if run.config.eval.bodies else []
    training = training_identity(run, references, watched)
    scoring = scoring_identity(run.config, tasks, variant.given.get("task.name"))
    trained_fingerprints = {body.fingerprint for body in run.policy.bodies}
    trained_on = [fingerprint(task.plain) in trained_fingerprints for task in tasks]
    return Plan(variant, run.config, training, scoring, trained_on), tasks


def planned_run(variant: Variant, code: UserCode) -> Run:
    """Return a variant's run before its first step. Its bodies are not kept."""
    given = dict(variant.given)
    name_task(code.task, given)
    init = find_run(variant.init) if variant.init else None
    request = Request(variant.bodies, given, code, init, out=None, resume=False, wants_tips=False)
    with tempfile.TemporaryDirectory() as scratch:
        return plan_bodies(request, Path(scratch))


@torch_threads(1)
@torch.no_grad()
def _take_a_step(run: Run, tasks: list[TensorTask]) -> None:
    """Act once on each body, so that faulty user code fails before anything has trained."""
    for task in tasks:
        next(act(env_for([task], nominal(run.config), 2, 0, 1), run.policy.actor))
