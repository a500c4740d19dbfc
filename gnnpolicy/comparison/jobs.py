"""A comparison's units of work, and where each keeps its result."""

import json
import logging
import math
import re
import time
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from torch import Tensor

from gnnpolicy.comparison.agility import agility_figures
from gnnpolicy.comparison.folder import writing
from gnnpolicy.comparison.identity import DIGEST_LENGTH, digest
from gnnpolicy.comparison.matching import weight_count
from gnnpolicy.comparison.planning import Plan, load_code, make_plan
from gnnpolicy.comparison.stored_scores import read_scores
from gnnpolicy.comparison.study import NOTHING, Study
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Acted, Actor, HiddenState
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.output import write_atomically
from gnnpolicy.runs.opening import load_run
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import CONFIG, MANIFEST, Run, reading
from gnnpolicy.training.evaluation import score
from gnnpolicy.training.train import train
from gnnpolicy.viz.report.progress import finite_metric

_SECONDS_PER_LINE = 60
log = logging.getLogger("gnnpolicy")


@dataclass(frozen=True)
class Job:
    """One seed of a variant to train and to score, or of doing nothing to score."""

    study: Study
    plan: Plan
    seed: int
    folder: Path
    """Of all the variant's seeds."""
    idle: bool = False
    """Whether to score zero actions, in place of a trained policy."""

    @property
    def name(self) -> str:
        return f"{NOTHING if self.idle else self.plan.variant.name}, seed {self.seed}"

    @property
    def error_file(self) -> Path:
        return self.folder / f"seed-{self.seed}-error.txt"

    @property
    def _scores_name(self) -> str:
        steps = 0 if self.idle else self.plan.config.steps
        trial = ["agility"] if self.takes_agility_trial else []
        return f"scores-{digest(self.plan.scoring, self.study.episodes, steps, *trial)}.json"

    @property
    def takes_agility_trial(self) -> bool:
        """The trial has no seed, so doing nothing takes it only once."""
        return self.study.agility and (not self.idle or self.seed == self.study.seeds[0])

    def result(self) -> dict[str, Any] | None:
        """Return what `run` has stored, with the folder that holds it as `run`.

        A damaged file counts as none, so it is made again.
        """
        bodies = len(self.study.bodies) + len(self.study.held_out)
        for stem in (f"seed-{self.seed}", f"seed-{self.seed}.*"):
            for file in sorted(self.folder.glob(f"{stem}/{self._scores_name}")):
                if scores := read_scores(file, bodies, self.study.episodes, has_run=not self.idle):
                    return scores | {"run": str(file.parent)}
        return None

    def run(self, say: Callable[[str], None]) -> None:
        """Do what is left to do, and store the result."""
        variant = self.plan.variant
        episodes = self.study.episodes
        code = load_code(variant)
        current_plan, tasks = make_plan(self.study, variant, code)
        if current_plan.scoring != self.plan.scoring or not (
            self.idle or current_plan == self.plan
        ):
            raise Error("Its code or bodies have changed since the start. Repeat the command.")
        result: dict[str, Any] = {}
        if self.idle:
            path = self.folder / f"seed-{self.seed}"
            policy = Policy(_Idle(), nominal(self.plan.config), [], ModelSpec())
            threads = 1
        else:
            run = self._train(code, say)
            path = run.path
            policy = run.policy
            threads = run.config.threads
            result = {key: run.metrics[-1][key] for key in ("steps", "seconds")}
            result["parameters"] = weight_count(policy.actor)
        rows = [row for task in tasks for row in score(policy, task, episodes, self.seed, threads)]
        if self.takes_agility_trial:
            first = len(self.study.bodies)
            for row, task in zip(rows[first:], tasks[first:], strict=True):
                row["agility"] = agility_figures(policy, task, threads)
        if not all(math.isfinite(row["return_mean"]) for row in rows):
            raise Error("A return is not finite. Check the task's reward, and the network.")
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
            write_atomically(path / self._scores_name, json.dumps(result | {"rows": rows}).encode())

    def _train(self, code: dict[str, Any], say: Callable[[str], None]) -> Run:
        """Start or continue this seed's run, and return it once it has its steps."""
        variant = self.plan.variant
        steps = self.plan.config.steps
        said_at = time.monotonic()

        def progress(_: Run, metrics: dict[str, Any]) -> None:
            nonlocal said_at
            if time.monotonic() - said_at >= _SECONDS_PER_LINE:
                said_at = time.monotonic()
                mean_return = finite_metric(metrics, "return")
                state = "too few episodes have ended"
                if mean_return is not None:
                    state = f"return {mean_return:.4g}"
                say(f"{metrics['steps']:,} of {steps:,} steps, {state}.")

        path = self._run_folder()
        start: dict[str, Any]
        if (path / MANIFEST).exists():
            # A stored run has its bodies and settings, whereas the paths in ours may have moved.
            watched = self.plan.config.eval.bodies
            _watch(path, watched)
            start = {"config": {"eval.bodies": watched}}
        else:
            start = {
                "bodies": variant.bodies,
                "seed": self.seed,
                "init": variant.init,
                "config": variant.given,
            }
        return train(**start, **code, steps=steps, out=path, resume=True, callback=progress)

    def _run_folder(self) -> Path:
        """Return the first of `seed-S`, `seed-S.2`, ... that has not trained past the steps."""
        path = self.folder / f"seed-{self.seed}"
        number = 1
        while not _can_end_at(path, self.plan.config.steps):
            number += 1
            path = self.folder / f"seed-{self.seed}.{number}"
        return path


class _Idle(Actor):
    """All its actions are zero."""

    def forward(
        self, observation: Tensor, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        zeros = observation.new_zeros(len(graph.action_node), observation.shape[1])
        return self.gaussian(zeros, zeros[:, :1], graph.action_group, len(graph.root_node)), None


class JobPair(NamedTuple):
    """The two jobs of one variant and seed."""

    training: Job
    idle: Job
    """Scores doing nothing, under the variant's settings."""


def _watch(path: Path, bodies: Sequence[str]) -> None:
    """Make a stored run score the bodies that the comparison's file names, where they are now.

    The names in the run's own settings are never used, since one might be code or a xacro.
    """
    with reading(path / CONFIG):
        stored = tomllib.loads((path / CONFIG).read_text(encoding="utf-8-sig"))
        if stored["eval"]["bodies"] == list(bodies):
            return
        stored["eval"]["bodies"] = list(bodies)
    with writing(path):
        write_atomically(path / CONFIG, tomli_w.dumps(stored).encode())


def _can_end_at(path: Path, steps: int) -> bool:
    """Whether the run there, if any, has made no update beyond the one that reaches `steps`."""
    metrics = load_run(path).metrics if (path / MANIFEST).exists() else []
    return len(metrics) < 2 or metrics[-2]["steps"] < steps


def make_jobs(study: Study, plans: list[Plan], out: Path) -> dict[str, list[JobPair]]:
    """Return the jobs of each variant, by its name, with a pair for each seed.

    A variant's folder ends in its digest. So a changed variant gets another, and a renamed one
    keeps its own.
    """
    folders = {path.name.rpartition("-")[2]: path for path in sorted(out.glob("*-*"))}

    def folder(name: str, identity: str) -> Path:
        slug = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-") or "variant"
        return folders.setdefault(identity, out / f"{slug}-{identity}")

    digests_in_use = {plan.training for plan in plans}
    jobs = {}
    for plan in plans:
        name = plan.variant.name
        training_folder = folder(name, plan.training)
        idle_folder = folder(NOTHING, digest(plan.scoring))
        if not training_folder.exists():
            _note_change(name, training_folder, digests_in_use)
        jobs[name] = [
            JobPair(
                training=Job(study, plan, seed, training_folder),
                idle=Job(study, plan, seed, idle_folder, idle=True),
            )
            for seed in study.seeds
        ]
    return jobs


def _note_change(name: str, folder: Path, in_use: set[str]) -> None:
    """Log it if a folder has the variant's name, and a digest that no variant has any longer."""
    slug = folder.name.rpartition("-")[0]
    namesakes = folder.parent.glob(f"{slug}-" + "[0-9a-f]" * DIGEST_LENGTH)
    earlier = sorted(path for path in namesakes if path.name[-DIGEST_LENGTH:] not in in_use)
    if earlier:
        log.info("%s has changed, so it trains afresh. Its old runs stay in %s.", name, earlier[0])
