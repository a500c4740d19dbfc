"""`render`: a video of a policy driving a body."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from gnnpolicy.config import settings
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.errors import Error, require
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.acting import act
from gnnpolicy.robots.loading import BodySource
from gnnpolicy.runs.opening import as_policy
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import PolicySource
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.training.walking_trial import COMMANDS, steered, trial_commands
from gnnpolicy.viz.camera import following_camera

MAX_SECONDS = {".mp4": 600, ".gif": 60}  # a GIF's frames are all held in memory
_FRAME_SECONDS = 0.04
# A limb policy is filmed under these of the trial's commands, each for an equal time.
_TOUR = ("ahead", "ahead", "ahead", "arc", "turn", "left", "back", "stop")


def render(
    policy: PolicySource,
    body: BodySource | None = None,
    *,
    out: PathLike,
    task: TaskChoice = None,
    seconds: float = 8.0,
    seed: int = 0,
    config: settings.ConfigSource = None,
) -> Path:
    """Film a policy with mean actions, in real time, and return the file.

    Args:
        policy: a policy, a run or a run's folder.
        body: by default, the first that the policy was trained on.
        out: an .mp4 or .gif file.
        task: as for `evaluate`.
        seconds: the video's length. An episode that ends sooner is followed by the next.
        seed: of the starting states.
        config: `body` and `task` settings, as for `evaluate`.
    """
    path = output_path(out, tuple(MAX_SECONDS))
    suffix = path.suffix.lower()
    seconds = settings.number("seconds", seconds, float, 0.01, MAX_SECONDS[suffix])
    seed = settings.number("seed", seed, int, 0, 2**32 - 1)
    imageio = require("imageio.v2", "viz", "Writing a video")
    if suffix == ".mp4":
        require("imageio_ffmpeg", "viz", "Writing an MP4")
    given = settings.read(config)
    policy = with_settings(as_policy(policy), given, body is not None)
    if policy.config.task.random.siblings:
        raise Error("render films one robot, and not its siblings. Leave task.random.siblings out.")
    chosen = policy.task_on(body, from_caller(task or given.get("task.name")))
    stride = max(1, round(_FRAME_SECONDS / chosen.dt))
    period = stride * chosen.dt
    pace = {"fps": 1 / period} if suffix == ".mp4" else {"duration": 1000 * period, "loop": 0}
    with (
        following_camera(chosen.body) as shoot,
        replacing(path) as partial,
        imageio.get_writer(partial, **pace) as writer,
    ):
        frames = max(1, round(seconds / period))
        for pose in poses(policy, chosen, frames, stride, seed, randomised=True):
            writer.append_data(shoot(*pose))
    return path


def poses(
    policy: Policy, task: TensorTask, frames: int, stride: int, seed: int, randomised: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each frame's qpos, and the target if the task has one."""
    tour = None
    if isinstance(task, Walk) and task.has_trial:
        commands = dict(zip(COMMANDS, trial_commands(task.body), strict=True))
        task = steered(task, frames * stride)
        tour = [commands[name] for name in _TOUR]
    config = policy.config if randomised else nominal(policy.config)
    env = env_for([task], config, 1, seed, 1)
    steps = act(env, policy.actor)
    command = env.state.episodes.command.numpy()[0]
    qpos = env.simulation.batches[0].array("qpos")[0]
    for frame in range(frames):
        if tour is not None:
            command[:] = tour[frame * len(tour) // frames]
        yield qpos, command if isinstance(task, Reach) else None
        with torch_threads(1):
            list(islice(steps, stride))
