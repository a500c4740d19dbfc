"""`LegKind`: what the kinds of policy that have a node for each leg share."""

import shlex

from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.joint_graph.feature_choice import columns_of
from gnnpolicy.errors import Error
from gnnpolicy.policies.kind import PolicyKind
from gnnpolicy.policies.legs import foot_links
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legs.leg_model import moved_joints
from gnnpolicy.robots.legs.linked import foreign_loop
from gnnpolicy.robots.robot import label
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.walk import Walk


class LegKind(PolicyKind):
    """It follows a commanded velocity, by moving the feet away from an open-loop gait."""

    sees_each_robot = True
    gives_joint_targets = True

    def choose_task(self, body: Body, asked: type[TensorTask] | None) -> type[TensorTask]:
        if asked and not issubclass(asked, Walk):
            raise Error("A limb policy only follows commanded velocities. Use --task walk.")
        if reason := obstacle(body):
            raise Error(
                f"A limb policy cannot drive {body.name}, since {reason}. Train the joint graph, "
                f"which fits any robot: gnnpolicy train {shlex.quote(body.name)}"
            )
        return Walk

    def check_settings(self, config: Config, code: UserCode) -> None:
        network = config.network
        if network.baseline != NetworkConfig().baseline:
            raise Error("A limb policy has its own baseline. Leave network.baseline out.")
        if columns_of(network.drop_features) or network.clock:
            culprit = "network.clock" if network.clock else "network.drop_features"
            raise Error(f"{culprit} is for the joint graph, and not a limb policy. Leave it out.")

    def check_simulable(self, body: Body) -> None:
        super().check_simulable(body)
        if joint_servos(body).motor.any():
            raise Error(
                f"A limb policy gives joint targets, and {body.name} has torque motors. Give its "
                "file with --body.servo.motors, or drive it with `policy.bind`."
            )

    def check_held_joints(self) -> None:
        """It moves only the legs."""

    def node_links(self, task: TensorTask) -> list[int]:
        return foot_links(task)


def obstacle(body: Body) -> str | None:
    """Return why a limb policy cannot drive a body, if it cannot."""
    model = body.model
    if not body.actions and not body.robot.mobile:
        return (
            "it has no actuators, and its base is fixed. Give its URDF, or put it in one <body> "
            "with a <freejoint/> and add an <actuator> section"
        )
    if body.robot.root == "planar":
        return "it moves only in a plane"
    if not body.robot.mobile:
        return "its base is fixed (if it should not be, add --body.root free)"
    if (loop := foreign_loop(model, body.robot, body.legs)) is not None:
        return (
            f"the closed loop of '{label(model, 'equality', loop)}' is not within one leg, or "
            "ties its motors to each other"
        )
    if len(body.legs) < 2:
        return "fewer than two legs were found on it"
    driven = joint_servos(body).action
    if idle := [joint for leg in body.legs for joint in moved_joints(leg) if driven[joint] < 0]:
        return f"no position servo or torque motor drives '{label(model, 'joint', idle[0])}'"
    if idle := [joint for joint in body.wheel_radii if driven[joint] < 0]:
        name = label(model, "joint", idle[0])
        return f"no velocity servo or torque motor drives the wheel '{name}'"
    return None
