"""Make a robot's file fit to train on. Each change leaves a note."""

import mujoco

from gnnpolicy.bodies import ground
from gnnpolicy.bodies.files import compile_spec
from gnnpolicy.bodies.robot import find_robot
from gnnpolicy.config import BodyConfig


def prepare(spec: mujoco.MjSpec, config: BodyConfig, notes: list[str]) -> mujoco.MjModel:
    """Repair `spec` in place, and return its model."""
    model = compile_spec(spec)
    robot = find_robot(model, config.robot, [])
    data = ground.posed(model, model.qpos0)
    if ground.can_fall(model, robot, data) and ground.floor_height(model, robot, data) is None:
        every_group = 2**31 - 1
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_PLANE,
            size=[0, 0, 1],
            contype=every_group,
            conaffinity=every_group,
        )
        notes.append("There is no floor under the robot, so one is added at height 0.")
        model = compile_spec(spec)
    return model
