"""Seeded variations of any robot, named like `robot.xml@lengths-3`."""

import re
from dataclasses import replace
from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.errors import Error, listed, suggest
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.robot import label

KINDS = ("varied", "lengths", "masses", "limb", "motor")
LENGTHS = (0.75, 1.3)
"""The range of factors on a link's length, as `MASSES` is on its density."""
MASSES = (0.6, 1.6)
_LOSS_CHANCES = {"limb": 0.25, "motor": 0.25, "nothing": 0.5}  # of the kind `varied`


class VariationName(NamedTuple):
    """The parts of a name `BASE@KIND-SEED`."""

    base: str
    kind: str
    seed: int


def parse(name: str) -> VariationName | None:
    """Return the parts of a name, if it is a variation's."""
    match = re.fullmatch(r"(.+)@([a-z]+)-(\d{1,9})", name.strip(), re.IGNORECASE)
    if not match:
        return None
    base, kind, seed = match.groups()
    if kind.lower() not in KINDS:
        raise Error(f"There is no variation '{kind}'. {suggest(kind, KINDS)}")
    return VariationName(base, kind.lower(), int(seed))


def removable(body: Body) -> list[int]:
    """Return the limbs that take at most half of the actions with them."""
    driven = [body.nodes[action.node].body for action in body.actions]
    return [
        link
        for link in reshape.limbs(body)
        if 2 * np.isin(driven, reshape.beneath(body, link)).sum() <= len(driven)
    ]


def rigid_notes(body: Body, rigid: dict[int, str]) -> list[str]:
    """Return a note for each reason why links keep their size."""
    return [
        f"Links with {reason} keep their size: "
        f"{listed([label(body.model, 'body', link) for link in rigid if rigid[link] == reason])}."
        for reason in sorted(set(rigid.values()))
    ]


def vary(body: Body, kind: str, seed: int) -> tuple[mujoco.MjSpec, list[str]]:
    """Return a variation, and notes on it."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    notes: list[str] = []
    changes = _draw_changes(body, kind, rng, notes)
    removed_links, dead_motors = _draw_loss(body, kind, rng, notes)
    return reshape.reshaped(body, changes, removed_links, dead_motors), notes


def _draw_changes(
    body: Body, kind: str, rng: np.random.Generator, notes: list[str]
) -> dict[int, reshape.Change]:
    """Return each link's factors on its length and its density."""
    limbs = reshape.limbs(body)
    links = [*limbs, body.robot.root_body] if body.robot.mobile else limbs
    changes = dict.fromkeys(links, reshape.Change())

    def log_uniform(bounds: tuple[float, float]) -> float:
        return float(np.exp(rng.uniform(*np.log(bounds))))

    if kind in ("varied", "lengths"):
        rigid = reshape.rigid_links(body)
        notes += rigid_notes(body, rigid)
        if len(rigid) == len(limbs) and kind == "lengths":
            raise Error(f"No limb can be resized. {' '.join(notes)} Vary its masses instead.")
        for link in limbs:
            if link not in rigid:
                changes[link] = reshape.Change(length=log_uniform(LENGTHS))
    if kind in ("varied", "masses"):
        for link in links:
            changes[link] = replace(changes[link], density=log_uniform(MASSES))
    return changes


def _draw_loss(
    body: Body, kind: str, rng: np.random.Generator, notes: list[str]
) -> tuple[list[int], list[int]]:
    """Return the links and the actuators that a variation loses: at most one in all."""
    motors = sorted({action.actuator for action in body.actions})
    candidates = {"limb": removable(body), "motor": motors if len(motors) > 1 else []}
    if kind in candidates and not candidates[kind]:
        raise Error(f"It has no {kind} to spare. Vary its masses instead.")
    loss = kind
    if kind == "varied":
        loss = str(rng.choice(list(_LOSS_CHANCES), p=list(_LOSS_CHANCES.values())))
    if not candidates.get(loss):
        return [], []
    part = int(rng.choice(candidates[loss]))
    name = label(body.model, "body" if loss == "limb" else "actuator", part)
    notes.append(f"The {loss} '{name}' is gone.")
    return ([part], []) if loss == "limb" else ([], [part])
