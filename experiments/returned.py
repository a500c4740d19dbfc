"""Whether a design's file has, in plain MuJoCo and in PyBullet, what its table of changes says.

It needs `pip install pybullet`. Each simulator reads the file by itself. A length is measured to
the landmark that is at the table's `was` in the original: a joint, or the centre of a shape.
"""

import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import pybullet
import record

import gnnpolicy
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.robots.design.design import Design


class Link(NamedTuple):
    """A link as a simulator has read it. Points are in the world's frame, in m."""

    name: str
    parent: int
    """Its index, or -1 for the base."""
    origin: np.ndarray
    shape_centres: list
    moves: bool


def distances(links):
    """Return each link's distances to the landmarks beyond it, and the extents of the hips."""
    found = defaultdict(list)
    hips = []
    for link in links:
        ancestors = []
        parent = link.parent
        while parent >= 0:
            ancestors.append(links[parent])
            parent = links[parent].parent
        landmarks = [link.origin, *link.shape_centres]
        for start in (link, *ancestors):
            found[f"{start.name}.length"] += [
                np.linalg.norm(end - start.origin) for end in landmarks
            ]
        if link.moves and ancestors and not any(ancestor.moves for ancestor in ancestors):
            hips.append(link.origin)
    return found | dict.fromkeys(["hips_along", "hips_across"], np.ptp(hips, axis=0))


def in_mujoco(path):
    mujoco.MjModel.from_xml_path(str(path))
    spec = mujoco.MjSpec.from_file(str(path))
    spec.compiler.fusestatic = False  # which would melt links together, and lose their names
    model = spec.compile()
    data = mujoco.MjData(model)
    links = []
    found = {}
    mujoco.mj_kinematics(model, data)
    hinges = model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value
    meshes = model.geom_type == mujoco.mjtGeom.mjGEOM_MESH.value
    for body in map(model.body, range(1, model.nbody)):
        geoms = model.geom_bodyid == body.id
        origin = data.xpos[body.id]
        moves = body.id in model.jnt_bodyid[hinges]
        links.append(
            Link(body.name, body.parentid[0] - 1, origin, data.geom_xpos[geoms & ~meshes], moves)
        )
        found[f"{body.name}.mass"] = body.mass
        for geom in np.flatnonzero(geoms & meshes):
            mesh = model.mesh(model.geom_dataid[geom])
            points = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            points = data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T
            found[f"{body.name}.tip"] = np.linalg.norm(points - origin, axis=1).max()
    torques = model.jnt_actfrcrange[:, 1].copy()
    torques[model.actuator_trnid[:, 0]] = model.actuator_forcerange[:, 1]
    found |= {f"{model.joint(joint).name}.torque": [torque] for joint, torque in enumerate(torques)}
    return found | distances(links)


def in_pybullet(path):
    pybullet.resetSimulation()
    robot = pybullet.loadURDF(str(path), flags=pybullet.URDF_USE_INERTIA_FROM_FILE)
    base = pybullet.getBodyInfo(robot)[0].decode()
    links = [Link(base, -1, np.zeros(3), [], False)]
    found = {f"{base}.mass": [pybullet.getDynamicsInfo(robot, -1)[0]]}
    for index in range(pybullet.getNumJoints(robot)):
        # PyBullet returns plain tuples, in the order that its guide lists.
        info = pybullet.getJointInfo(robot, index)
        joint = info[1].decode()
        joint_type = info[2]
        max_torque, max_speed = info[10:12]
        link = info[12].decode()
        parent = info[16] + 1
        centre, orientation, _, _, origin, *_ = pybullet.getLinkState(robot, index)
        shape_centres = []
        for shape in pybullet.getCollisionShapeData(robot, index):
            local_position, local_orientation = shape[5:7]
            position, _ = pybullet.multiplyTransforms(
                centre, orientation, local_position, local_orientation
            )
            shape_centres.append(np.array(position))
        moves = joint_type != pybullet.JOINT_FIXED
        links.append(Link(link, parent, np.array(origin), shape_centres, moves))
        found[f"{link}.mass"] = [pybullet.getDynamicsInfo(robot, index)[0]]
        found[f"{joint}.torque"] = [max_torque]
        found[f"{joint}.speed"] = [max_speed]
    return found | distances(links)


def compare(changes, before, after, misses):
    """Add to `misses`, by unit, how far each of the table's figures is from the simulator's.

    What this simulator does not tell, such as a top speed in MuJoCo, is counted as `unread`.
    """
    table = {name: row for row in changes for name in row["name"].split(", ")}
    for name, row in table.items():
        owner, _, kind = name.rpartition(".")
        if kind == "motor" and f"{owner}.torque" not in table:
            name = f"{owner}.torque"
        name = kind if kind.startswith("hips") else name
        if kind in ("motor", "gear") and name not in before:  # its torque and speed are rows too
            continue
        if name == "mass":
            continue  # the sum of the others
        if name not in before:
            misses["unread"].append(0)
            continue
        landmark = np.abs(np.array(before[name]) - row["was"]).argmin()
        if row["unit"] != "m" or abs(before[name][landmark] - row["was"]) < 1e-5:
            misses[row["unit"]].append(abs(after[name][landmark] - row["now"]))
        elif (tip := f"{owner}.tip") in before:  # a foot that is the end of a mesh
            misses["mesh"].append(abs(after[tip] - before[tip] - row["now"] + row["was"]))
        else:
            misses["unread"].append(0)


def written(design, values, folder):
    """Write a design, and return the file that other programs should load."""
    path = design.write(values, folder / f"robot{design.suffix}")
    portable = path.with_suffix(f".portable{design.suffix}")
    return portable if portable.exists() else path


def measure(flags, file, seed):
    config = settings.apply(Config(), {"body.servo.motors": True})
    design = Design(file, config.body, config.search)
    rng = np.random.default_rng(seed)
    folder = flags.runs / "returned" / f"{file.stem}-{seed}"
    original = written(design, design.original, folder / "original")
    readers = {"mujoco": in_mujoco} | ({"pybullet": in_pybullet} if file.suffix == ".urdf" else {})
    before = {name: read(original) for name, read in readers.items()}
    misses = {name: defaultdict(list) for name in readers}
    seconds = []
    portable = False
    log_bounds = np.log([[parameter.low, parameter.high] for parameter in design.parameters]).T
    draws = 1 if flags.quick else flags.designs
    for draw in range(draws):
        values = design.within_budget(np.exp(rng.uniform(*log_bounds)))
        began = time.process_time()
        try:
            design.build(values)
        except gnnpolicy.Error:
            continue
        seconds.append(time.process_time() - began)
        path = written(design, values, folder / str(draw))
        portable |= ".portable" in path.name
        for name, read in readers.items():
            compare(design.changes(values), before[name], read(path), misses[name])
    return {
        "parameters": len(design.parameters),
        "drawn": draws,
        "sound": len(seconds),
        "build ms": 1000 * float(np.median(seconds)),
        "portable": portable,
        "unread": {name: len(by_unit.pop("unread", [])) for name, by_unit in misses.items()},
        "read": {name: sum(map(len, by_unit.values())) for name, by_unit in misses.items()},
        "misses": {
            name: {unit: float(max(found)) for unit, found in by_unit.items()}
            for name, by_unit in misses.items()
        },
    }


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="legged robots, as URDF or MJCF")
    parser.add_argument("--designs", type=int, default=10, help="drawn at random for each seed")
    flags = parser.parse_args(words)
    rows = []
    pybullet.connect(pybullet.DIRECT)
    for file in flags.files:
        keys = {f"{file.name}, seed {seed}": seed for seed in flags.seeds}
        for key in record.missing(flags, "returned", keys):
            record.save(flags, "returned", {key: measure(flags, file, keys[key])}, "pybullet")
        entries = [record.load(flags, "returned")[key] for key in keys]
        misses = [by_unit for entry in entries for by_unit in entry["misses"].values()]
        worst = [
            f"{max(by_unit[unit] for by_unit in misses if unit in by_unit):.0e}"
            if any(unit in by_unit for by_unit in misses)
            else ""
            for unit in ("m", "mesh", "kg", "N m", "rad/s")
        ]
        sound, drawn = (sum(entry[key] for entry in entries) for key in ("sound", "drawn"))
        milliseconds = round(np.median([entry["build ms"] for entry in entries]))
        loaded = ", ".join(entries[0]["misses"])
        if entries[0]["portable"]:
            loaded += " (portable)"
        rows.append([file.name, f"{sound} of {drawn}", milliseconds, loaded, *worst])
    header = ["File", "Sound", "ms", "Loads in", "m", "Mesh foot, m", "kg", "N m", "rad/s"]
    record.print_table(header, rows)


if __name__ == "__main__":
    main()
