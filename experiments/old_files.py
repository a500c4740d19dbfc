"""Whether old MJCF files load, and move as their twins that MuJoCo 2.3.3 converted do.

The twins are in FOLDER/converted, under the same file names.
"""

import re
from pathlib import Path

import mujoco
import numpy as np
import record

import gnnpolicy

OLD = re.compile(rb'coordinate="global"|<option[^>]* collision=')
ARRAYS = re.compile("(body|jnt|dof|geom|site|cam|light|actuator|pair)_")
# The order of principal axes is arbitrary, so `cinert` stands in. The flags test exact equality.
ARBITRARY = re.compile(".*(sameframe|simple|bvh|iquat|body_inertia|adr$)")
SIZES = {2: 1, 3: 2, 5: 2}  # of a sphere, a capsule and a cylinder
EARLY, STEPS = 25, 125  # actions, each held for 4 physics steps
MEASURES = ("model", "early", "whole", "rounding")


def arrays(model):
    names = [name for name in dir(model) if ARRAYS.match(name) and not ARBITRARY.match(name)]
    found = {name: np.asarray(getattr(model, name), float) for name in names}
    for name in [name for name in names if name.endswith("_quat")]:  # q and -q are one turn
        found[name] = np.einsum("ni,nj->nij", found[name], found[name])
    for kind in ("geom", "site"):  # a twin does not keep the sizes that a shape has no use for
        used = np.array([SIZES.get(x, 3) for x in getattr(model, f"{kind}_type").tolist()])
        found[f"{kind}_size"] = found[f"{kind}_size"] * (np.arange(3) < used[:, None])
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return found | {"cinert": data.cinert}


def rollout(model, seed):
    data, rng = mujoco.MjData(model), np.random.default_rng(seed)
    data.qvel[:] = rng.uniform(-0.5, 0.5, model.nv)
    path = []
    for _ in range(STEPS):
        data.ctrl[:] = rng.uniform(-1, 1, model.nu)
        mujoco.mj_step(model, data, 4)
        path.append(data.qpos.copy())
    return np.array(path)


def differences(body, twin, seeds):
    """Return the largest difference in the model, relative above 1, and those in `qpos`.

    Contacts amplify a twin's rounding to 6 digits. `rounding` is what that does to our own model.
    """
    models = body.model, twin, mujoco.MjModel.from_xml_string(body.source.to_xml())
    ours, twins, rounded = (np.array([rollout(model, x) for x in seeds]) for model in models)
    mine, theirs = arrays(body.model), arrays(twin)
    gaps = (np.abs(mine[name] - x) / np.maximum(1, np.abs(x)) for name, x in theirs.items())
    return {
        "model": max(float(gap.max(initial=0)) for gap in gaps),
        "early": float(np.abs(ours - twins)[:, :EARLY].max()),
        "whole": float(np.abs(ours - twins).max()),
        "rounding": float(np.abs(ours - rounded).max()),
    }


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("folder", type=Path)
    flags = parser.parse_args(words)
    twins = {file.name: file for file in (flags.folder / "converted").rglob("*.xml")}
    entries = {}
    for file in sorted(set(flags.folder.rglob("*.xml")) - set(twins.values())):
        if OLD.search(file.read_bytes()):
            try:
                body, entry = gnnpolicy.load_body(file), {"outcome": "loaded"}
            except gnnpolicy.Error as error:
                body, entry = None, {"outcome": str(error).replace(str(file), file.name)}
            if body and file.name in twins:
                twin = mujoco.MjModel.from_xml_path(str(twins[file.name]))
                entry |= differences(body, twin, flags.seeds)
            entries[file.relative_to(flags.folder).as_posix()] = entry
    record.save(flags, "old_files", entries)
    rows = [
        [name, e["outcome"], *(f"{e[key]:.1e}" if key in e else "" for key in MEASURES)]
        for name, e in entries.items()
    ]
    record.print_table(["file", "outcome", *MEASURES], rows)


if __name__ == "__main__":
    main()
