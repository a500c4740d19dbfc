"""`SharedBatches`: bodies of one layout take their turns in the same physics batch."""

from collections import defaultdict
from collections.abc import Iterable

import mujoco
from mujoco.batch import Batch

from gnnpolicy.config.task import RandomConfig
from gnnpolicy.config.usercode import USER_PREFIX
from gnnpolicy.envs.randomization import IN_THE_MODEL
from gnnpolicy.envs.robot_env import RobotEnv
from gnnpolicy.tasks.task import Task

# Names, texts and meshes take no room in an `MjData`.
_NOT_IN_DATA = ("name", "nnames", "npaths", "nbuffer", "ntext", "nnumeric", "nmesh", "numeric")
_SIZES = [x for x in dir(mujoco.MjModel) if x.startswith("n") and not x.startswith(_NOT_IN_DATA)]


def layout(model: mujoco.MjModel) -> tuple[int, ...]:
    """Return the sizes that two models must agree in to run in one batch."""
    return tuple(getattr(model, name) for name in _SIZES)


class SharedBatches:
    """The batches of robots whose turn is over, for those that come next."""

    def __init__(self, leaving: Iterable[RobotEnv], random: RandomConfig) -> None:
        # MuJoCo gives a batch either other models or varied fields, and never both.
        varied = any(getattr(random, name) for name in IN_THE_MODEL)
        self._free: dict[tuple[int, ...], list[Batch]] = defaultdict(list)
        for robot in leaving:
            if not varied and _can_share(robot.task):
                self._free[layout(robot.task.body.model)].append(robot.state.batch)

    def take(self, task: Task) -> Batch | None:
        """Return a batch that is as good as new and runs the task's body, if one fits it."""
        free = self._free[layout(task.body.model)]
        if not free or not _can_share(task):
            return None
        batch = free.pop()
        batch.set_models(task.body.model)
        batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        return batch


def _can_share(task: Task) -> bool:
    """A plugin's instances belong to their model, and a user's task may vary fields itself."""
    return not task.body.model.nplugin and not task.name.startswith(USER_PREFIX)
