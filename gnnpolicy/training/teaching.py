"""Find the teacher that a run imitates, and check that its student can follow it."""

import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.runs.opening import load_run
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import SHIPPED, PolicySource, Run
from gnnpolicy.runs.starting import folder_of


def teacher_name(source: PolicySource) -> str:
    """Return `learner.teacher`. A resumed run reads its teacher again, so that must be stored."""
    folder = folder_of(source)
    name = folder.name if folder.parent == SHIPPED else str(folder.absolute())
    if isinstance(source, Run | Policy):
        held = (source.policy if isinstance(source, Run) else source).actor.state_dict()
        stored = _open(name).actor.state_dict()
        if not all(torch.equal(held[key], stored[key]) for key in stored):
            raise Error(
                f"The teacher's weights are not the last ones in {folder}. Store them with "
                "`policy.save(folder)`, and give that folder."
            )
    return name


def open_teacher(name: str) -> Policy | None:
    """Return the policy that `learner.teacher` names, if it names one."""
    return _open(name) if name else None


def _open(name: str) -> Policy:
    policy = load_run(name).policy
    if policy.model_spec.environment or not policy.has_actor:
        cause = "drives no robot" if policy.has_actor else "needs code of your own"
        raise Error(f"{name} {cause}, so it cannot teach. Take another teacher.")
    return policy


def check_student(student: Config, teacher: Config) -> None:
    """Refuse settings under which the teacher's actions would mean something else."""
    needed = kind_of(teacher.network).student_settings(student.network, teacher)
    if needed.get("network.clock") and not student.network.clock:
        raise Error(
            "The teacher's targets follow its gait's phase, which the student must be told. "
            "Leave network.clock out, and use no --init that lacks it."
        )
    if needed.get("body.servo.span", student.body.servo.span) != student.body.servo.span:
        raise Error(
            "The student's actions must span what its teacher's do. Leave body.servo.span out."
        )
