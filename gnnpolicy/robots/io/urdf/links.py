"""Give a URDF's links the masses, inertias and collision shapes that a simulation needs."""

from collections import defaultdict

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.errors import listed

_TOKEN_RADIUS = 0.02


def repair_links(spec: mujoco.MjSpec, notes: list[str]) -> list[str]:
    """Repair `spec` in place. Return the links on no joint whose mass had to be guessed."""
    _ensure_collision_shapes(spec, notes)
    links = spec.bodies[1:]
    impossible = [link.name for link in links if link.mass > 0 and _repair_inertia(link)]
    if impossible:
        notes.append(f"Inertias that no solid has are made possible: {listed(impossible)}.")

    welded: dict[str, list[mujoco.MjsBody]] = defaultdict(list)
    head = {spec.worldbody.name: ""}
    for link in links:  # parents come first
        on_world = link.parent.name == spec.worldbody.name
        head[link.name] = link.name if link.joints or on_world else head[link.parent.name]
        welded[head[link.name]].append(link)
    token = max(1e-3 * sum(max(link.mass, 0) for link in links), 1e-3)
    guessed: list[str] = []
    bases: list[str] = []
    for name, group in welded.items():
        has_mass = any(link.mass > 0 for link in group)
        for link in group:
            if link.mass <= 0:
                # In URDF a link without mass has none, whereas MuJoCo would weigh its shapes.
                _set_inertial(link, 0.0, np.zeros(3))
        if not has_mass:
            (guessed if group[0].joints else bases).append(name)
            solid = [link for link in group if any(geom.contype for geom in link.geoms)]
            for link in solid:
                link.explicitinertial, link.ipos = False, [np.nan, 0, 0]
            if not solid:
                _set_inertial(group[0], token, np.full(3, 0.4 * token * _TOKEN_RADIUS**2))
    if guessed:
        notes.append(
            f"Moving links without mass get that of their shapes in water, or else {token:.2g} kg: "
            f"{listed(guessed)}."
        )
    return bases


def _set_inertial(link: mujoco.MjsBody, mass: float, moments: np.ndarray) -> None:
    link.explicitinertial, link.mass, link.inertia = True, mass, moments
    link.fullinertia = [np.nan, 0, 0, 0, 0, 0]
    link.ipos = np.nan_to_num(link.ipos)


def _repair_inertia(link: mujoco.MjsBody) -> bool:
    """Change an impossible inertia as little as will do. Return whether it was impossible."""
    xx, yy, zz, xy, xz, yz = link.fullinertia
    if np.isnan(xx):
        xx, yy, zz, xy, xz, yz = np.append(link.inertia, [0, 0, 0])
    moments, axes = np.linalg.eigh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    # The margin covers the rounding of a stored body: a flat plate is right on the limit.
    shortfall = moments[2] * (1 + 1e-4) - moments[0] - moments[1]
    if moments[0] > 1e-14 and shortfall <= 0:
        return False
    impossible = bool(moments[0] <= 1e-14 or shortfall > 1e-3 * moments[2])
    if moments[2] <= 1e-14:
        reach = [np.max(geom.size) for geom in link.geoms if geom.type != mjtGeom.mjGEOM_MESH]
        radius = max([_TOKEN_RADIUS, 0.5 * np.linalg.norm(link.ipos), *reach])
        moments = np.full(3, 0.4 * link.mass * radius**2)
    else:
        moments = np.maximum(moments, 0.01 * moments[2] * (moments[0] <= 1e-14))
        moments[:2] += max(0.0, moments[2] * (1 + 1e-4) - moments[0] - moments[1]) / 2
    tensor = axes @ np.diag(moments) @ axes.T
    link.inertia, link.fullinertia = np.zeros(3), tensor[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    return impossible


def _ensure_collision_shapes(spec: mujoco.MjSpec, notes: list[str]) -> None:
    if spec.geoms:
        # Wheels and feet must collide. Other links are often left without a shape on purpose.
        ends = [
            link
            for link in spec.bodies
            if link.joints and len(link.find_all("joint")) == len(link.joints)
        ]
        solid = any(geom.contype for geom in spec.geoms)
        bare = []
        for link in ends if solid else [spec.worldbody]:
            geoms = link.find_all("geom")
            if geoms and not any(geom.contype for geom in geoms):
                bare.append(link.name if solid else "everywhere")
                for geom in geoms:
                    geom.contype, geom.conaffinity, geom.density = 1, 1, 1000
        if bare:
            notes.append(f"For want of collision shapes, the visual ones collide: {listed(bare)}.")
        return
    links = spec.bodies[1:]
    bones = {
        # A last link is taken to reach twice as far as its centre of mass.
        link.name: [child.pos for child in link.bodies] or [2 * np.nan_to_num(link.ipos)]
        for link in links
    }
    longest = max([np.linalg.norm(end) for ends in bones.values() for end in ends], default=0)
    size = [max(0.1 * longest, 0.005), 0, 0]
    for link in links:
        link.add_geom(size=size)
        for end in bones[link.name]:
            if np.linalg.norm(end) > size[0]:
                link.add_geom(type=mjtGeom.mjGEOM_CAPSULE, size=size, fromto=[0, 0, 0, *end])
    notes.append("There are no shapes at all, so capsules from joint to joint stand in for them.")
