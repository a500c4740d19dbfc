"""The `task` settings."""

from dataclasses import dataclass, field
from math import inf
from typing import Literal

from gnnpolicy.config.field import Table, setting

DEFAULT_DT = 0.02  # s
TOP_LEVEL = 4
"""The hardest level of a terrain. The easiest is 0."""


@dataclass(frozen=True)
class RandomConfig:
    """Differences between the model and a real robot. Each is off at 0."""

    mass: float = setting(0.0, "each link's mass varies by up to this share", high=0.9)
    friction: float = setting(
        0.0, "sliding friction varies by up to this share", high=0.99, auto="0, or the recipe's"
    )
    motor: float = setting(
        0.0,
        "each motor's strength varies by up to this share",
        high=0.99,
        auto="0, or the recipe's",
    )
    push: float = setting(
        0.0,
        "the largest shove, in m/s; one comes about every 2 s",
        high=100,
        auto="0, or 0.25 in a search with a limb policy",
    )
    noise: float = setting(
        0.0,
        "sensor noise, as a share of each feature's usual size",
        high=1,
        auto="0, or the recipe's",
    )
    delay: float = setting(
        0.0, "the longest delay of the actions, in seconds", high=1, auto="0, or the recipe's"
    )
    siblings: float = setting(
        0.0,
        "each simulation of robot-N gets another robot of its plan, and with this chance a new "
        "one for each episode; for the joint graph, each body does, for each rollout",
        high=1,
    )
    shove: float = setting(
        0.0,
        "like push, as a share of sqrt(g x height); on two legs, a third of that",
        high=10,
        auto="0, or the recipe's",
    )
    payload: float = setting(
        0.0,
        "the heaviest load on the trunk, as a share of the robot's mass",
        high=10,
        auto="0, or the recipe's",
    )
    com: float = setting(
        0.0,
        "the trunk's centre of mass moves by up to this share of its height",
        high=1,
        auto="0, or the recipe's",
    )
    encoder: float = setting(
        0.0, "the largest offset of a joint's zero, in rad", high=0.5, auto="0, or the recipe's"
    )
    imu: float = setting(
        0.0,
        "the largest bias of the IMU's roll and of its pitch, in rad",
        high=0.5,
        auto="0, or the recipe's",
    )
    gyro: float = setting(0.0, "the largest bias of the gyro about each axis, in rad/s", high=10)
    ground: float = setting(
        0.0,
        "the highest stair under a legged robot, in leg lengths; slopes and bumps scale with it",
        high=1,
        auto="0, or the recipe's",
    )
    arms: float = setting(
        0.0,
        "how far joints outside the legs move by themselves, in rad",
        high=3,
        auto="0, or the recipe's",
    )
    style: float = setting(
        0.0, "agile: the share of commands with a random style", high=1, auto="0, or the recipe's"
    )
    sprint: float = setting(
        0.0,
        "agile: the share of commands that are faster than a walk",
        high=1,
        auto="0, or the recipe's",
    )
    sight: float = setting(
        0.0, "agile: the share of episodes that are sighted", high=1, auto="0, or the recipe's"
    )
    curriculum: bool = setting(
        False,
        "each simulation has a level, which scales its shoves, ground, delay and speed",
        auto="false, or the recipe's",
    )
    first_level: float = setting(
        0.0, "that level at the start of training", high=1, auto="0, or 0.7 with --init locomotion"
    )
    redraw: bool = setting(True, "draw a simulation's differences again for each episode")


@dataclass(frozen=True)
class MotorsConfig:
    """The motors as they really are. Neither a policy nor an export is told of them."""

    strength: float = setting(
        1.0, "the share of the torque asked for that each motor gives", 0.05, 5
    )
    friction: float | Table = setting(  # noqa: RUF009
        0.0, "a joint's dry friction in N m, or a table of them by joint; 0 takes the file's"
    )
    damping: float | Table = setting(  # noqa: RUF009
        0.0,
        "a joint's viscous friction in N m s/rad, or a table of them by joint; 0 takes the file's",
    )
    inertia: float | Table = setting(  # noqa: RUF009
        0.0,
        "a rotor's inertia at its joint in kg m^2, or a table of them by joint; 0 takes the file's",
    )


@dataclass(frozen=True)
class TerrainConfig:
    """Ground that is sized to the robot. Its h is the root's standing height."""

    kind: Literal["flat", "rough", "slopes", "stairs", "mixed", "scene"] = setting(
        "flat",
        "the ground; mixed is all three, and scene starts all over the robot file's own",
    )
    step: float = setting(0.25, "the highest step of the stairs, in h", 0.01, 1)
    slope: float = setting(20.0, "the steepest slope, in degrees", 1, 45)
    roughness: float = setting(0.2, "the highest bump of rough ground, in h", 0.01, 1)
    file: str = setting("", "your own height field: a .npy of metres, or a .png")
    width: float = setting(0.0, "that file's width, in m", high=1e4)
    height: float = setting(
        0.0, "the height of a .png's lightest pixel over its darkest, in m", high=1e3
    )
    curriculum: bool = setting(True, "in training, begin on gentler ground, and move on by success")


@dataclass(frozen=True)
class CommandConfig:
    """What `walk` asks for: the lowest and the highest. Left out, each is scaled to the robot."""

    vx: tuple[float, ...] = setting((), "speeds ahead, in m/s")
    vy: tuple[float, ...] = setting((), "speeds to the left, in m/s")
    yaw_rate: tuple[float, ...] = setting((), "turning rates to the left, in rad/s")


@dataclass(frozen=True)
class StyleConfig:
    """How a limb policy is asked to walk."""

    gait: Literal["auto", "trot", "pace", "bound", "walk"] = setting(
        "auto", "on four legs, the order in which they step"
    )
    frequency: float = setting(0.0, "strides a second", high=100, auto="fitted to the robot")
    lift: float = setting(0.0, "how high the feet rise, in m", high=10, auto="fitted to the robot")
    height: float = setting(0.0, "the trunk's height over its usual one, in m", -10, 10, auto="0")


@dataclass(frozen=True)
class TaskConfig:
    """What the robot is asked to do. The weights and endings are those of the general tasks."""

    name: str = setting("auto", "the task; auto takes the body's own, or a general one")
    recipe: Literal["plain", "stride", "agile"] = setting(
        "plain",
        "walk: its commands, reward and endings",
        auto="plain, or the policy's own if no task is named",
    )
    length: int = setting(0, "control steps after which an episode is cut off", auto="the task's")
    alive_weight: float = setting(
        0.5, "reward for each step without a fall", auto="0.5, or the recipe's"
    )
    tilt_weight: float = setting(
        0.5, "cost of leaning away from upright", auto="0.5, or the recipe's"
    )
    heading_weight: float = setting(1.0, "cost of facing away from the direction asked for")
    drift_weight: float = setting(0.5, "cost of moving sideways")
    smooth_weight: float = setting(
        0.05, "cost of changing the action", auto="0.05, or the recipe's"
    )
    energy_weight: float = setting(0.02, "cost of mechanical power", auto="0.02, or the recipe's")
    min_up: float = setting(
        0.5,
        "a fall: the cosine of the root's tilt is under this",
        -1,
        1,
        auto="0.5, or the recipe's",
    )
    min_height: float = setting(
        0.55,
        "a fall: the root is under this share of its height",
        high=1,
        auto="0.55, or the recipe's",
    )
    reset_noise: float = setting(
        0.05,
        "radians of noise on each joint at the start of an episode",
        auto="0.05, or the recipe's",
    )
    max_speed: float = setting(0.0, "walk: the fastest command, in m/s; 0 scales it to the robot")
    max_turn: float = setting(0.0, "walk: the fastest turn asked, in rad/s; 0 scales it likewise")
    turn_weight: float = setting(1.0, "walk: cost of missing the turning rate, beside the velocity")
    velocity_weight: float = setting(
        8.0, "agile and stride: cost of missing the velocity", auto="the recipe's"
    )
    height_weight: float = setting(
        8.0, "agile and stride: cost of a trunk that is too low or too high", auto="the recipe's"
    )
    rocking_weight: float = setting(
        0.7, "agile and stride: cost of a trunk that rolls and pitches", auto="the recipe's"
    )
    effort_weight: float = setting(0.02, "agile and stride: cost of large actions")
    crowding_weight: float = setting(12.0, "agile and stride: cost of a biped's feet being close")
    air_time_weight: float = setting(0.0, "reward for steps that last")
    clearance_weight: float = setting(
        0.0,
        "cost of swinging a foot too low or too high",
        auto="0, or the recipe's",
    )
    slip_weight: float = setting(
        0.0, "cost of sliding a foot along the ground", auto="0, or the recipe's"
    )
    impact_weight: float = setting(
        0.0, "cost of a foot's speed as it lands", auto="0, or the recipe's"
    )
    torque_weight: float = setting(0.0, "cost of the motors' torques", auto="0, or the recipe's")
    acceleration_weight: float = setting(0.0, "cost of the joints' accelerations")
    joint_limits_weight: float = setting(0.0, "cost of nearing the end of a joint's range")
    contacts_weight: float = setting(
        0.0, "cost of each link that touches something, other than a foot"
    )
    posture_weight: float = setting(0.0, "cost of leaving the home pose")
    stand_still_weight: float = setting(
        0.0, "walk: cost of moving when asked to stop", auto="0, or the recipe's"
    )
    own_weights: str | Table = setting(  # noqa: RUF009
        "",
        "the weights of your own reward terms, as name=-0.5; each is 1 otherwise",
        -inf,
    )
    straddle: float = setting(
        0.0,
        "a limb policy on over two legs: how much further out each foot stands, in leg lengths",
        high=0.3,
    )
    payload: float = setting(
        0.0, "a load on the trunk that the policy is not told of, in kg", high=1e5
    )
    latency: float = setting(0.0, "seconds that each action takes to reach the motors", high=1)
    sighted: bool = setting(False, "give a limb policy the ground's heights around its feet")
    motors: MotorsConfig = field(default_factory=MotorsConfig)
    style: StyleConfig = field(default_factory=StyleConfig)
    commands: CommandConfig = field(default_factory=CommandConfig)
    terrain: TerrainConfig = field(default_factory=TerrainConfig)
    random: RandomConfig = field(default_factory=RandomConfig)
