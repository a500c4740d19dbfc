"""`Body`: a compiled model, with all that the rest of the library needs to know about it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import mujoco
import networkx as nx
import numpy as np

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.robots.actuators.channels import Action, build_actions, hold_delayed_controls
from gnnpolicy.robots.actuators.load_offsets import carrying
from gnnpolicy.robots.generators.parts import TASK_TEXT
from gnnpolicy.robots.graph import Edge, Node, build_graph
from gnnpolicy.robots.imu import imu_notes
from gnnpolicy.robots.legs.leg import Leg, standing_length
from gnnpolicy.robots.legs.linked import motor_ratios
from gnnpolicy.robots.linkages.finding import find_linkages
from gnnpolicy.robots.linkages.mechanism import Linkage
from gnnpolicy.robots.notes import Routine
from gnnpolicy.robots.pose import statics
from gnnpolicy.robots.pose.home import Home, clear_of_obstacles, find_home
from gnnpolicy.robots.pose.keyframes import home_keyframe
from gnnpolicy.robots.pose.standing import find_legs
from gnnpolicy.robots.robot import Robot, find_robot
from gnnpolicy.robots.tip import Tip, find_tip

GRAVITY = 9.81  # m/s²
_MIN_HEIGHT = 1e-3  # m
_MIN_SIZE = 0.01  # m
_SIZES_PER_SECOND = 0.25  # a brisk speed for a robot that swims or is fixed


class Scaling(NamedTuple):
    """How actions become controls: `data.ctrl[ctrl] = clip(neutral + span * action, low, high)`.

    Each array is `[actions]`. All but `ctrl` are in the unit of their actuator's control.
    """

    ctrl: np.ndarray
    """The index in `data.ctrl` that each action writes."""
    neutral: np.ndarray
    """The control of a zero action."""
    span: np.ndarray
    """What an action of 1 adds to that."""
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Origin:
    """What a model does not say about itself."""

    name: str
    task: str | None = None
    """A named body's own task."""
    notes: tuple[str, ...] = ()
    """The repairs made on the way from the file to the model."""


@dataclass(frozen=True, eq=False)
class Body:
    """A robot, ready to simulate. Make one with `load_body`.

    Attributes:
        name: its file or its built-in name.
        model: the `MjModel`.
        notes: each assumption and repair that loading made.
    """

    origin: Origin
    notes: tuple[str, ...]
    model: mujoco.MjModel = field(repr=False)
    source: mujoco.MjSpec | bytes | None = field(repr=False)
    """What a run stores: the prepared spec, or XML to keep verbatim."""
    config: BodyConfig = field(repr=False)
    """The settings that it was read with."""
    robot: Robot = field(repr=False)
    home: Home = field(repr=False)
    nodes: list[Node] = field(repr=False)
    edges: list[Edge] = field(repr=False)
    actions: list[Action] = field(repr=False)
    payload: float = field(default=0.0, repr=False)
    """The kg that the model's trunk carries, which are no part of the robot."""

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def mass(self) -> float:
        """The mass of the robot's moving parts, in kg."""
        return float(self.model.body_mass[self.robot.bodies].sum()) - self.payload

    @property
    def level(self) -> float:
        """The height that counts as zero: the floor's, or without one the root's at home."""
        return float(self.nodes[0].com[2]) if self.home.floor is None else self.home.floor

    @property
    def stands(self) -> bool:
        """Whether the robot is on a floor, unlike one that swims or is fixed."""
        return self.home.floor is not None

    @property
    def height(self) -> float:
        """The root's height when the robot stands in its home pose, in metres."""
        return max(float(self.nodes[0].com[2]) - self.level - self.home.gap, _MIN_HEIGHT)

    @cached_property
    def legs(self) -> tuple[Leg, ...]:
        """The left legs from front to rear, and then the right ones. Most robots have none."""
        if self.home.legs is not None:
            return self.home.legs
        return find_legs(self.model, self.robot, self.home.data, self.home.frame[:, 0])

    @cached_property
    def wheel_radii(self) -> dict[int, float]:
        """The radius in metres of each wheel at the end of a leg, by its joint."""
        return {leg.wheel.joint: leg.wheel.radius for leg in self.legs if leg.wheel}

    @cached_property
    def linkages(self) -> tuple[Linkage, ...]:
        """Its rods, four-bars, gears and differentials, in the legs or outside them."""
        return find_linkages(self.model, self.robot)

    @cached_property
    def followers(self) -> list[int]:
        """The joints that motors move only through linkages. They have no encoders."""
        return [joint for linkage in self.linkages if linkage.motors for joint in linkage.passive]

    @cached_property
    def motor_ratios(self) -> np.ndarray:
        """How far a leg's bones turn for a unit of each motor's travel at home, `[njnt]`."""
        return motor_ratios(self.model, self.legs, self.home.data.qpos)

    @cached_property
    def hinges(self) -> np.ndarray:
        """The ids of the robot's hinges, without those of a planar root."""
        joints = np.setdiff1d(self.robot.joints, self.robot.root_joints).astype(int)
        return joints[self.model.jnt_type[joints] == mujoco.mjtJoint.mjJNT_HINGE.value]

    @cached_property
    def leg_length(self) -> float:
        """The length of a leg that is bent to stand, in metres. Without legs, the root's height."""
        return standing_length(self.legs) if self.legs else self.height

    @cached_property
    def holding_torques(self) -> np.ndarray:
        """The torques that hold a legged robot's home pose on the floor, `[nv]`."""
        return statics.holding_torques(self.model, self.robot, self.legs, self.home.data)

    @cached_property
    def pace(self) -> float:
        """A brisk speed for this robot, in m/s: on legs, sqrt(g height), or Froude number 1."""
        if self.stands:
            return float(np.sqrt(GRAVITY * self.height))
        return _SIZES_PER_SECOND * self.size

    @cached_property
    def size(self) -> float:
        """The distance from the root to the furthest link or tip at home, in metres."""
        points = np.array([self.tip.point] + [node.com for node in self.nodes])
        distances = np.linalg.norm(points - self.nodes[0].com, axis=1)
        return max(float(distances.max()), _MIN_SIZE)

    @property
    def depth(self) -> int:
        """The depth of the model's tree of MuJoCo bodies."""
        depths = [0]
        for parent in self.model.body_parentid[1:]:
            depths.append(depths[parent] + 1)
        return max(depths)

    @cached_property
    def tip(self) -> Tip:
        """The far end of the longest driven chain, with which an arm reaches."""
        driven = {action.node for action in self.actions}
        return find_tip(self.model, self.home.data, self.nodes, driven)

    def chain_to(self, node: int) -> set[int]:
        """Return a node and those above it, without the root."""
        chain = set()
        while node > 0:
            chain.add(node)
            node = self.nodes[node].parent
        return chain

    @cached_property
    def graph(self) -> nx.MultiDiGraph:
        """The nodes, each with `type` and `name`, and the edges, each with `type`."""
        graph = nx.MultiDiGraph()
        for index, node in enumerate(self.nodes):
            graph.add_node(index, type=node.type, name=node.name)
        graph.add_edges_from((edge.source, edge.target, {"type": edge.type}) for edge in self.edges)
        return graph

    @cached_property
    def scaling(self) -> Scaling:
        """The map from actions to controls."""
        return Scaling(
            ctrl=np.array([action.ctrl for action in self.actions]),
            neutral=np.array([action.neutral for action in self.actions]),
            span=np.array([action.span for action in self.actions]),
            low=np.array([action.low for action in self.actions]),
            high=np.array([action.high for action in self.actions]),
        )

    def write_ctrl(self, ctrl: np.ndarray, action: np.ndarray) -> None:
        """Write the controls `[..., nu]` that actions `[..., actions]` ask for."""
        if self.actions:
            scaling = self.scaling
            unclipped = scaling.neutral + scaling.span * action
            ctrl[..., scaling.ctrl] = np.clip(unclipped, scaling.low, scaling.high)

    def put_home(self, data: mujoco.MjData) -> None:
        """Reset `data` to the home pose, with the controls of a zero action."""
        if self.home.keyframe >= 0:
            mujoco.mj_resetDataKeyframe(self.model, data, self.home.keyframe)
        else:
            mujoco.mj_resetData(self.model, data)
        data.time = 0.0
        data.qpos[:] = self.home.data.qpos
        data.qvel[:] = 0.0
        self.write_ctrl(data.ctrl, np.zeros(len(self.actions)))
        hold_delayed_controls(self.model, data)
        self._reset_set_points(data)

    def _reset_set_points(self, data: mujoco.MjData) -> None:
        """Aim the servos that keep their set point in `data.act` at home. MuJoCo resets it to 0."""
        model = self.model
        for action in self.actions:
            actuator = action.actuator
            has_set_point = (
                model.actuator_actnum[actuator] == 1
                and model.actuator_biasprm[actuator, 1] < 0  # this is -kp
                and model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
            )
            if has_set_point:
                home_length = self.home.data.actuator_length[model.actuator_outadr[actuator]]
                set_point = action.neutral if action.kind == "position" else home_length
                data.act[model.actuator_actadr[actuator]] = set_point


def analyse(
    model: mujoco.MjModel,
    source: mujoco.MjSpec | bytes | None,
    origin: Origin,
    config: BodyConfig,
    urdf: bool = False,
    repairing: bool = False,
) -> Body:
    """Find the robot, its home pose, its graph and its actions in a model, which is not changed.

    A stance is looked for in a file that is being repaired, in a caller's model, and wherever a
    keyframe claims to stand. Built-in bodies have none, and keep the pose that their task expects.
    """
    notes = list(origin.notes)
    robot = find_robot(model, config.robot, notes, urdf)
    names_task = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, TASK_TEXT) >= 0
    wants_stance = repairing or source is None or home_keyframe(model, robot) >= 0
    solve = wants_stance and not names_task
    home = find_home(model, robot, config, solve)
    if repairing:
        home = clear_of_obstacles(model, robot, home)
    notes += home.notes
    if source is None:  # a file's are noted once, as it is repaired
        notes += home.doubts
    notes += imu_notes(model, robot, config.imu)
    nodes, edges, node_of = build_graph(model, robot, home.data)
    actions = build_actions(model, robot, home, nodes, node_of, config.servo.span, notes)
    body = Body(origin, tuple(notes), model, source, config, robot, home, nodes, edges, actions)
    if config.home == AS_IN_FILE or not (home.chosen or home.legs) or not body.legs:
        return body
    return _under_load(body)


def _under_load(body: Body) -> Body:
    """Return a legged body whose zero action carries its weight, with notes on why it may not."""
    model = body.model
    home = replace(body.home, legs=body.legs)
    torques = body.holding_torques
    notes = list(body.notes)
    actions = body.actions
    if weakness := statics.weakness(model, body.robot, torques):
        notes.append(weakness)
    if len(body.legs) == 2:
        notes.append(
            Routine("On two legs it needs active balance: servos alone may not keep it up.")
        )
    # A keyframe's own targets are its author's choice.
    if body.config.servo.motors or home.keyframe < 0 or not model.key_ctrl[home.keyframe].any():
        actions = carrying(model, body.robot, home.data, actions, torques)
    return replace(body, notes=tuple(notes), actions=actions, home=home)
