"""From the jobs' scores to the figures of `compare --json`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from gnnpolicy.comparison.jobs import Job
from gnnpolicy.comparison.planning import Plan
from gnnpolicy.comparison.statistics import (
    interquartile_mean,
    interval_over_seeds,
    stratified_interval,
)
from gnnpolicy.comparison.study import NOTHING, Study
from gnnpolicy.errors import listed
from gnnpolicy.rl.episode_stats import distinct
from gnnpolicy.robots.modular_rl import member
from gnnpolicy.runs.run import MANIFEST, reading

Entry = dict[str, Any]
_UNEQUAL_STEPS = 1.05


def summarise(study: Study, jobs: Mapping[str, Sequence[tuple[Job, Job]]]) -> Entry:
    """Return the `variants`, the scores of `doing_nothing`, and `notes` on how to read them."""
    variants, idle = [], dict[Path, tuple[list[Job], list[str]]]()
    for name, pairs in jobs.items():
        variants.append(_entry(name, study, [own for own, _ in pairs]))
        idle.setdefault(pairs[0][1].folder, ([job for _, job in pairs], []))[1].append(name)
    nothing = [
        _entry(NOTHING if len(idle) == 1 else f"{NOTHING} ({listed(names, 2)})", study, some)
        for some, names in idle.values()
    ]
    plans = [pairs[0][0].plan for pairs in jobs.values()]
    notes = _on_seeds(study, variants) + _on_fairness(study, plans, variants)
    notes += _on_versions(variants)
    return {"variants": variants, "doing_nothing": nothing, "notes": notes}


def _entry(name: str, study: Study, jobs: Sequence[Job]) -> Entry:
    done = {job.seed: result for job in jobs if (result := job.result())}
    rows, first_held_out = [result["rows"] for result in done.values()], len(study.bodies)
    entry: Entry = {"name": name, "seeds": list(done)}
    entry["trained"] = _aggregate([row[:first_held_out] for row in rows])
    entry["held_out"] = _aggregate([row[first_held_out:] for row in rows])
    if not jobs[0].idle:
        entry["runs"] = [result["run"] for result in done.values()]
        for key, kind in (("parameters", int), ("steps", int), ("seconds", float)):
            entry[key] = kind(median(result[key] for result in done.values())) if done else None
    labels = body_names([*study.bodies, *study.held_out])
    entry["bodies"] = [
        {
            "body": labels[place],
            "held_out": place >= first_held_out,
            "return_mean": fmean(row["return_mean"] for row in seeds),
            "returns": [row["return_mean"] for row in seeds],
            "fell": [row["fell"] for row in seeds],
            "diverged": [row["diverged"] for row in seeds],
            "episodes": study.episodes,
        }
        for place, seeds in enumerate(zip(*rows, strict=True))
    ]
    return entry


def body_names(bodies: Sequence[str]) -> list[str]:
    """Return the names without their folders, but for one folder where two would be alike."""
    names = [found[0].stem if (found := member(x)) else Path(x).name for x in bodies]
    return distinct(
        [
            name if names.count(name) == 1 else "/".join(Path(body).parts[-2:])
            for name, body in zip(names, bodies, strict=True)
        ]
    )


def _aggregate(rows: Sequence[Sequence[Entry]]) -> Entry | None:
    """Return the figures of `[seeds, bodies]` rows of `evaluate`."""
    scores = np.array([[row["return_mean"] for row in seed] for seed in rows])
    if not scores.size:
        return None
    low, high = stratified_interval(scores) if len(scores) > 1 else (None, None)
    over_seeds = interval_over_seeds(scores) if len(scores) > 1 else (None, None)
    return {
        "iqm": float(interquartile_mean(scores)),
        "low": low,
        "high": high,
        "low_over_seeds": over_seeds[0],
        "high_over_seeds": over_seeds[1],
        "mean": float(scores.mean()),
        "by_seed": interquartile_mean(scores[:, None]).tolist(),
        "fell": sum(row["fell"] for seed in rows for row in seed),
        "episodes": sum(len(row["returns"]) for seed in rows for row in seed),
    }


def _on_seeds(study: Study, variants: Sequence[Entry]) -> list[str]:
    seeds, notes = len(study.seeds), []
    if seeds == 1:
        notes.append("One seed gives no interval, and another seed may change the order.")
    for entry in variants:
        if (done := len(entry["seeds"])) < seeds:
            lost = f"{seeds - done} of {seeds} seeds failed"
            notes.append(f"{entry['name']}: {lost}, and the figures leave them out.")
        if diverged := sum(sum(body["diverged"]) for body in entry["bodies"]):
            notes.append(f"{entry['name']}: {diverged} episodes diverged, and count as falls.")
    return notes


def _on_versions(variants: Sequence[Entry]) -> list[str]:
    """Say so if the runs were trained under different versions of a package."""
    versions: dict[str, set[str]] = {}
    for file in (Path(run, MANIFEST) for entry in variants for run in entry["runs"]):
        with reading(file):
            for package, version in dict(json.loads(file.read_bytes())["packages"]).items():
                versions.setdefault(package, set()).add(str(version))
    return [
        f"The runs were trained with different versions of {package} ({listed(sorted(used))}). "
        "To train them all with one, use a new --out."
        for package, used in versions.items()
        if len(used) > 1
    ]


def _on_fairness(study: Study, plans: Sequence[Plan], variants: Sequence[Entry]) -> list[str]:
    notes, first, split = [], plans[0], len(study.bodies)
    for place, plan in enumerate(plans):
        name, trained, held_out = plan.variant.name, *np.split(plan.trained_on, [split])
        if held_out.any():
            notes.append(f"{name} trains on {held_out.sum()} of {held_out.size} held-out bodies.")
        if not trained.all():
            notes.append(f"{name} trains on only {trained.sum()} of {split} trained bodies.")
        keys = sorted(plan.scoring.keys() | first.scoring.keys())
        if other := [key for key in keys if plan.scoring.get(key) != first.scoring.get(key)]:
            notes.append(
                f"{name} is scored with other settings than {first.variant.name} "
                f"({listed(other)}), so their returns may not be comparable."
            )
        for earlier in plans[:place]:
            if earlier.training == plan.training:
                notes.append(f"{name} is the same as {earlier.variant.name}, and shares its runs.")
                break
    steps = [entry["steps"] for entry in variants if entry["steps"]]
    if steps and max(steps) > _UNEQUAL_STEPS * min(steps):
        notes.append(
            f"Rounded up to whole rollouts, the steps differ: {min(steps):,} to {max(steps):,}."
        )
    return notes
