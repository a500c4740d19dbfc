"""The steps that turn a run of an older format into one of the present format.

Each step must leave alone what it has already converted. A resumed run's files are replaced one
at a time, with `run.json` last, so the steps may be given a mixture of old and new files.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.robots.generators.named import is_named
from gnnpolicy.runs.conversion.limb_slots import add_limb_slots
from gnnpolicy.runs.conversion.old_bodies import FIRST_BODY_FORMAT, SECOND_BODY_FORMAT
from gnnpolicy.runs.conversion.old_values import OLD_VALUES

Tree = dict[str, Any]
"""Nested JSON values, with tensors among them in a checkpoint."""


@dataclass
class Contents:
    """What a run's three main files hold, before any of it is checked."""

    manifest: Tree
    settings: dict[str, Any]
    """With dotted keys."""
    checkpoint: Tree

    def body_entries(self) -> Iterator[Tree]:
        """Yield the record of each body, a search's best ones included."""
        yield from self.manifest["bodies"]
        if best := self.checkpoint.get("best"):
            yield from best["bodies"]

    def species(self) -> list[Tree]:
        """Return the controllers of a search in which each body has its own."""
        controllers = self.checkpoint.get("controllers", {})
        return [controller for key, controller in controllers.items() if key.isdigit()]

    def model_specs(self) -> Iterator[Tree]:
        """Yield each stored `ModelSpec`."""
        yield self.manifest["layout"]
        if best := self.checkpoint.get("best"):
            yield best["layout"]
        for controller in self.species():
            yield controller["layout"]


def with_old_values(stored: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a run's settings under `prefix`, with any that it lacks at their old behaviour."""
    added = {key: value for key, value in OLD_VALUES.items() if key.startswith(prefix)}
    complete = added | stored
    for key in settings.SETTINGS:
        if key.startswith(prefix) and key not in complete:
            raise ValueError(f"it lacks {key}")
    return complete


def _read_new_files_as_today(run: Contents) -> None:
    """The first release had no `body.home`. Its stored bodies keep their pose; others need not."""
    if any("home" not in entry["settings"] for entry in run.manifest["bodies"]):
        run.settings["body.home"] = "auto"


def _complete_body_entries(run: Contents) -> None:
    for entry in run.body_entries():
        # The first release had no setting for the timestep, and did not number its bodies' format.
        has_timestep = "timestep" in entry["settings"]
        entry.setdefault("format", SECOND_BODY_FORMAT if has_timestep else FIRST_BODY_FORMAT)
        entry.setdefault("sha256", "")
        entry.setdefault("source_sha256", "")
        entry.setdefault("keeps_pose", is_named(entry["name"].split("@")[0]))


def _complete_manifest(run: Contents) -> None:
    run.manifest.setdefault("terrain", None)
    run.manifest["layout"].setdefault("features", [])


def _give_old_layers_only_edge_types(run: Contents) -> None:
    """The first release, which stored no probe, passed a user's layer no other optional input."""
    for model_spec in run.model_specs():
        if model_spec["layer"] and model_spec.get("probe") is None:
            model_spec["layer_arguments"] = ["edge_type"]


def _complete_checkpoint(run: Contents) -> None:
    run.checkpoint.setdefault("inputs", run.manifest["inputs"])
    run.checkpoint.setdefault("best_checkpoint", None)
    run.checkpoint.setdefault("answer", None)


def _complete_search(run: Contents) -> None:
    if not run.manifest["search"]:
        return
    run.checkpoint.setdefault("best_digests", {})
    run.checkpoint.setdefault("best_half_step", False)
    if "finalists" in run.checkpoint:
        run.checkpoint.setdefault("length", None)
    if run.checkpoint["answer"]:
        run.checkpoint["answer"].setdefault("shortfall", None)
    if "contest" in run.checkpoint and run.checkpoint["contest"]["answer"]:
        run.checkpoint["contest"]["answer"].setdefault("shortfall", None)
    for controller in run.species():
        controller.setdefault("learner", None)


def _judge_designs_anew(run: Contents) -> None:
    """An answer stays, without details. A final under way begins again, as it measured no heat."""
    checkpoint = run.checkpoint
    if checkpoint["answer"]:
        checkpoint["answer"] |= {"details": {}, "pictures": []}
    if "contest" not in checkpoint:
        return
    contest = checkpoint["contest"]
    checkpoint["original_styles"] = {}
    contest["explanation"] = {}
    contest["answer"] = contest["answer"] and contest["answer"] | {"details": {}, "pictures": []}
    if not checkpoint["answer"]:
        checkpoint |= {"finalists": {}, "challenger": None, "round": 0}
        contest |= {"heat": [], "rounds": [], "challenger": 0}


def _rename_the_pattern_policy(run: Contents) -> None:
    """`limbs` meant the hand-tuned pattern, whose kind also chose the reward of `walk`."""
    if run.settings["network.kind"] == "limbs" and "task.recipe" not in run.settings:
        run.settings["network.kind"] = "pattern"
        run.settings["task.recipe"] = "stride"


def _drop_no_features_off_the_joint_graph(run: Contents) -> None:
    if run.settings["network.kind"] == "pattern" or run.manifest["layout"]["environment"]:
        run.settings["network.drop_features"] = ()


def _give_limbs_wheels_and_steering(run: Contents) -> None:
    if run.settings["network.kind"] == "limbs":
        add_limb_slots(run.checkpoint)


def _start_fresh_episodes(run: Contents) -> None:
    """Drop each rank's simulations, generators and score sums, whose layout has changed."""
    if "ranks" in run.checkpoint:
        run.checkpoint["ranks"] = {}


STEPS: tuple[Callable[[Contents], None], ...] = (
    _read_new_files_as_today,
    _complete_body_entries,
    _complete_manifest,
    _give_old_layers_only_edge_types,
    _complete_checkpoint,
    _complete_search,
    _judge_designs_anew,
    _rename_the_pattern_policy,
    _drop_no_features_off_the_joint_graph,
    _give_limbs_wheels_and_steering,
    _start_fresh_episodes,
)
