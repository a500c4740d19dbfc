"""Do legged robots stand? Hold a zero action on each, and watch its trunk and its contacts.

python experiments/standing.py ROBOTS_FOLDER
"""

import argparse
import time
from pathlib import Path

import mujoco
import numpy as np

import gnnpolicy
from gnnpolicy.robots.body import Body

SERVOS = {"body": {"servo": {"motors": True}}}
MOST_TILT = 10.0  # degrees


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", type=Path, help="a folder of robot files")
    survey(parser.parse_args().robots)
