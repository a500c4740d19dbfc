"""`train`, and its runner.

`train` gathers the settings, `launch` plans or reopens the run, and `Runner.run_main` calls
`TrainRunner.iterate` until the steps are spent. Each call comes to one `Trainer.learn`, in
`rl/trainer.py`, which collects and then updates.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

import torch

from gnnpolicy.config import settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.envs.joint_graph.user_features import Features
from gnnpolicy.errors import Error
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import SelfPlay, SelfPlayCollector
from gnnpolicy.output import PathLike
from gnnpolicy.policies.kinds import env_for, kind_of
from gnnpolicy.processors import core_count
from gnnpolicy.rl.acting import first_episodes
from gnnpolicy.rl.collectors import Collector, GymCollector
from gnnpolicy.rl.distillation import Distillation, TaughtCollector
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.rl.episode_stats import distinct
from gnnpolicy.rl.ppo import FIRST_WARMUP_STEPS, WARMUP_STEPS
from gnnpolicy.rl.robot_collector import RobotCollector
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.robots.loading import BodySource, expand
from gnnpolicy.runs import best
from gnnpolicy.runs.run import PolicySource, Run
from gnnpolicy.runs.writer import RunWriter
from gnnpolicy.sim.profiler import without_profiler
from gnnpolicy.tasks.choice import TaskChoice
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.user.rewards import Rewards, as_tuple, user_rewards
from gnnpolicy.training import keep_start
from gnnpolicy.training.cheap_physics import compare_models, with_shortcuts
from gnnpolicy.training.defaults import EVAL_EVERY
from gnnpolicy.training.environments import find_environment, stored_environment
from gnnpolicy.training.evaluation import Subject, score, subjects_of
from gnnpolicy.training.launch import launch
from gnnpolicy.training.plan import Request, chosen_task, name_task, plan_bodies, plan_environment
from gnnpolicy.training.resuming import check_same_training
from gnnpolicy.training.runner import Callback, Runner
from gnnpolicy.training.teaching import open_teacher, teacher_name

_START_EPISODES = 8
_MOST_BODIES_SCORED = 16


def train(
    bodies: BodySource | Iterable[BodySource] | Callable[[], Any] = (),
    *,
    task: TaskChoice = None,
    rewards: Rewards = (),
    features: Features = (),
    steps: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    init: PolicySource | None = None,
    teacher: PolicySource | None = None,
    resume: bool = False,
    preset: str | None = None,
    config: settings.ConfigSource = None,
    layer: Callable[..., Any] | str | None = None,
    network: Callable[..., Any] | str | None = None,
    sensors: str | None = None,
    checkpoint_seconds: float | None = None,
    threads: int | None = None,
    workers: int | None = None,
    device: str | None = None,
    tensorboard: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Train one policy on one body or several, or on an environment or a game, and return the run.

    Args:
        bodies: paths, folders, names, `Body` or `MjSpec` objects; or one Gymnasium id, function
            that makes an environment, or `openspiel:GAME`. A resumed run needs none.
        task: a name, a `Task` subclass or `file.py:name`. By default a named body's own,
            else `run`, or `reach` for a fixed robot.
        rewards: functions from the state to `[sims]`, or `file.py:name`, to add to the task's
            reward. `task.own_weights` weights them by name.
        features: functions from the state to `[sims, nodes]`, or `file.py:name`, which each node
            then reads too. `network.drop_features` takes built-in ones away.
        steps: control steps in all, over every body, rounded up to a whole rollout.
        seed: of every random number.
        out: the run's folder. By default, a new one under `runs/`.
        init: a run, a policy, a run's folder or a shipped policy, whose weights to start from.
            A `Run` or a `Policy` gives the weights that it holds now.
        teacher: a run or a shipped policy, whose joint targets the policy imitates for the first
            `learner.teacher_steps`.
        resume: start a missing run, continue an unfinished one, and return a finished one.
        preset: `default`, `hardware`, `mlp`, `nervenet`, `snowflake` or `transformer`.
        config: a TOML path or a nested dict of settings. It beats the preset; keywords beat it.
        layer: `layer(width)` returns a PyG layer to pass the messages. Or `file.py:name`.
        network: a `GraphNetwork` subclass, or a flat network in place of the MLP. Or
            `file.py:name`.
        sensors: `full`, or `onboard` for only what joint encoders and an IMU can tell.
        checkpoint_seconds: seconds between checkpoints.
        threads: CPU threads, which the workers share. By default, one per core.
        workers: processes that train together. By default, as many as pay on this machine.
            Under torchrun, its ranks are the workers, and only rank 0 writes and calls back.
        device: `cpu` or `cuda`, for the networks.
        tensorboard: also log the metrics for TensorBoard, inside the run's folder.
        callback: called as `callback(run, metrics)` after each update. `False` saves and stops.
    """
    keywords = {
        "steps": steps,
        "seed": seed,
        "sensors": sensors,
        "checkpoint_seconds": checkpoint_seconds,
        "threads": threads,
        "workers": workers,
        "device": device,
        "learner.teacher": teacher_name(teacher) if teacher else None,
    }
    given = settings.gather(preset, config, keywords)
    settings.refuse_idle(given, ("search.",), "train, being for evolve")
    task = name_task(task, given)
    sources = expand(bodies)
    environment = next(filter(None, map(find_environment, sources)), None)
    if environment and len(sources) > 1:
        raise Error(f"An environment trains alone, so name {environment.name} and nothing else.")
    code = UserCode(
        task=task,
        layer=layer,
        network=network,
        environment=environment.source if environment else None,
        rewards=as_tuple(rewards),
        features=as_tuple(features),
    )
    request = Request(sources, given, code, init or None, out, resume)
    plan = plan_environment if environment else plan_bodies
    return launch(TrainRunner, request, plan, check_same_training, callback, tensorboard)


class TrainRunner(Runner):
    """Trains on bodies, an environment or a game. One iteration is one update."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        super().__init__(run, code, pg)
        collector = self._collector()
        trainer_type = SelfPlay if run.policy.model_spec.players else Trainer
        if isinstance(collector, TaughtCollector):
            trainer_type = Distillation
        self.trainer = trainer_type(collector, *run.networks())
        if run.init or run.policy.bodies:
            for learner in self.trainer.learners:
                learner.start_warmup(WARMUP_STEPS if run.init else FIRST_WARMUP_STEPS)
        self._best: dict[str, Any] | None = None
        self._start_weights = None
        self._trained_weights = None
        if run.init and run.config.learner.keep_start and run.policy.bodies:
            self._start_weights = self._weights()["actor"]
        # Loaded now, so that a missing file stops the run before it has trained.
        self._eval_subjects = self._load_eval_subjects() if pg.rank == 0 else []

    def _collector(self) -> Collector:
        policy = self.run.policy
        config = self.run.config
        if name := policy.model_spec.environment:
            environment = stored_environment(name, self.code.environment)
            if isinstance(environment, Game):
                return SelfPlayCollector(environment, config, self.pg)
            return GymCollector(environment, config, self.pg)
        names = [body.origin.name for body in policy.bodies]
        costs = [body.nodes for body in policy.bodies]
        arguments = (self._cheap_task_of, names, costs, config, self.pg)
        steps_done = self.run.metrics[-1]["steps"] if self.run.metrics else 0
        if steps_done < config.learner.teacher_steps and (
            teacher := open_teacher(config.learner.teacher)
        ):
            return TaughtCollector((teacher.actor, teacher.config), *arguments)
        return RobotCollector(*arguments)

    def _cheap_task_of(self, index: int) -> TensorTask:
        return with_shortcuts(self._task_of(index), self.run.policy.bodies[index].shortcuts)

    def _task_of(self, index: int) -> TensorTask:
        # Storing a body rounds its numbers, so even a new run trains on the stored copies.
        config = self.run.config
        body = self.run.policy.bodies[index]
        task = self.run.policy.task_on(body, chosen_task(config, self.code), body.dt)
        task.user_rewards = user_rewards(self.code.rewards, config.task)
        return task

    @without_profiler()
    def iterate(self) -> dict[str, Any]:
        """Make one update. Rank 0 also scores the policy when that is due, and keeps the best."""
        if self._trained_weights:
            # The run had ended, perhaps with its first weights. Its average goes on from these.
            self.trainer.policy.load_state_dict(self._trained_weights)
            self._trained_weights = None
        if self.pg.rank != 0:
            metrics = self.trainer.iterate()
            self.steps = self.trainer.steps
            return metrics
        config = self.run.config
        steps_before = self.steps
        weights_before = self._weights()
        start_metrics = self._score_start() if self.run.init and not steps_before else {}
        metrics = self.trainer.iterate()
        self.steps = self.trainer.steps
        if self.steps >= config.steps:
            metrics |= self._compare_with_start()
            metrics |= compare_models(self.run, self._task_of)
        interval = config.eval.every or EVAL_EVERY
        if self.steps >= config.steps or self.steps // interval > steps_before // interval:
            metrics |= self._evaluate()
        self._keep_best(weights_before, metrics)
        return metrics | start_metrics

    def _score_start(self) -> dict[str, float]:
        """Score the first weights as training scores its own: with noise and randomisation."""
        policy = self.run.policy
        if policy.model_spec.players or len(policy.bodies) > _MOST_BODIES_SCORED:
            return {}
        seed = self.run.config.seed
        threads = self.trainer.collector.threads
        if policy.model_spec.environment:
            environment = stored_environment(policy.model_spec.environment, self.code.environment)
            [row] = score(policy, environment, _START_EPISODES, seed, threads, stochastic=True)
            return {"start_return": row["return_mean"]}
        tasks = [self._task_of(index) for index in range(len(policy.bodies))]
        sims = math.ceil(_START_EPISODES / len(tasks))
        config = self.run.config
        if not kind_of(config.network).sees_each_robot:
            config = settings.apply(config, {"task.random.siblings": 0.0})
        env = env_for(tasks, config, sims, seed, threads)
        episodes = first_episodes(policy.actor, env, torch.Generator().manual_seed(seed))
        return {"start_return": fmean(episode.total for episode in episodes)}

    def _compare_with_start(self) -> dict[str, float]:
        if self._start_weights is None:
            return {}
        count = min(len(self.run.policy.bodies), _MOST_BODIES_SCORED)
        tasks = [self._task_of(index) for index in range(count)]
        config = self.run.config
        threads = config.threads or core_count()
        self._trained_weights = self._weights()["actor"]
        return keep_start.keep_better(
            self.trainer.policy, self._start_weights, tasks, config, threads
        )

    def _weights(self) -> dict[str, Any]:
        return best.snapshot(self.trainer.policy, self.trainer.critic, self.steps)

    def _keep_best(self, weights_before: dict[str, Any], metrics: dict[str, Any]) -> None:
        """Rank by the run's scorings if it has them, and else by its training return."""
        run = self.run
        if run.config.eval.bodies or run.config.eval.every:
            self._best = best.better(self._best, self._weights(), best.scoring(metrics))
        elif not run.policy.model_spec.players:  # what one player wins, another loses
            # The return is that of the weights before the update, which may have ruined them.
            recent_return = best.settled_return([*run.metrics[-best.WINDOW :], metrics])
            terrain_level = metrics.get("terrain/level", 0.0)
            self._best = best.better(self._best, weights_before, recent_return, terrain_level)

    def _load_eval_subjects(self) -> list[Subject]:
        """Return the bodies, or the environment, that the policy is scored on during training."""
        config = self.run.config
        if not config.eval.bodies and not config.eval.every:
            return []
        sources = expand(config.eval.bodies)
        if not sources and self.code.environment is not None:
            sources = [self.code.environment]
        task = chosen_task(config, self.code)
        terms = user_rewards(self.code.rewards, config.task)
        policy = self.run.policy.with_config(nominal(config))
        return list(subjects_of(policy, sources, task, terms))

    def _evaluate(self) -> dict[str, float]:
        config = self.run.config
        threads = config.threads or core_count()
        rows = []
        for subject in self._eval_subjects:
            rows += score(self.run.policy, subject, config.eval.episodes, config.seed, threads)
        names = distinct([row["body"] for row in rows])
        scores = {f"eval/{name}": row["return_mean"] for name, row in zip(names, rows, strict=True)}
        if rows and "nash_conv" in rows[0]:
            scores["eval/nash_conv"] = rows[0]["nash_conv"]
        return scores

    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        state = self.trainer.state_dict(ranks) | {best.KEY: self._best}
        if self._start_weights:
            state[keep_start.KEY] = self._start_weights
        if self._trained_weights:
            state[keep_start.TRAINED_KEY] = self._trained_weights
        writer.write_checkpoint(state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state)
        self.steps = self.trainer.steps
        self._best = state[best.KEY]
        self._start_weights = state.get(keep_start.KEY)
        self._trained_weights = state.get(keep_start.TRAINED_KEY)

    def own_state(self) -> dict[str, Any]:
        return self.trainer.collector.state_dict()

    def close(self) -> None:
        self.trainer.collector.close()
