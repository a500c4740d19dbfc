"""Ground of each foot's own: a plane and a step, which an environment moves along with it.

A foot then collides with two shapes whatever the terrain, so stairs, slopes and bumps cost little
more than a floor. Only the feet collide with both, and the shins with the steps.
"""

from dataclasses import replace

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.scene import floor
from gnnpolicy.robots.scene.surface import Surface
from gnnpolicy.tasks.terrain.tiles import FLOOR_PROPERTIES

HIDDEN = -100.0
"""The height of a step that is not in use, in m."""
_MOST_LEGS = 30  # each takes one bit of a collision mask


def can_have_ground_underfoot(body: Body) -> bool:
    """Whether the robot walks freely on a level floor, in a scene that moves nothing else."""
    surface = Surface(body)
    is_on_a_floor = surface.flat and len(surface.geoms) > 0 and body.robot.root == "free"
    has_legs = 2 <= len(body.legs) <= _MOST_LEGS
    return is_on_a_floor and has_legs and body.source is not None and not body.model.nmocap


def with_ground_underfoot(body: Body) -> Body:
    """Return the robot with two mocap bodies for each leg: its plane, and then its step.

    A step's origin is the middle of its top front edge. Until they are moved, the planes lie in
    the floor and the steps are out of the way.
    """
    spec = editable(body)
    geoms = list(spec.geoms)
    floor_geom = geoms[int(Surface(body).geoms[0])]
    lower_legs = [_lower_leg_geoms(body, leg) for leg in range(len(body.legs))]
    pairs = {}
    for pair in list(spec.pairs):
        pairs[pair.geomname1] = pairs[pair.geomname2] = (pair.condim, pair.friction[[0, 2, 3]])
        spec.delete(pair)
    for geom in geoms:
        geom.contype = 0
        geom.conaffinity = 0
    step_size = body.leg_length * np.array([1.0, 1.0, 0.5])
    for leg, leg_geoms in enumerate(lower_legs):
        plane_body = spec.worldbody.add_body(mocap=True, pos=[0, 0, body.level])
        plane = plane_body.add_geom(type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], pos=[0, 0, 0])
        step_body = spec.worldbody.add_body(mocap=True, pos=[0, 0, HIDDEN])
        step = step_body.add_geom(
            type=mjtGeom.mjGEOM_BOX, size=step_size, pos=step_size * [1, 0, -1]
        )
        for ground in (plane, step):
            _make_like_the_floor(ground, floor_geom)
            ground.contype = 0
            ground.conaffinity = 1 << leg
        if 2 * len(lower_legs) <= _MOST_LEGS:  # which leaves a bit for each shin
            shin_bit = 1 << (len(lower_legs) + leg)
            step.conaffinity |= shin_bit
            for index in _shin_geoms(body, leg):
                geoms[index].contype = shin_bit
        for geom in (geoms[index] for index in leg_geoms):
            geom.contype = 1 << leg
            if geom.name in pairs:  # a contact pair's friction counted in place of its geoms'
                geom.condim, geom.friction = pairs[geom.name]
                geom.priority = floor_geom.priority + 1
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos[:] = body.home.data.qpos
    mujoco.mj_forward(model, data)
    home = replace(body.home, data=data, legs=body.legs)
    return replace(body, model=model, source=spec, home=home)


def _make_like_the_floor(geom: mujoco.MjsGeom, floor_geom: mujoco.MjsGeom) -> None:
    # The file's own defaults may describe something else, such as a mesh that is only seen.
    geom.quat = [1, 0, 0, 0]
    geom.fromto = [np.nan] * 6
    geom.meshname = ""
    for name in (*FLOOR_PROPERTIES, "priority"):
        setattr(geom, name, getattr(floor_geom, name))


def _lower_leg_geoms(body: Body, leg: int) -> np.ndarray:
    """Return the solid geoms of a foot's link, and of a shin that ends in a ball foot."""
    model = body.model
    solid = np.asarray(floor.solid_geoms(model, body.robot))
    welds = model.body_weldid[model.geom_bodyid[solid]]
    return solid[welds == model.body_weldid[body.legs[leg].foot]]


def _shin_geoms(body: Body, leg: int) -> np.ndarray:
    """Return the solid geoms of a shin, and its capsules, which a generated robot only draws."""
    model = body.model
    on_shin = model.body_weldid[model.geom_bodyid] == model.body_weldid[body.legs[leg].shin]
    is_solid = np.isin(np.arange(model.ngeom), floor.solid_geoms(model, body.robot))
    return np.flatnonzero(on_shin & (is_solid | (model.geom_type == mjtGeom.mjGEOM_CAPSULE.value)))
