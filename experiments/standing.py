"""Do legged robots stand? Hold a zero action on each, and watch its trunk and its contacts.

python experiments/standing.py ROBOTS_FOLDER [--generated 200] [--seed 0] [--backward]
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import mujoco
import numpy as np

import gnnpolicy
from gnnpolicy.robots.body import Body

SERVOS = {"body": {"servo": {"motors": True}}}
MOST_TILT = 10.0  # degrees
KINDS = (
    *(("robot", 5, offset) for offset in range(5)),
    ("awkward", 5, 0),  # these have canted hips
    ("awkward", 6, 1),
    ("wheeled", 1, 0),
    ("linked", 2, 0),
    ("linked", 2, 1),
)
"""The generated robots, taken in turn: a family, and the spacing and the first of its numbers."""


def hold(body: Body, seconds: float = 5.0) -> tuple[float, float]:
    """Return how long a body stays level with only its feet down, and its worst tilt until then."""
    model, data = body.model, mujoco.MjData(body.model)
    body.put_home(data)
    root = body.robot.root_body
    up = body.home.data.xmat[root, 6:]
    feet = {int(model.body_weldid[leg.foot]) for leg in body.legs}
    for index in range(1, model.nbody):  # toes belong to their foot
        if model.body_weldid[model.body_parentid[index]] in feet:
            feet.add(index)
    worst = 0.0
    while data.time < seconds:
        mujoco.mj_step(model, data)
        tilt = np.degrees(np.arccos(np.clip(data.xmat[root, 6:] @ up, -1, 1)))
        pairs = model.body_weldid[model.geom_bodyid[data.contact.geom]]
        on_floor = pairs[(pairs == 0).any(axis=1)]
        if tilt > MOST_TILT or not feet.issuperset(on_floor.max(axis=1)):
            return data.time, worst
        worst = max(worst, tilt)
    return seconds, worst


def survey(folder: Path) -> None:
    """Print a row for each robot in a folder that has legs, and then the names of the rest."""
    without = []
    for path in sorted(folder.rglob("*")):
        if path.suffix not in (".xml", ".urdf"):
            continue
        began = time.process_time()
        try:
            body = gnnpolicy.load_body(path, config=SERVOS)
        except gnnpolicy.Error:
            continue
        took = time.process_time() - began
        if not body.legs:
            without.append(path.stem)
        elif body.robot.root == "free":
            seconds, tilt = hold(body)
            joints = "/".join(map(str, sorted({len(leg.joints) for leg in body.legs})))
            print(
                f"{path.stem:20} {len(body.legs):3} legs of {joints} joints, {body.height:.3f} m "
                f"high, held {seconds:.1f} s within {tilt:.1f} degrees, loaded in {took:.2f} s"
            )
    print("Without legs:", ", ".join(without))


def generated(count: int, seed: int, backward: bool) -> None:
    """Print how many disguised robots are read rightly and stand, and how long loading takes."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from disguise import disguised

    passes, times = Counter(), []
    for index in range(count):
        turn, place = divmod(index, len(KINDS))
        family, spacing, offset = KINDS[place]
        number = (turn + seed * count) * spacing + offset
        robot = disguised(number, seed, family, backward, centred=turn % 2 == 1)
        began = time.process_time()
        body = gnnpolicy.load_body(robot.spec, config=SERVOS)
        times.append(time.process_time() - began)
        model, axes = body.model, body.home.axes
        legs = [
            ([model.joint(joint).name for joint in leg.chain], model.body(leg.foot).name)
            for leg in body.legs
        ]
        seconds = 1.0 if len(robot.legs) == 2 else 5.0
        balances = len(legs) == 2 and not body.legs[0].flat
        has_doubt = any("cannot be told" in note for note in body.notes)
        checks = {
            "legs": sorted(legs) == sorted(robot.legs),
            "up": axes.up == robot.up,
            "forward or backward": axes.forward[1] == robot.forward[1],
            "forward": axes.forward == robot.forward,
            "forward, or a note": axes.forward == robot.forward or has_doubt,
            "stands, or has only two points to stand on": balances
            or hold(body, seconds)[0] == seconds,
        }
        passes.update(name for name, passed in checks.items() if passed)
        passes["a note of doubt"] += has_doubt
        if failed := [name for name, passed in checks.items() if not passed]:
            print(f"{family}-{number} fails: {'; '.join(failed)}")
    print(f"Of {count}:", "; ".join(f"{name} {passed}" for name, passed in passes.items()))
    print(f"Loaded in {np.median(times):.2f} s (median), and at most {max(times):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", type=Path, help="a folder of robot files")
    parser.add_argument("--generated", type=int, default=200, help="how many disguised robots")
    parser.add_argument("--seed", type=int, default=0, help="of the robots and their disguises")
    parser.add_argument("--backward", action="store_true", help="make each face a negative axis")
    arguments = parser.parse_args()
    survey(arguments.robots)
    generated(arguments.generated, arguments.seed, arguments.backward)
