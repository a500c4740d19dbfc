"""Train briefly on every robot file under some folders. Each must train or be refused clearly."""

import math
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import mujoco
import numpy as np
import record

import gnnpolicy
from gnnpolicy.robots.io.files import ROBOT_SUFFIXES

# Few simulations, so that each lives for 64 steps; one epoch, since learning is not the point.
SETTINGS = {"learner.sims": 16, "learner.horizon": 64, "learner.epochs": 1}


def mujocos_own(file):
    try:
        with warnings.catch_warnings(action="ignore"):
            return mujoco.MjModel.from_xml_path(str(file))
    except ValueError:
        return None


def attempt(file, flags):
    """Return how training on one file went."""
    own = mujocos_own(file)
    must_train = own is not None and (own.nu > 0 or file.suffix == ".urdf")
    with tempfile.TemporaryDirectory() as folder:
        try:
            config = record.QUICK if flags.quick else SETTINGS
            steps = 1 if flags.quick else 3000
            run = gnnpolicy.train(
                file, steps=steps, out=folder, threads=flags.threads, config=config
            )
            model = run.policy.bind().model
        except gnnpolicy.Error as error:
            message = str(error).replace(str(file.parent), ".")
            return {"outcome": "wrongly refused" if must_train else "refused", "message": message}
        except Exception:
            return {"outcome": "crashed", "message": traceback.format_exc(limit=0)}
    finite = all(math.isfinite(value) for row in run.metrics for value in row.values())
    # An MJCF must come through loading and storing as the robot that MuJoCo itself makes of it.
    fields = ("body_mass", "body_pos", "jnt_range", "actuator_gear") if own and own.nu else ()
    same = all(
        np.allclose(getattr(model, f), getattr(own, f), rtol=1e-4, atol=1e-6) for f in fields
    )
    return {
        "outcome": "not finite" if not finite else "trained" if same else "wrong robot",
        "task": run.policy.bodies[0].task,
        "diverged": sum(row["diverged"] for row in run.metrics),
    }


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    flags = parser.parse_args(words)
    gnnpolicy.load_body("snake-2")  # which keeps MuJoCo from writing a log file
    entries = {}
    for folder in flags.folders:
        for file in sorted(f for f in folder.rglob("*") if f.suffix.lower() in ROBOT_SUFFIXES):
            name = (Path(folder.name) / file.relative_to(folder)).as_posix()
            entries[name] = attempt(file, flags)
            record.save(flags, "sweep", {name: entries[name]})
            print(name, *entries[name].values(), file=sys.stderr)
    outcomes = Counter(entry["outcome"] for entry in entries.values())
    record.print_table(["outcome", "files"], outcomes.most_common())
    return int(bool(outcomes.keys() - {"trained", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
