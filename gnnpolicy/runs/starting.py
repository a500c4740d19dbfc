"""The weights that a new run, or a saved policy, starts from."""

from contextlib import closing
from pathlib import Path

from gnnpolicy.config.usercode import NO_CODE, UserCode
from gnnpolicy.errors import Error
from gnnpolicy.output import PathLike
from gnnpolicy.runs.opening import open_run, weights_of
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import PolicySource, Run, find_run
from gnnpolicy.runs.writer import RunWriter, holds_run


def folder_of(source: PolicySource) -> Path:
    """Return the folder that a run or a policy came from, or that a name stands for."""
    if isinstance(source, Run | Policy):
        return _run_of(source).path
    return find_run(source)


def open_start(source: PolicySource, code: UserCode) -> Run:
    """Open a fresh copy of a run. If `source` is an object, the actor has the weights it holds."""
    if not isinstance(source, Run | Policy):
        return open_run(find_run(source), code)[0]
    source_run = _run_of(source)
    start, _ = open_run(source_run.path, code, source_run.checkpoint)
    if source_run.policy.has_actor and start.policy.has_actor:
        start.policy.actor.load_state_dict(source_run.policy.actor.state_dict())
    return start


def save_policy(policy: Policy, folder: PathLike) -> Path:
    """Store a policy's present weights as a run of no steps, with its own run's critic."""
    path = Path(folder).expanduser()
    source_run = _run_of(policy)
    weights = policy.actor.state_dict()
    reopened, checkpoint = open_run(source_run.path, NO_CODE, source_run.checkpoint)
    critic = weights_of(checkpoint, source_run.checkpoint)["critic"]
    if holds_run(path):
        raise Error(f"The run {path} exists, and is never replaced. Choose a new folder.")
    saved = Run(path, reopened.config, reopened.policy, metrics=[], init=str(reopened.path))
    progress = {"steps": 0, "updates": 0, "seconds": 0.0, "learners": {}, "ranks": {}}
    with closing(RunWriter(path)) as writer:
        writer.move_in(saved)
        writer.write_start(saved)
        writer.write_checkpoint(progress | {"actor": weights, "critic": critic})
        writer.write_manifest(saved)
    return path


def _run_of(source: Run | Policy) -> Run:
    run = source if isinstance(source, Run) else source.run
    assert isinstance(run, Run)
    return run
