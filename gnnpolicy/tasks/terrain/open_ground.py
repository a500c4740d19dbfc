"""A robot's scene with nothing in the way, on which its trials are played."""

from dataclasses import replace

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import build
from gnnpolicy.robots.scene.obstacles import find_obstacles, level_ground, scenery
from gnnpolicy.robots.scene.surface import Surface
from gnnpolicy.tasks.terrain.tiles import Site


def on_open_ground(body: Body) -> Body:
    """Return the body on an endless plane that feels like its floor, and touching nothing else.

    It is returned as it is if its scene is open already, if it stands on a slope or a height
    field, or if it is a compiled model.
    """
    if body.source is None or not body.stands:
        return body
    model = body.model
    data = body.home.data
    ground = level_ground(model, body.robot, data, body.level)
    is_open = Surface(body).flat and not find_obstacles(model, body.robot, data, body.level)
    if is_open or ground is None:
        return body
    site = Site(body, ground, body)
    all_geoms = site.spec.geoms
    removed = [all_geoms[geom] for geom in scenery(model, body.robot)]
    site.add_plane()
    names = {geom.name for geom in removed}
    for pair in site.spec.pairs:
        if names & {pair.geomname1, pair.geomname2}:
            site.spec.delete(pair)
    for geom in removed:
        geom.contype = 0
        geom.conaffinity = 0
    return replace(build(site.spec, body.origin, body.config), notes=body.notes)
