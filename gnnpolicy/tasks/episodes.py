"""`Episodes`: what each environment remembers of its episode, besides the physics."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sizes:
    """The widths of the buffers: the most that any of the robots has."""

    actions: int
    dofs: int
    legs: int
    memory: int
    command: int


@dataclass(frozen=True)
class Episodes:
    """Tensors of `[num_envs, ...]`, in SI units. They are only ever changed in place."""

    steps: Tensor
    """Control steps since the episode began."""
    limit: Tensor
    """The step at which it is cut off."""
    returns: Tensor
    terminated: Tensor
    """Whether the step just taken has ended it, other than by a time limit."""
    command: Tensor
    """What the task asks for, `[num_envs, 3 or more]`. Users know it as the goal."""
    memory: Tensor
    """For the task to keep what it likes. It is zero when an episode begins."""
    action: Tensor
    """The action just taken, clipped to [-1, 1]."""
    raw_action: Tensor
    """The same before it was clipped."""
    last_action: Tensor
    """The clipped action before that."""
    position: Tensor
    """Of the point whose progress counts, `[num_envs, 3]`."""
    start: Tensor
    """Where that point was when the episode began."""
    velocity: Tensor
    """Its mean velocity over the step just taken."""
    qvel_change: Tensor
    """How much `qvel` changed in the step just taken."""
    flight: Tensor
    """Each foot's time in the air and its speed downward, `[num_envs, legs, 2]`."""
    landing: Tensor
    """Its `flight` if it has just landed, and else zero."""
    imu_bias: Tensor
    """Of the roll, the pitch and the yaw, and then of the gyro, `[num_envs, 6]`."""
    style: Tensor
    """How the robot is asked to walk, `[num_envs, 5]`. `walking/style.py` has the columns."""
    steering: Tensor
    """How the policy steers its gait in the coming step, `[num_envs, 2]`. See `walking/gait.py`."""
    stagger: Tensor
    """How hard and how lately it was pushed. It fades, and from 1 up the robot should step."""
    sighted: Tensor
    """Whether the policy is given the ground's heights."""
    level: Tensor
    """From 0 to 1: the share of the slopes, delays and speeds that training has reached."""
    push_level: Tensor
    """The same for the size of pushes."""
    stair_level: Tensor
    """The same for the height of stairs."""
    on_stairs: Tensor
    """Whether this episode's ground underfoot is stairs."""

    @staticmethod
    @torch.inference_mode(False)  # so that callers may write to them in any mode
    def blank(num_envs: int, sizes: Sizes, dtype: torch.dtype) -> "Episodes":
        """Return buffers of zeros, at the top level."""
        kinds = dict.fromkeys(("steps", "limit"), torch.long)
        kinds |= dict.fromkeys(("terminated", "sighted", "on_stairs"), torch.bool)
        episodes = Episodes(
            **{
                name: torch.zeros(num_envs, *shape, dtype=kinds.get(name, dtype))
                for name, shape in _shapes(sizes).items()
            }
        )
        episodes.set_levels(1.0)
        return episodes

    def set_levels(self, level: float) -> None:
        for levels in (self.level, self.push_level, self.stair_level):
            levels.fill_(level)

    @torch.inference_mode(False)
    def part(self, rows: slice, sizes: Sizes) -> "Episodes":
        """Return views of some environments, without the padding that others need."""
        return Episodes(
            **{
                name: getattr(self, name)[(rows, *map(slice, shape))]
                for name, shape in _shapes(sizes).items()
            }
        )

    def by_name(self) -> dict[str, Tensor]:
        return {item.name: getattr(self, item.name) for item in fields(self)}


def _shapes(sizes: Sizes) -> dict[str, tuple[int, ...]]:
    return {
        "steps": (),
        "limit": (),
        "returns": (),
        "terminated": (),
        "command": (sizes.command,),
        "memory": (sizes.memory,),
        "action": (sizes.actions,),
        "raw_action": (sizes.actions,),
        "last_action": (sizes.actions,),
        "position": (3,),
        "start": (3,),
        "velocity": (3,),
        "qvel_change": (sizes.dofs,),
        "flight": (sizes.legs, 2),
        "landing": (sizes.legs, 2),
        "imu_bias": (6,),
        "style": (5,),
        "steering": (2,),
        "stagger": (),
        "sighted": (),
        "level": (),
        "push_level": (),
        "stair_level": (),
        "on_stairs": (),
    }
