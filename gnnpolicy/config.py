"""Every setting, with its default, its bounds and its line of help."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, TypeVar

T = TypeVar("T")


def setting(default: T, text: str, low: float = 0, high: float = inf) -> T:
    """Declare a setting. Numbers must lie in [low, high]."""
    return field(default=default, metadata={"help": text, "low": low, "high": high})


@dataclass(frozen=True)
class ServoConfig:
    """Position servos."""

    span: float = setting(
        0.4, "radians from the home pose that a full action asks of a mobile robot's servo", 1e-3
    )


@dataclass(frozen=True)
class BodyConfig:
    """How a robot file is read."""

    dt: float = setting(0.0, "seconds between actions; 0 takes the body's or the task's", high=10)
    forward: Literal["auto", "+x", "-x", "+y", "-y"] = setting(
        "auto", "the way the robot faces at home; auto is +x, unless its root cannot move that way"
    )
    robot: str = setting("", "in a scene with several robots, a body of the one to control")
    servo: ServoConfig = field(default_factory=ServoConfig)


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


@dataclass(frozen=True)
class NetworkConfig:
    """The policy and its baseline."""

    kind: Literal["graph", "mlp"] = setting("graph", "message passing, or a flat network")
    width: int = setting(32, "size of a node's state", 1, 4096)
    rounds: int = setting(2, "message rounds in the policy", high=64)
    baseline_rounds: int = setting(0, "message rounds in the baseline, before it pools", high=64)
    hidden: int = setting(128, "width of the baseline's head and of the MLPs", 1, 8192)
    log_std: float = setting(-0.7, "log of the action noise at the start", -4, 1)


@dataclass(frozen=True)
class LearnerConfig:
    """PPO."""

    sims: int = setting(32, "simulations, shared out between the bodies", 1)
    horizon: int = setting(64, "control steps per simulation between updates", 1)
    minibatch: int = setting(256, "samples per gradient step", 1)
    epochs: int = setting(4, "passes over each rollout", 1)
    gamma: float = setting(0.995, "discount per control step", high=1)
    gae_lambda: float = setting(0.95, "GAE's trade of bias for variance", high=1)
    clip: float = setting(0.2, "limit on the probability ratio's change; 0 turns clipping off")
    kl: Literal["rate", "penalty", "off"] = setting(
        "rate", "what adapts to the KL: the learning rate, a penalty's coefficient, or nothing"
    )
    kl_target: float = setting(0.02, "KL per update, summed over a body's actions", 1e-9)
    lr: float = setting(1e-3, "the policy's first learning rate, and its highest", 1e-12)
    value_lr: float = setting(1e-3, "the baseline's learning rate", 1e-12)
    value_weight: float = setting(1.0, "weight of the baseline's loss")
    entropy_weight: float = setting(0.0, "weight of the entropy bonus")
    max_grad_norm: float = setting(0.5, "limit on each network's gradient norm", 1e-9)


@dataclass(frozen=True)
class EvalConfig:
    """Scoring during training, with mean actions."""

    bodies: tuple[str, ...] = setting((), "bodies to score; if none, and `every` is set, the run's")
    every: int = setting(0, "control steps between scorings; 0 is 100000 with bodies, else never")
    episodes: int = setting(5, "episodes per body and scoring", 1)


@dataclass(frozen=True)
class Config:
    """All that decides a run."""

    steps: int = setting(1_000_000, "control steps in all, over every body; 1e6 is accepted", 1)
    seed: int = setting(0, "seed of every random number", high=2**32 - 1)
    checkpoint_seconds: float = setting(60.0, "seconds between checkpoints")
    threads: int = setting(0, "CPU threads; 0 uses every core", high=1024)
    body: BodyConfig = field(default_factory=BodyConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    learner: LearnerConfig = field(default_factory=LearnerConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "mlp": {"network.kind": "mlp", "learner.lr": 3e-4},
}
