"""Seeded variations of any robot, named like `robot.xml@lengths-3`."""

import re
from dataclasses import replace

import mujoco
import numpy as np

from gnnpolicy.errors import Error, listed, suggest
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators import reshape
from gnnpolicy.robots.robot import label

KINDS = ("varied", "lengths", "masses", "limb", "motor")
LENGTHS, MASSES = (0.75, 1.3), (0.6, 1.6)
_CHANCE_OF_A_LOSS = 0.25


def parse(name: str) -> tuple[str, str, int] | None:
    """Return the robot, the kind and the seed that a name holds, if it is a variation's."""
    match = re.fullmatch(r"(.+)@([a-z]+)-(\d{1,9})", name.strip(), re.IGNORECASE)
    if match and match[2].lower() not in KINDS:
        raise Error(f"There is no variation '{match[2]}'. {suggest(match[2], KINDS)}")
    return (match[1], match[2].lower(), int(match[3])) if match else None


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
    rng, varied = np.random.default_rng([KINDS.index(kind), seed]), kind == "varied"
    limbs, notes = reshape.limbs(body), []
    changes = dict.fromkeys([*limbs, *[body.robot.root_body] * body.robot.mobile], reshape.Change())

    def draw(bounds: tuple[float, float]) -> float:
        return float(np.exp(rng.uniform(*np.log(bounds))))

    if varied or kind == "lengths":
        rigid = reshape.rigid_links(body)
        notes += rigid_notes(body, rigid)
        if len(rigid) == len(limbs) and not varied:
            raise Error(f"No limb can be resized. {' '.join(notes)} Vary its masses instead.")
        changes |= {link: reshape.Change(draw(LENGTHS)) for link in limbs if link not in rigid}
    if varied or kind == "masses":
        changes = {link: replace(one, density=draw(MASSES)) for link, one in changes.items()}

    motors = sorted({action.actuator for action in body.actions})
    options = {"limb": removable(body), "motor": motors if len(motors) > 1 else []}
    if kind in options and not options[kind]:
        raise Error(f"It has no {kind} to spare. Vary its masses instead.")
    loss = kind
    if varied:
        loss = str(
            rng.choice([*options, ""], p=[_CHANCE_OF_A_LOSS] * 2 + [1 - 2 * _CHANCE_OF_A_LOSS])
        )
    lost = [int(rng.choice(options[loss]))] if options.get(loss) else []
    for part in lost:
        name = label(body.model, "body" if loss == "limb" else "actuator", part)
        notes.append(f"The {loss} '{name}' is gone.")
    return reshape.reshaped(body, changes, lost * (loss == "limb"), lost * (loss == "motor")), notes
