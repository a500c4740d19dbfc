"""Every setting, with its default, its bounds and its line of help."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.config.field import setting
from gnnpolicy.config.search import SearchConfig
from gnnpolicy.config.task import TaskConfig

ALL_ACTION = ("qpg", "rpg", "rmpg")
"""The algorithms whose loss sums over every action, and whose critic is Q."""
SHARING = ("shared", "random")
"""The search methods with one controller for all bodies."""
MAX_GOAL = 1024


@dataclass(frozen=True)
class NetworkConfig:
    """The policy and its baseline."""

    kind: Literal["graph", "limbs", "pattern", "mlp", "nervenet", "snowflake", "transformer"] = (
        setting(
            "graph",
            "messages between joints or between legs, a flat network, or a published network",
            auto="graph, or mlp for an environment",
        )
    )
    width: int = setting(32, "size of a node's state", 1, 4096, auto="usually 32")
    rounds: int = setting(2, "message rounds in the policy", high=64, auto="usually 2")
    memory: int = setting(
        0,
        "size of the state that the policy keeps between steps",
        high=4096,
        auto="0, 128 for a limb policy, or 64 for the method nge",
    )
    messages: Literal["trunk", "attention", "flat", "none"] = setting(
        "trunk",
        "how a limb policy's legs hear one another: through the trunk, by attention, in one padded "
        "MLP, or not at all",
    )
    clock: bool = setting(
        False,
        "tell the joint graph's legs the open-loop gait's phase, as a limb policy's are told",
        auto="false, or true for a limb policy's student",
    )
    goal_size: int = setting(
        3, "numbers of the task's goal that a node reads", 0, MAX_GOAL, auto="the task's"
    )
    drop_features: tuple[str, ...] = setting(
        (), "features of the joint graph to do without, or none"
    )
    own_features: tuple[str, ...] = setting(
        (), "the columns of your own features, which --feature fills in"
    )
    embedding: Literal["learned", "parameter"] = setting(
        "learned",
        "nervenet: a vector for each kind of joint, or one made from its descriptors",
        auto="learned, or parameter for nge",
    )
    links: Literal["tree", "siblings", "root", "both"] = setting(
        "tree", "nervenet: further edges, between siblings, from the root to every node, or both"
    )
    baseline: Literal["graph", "mlp", "shared"] = setting(
        "graph",
        "a graph policy's baseline: a graph network, a flat one, or a head on the policy",
        auto="graph, or mlp for nge",
    )
    baseline_width: int = setting(
        64, "size of a node's state in the baseline", 1, 4096, auto="64, or 96 for a limb policy"
    )
    baseline_rounds: int = setting(
        0,
        "message rounds in the baseline, before it pools",
        high=64,
        auto="0, or 1 for a limb policy",
    )
    hidden: int = setting(
        128,
        "width of the baseline's head and of the MLPs",
        1,
        8192,
        auto="128 for the joint graph, else 64 or 96",
    )
    max_nodes: int = setting(
        0, "nodes that an MLP is padded to; 0 is the largest body trained on", high=10_000
    )
    global_path: Literal["segment", "body", "off"] = setting(
        "segment", "whose root and mean state a node also hears in each round"
    )
    mirror: bool = setting(
        False,
        "the right half of a body is read as the mirror image of a left half",
        auto="true for a new joint graph without memory",
    )
    log_std: float = setting(
        -0.8, "log of the action noise at the start", -4, 1, auto="fitted to the bodies"
    )
    log_std_pace: float = setting(0.02, "how fast the joint graph's noise is learned", 1e-6, 1)
    clipped_mean: bool = setting(
        False,
        "a robot's mean action allows for clipped noise",
        auto="true for a new joint graph",
    )


@dataclass(frozen=True)
class LearnerConfig:
    """How experience is gathered, and learned from."""

    algorithm: Literal["ppo", "a2c", "qpg", "rpg", "rmpg"] = setting(
        "ppo", "the policy's loss; the last three need one discrete action"
    )
    sims: int = setting(
        128, "simulations, shared out between the bodies", 1, 1e6, auto="fitted to the machine"
    )
    bodies: int = setting(16, "the most bodies simulated at once; more of them take turns", 1)
    stay: int = setting(4, "a body's turn doubles each round until it lasts this many rollouts", 1)
    collect: Literal["horizon", "episodes"] = setting(
        "horizon",
        "between updates, each simulation runs for `horizon` steps or one whole episode",
        auto="horizon, or episodes in a game",
    )
    horizon: int = setting(
        32, "control steps per simulation between updates", 1, 1e6, auto="fitted to the machine"
    )
    patience: float = setting(
        2.5,
        "seconds between restarts of overturned robots; 0 is never",
        auto="2.5, or 0 in a search or your own task",
    )
    chunk: int = setting(
        16,
        "with memory, the steps in a row that gradients flow through",
        1,
        auto="16, or 4 for nge",
    )
    minibatch: int = setting(1024, "samples per gradient step", 1, auto="fitted to the machine")
    epochs: int = setting(3, "passes over each rollout", 1, 1e4, auto="usually 3")
    critic_updates: int = setting(
        1,
        "the baseline's steps for each of the policy's",
        1,
        1e4,
        auto="1, or 8 for qpg, rpg and rmpg",
    )
    gamma: float = setting(
        0.993, "discount per control step, at the start", high=1, auto="fitted to the bodies"
    )
    gamma_halving: int = setting(
        0,
        "updates after which 1 - gamma is half, if episodes are long enough; 0 keeps it",
        auto="120 for the joint graph",
    )
    gae_lambda: float = setting(
        0.92,
        "GAE's trade of bias for variance; 1 is return minus value",
        high=1,
        auto="fitted to the bodies",
    )
    standardise: Literal["body", "all"] = setting(
        "body",
        "advantages are standardised for each body, or over all together",
        auto="body, or all for a search's shared controller",
    )
    clip: float = setting(
        0.2,
        "limit on the probability ratio's change; 0 turns clipping off",
        auto="0.2, or 0.3 for a limb policy",
    )
    kl: Literal["rate", "penalty", "off"] = setting(
        "rate",
        "what adapts to the KL: the learning rate, a penalty's coefficient, or nothing",
        auto="rate for ppo, else off",
    )
    kl_target: float = setting(
        0.03, "KL per update, summed over a body's actions", 1e-9, auto="fitted to the bodies"
    )
    kl_halving: int = setting(
        0,
        "updates after which the KL target is half, and it goes on falling; 0 keeps it",
        auto="0, or 40 with --init locomotion",
    )
    lr: float = setting(
        3e-3, "the policy's first learning rate, and its highest", 1e-12, auto="usually 0.003"
    )
    value_lr: float = setting(
        3e-3, "the baseline's learning rate", 1e-12, auto="0.003, or less for a limb policy"
    )
    momentum: float = setting(
        0.9, "the optimiser's memory of earlier gradients", high=0.999, auto="0.9, or 0 in a game"
    )
    value_weight: float = setting(1.0, "weight of the baseline's loss")
    entropy_weight: float = setting(0.0, "weight of the entropy bonus", auto="fitted to the bodies")
    bound_weight: float = setting(
        0.0,
        "weight of a penalty on mean actions past -1 or 1",
        auto="0.03 for the joint graph",
    )
    averaging: int = setting(
        1,
        "updates that the stored policy is averaged over",
        1,
        auto="20 for the joint graph",
    )
    curiosity: float = setting(
        0.0,
        "in an environment, weight of a bonus for unusual states until rewards come; try 1",
    )
    teacher: str = setting("", "the run, or shipped policy, whose joint targets are imitated first")
    teacher_steps: int = setting(500_000, "control steps of that imitation, before PPO", 1, inf)
    keep_start: bool = setting(
        False,
        "with --init, end with the first weights if the trained ones score less",
        auto="true for a limb policy",
    )
    max_grad_norm: float = setting(
        0.5, "limit on each network's gradient norm", 1e-9, auto="0.5, or 1 for a limb policy"
    )
    cheap_physics: bool = setting(
        True, "train in a cheaper copy of each model, where that moves like the original"
    )
    bfloat16: bool = setting(True, "let gradients use bfloat16 products, which only some CPUs do")
    sides: Literal["players", "teams"] = setting(
        "players",
        "in a game, each player learns; or even and odd players are teams that take turns",
    )


@dataclass(frozen=True)
class EvalConfig:
    """Scoring during training, with mean actions."""

    bodies: tuple[str, ...] = setting((), "bodies to score; if none, and `every` is set, the run's")
    every: int = setting(0, "control steps between scorings; 0 is 100000 with bodies, else never")
    episodes: int = setting(5, "episodes per body and scoring", 1, 1e6)


@dataclass(frozen=True)
class Config:
    """All that decides a run."""

    steps: int = setting(
        1_000_000, "control steps in all, over every body; 1e6 is accepted", 1, inf
    )
    seed: int = setting(0, "seed of every random number", high=2**32 - 1)
    sensors: Literal["full", "onboard"] = setting(
        "full",
        "onboard gives the policy only what joint encoders and an IMU can tell",
        auto="full, or onboard for a limb policy",
    )
    checkpoint_seconds: float = setting(60.0, "seconds between checkpoints", high=inf)
    threads: int = setting(0, "CPU threads, shared by a host's workers; 0 is every core", high=1024)
    workers: int = setting(0, "processes that train together; 0 chooses by the cores", high=256)
    device: Literal["cpu", "cuda"] = setting("cpu", "where the networks act and learn")
    body: BodyConfig = field(default_factory=BodyConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    learner: LearnerConfig = field(default_factory=LearnerConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    search: SearchConfig = field(default_factory=SearchConfig)


_NERVENET = {
    "network.kind": "nervenet",
    "network.width": 64,
    "network.rounds": 4,
    "network.baseline": "mlp",
    "network.hidden": 64,
    "learner.lr": 1e-3,
}
_SNOWFLAKE = {"network.kind": "snowflake", "learner.clip": 0.1, "learner.minibatch": 256}
_HARDWARE = {
    "sensors": "onboard",
    "body.servo.motors": True,
    "learner.kl_target": 0.015,  # shoves make the gradient noisy
    "task.turn_weight": 2.0,
    "task.joint_limits_weight": 1.0,
    "task.random.mass": 0.1,
    "task.random.friction": 0.5,
    "task.random.motor": 0.15,
    "task.random.push": 0.0,
    "task.random.shove": 0.8,
    "task.random.noise": 0.02,
    "task.random.delay": 0.03,
    "task.random.payload": 0.3,
    "task.random.com": 0.08,
    "task.random.encoder": 0.02,
    "task.random.imu": 0.02,
    "task.random.gyro": 0.02,
    "task.random.redraw": True,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "hardware": _HARDWARE,
    "mlp": {"network.kind": "mlp", "learner.lr": 1e-3},
    "nervenet": _NERVENET,
    "snowflake": _NERVENET | _SNOWFLAKE,
    "transformer": {"network.kind": "transformer", "network.width": 32, "network.rounds": 3},
}
LIMB_PRESETS: dict[str, dict[str, Any]] = {
    "mlp": {"network.messages": "flat", "network.memory": 0, "network.width": 256},
    "transformer": {"network.messages": "attention"},
}
"""What these presets are with `network.kind` at limbs."""
ROBOT = "robot"
"""The name of the design space of a robot's variations."""
LEGGED = "legged"
SPACES = {
    "walker": "NGE's planar walker: a torso and up to two chains of limbs",
    "cheetah": "a planar runner with a level trunk and springy joints",
    "hopper": "a planar chain that must stay upright",
    "fish": "NGE's fish; its other tasks are fish-target, fish-ahead, fish-sine and fish-circle",
    "crawler": "a free body in space, with pairs of legs",
    LEGGED: "whole robots with real motors, on two legs or more, or on wheels",
}
POLICIES = {
    "locomotion": "walks any legged robot, and is the start for --init",
    "centipede": "trained on centipede-6; it drives longer ones too",
}
