"""From MuJoCo's arrays to node features: one torch function, for training and control alike.

A body's arrays are packed into one column of *readings* per simulation, and its `GraphBatch` says
which readings belong to each node. Bodies join by stacking their readings, so `node_features`
never loops over bodies, nodes or simulations.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import mujoco
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from gnnpolicy.envs.joint_graph.halves import halves_of, node_sides
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.descriptors import (
    NODE_DESCRIPTORS,
    describe_actions,
    describe_nodes,
    node_keys,
    vector,
)
from gnnpolicy.robots.graph import EDGE_TYPES, NODE_TYPES, Node, hubs

FEATURES = (
    *("position", "velocity", "drive", "height", "pull"),
    *vector("axis"),
    *vector("to_com"),
    *vector("spin"),
    *vector("motion"),
    *vector("forward"),
    *vector("up"),
    *vector("goal"),
    *vector("ball_turn"),
    *vector("ball_spin"),
    "last_action",
)
FIELDS = (
    *("qpos", "qvel", "act", "ctrl", "actuator_length", "actuator_velocity"),
    *("xpos", "xmat", "cvel", "subtree_com", "xanchor", "xaxis"),
)
COMMAND = 7
"""What a task adds to the readings: its frame's heading, a goal in that frame, and the tip."""
EDGE_ATTRIBUTES = (*EDGE_TYPES, *vector("direction"))
LIMIT = 100.0
_TIP_READINGS = range(COMMAND - 2, COMMAND + 1)
_FROM_PARENT = slice(
    NODE_DESCRIPTORS.index("from_parent_x"), NODE_DESCRIPTORS.index("from_parent_z") + 1
)
_FOLLOWS_CTRL = ("mjDYN_INTEGRATOR", "mjDYN_FILTER", "mjDYN_FILTEREXACT", "mjDYN_MUSCLE")


class Parts(NamedTuple):
    """A partition of a graph's nodes. Each part has a root."""

    roots: Tensor
    """`[parts]`."""
    part_of_node: Tensor
    sizes: Tensor
    """`[parts, 1, 1]`."""
    twins: Tensor | None
    """Each one's like in the other half of its body. None if no part has one."""
    has_twin: Tensor | None
    """`[parts, 1, 1]`."""


class GraphBatch(Data):
    """All that is constant about one body, or about several after `join`."""

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key.endswith("_readings"):
            return self.reading_count
        return self.num_nodes if key.endswith("_node") or key == "edge_index" else 0


# Bodies that take turns, or evolve, are joined anew each time that one of them changes.
_graphs: WeakKeyDictionary[Body, GraphBatch] = WeakKeyDictionary()


def join(bodies: Sequence[Body]) -> GraphBatch:
    """Return the bodies as one graph with a component each."""
    for body in bodies:
        if body not in _graphs:
            _graphs[body] = _graph(body)
    return indexed(Batch.from_data_list([_graphs[body] for body in bodies]))


def indexed(graph: GraphBatch) -> GraphBatch:
    """Add what the networks look up to a `Batch` of bodies, and return it."""
    graph.halves = _add_indices(halves_of(graph))
    return _add_indices(graph)


def _add_indices(graph: Data) -> Data:
    graph.action_group = graph.batch[graph.action_node]
    graph.edge_attr = edge_attributes(graph)
    target = graph.edge_index[1]
    types = len(EDGE_TYPES)
    # An edge's kind is its type with its receiver's, and its share makes a sum of messages a mean.
    graph.edge_kind = graph.node_type[target] * types + graph.edge_type
    inbox = target * types + graph.edge_type
    graph.edge_share = 1 / torch.bincount(inbox)[inbox].view(-1, 1, 1)
    # Of a graph of halves, each "body" is a half.
    twin_node = graph.get("twin_node")
    graph.segments = _parts(graph.hub_node, twin_node)
    graph.bodies = _parts(graph.get("half_node", graph.root_node[graph.batch]), twin_node)
    return graph


def edge_attributes(graph: Data) -> Tensor:
    """Return `EDGE_ATTRIBUTES`, `[edges, 6]`: the type, and the way from source to target at home.

    A coupling has no direction.
    """
    one_hot = torch.eye(len(EDGE_TYPES), device=graph.edge_type.device)[graph.edge_type]
    sent_by_parent = one_hot[:, EDGE_TYPES.index("parent"), None]
    sent_by_child = one_hot[:, EDGE_TYPES.index("child"), None]
    # A node's descriptors hold the direction from its parent to itself.
    into_source, into_target = graph.node_descriptors[graph.edge_index, _FROM_PARENT]
    direction = sent_by_parent * into_target - sent_by_child * into_source
    return torch.cat([one_hot, direction], dim=1)


def _parts(root_of_node: Tensor, twin_node: Tensor | None) -> Parts:
    roots, part_of_node, sizes = root_of_node.unique(return_inverse=True, return_counts=True)
    if twin_node is None or torch.equal(twin_node[roots], roots):
        return Parts(roots, part_of_node, sizes.view(-1, 1, 1), None, None)
    has_twin = (twin_node[roots] != roots).view(-1, 1, 1)
    twins = part_of_node[twin_node[roots]]
    return Parts(roots, part_of_node, sizes.view(-1, 1, 1), twins, has_twin)


def node_features(readings: Tensor, graph: GraphBatch) -> Tensor:
    """Return `FEATURES`, `[nodes, sims, features]` in float32, from `[readings, sims]` in float64.

    A vector has three columns, such as `spin_x`, in a frame whose x is the direction asked for and
    whose z is up. A node's link is the body that its joint moves. Values are clipped to ±100.

    - `position`: of a hinge, a slide or a tendon, from -1 to 1 over its range.
    - `velocity`: the speed of that coordinate.
    - `drive`: a servo's set point, or a muscle's activation.
    - `height`: of the link's centre of mass above the ground. Onboard sensors give 0.
    - `pull`: on a fixed base, how fast moving the joint brings the tip towards the goal.
    - `axis`, a vector: of a hinge or a slide.
    - `to_com`, a vector: from the joint to the link's centre of mass.
    - `spin`, a vector: the link's angular velocity.
    - `motion`, a vector: the velocity of its centre of mass. Onboard sensors give 0.
    - `forward`, a vector: the link's direction that was forward in the home pose.
    - `up`, a vector: the one that was up.
    - `goal`, a vector: what the task asks for.
    - `ball_turn`, a vector: a ball joint's axis of rotation, times the sine of its angle.
    - `ball_spin`, a vector: its angular velocity, relative to the parent.
    - `last_action`: as clipped and applied.
    """
    nodes = graph.num_nodes
    sims = readings.shape[1]
    by_node = readings.index_select(0, graph.node_readings.T.flatten()).view(-1, nodes, sims)
    coordinate, speed, heading, goal, tip, origin, rotation, spin, flow, pivot, anchor, axis = (
        by_node.split([1, 1, 1, 3, 3, 3, 9, 3, 3, 3, 3, 3])
    )
    centre, scale, wraps, level, pivots, reaches = graph.node_constants.T.unsqueeze(-1)

    # Three vectors are fixed to each link: to its centre of mass, and its forward and up at home.
    # Turning them with the link makes the features independent of how the file orients its frame.
    rotation = rotation.reshape(3, 3, nodes, sims)
    offset, forward, up = torch.einsum("ijns,njk->kins", rotation, graph.node_vectors)
    com = origin + offset
    # MuJoCo's `cvel` gives the velocity, `flow`, at the centre of mass of the whole tree, `pivot`.
    motion = flow + torch.linalg.cross(spin, com - pivot, dim=0)
    position = (coordinate - centre) * scale
    position = torch.where(wraps > 0, position.sin(), position)
    tip_motion = torch.where(pivots > 0, torch.linalg.cross(axis, tip - anchor, dim=0), axis)

    world = torch.stack([tip_motion, axis, (com - anchor) * pivots, spin, motion, forward, up])
    x, y, z = world.unbind(1)
    cos = heading.cos()
    sin = heading.sin()
    vectors = torch.stack([cos * x + sin * y, cos * y - sin * x, z], dim=1)
    pull = (vectors[0] * goal).sum(0, keepdim=True) * reaches

    zero = readings.new_zeros(nodes, sims)
    drives = (readings[graph.drive_readings] - graph.drive_centre) * graph.drive_scale
    drive = zero.index_add(0, graph.action_node, drives).unsqueeze(0)
    actions = (readings[graph.ctrl_readings] - graph.ctrl_centre) * graph.ctrl_scale
    action = zero.index_add(0, graph.action_node, actions).unsqueeze(0)
    balls = zero.expand(6, nodes, sims)
    if len(graph.ball_node):
        balls = balls.index_copy(1, graph.ball_node, _ball_states(readings, graph))
    scalars = [position, speed, drive, com[2:] - level, pull]
    features = torch.cat([*scalars, vectors[1:].flatten(0, 1), goal, balls, action]).float()
    return features.clamp(-LIMIT, LIMIT).permute(1, 2, 0).contiguous()


def _ball_states(readings: Tensor, graph: GraphBatch) -> Tensor:
    """Return `[6, balls, sims]`: the child's turn and spin, as its parent would see them."""
    rotation, spin = readings[graph.ball_readings].split([9, 3], dim=2)  # [balls, 2, 9 or 3, sims]
    since_home = torch.einsum("bpijs,bpjk->pbsik", rotation.unflatten(2, (3, 3)), graph.ball_home)
    child, parent = since_home
    turn = parent.mT @ child
    skew = (turn - turn.mT) / 2
    sine_axis = torch.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]])
    return torch.cat([sine_axis, torch.einsum("bsik,bis->kbs", parent, spin[:, 0] - spin[:, 1])])


def structure(body: Body) -> Data:
    """Return what the networks read of a body, besides its features."""
    descriptors = describe_nodes(body)
    return Data(
        num_nodes=len(body.nodes),
        node_type=_long([NODE_TYPES.index(node.type) for node in body.nodes]),
        root_node=_long([0]),
        hub_node=_long(hubs(body.nodes)),
        node_side=_long(node_sides(body)),
        edge_index=_long([[edge.source, edge.target] for edge in body.edges], -1, 2).T,
        edge_type=_long([EDGE_TYPES.index(edge.type) for edge in body.edges]),
        action_node=_long([action.node for action in body.actions]),
        node_descriptors=torch.from_numpy(descriptors).float(),
        action_descriptors=torch.from_numpy(describe_actions(body)).float(),
        node_keys=node_keys(body, descriptors),
    )


def _graph(body: Body) -> GraphBatch:
    model = body.model
    home = body.home
    # Where each entry of each field lands among the readings. Reading 0 is always zero.
    at = {}
    count = 1 + COMMAND
    for name in FIELDS:
        values = getattr(home.data, name)
        at[name] = count + np.arange(values.size).reshape(values.shape)
        count += values.size

    def to_local(link: int) -> np.ndarray:
        return home.data.xmat[link].reshape(3, 3).T

    reaching = body.chain_to(body.tip.node)
    readings = []
    constants = []
    vectors = []
    for index, node in enumerate(body.nodes):
        coordinate, speed, centre, scale, wraps = _coordinate(body, node, at)
        link = node.body
        pivots = node.type in ("hinge", "ball")
        anchor = at["xanchor"][node.joint] if pivots else [0] * 3
        if node.is_object:  # its `to_com` is from the robot's tip
            pivots = True
            anchor = _TIP_READINGS
        readings.append(
            [
                *(coordinate, speed, *range(1, 1 + COMMAND)),
                *(*at["xpos"][link], *at["xmat"][link], *at["cvel"][link]),
                *at["subtree_com"][model.body_rootid[link]],
                *anchor,
                *(at["xaxis"][node.joint] if node.type in ("hinge", "slide") else [0] * 3),
            ]
        )
        reaches = index in reaching and not body.robot.mobile
        constants.append([centre, scale, wraps, body.level, pivots, reaches / body.size])
        at_home = [node.com - home.data.xpos[link], home.frame[:, 0], home.frame[:, 2]]
        vectors.append(to_local(link) @ np.column_stack(at_home))

    balls = [index for index, node in enumerate(body.nodes) if node.type == "ball"]
    pairs = [(body.nodes[i].body, model.body_parentid[body.nodes[i].body]) for i in balls]
    ball_readings = [[[*at["xmat"][b], *at["cvel"][b, :3]] for b in pair] for pair in pairs]
    ball_home = [[to_local(b) @ home.frame for b in pair] for pair in pairs]
    drives = np.array([_drive(body, index, at) for index in range(len(body.actions))])
    drives = drives.reshape(-1, 3)
    return GraphBatch(
        **structure(body).to_dict(),
        reading_count=count,
        node_readings=_long(readings, len(readings), -1),
        node_constants=_double(constants, len(constants), -1),
        node_vectors=_double(vectors, -1, 3, 3),
        drive_readings=_long(drives[:, 0]),
        drive_centre=_double(drives[:, 1], -1, 1),
        drive_scale=_double(drives[:, 2], -1, 1),
        ctrl_readings=_long([at["ctrl"][action.ctrl] for action in body.actions]),
        ctrl_centre=_double([action.neutral for action in body.actions], -1, 1),
        ctrl_scale=_double([action.span and 1 / action.span for action in body.actions], -1, 1),
        ball_node=_long(balls),
        ball_readings=_long(ball_readings, -1, 2, 12),
        ball_home=_double(ball_home, -1, 2, 3, 3),
    )


def _coordinate(
    body: Body, node: Node, at: dict[str, np.ndarray]
) -> tuple[int, int, float, float, bool]:
    """Return the readings of a node's position and speed, and how to centre, scale and wrap it."""
    model = body.model
    home = body.home.data
    if node.actuator >= 0:
        out = model.actuator_outadr[node.actuator]
        where = at["actuator_length"][out], at["actuator_velocity"][out]
        low, high = model.actuator_lengthrange[out]
        if low < high:
            return *where, (low + high) / 2, 2 / (high - low), False
        # A tendon over wheels grows without end.
        return *where, home.actuator_length[out], 1.0, True
    if node.type not in ("hinge", "slide"):
        return 0, 0, 0.0, 0.0, False
    address = model.jnt_qposadr[node.joint]
    where = at["qpos"][address], at["qvel"][model.jnt_dofadr[node.joint]]
    low, high = model.jnt_range[node.joint]
    if model.jnt_limited[node.joint]:
        return *where, (low + high) / 2, 2 / (high - low), False
    return *where, home.qpos[address], 1.0, node.type == "hinge"


def _drive(body: Body, index: int, at: dict[str, np.ndarray]) -> tuple[int, float, float]:
    """Return the reading, centre and scale of what an actuator remembers of earlier actions."""
    model = body.model
    action = body.actions[index]
    if mujoco.mjtDyn(model.actuator_dyntype[action.actuator]).name in _FOLLOWS_CTRL:
        channel = action.ctrl - model.actuator_ctrladr[action.actuator]
        reading = at["act"][model.actuator_actadr[action.actuator] + channel]
    elif action.kind == "position":
        reading = at["ctrl"][action.ctrl]
    else:
        return 0, 0.0, 0.0
    return reading, action.neutral, 1 / action.span


def _long(values: Any, *shape: int) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.int64).reshape(shape or -1))


def _double(values: Any, *shape: int) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float64).reshape(shape))
