"""The `task` settings."""

from dataclasses import dataclass, field

from gnnpolicy.config.field import setting

DEFAULT_DT = 0.02  # s


@dataclass(frozen=True)
class RandomConfig:
    """Differences between the model and a real robot. Each is off at 0."""

    mass: float = setting(0.0, "each link's mass varies by up to this share", high=0.9)
    friction: float = setting(0.0, "sliding friction varies by up to this share", high=0.99)
    motor: float = setting(0.0, "each motor's strength varies by up to this share", high=0.99)
    push: float = setting(0.0, "the largest shove, in m/s; one comes about every 2 s", high=100)
    noise: float = setting(0.0, "sensor noise, as a share of each feature's usual size", high=1)
    delay: float = setting(0.0, "the longest delay of the actions, in seconds", high=1)
    siblings: float = setting(
        0.0,
        "each simulation of robot-N gets another robot of its plan, and with this chance a new "
        "one for each episode",
        high=1,
        before=0.0,
    )


@dataclass(frozen=True)
class TaskConfig:
    """What the robot is asked to do. The weights and endings are those of the general tasks."""

    name: str = setting("auto", "the task; auto takes the body's own, or a general one")
    length: int = setting(0, "control steps after which an episode is cut off; 0 takes the task's")
    alive_weight: float = setting(0.5, "reward for each step without a fall")
    tilt_weight: float = setting(0.5, "cost of leaning away from upright")
    heading_weight: float = setting(1.0, "cost of facing away from the direction asked for")
    drift_weight: float = setting(0.5, "cost of moving sideways")
    smooth_weight: float = setting(0.05, "cost of changing the action")
    energy_weight: float = setting(0.02, "cost of mechanical power")
    min_up: float = setting(0.5, "a fall: the cosine of the root's tilt is under this", -1, 1)
    min_height: float = setting(0.55, "a fall: the root is under this share of its height", high=1)
    reset_noise: float = setting(0.05, "radians of noise on each joint at the start of an episode")
    max_speed: float = setting(0.0, "walk: the fastest command, in m/s; 0 scales it to the robot")
    max_turn: float = setting(0.0, "walk: the fastest turn asked, in rad/s; 0 scales it likewise")
    turn_weight: float = setting(1.0, "walk: cost of missing the turning rate, beside the velocity")
    random: RandomConfig = field(default_factory=RandomConfig)
