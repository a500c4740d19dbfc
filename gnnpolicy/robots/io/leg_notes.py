"""What the user of a legged robot's file should know of its legs and its scene."""

from gnnpolicy.errors import listed
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legs.chains import find_loose_joints
from gnnpolicy.robots.legs.mobility import Mobility
from gnnpolicy.robots.robot import label
from gnnpolicy.robots.scene.obstacles import find_obstacles, level_ground


def leg_notes(body: Body) -> list[str]:
    """Return notes on doubts, on loose parts, on steps that it cannot make, and on obstacles."""
    model = body.model
    robot = body.robot
    home = body.home
    if not home.legs:
        return []
    notes = list(home.doubts)
    if loose := find_loose_joints(model, robot, home.data):
        notes.append(
            "These dangle from a limb, like the parts of a linkage that is cut open, and belong to "
            f"no leg: {listed([label(model, 'joint', joint) for joint in loose])}."
        )
    notes += Mobility(model, home.legs, home.data, home.frame).notes()
    obstacles = find_obstacles(model, robot, home.data, body.level)
    if obstacles and level_ground(model, robot, home.data, body.level) is not None:
        names = listed([label(model, "geom", geom) for geom in obstacles])
        notes.append(f"Episodes may meet these obstacles, which the trials leave out: {names}.")
    return notes
