"""From the jobs' scores to the figures of `compare --json`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from gnnpolicy.comparison.agility import over_robots
from gnnpolicy.comparison.jobs import Job, JobPair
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
_UNEQUAL_STEPS = 1.05  # the ratio of two variants' steps above which a note says so


def summarise(study: Study, jobs: Mapping[str, Sequence[JobPair]]) -> Entry:
    """Return the `variants`, the scores of `doing_nothing`, and `notes` on how to read them."""
    variants = [
        _entry(name, study, [pair.training for pair in pairs]) for name, pairs in jobs.items()
    ]
    plans = [pairs[0].training.plan for pairs in jobs.values()]
    notes = [
        *_notes_on_seeds(study, variants),
        *_notes_on_fairness(study, plans),
        *_notes_on_steps(variants),
        *_notes_on_versions(variants),
    ]
    return {"variants": variants, "doing_nothing": _idle_entries(study, jobs), "notes": notes}


def _idle_entries(study: Study, jobs: Mapping[str, Sequence[JobPair]]) -> list[Entry]:
    """Return an entry of doing nothing for each set of variants that are scored alike."""
    names_by_folder: dict[Path, list[str]] = {}
    for name, pairs in jobs.items():
        names_by_folder.setdefault(pairs[0].idle.folder, []).append(name)
    entries = []
    for names in names_by_folder.values():
        label = NOTHING if len(names_by_folder) == 1 else f"{NOTHING} ({listed(names, 2)})"
        entries.append(_entry(label, study, [pair.idle for pair in jobs[names[0]]]))
    return entries


def _entry(name: str, study: Study, jobs: Sequence[Job]) -> Entry:
    """Return the figures of one variant, or of doing nothing, over the seeds that have a result."""
    results = {job.seed: result for job in jobs if (result := job.result())}
    rows_by_seed = [result["rows"] for result in results.values()]
    first_held_out = len(study.bodies)
    entry: Entry = {"name": name, "seeds": list(results)}
    entry["trained"] = _aggregate([seed_rows[:first_held_out] for seed_rows in rows_by_seed])
    entry["held_out"] = _aggregate([seed_rows[first_held_out:] for seed_rows in rows_by_seed])
    if study.agility:
        entry["agility"] = {}
        for split, bodies in study.splits.items():
            places = [first_held_out + study.held_out.index(body) for body in bodies]
            split_rows = [[seed_rows[place] for place in places] for seed_rows in rows_by_seed]
            entry["agility"][split] = over_robots(split_rows)
    if not jobs[0].idle:
        entry["runs"] = [result["run"] for result in results.values()]
        for key, kind in (("parameters", int), ("steps", int), ("seconds", float)):
            entry[key] = (
                kind(median(result[key] for result in results.values())) if results else None
            )
    labels = body_names([*study.bodies, *study.held_out])
    entry["bodies"] = [
        {
            "body": labels[index],
            "held_out": index >= first_held_out,
            "return_mean": fmean(row["return_mean"] for row in body_rows),
            "returns": [row["return_mean"] for row in body_rows],
            "fell": [row["fell"] for row in body_rows],
            "diverged": [row["diverged"] for row in body_rows],
            "episodes": study.episodes,
            **_success_rate(body_rows),
            **({"agility": trials} if (trials := _trials(body_rows)) else {}),
        }
        for index, body_rows in enumerate(zip(*rows_by_seed, strict=True))
    ]
    return entry


def body_names(bodies: Sequence[str]) -> list[str]:
    """Return the names without their folders, but for one folder where two would be alike."""
    names = []
    for body in bodies:
        if benchmark_member := member(body):
            file = benchmark_member[0]
            names.append(file.stem)
        else:
            names.append(Path(body).name)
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
    low_over_seeds, high_over_seeds = (
        interval_over_seeds(scores) if len(scores) > 1 else (None, None)
    )
    return {
        "iqm": float(interquartile_mean(scores)),
        "low": low,
        "high": high,
        "low_over_seeds": low_over_seeds,
        "high_over_seeds": high_over_seeds,
        "mean": float(scores.mean()),
        "by_seed": interquartile_mean(scores[:, None]).tolist(),
        "fell": sum(row["fell"] for seed in rows for row in seed),
        "episodes": sum(len(row["returns"]) for seed in rows for row in seed),
        **_success_rate([row for seed in rows for row in seed]),
    }


def _success_rate(rows: Sequence[Entry]) -> Entry:
    """Return it, if the task of all these rows has one."""
    if all("success_rate" in row for row in rows):
        return {"success_rate": fmean(row["success_rate"] for row in rows)}
    return {}


def _trials(rows: Sequence[Entry]) -> list[Entry]:
    return [row["agility"] for row in rows if "agility" in row]


def _notes_on_seeds(study: Study, variants: Sequence[Entry]) -> list[str]:
    seeds = len(study.seeds)
    notes = []
    if seeds == 1:
        notes.append("One seed gives no interval, and another seed may change the order.")
    for entry in variants:
        if (done := len(entry["seeds"])) < seeds:
            lost = f"{seeds - done} of {seeds} seeds failed"
            notes.append(f"{entry['name']}: {lost}, and the figures leave them out.")
        if diverged := sum(sum(body["diverged"]) for body in entry["bodies"]):
            notes.append(f"{entry['name']}: {diverged} episodes diverged, and count as falls.")
    return notes


def _notes_on_versions(variants: Sequence[Entry]) -> list[str]:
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


def _notes_on_fairness(study: Study, plans: Sequence[Plan]) -> list[str]:
    """Say where variants train on other bodies, are scored differently, or are the same."""
    notes = []
    first = plans[0]
    for index, plan in enumerate(plans):
        name = plan.variant.name
        trained, held_out = np.split(np.array(plan.trained_on), [len(study.bodies)])
        if held_out.any():
            notes.append(f"{name} trains on {held_out.sum()} of {held_out.size} held-out bodies.")
        if not trained.all():
            notes.append(f"{name} trains on only {trained.sum()} of {trained.size} trained bodies.")
        keys = sorted(plan.scoring.keys() | first.scoring.keys())
        if differing := [key for key in keys if plan.scoring.get(key) != first.scoring.get(key)]:
            notes.append(
                f"{name} is scored with other settings than {first.variant.name} "
                f"({listed(differing)}), so their returns may not be comparable."
            )
        for earlier in plans[:index]:
            if earlier.training == plan.training:
                notes.append(f"{name} is the same as {earlier.variant.name}, and shares its runs.")
                break
    return notes


def _notes_on_steps(variants: Sequence[Entry]) -> list[str]:
    steps = [entry["steps"] for entry in variants if entry["steps"]]
    if not steps or max(steps) <= _UNEQUAL_STEPS * min(steps):
        return []
    return [f"Rounded up to whole rollouts, the steps differ: {min(steps):,} to {max(steps):,}."]
