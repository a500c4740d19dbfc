"""What the experiment scripts share: their flags, their runs and their results files."""

import argparse
import json
import os
import platform
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import torch
from filelock import FileLock

import gnnpolicy

HERE = Path(__file__).parent
QUICK = {"learner.sims": 2, "learner.horizon": 8, "task.length": 5}


def parser(description, seeds=(0, 1, 2)):
    """Return a parser with the common flags."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--runs", type=Path, default=Path("runs/experiments"), help="scratch folder")
    flags.add_argument("--results", type=Path, default=HERE / "results")
    flags.add_argument("--seeds", type=int, nargs="+", default=list(seeds))
    flags.add_argument("--threads", type=int, default=1)
    flags.add_argument("--again", action="store_true", help="redo what the results already hold")
    flags.add_argument("--quick", action="store_true", help="a few steps, to check the script")
    return flags


def train(flags, name, body, seed, steps, config=None, **keywords):
    """Train with default settings, or continue or reuse the run if it is there already."""
    return gnnpolicy.train(
        body,
        steps=1 if flags.quick else steps,
        seed=seed,
        out=flags.runs / f"{name}-{seed}",
        resume=True,
        threads=flags.threads,
        config=(config or {}) | (QUICK if flags.quick else {}),
        **keywords,
    )


def score(flags, policy, body, episodes, **keywords):
    """Return the mean return of some episodes, on the script's threads."""
    config = {"threads": flags.threads} | ({"task.length": 5} if flags.quick else {})
    episodes = 1 if flags.quick else episodes
    rows = gnnpolicy.evaluate(
        policy, body, episodes=episodes, agility=False, config=config, **keywords
    )
    return rows[0]["return_mean"]


def missing(flags, name, keys):
    """Yield the keys that `results/<name>.json` lacks, so that a script resumes."""
    yield from (key for key in keys if flags.again or key not in load(flags, name))


def seconds(function, *arguments, **keywords):
    began = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - began


@contextmanager
def timing(parts):
    """Yield the seconds that each `(part, class, method)` takes, less those of parts inside it."""
    spent = Counter()

    def timed(part, function):
        def call(*arguments, **keywords):
            began = time.perf_counter()
            inner = spent.total()
            result = function(*arguments, **keywords)
            spent[part] += time.perf_counter() - began - (spent.total() - inner)
            return result

        return call

    with ExitStack() as stack:
        for part, owner, name in parts:
            stack.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        yield spent


def forward_and_backward(actor, critic, topology, observation):
    policy, value = actor(observation, topology)[0], critic(observation, topology)
    (policy.log_prob(torch.zeros_like(policy.mean)).mean() + value.square().mean()).backward()


def speed(body, seconds, quick, each=lambda: None, config=None, **keywords):
    """Return a fresh run's steps per second after its first update, and its start's seconds."""
    clock = [(time.perf_counter(), 0)]

    def note(_, metrics):
        each()
        clock.append((time.perf_counter(), metrics["steps"]))
        return len(clock) < 3 or clock[-1][0] - clock[1][0] < seconds

    with tempfile.TemporaryDirectory() as out:
        config = (config or {}) | (QUICK if quick else {})
        gnnpolicy.train(body, out=out, callback=note, config=config, **keywords)
    (called, _), (first, before), (last, after) = clock[0], clock[1], clock[-1]
    rate = (after - before) / (last - first)
    return rate, first - called - before / rate


def cost(run):
    """Return what a run's training took."""
    last = run.metrics[-1]
    return {"steps": last["steps"], "seconds": last["seconds"], "threads": run.config.threads}


def summary(row):
    """Return a row of `evaluate` without its names and its lists."""
    return {key: value for key, value in row.items() if isinstance(value, int | float)}


def load(flags, name):
    """Return the entries of `results/<name>.json`, if any."""
    file = flags.results / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def save(flags, name, entries, also=None):
    """Add entries to `results/<name>.json`, which other processes may add to too. Return it all."""
    file = flags.results / f"{name}.json"
    for folder in (flags.results, flags.runs):
        folder.mkdir(parents=True, exist_ok=True)
    git = ["git", "-C", str(HERE), "rev-parse", "--short", "HEAD"]
    made_with = {
        # A copy of the code outside git can say which commit it is.
        "commit": os.environ.get("GNNPOLICY_COMMIT")
        or subprocess.run(git, capture_output=True, text=True).stdout.strip(),
        "machine": platform.machine(),
        **{package: version(package) for package in ("mujoco", "torch", also) if package},
    }
    with FileLock(flags.runs / "results.lock"):
        results = load(flags, name) | {key: entry | made_with for key, entry in entries.items()}
        rounded = json.loads(json.dumps(results), parse_float=lambda x: float(f"{float(x):.5g}"))
        lines = [f" {json.dumps(key)}: {json.dumps(rounded[key])}" for key in sorted(rounded)]
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return results


def print_table(header, rows):
    """Print a Markdown table."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
