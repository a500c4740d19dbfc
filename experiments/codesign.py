"""Search for a better version of a robot, and check the search and its answer in other ways."""

import time
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import record

import gnnpolicy
from gnnpolicy.config.usercode import NO_CODE
from gnnpolicy.evolution.body_cache import BodyCache
from gnnpolicy.evolution.codesign.budget import EPISODE_LENGTH
from gnnpolicy.evolution.codesign.commands import EvalCommands
from gnnpolicy.evolution.codesign.objectives import signed_scores
from gnnpolicy.evolution.codesign.policy_evaluator import EvalContext, PolicyEvaluator
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeSpec
from gnnpolicy.evolution.evaluation.paired_env import PairedEvalEnv
from gnnpolicy.evolution.runner import SearchRunner
from gnnpolicy.evolution.spaces.variations import DesignSpace
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.robots.design.design import Design
from gnnpolicy.runs.opening import open_run

STEPS = 6e5
TIMESTEP = 0.005
EPISODES = 10
QUICK = {"learner.sims": 2, "learner.horizon": 4, "task.length": 6, "search.population": 3}
STEADY = np.linspace(0.65, 1.1, 10)  # constant commands, over the one at which a body is fastest
STEADY_EPISODES = 3
STEADY_STEPS = 660
GRID = 7  # points along each parameter
GRID_ROUNDS = 15
GRID_REPEATS = 4


def subject(flags):
    if flags.steps == STEPS:
        return flags.robot.stem
    return f"{flags.robot.stem} at {flags.steps / 1e6:g}M"


def settings(flags):
    limits = {"body.servo.torque": flags.torque, "body.servo.speed": flags.speed}
    return limits | {"body.timestep": TIMESTEP}


def evolve(flags, name, seed, steps, config=None, method=None):
    config = {"search.objectives": [flags.objective]} | (config or {})
    return gnnpolicy.evolve(
        flags.robot,
        init="locomotion",
        method=method,
        steps=1 if flags.quick else steps,
        seed=seed,
        out=flags.runs / f"codesign-{subject(flags)}-{flags.objective}-{name}-{seed}",
        resume=True,
        threads=1,
        config=settings(flags) | config | (QUICK if flags.quick else {}),
    )


def search(flags, seed, method="shared"):
    """The search as a user runs it, with the comparison that it ends with."""
    began = time.process_time()
    run = evolve(flags, method, seed, flags.steps, method=method)
    entry = run.comparison | {"steps": run.metrics[-1]["steps"], "bodies": len(run.genomes)}
    changes = entry.pop("best")["changes"]
    changes = {change["name"]: [change["was"], change["now"]] for change in changes}
    rows = (row for row in run.metrics if "mean_fitness" not in row and "round" not in row)
    screening = next(rows, {})
    entry["heat"] = [screening.get(key) for key in ("original_fitness", "best_fitness")]
    cpu = time.process_time() - began
    entry |= {"changes": changes, "settings": settings(flags), "cpu_seconds": cpu}
    return entry | ({"steady": steady(flags, run.path)} if flags.objective == "speed" else {})


def steady(flags, path):
    """Return each finalist's best mean speed at a constant command at which it never falls."""
    run, checkpoint = open_run(path)
    speeds = []
    steps = 6 if flags.quick else STEADY_STEPS
    with closing(SearchRunner(run, NO_CODE, ALONE)) as runner:
        runner.load_state_dict(checkpoint)
        for genome, evaluator in runner.procedure.finalists:
            task = runner.procedure.cache.task_of(genome)
            commands = STEADY * evaluator.commands.top
            specs = [
                EpisodeSpec(task, Condition("cruise", command), (seed,))
                for command, seed in product(commands, range(STEADY_EPISODES))
            ]
            [played] = PairedEvalEnv([specs], task, steps, 1, run.config).play(evaluator.actor)
            shape = (len(STEADY), STEADY_EPISODES)
            speed = np.reshape([episode.mean_speed for episode in played], shape).mean(axis=1)
            fell = np.reshape([episode.fell for episode in played], shape).any(axis=1)
            speeds.append(float(np.where(fell, 0.0, speed).max()))
    return speeds


def grid(flags, seed):
    """A search over two parameters, and a full grid. A policy trained on the grid scores both."""
    config = {"search.design.vary": flags.vary, "search.design.alike": True, "search.scale": 2}
    config |= {"search.mass_budget": 2, "search.population": 12}
    run = evolve(flags, "two", seed, flags.steps, config)
    config = run.config
    [origin] = run.search.origins
    space = DesignSpace(Design(flags.robot, origin.config, config.search), "grid")
    cache = BodyCache(space, config, None, origin.dt, origin.load())
    axis = np.linspace(0, 1, 2 if flags.quick else GRID)
    genomes = [space.genome(np.array(point)) for point in product(axis, axis)]
    bodies = [partial(cache.task_of, genome) for genome in genomes]
    original = cache.task_of(space.original)
    cruise = run.comparison["cruise"]
    context = EvalContext(original, min(EPISODE_LENGTH, original.length), config, ALONE)
    networks = gnnpolicy.load_run("locomotion").networks()
    evaluator = PolicyEvaluator(networks, EvalCommands.initial(cruise, original.body.mass), context)
    evaluator.trainer.learners[0].start_warmup()
    for number in range(1 if flags.quick else GRID_ROUNDS):
        if number % 3 == 0:
            evaluator.commands = evaluator.commands.fitted_to(
                evaluator.score(bodies, 1, [10, number])[0]
            )
        evaluator.train(bodies, config.search.updates, [11, number])
    repeats = 1 if flags.quick else GRID_REPEATS
    objectives = [flags.objective]
    scores = signed_scores(evaluator.score(bodies, repeats, [12])[0], objectives)[:, 0]
    # The highest of many noisy scores is too high, so the three compared play again.
    found = run.genomes[int(run.best.file.stem)]["genome"]
    compared = {"grid": genomes[scores.argmax()], "search": found, "original": space.original}
    finalists = [partial(cache.task_of, genome) for genome in compared.values()]
    again = signed_scores(evaluator.score(finalists, 6 * repeats, [13])[0], objectives)[:, 0]
    return {
        "designs": compared,
        "scores": dict(zip(compared, np.abs(again).tolist(), strict=True)),
        "grid": np.abs(scores).reshape(len(axis), -1).tolist(),
        "steps": run.metrics[-1]["steps"],
    }


def scratch(flags, seed):
    """Train the joint graph from nothing to run, on the original and on the search's answer."""
    files = {"original": flags.robot, "new": evolve(flags, "shared", seed, flags.steps).best.source}
    entry = {}
    for name, file in files.items():
        # The new design's file has its own limits.
        config = {} if name == "new" else settings(flags)
        config |= {"body.timestep": TIMESTEP, "body.dt": 0.02}
        label = f"codesign-{subject(flags)}-{name}"
        run = record.train(flags, label, file, seed, flags.scratch_steps, config, task="run")
        for step, key in ((TIMESTEP, name), (TIMESTEP / 2, f"{name}, half the timestep")):
            eval_config = {"body.timestep": step, "threads": 1}
            [row] = gnnpolicy.evaluate(
                run,
                file,
                episodes=1 if flags.quick else EPISODES,
                agility=False,
                config=eval_config,
            )
            entry[key] = {"speed": row["speed"], "fell": row["fell"]}
    return entry | {"steps": run.metrics[-1]["steps"]}


STAGES = {
    "search": search,
    "random": partial(search, method="random"),
    "grid": grid,
    "scratch": scratch,
}


def outcome(entry):
    if "designs" in entry:
        return ", ".join(f"{name} {score:.3g}" for name, score in entry["scores"].items())
    if "verdict" not in entry:
        rows = {name: row for name, row in entry.items() if isinstance(row, dict)}
        return "; ".join(
            f"{name} {row['speed']:.2f} m/s, {row['fell']} falls" for name, row in rows.items()
        )
    [was], [now] = (entry[key]["scores"].values() for key in ("original", "challenger"))
    gain = "{mean:+.0%} ({low:+.0%} to {high:+.0%}), {half_timestep:+.0%} at half the timestep"
    return f"{was:.3g} to {now:.3g}: {gain.format(**entry['gain'])}; {entry['verdict']}"


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("robot", type=Path)
    parser.add_argument("--stages", nargs="+", choices=list(STAGES), default=["search"])
    parser.add_argument("--objective", choices=["speed", "energy", "payload"], default="speed")
    parser.add_argument("--torque", type=float, default=0, help="N m, in place of the file's")
    parser.add_argument("--speed", type=float, default=0, help="rad/s, in place of the file's")
    parser.add_argument("--steps", type=float, default=STEPS, help="of a search")
    parser.add_argument("--scratch-steps", type=float, default=STEPS, help="for each body")
    parser.add_argument("--vary", nargs=2, default=["*thigh.length", "*calf.length"], help="grid")
    flags = parser.parse_args(words)
    jobs = {
        f"{subject(flags)}, {flags.objective}, {stage}, seed {seed}": (stage, seed)
        for seed in flags.seeds
        for stage in flags.stages
    }
    for key in record.missing(flags, "codesign", jobs):
        stage, seed = jobs[key]
        record.save(flags, "codesign", {key: STAGES[stage](flags, seed)}, also="cmaes")
    results = record.load(flags, "codesign").items()
    record.print_table(["", "outcome"], [[key, outcome(entry)] for key, entry in results])


if __name__ == "__main__":
    main()
