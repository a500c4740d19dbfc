"""Give a URDF's links the masses, inertias and collision shapes that a simulation needs."""

from collections import defaultdict

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.errors import listed
from gnnpolicy.robots.io.inertia import to_fullinertia, to_tensor

_BALL_INERTIA = 0.4  # a solid ball's moment of inertia, over m r^2
_WATER_DENSITY = 1000  # kg/m^3

# The ball that stands in for a moving link with neither mass nor shape.
_TOKEN_RADIUS = 0.02  # m
_TOKEN_MASS_SHARE = 1e-3  # of the robot's mass
_MIN_TOKEN_MASS = 1e-3  # kg

_ZERO_MOMENT = 1e-14  # kg m^2
# These three are shares of the largest principal moment.
_TRIANGLE_MARGIN = 1e-4  # covers the rounding of a stored body
_NOTED_SHORTFALL = 1e-3  # a smaller one is the file's own rounding, and is mended without a note
_LEAST_MOMENT = 0.01  # what a moment that is zero or negative is raised to

_CAPSULE_RADIUS_SHARE = 0.1  # of the longest link, for a robot without shapes
_MIN_CAPSULE_RADIUS = 0.005  # m


def repair_links(spec: mujoco.MjSpec, notes: list[str]) -> list[str]:
    """Repair `spec` in place. Return the links on no joint whose mass had to be guessed."""
    if spec.geoms:
        _make_visuals_collide(spec, notes)
    else:
        _add_capsules(spec, notes)
    impossible = []
    for link in spec.bodies[1:]:
        if link.mass > 0 and _repair_inertia(link):
            impossible.append(link.name)
    if impossible:
        notes.append(f"Inertias that no solid has are made possible: {listed(impossible)}.")
    return _fill_in_masses(spec, notes)


def _fill_in_masses(spec: mujoco.MjSpec, notes: list[str]) -> list[str]:
    """Give a mass to each group of welded links without any. Return those that are on no joint."""
    total_mass = sum(max(link.mass, 0) for link in spec.bodies[1:])
    token_mass = max(_TOKEN_MASS_SHARE * total_mass, _MIN_TOKEN_MASS)
    massless_moving = []
    massless_bases = []
    for name, group in _welded_groups(spec).items():
        has_mass = any(link.mass > 0 for link in group)
        for link in group:
            if link.mass <= 0:
                # In URDF a link without mass has none, whereas MuJoCo would weigh its shapes.
                _set_inertial(link, 0.0, np.zeros(3))
        if has_mass:
            continue
        _guess_mass(group, token_mass)
        if group[0].joints:
            massless_moving.append(name)
        else:
            massless_bases.append(name)
    if massless_moving:
        notes.append(
            "Moving links without mass get that of their shapes in water, or else "
            f"{token_mass:.2g} kg: {listed(massless_moving)}."
        )
    return massless_bases


def _welded_groups(spec: mujoco.MjSpec) -> dict[str, list[mujoco.MjsBody]]:
    """Return the links that move as one, by the name of the topmost, which comes first."""
    groups = defaultdict(list)
    top_of: dict[str, str] = {}
    for link in spec.bodies[1:]:  # parents come first
        starts_group = link.joints or link.parent.name == spec.worldbody.name
        top_of[link.name] = link.name if starts_group else top_of[link.parent.name]
        groups[top_of[link.name]].append(link)
    return groups


def _guess_mass(group: list[mujoco.MjsBody], token_mass: float) -> None:
    """Have MuJoCo weigh a group's collision shapes, or else give it a small ball's inertia."""
    solid_links = [link for link in group if any(geom.contype for geom in link.geoms)]
    for link in solid_links:
        link.explicitinertial = False
        link.ipos = [np.nan, 0, 0]  # how a spec says that it is not set
    if not solid_links:
        _set_inertial(group[0], token_mass, _ball_moments(token_mass, _TOKEN_RADIUS))


def _ball_moments(mass: float, radius: float) -> np.ndarray:
    return np.full(3, _BALL_INERTIA * mass * radius**2)


def _set_inertial(link: mujoco.MjsBody, mass: float, moments: np.ndarray) -> None:
    link.explicitinertial = True
    link.mass = mass
    link.inertia = moments
    link.fullinertia = [np.nan, 0, 0, 0, 0, 0]
    link.ipos = np.nan_to_num(link.ipos)


def _repair_inertia(link: mujoco.MjsBody) -> bool:
    """Change an impossible inertia as little as will do. Return whether it was impossible.

    A solid's principal moments are positive, and the two smaller add up to the largest or more.
    """
    is_diagonal = np.isnan(link.fullinertia[0])
    tensor = np.diag(link.inertia) if is_diagonal else to_tensor(link.fullinertia)
    moments, axes = np.linalg.eigh(tensor)
    smallest, _, largest = moments
    shortfall = _triangle_shortfall(moments)
    has_zero_moment = smallest <= _ZERO_MOMENT
    if not has_zero_moment and shortfall <= 0:
        return False

    if largest <= _ZERO_MOMENT:
        sizes = [np.max(geom.size) for geom in link.geoms if geom.type != mjtGeom.mjGEOM_MESH]
        radius = max([_TOKEN_RADIUS, 0.5 * np.linalg.norm(link.ipos), *sizes])
        moments = _ball_moments(link.mass, radius)
    else:
        if has_zero_moment:
            moments = np.maximum(moments, _LEAST_MOMENT * largest)
        moments[:2] += max(0.0, _triangle_shortfall(moments)) / 2
    link.inertia = np.zeros(3)
    link.fullinertia = to_fullinertia(axes @ np.diag(moments) @ axes.T)
    return bool(has_zero_moment or shortfall > _NOTED_SHORTFALL * largest)


def _triangle_shortfall(moments: np.ndarray) -> float:
    """Return by how much the two smaller of the ascending moments fall short of the largest."""
    smallest, middle, largest = moments
    return float(largest * (1 + _TRIANGLE_MARGIN) - smallest - middle)


def _make_visuals_collide(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Make visual shapes solid at the end of each limb that has no others, or everywhere.

    Wheels and feet must collide. Other links are often left without a shape on purpose, so they
    change only if nothing in the robot collides.
    """
    if any(geom.contype for geom in spec.geoms):
        subtrees = [(link.name, link) for link in spec.bodies if _ends_a_limb(link)]
    else:
        subtrees = [("everywhere", spec.worldbody)]
    changed = []
    for name, link in subtrees:
        geoms = link.find_all("geom")
        if geoms and not any(geom.contype for geom in geoms):
            changed.append(name)
            for geom in geoms:
                geom.contype = 1
                geom.conaffinity = 1
                geom.density = _WATER_DENSITY
    if changed:
        notes.append(f"For want of collision shapes, the visual ones collide: {listed(changed)}.")


def _ends_a_limb(link: mujoco.MjsBody) -> bool:
    """Whether a link has a joint, and none of its descendants has."""
    return bool(link.joints) and len(link.find_all("joint")) == len(link.joints)


def _add_capsules(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Give each link a ball at its origin, and a capsule from there to each child."""
    links = spec.bodies[1:]
    ends_of = {
        # A last link is taken to reach twice as far as its centre of mass.
        link.name: [child.pos for child in link.bodies] or [2 * np.nan_to_num(link.ipos)]
        for link in links
    }
    longest = max([np.linalg.norm(end) for ends in ends_of.values() for end in ends], default=0)
    radius = max(_CAPSULE_RADIUS_SHARE * longest, _MIN_CAPSULE_RADIUS)
    size = [radius, 0, 0]
    for link in links:
        link.add_geom(size=size)
        for end in ends_of[link.name]:
            if np.linalg.norm(end) > radius:
                link.add_geom(type=mjtGeom.mjGEOM_CAPSULE, size=size, fromto=[0, 0, 0, *end])
    notes.append("There are no shapes at all, so capsules from joint to joint stand in for them.")
