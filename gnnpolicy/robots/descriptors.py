"""The constants that tell the network what each node and control channel is.

Vectors are world vectors at home, along the robot's forward, left and up, so the frames that a
file happens to use leave no trace. Nothing depends on the size of the whole robot, so a limb
reads the same on a longer body.
"""

from collections import Counter, defaultdict

import numpy as np

from gnnpolicy.robots.actuators.channels import KINDS
from gnnpolicy.robots.actuators.rotors import observed_rotors
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.graph import Node

_FADE_LENGTH = 0.05  # m, below which an offset's direction fades to zero
_MASS_OFFSET = 0.01  # kg, which keeps the logarithm of a massless link finite
_LOG_SCALE = 3  # divides logarithms, to bring them to about -1..1


def vector(name: str) -> tuple[str, ...]:
    """Return the names of a vector's three components."""
    return tuple(f"{name}_{axis}" for axis in "xyz")


NODE_DESCRIPTORS = (
    *("mass", "leaf", "branch", "limited", "below", "above", "damping", "stiffness", "strength"),
    *vector("axis"),
    *vector("to_com"),
    *vector("from_parent"),
    *("length", "tie_break"),
)
ACTION_DESCRIPTORS = (*KINDS, "strength", "one_sided", *vector("torque"), *vector("force"))


def _direction(vectors: np.ndarray) -> np.ndarray:
    """Scale to about unit length, fading out below a few centimetres."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _FADE_LENGTH)


def describe_actions(body: Body) -> np.ndarray:
    """Return `[actions, len(ACTION_DESCRIPTORS)]`."""
    rows = np.zeros((len(body.actions), len(ACTION_DESCRIPTORS)))
    for row, action in zip(rows, body.actions, strict=True):
        strength = np.linalg.norm(action.effect)
        direction = action.effect @ body.home.frame / (strength + 1e-6)  # torque and force, [2, 3]
        kind_one_hot = [action.kind == kind for kind in KINDS]
        one_sided = action.kind != "position" and action.low >= 0
        row[:] = [*kind_one_hot, np.log1p(strength) / _LOG_SCALE, one_sided, *direction.ravel()]
    return rows


def describe_nodes(body: Body) -> np.ndarray:
    """Return `[nodes, len(NODE_DESCRIPTORS)]`."""
    model = body.model
    frame = body.home.frame
    child_counts = Counter(node.parent for node in body.nodes)
    dampings, _ = observed_rotors(body)
    strengths = np.zeros(len(body.nodes))
    for action in body.actions:
        strengths[action.node] += np.linalg.norm(action.effect)

    rows = np.zeros((len(body.nodes), len(NODE_DESCRIPTORS)))
    for index, node in enumerate(body.nodes):
        has_joint = node.joint >= 0
        limited = has_joint and model.jnt_limited[node.joint]
        below, above = _room_to_limits(body, node) if limited else np.zeros(2)
        damping = dampings[node.joint] if has_joint else 0.0
        stiffness = model.jnt_stiffness[node.joint] if has_joint else 0.0
        axis = body.home.data.xaxis[node.joint] if node.type in ("hinge", "slide") else np.zeros(3)
        to_com = node.com - node.anchor
        from_parent = node.anchor - body.nodes[max(node.parent, 0)].anchor
        values = {
            "mass": np.log(node.mass + _MASS_OFFSET) / _LOG_SCALE,
            "leaf": child_counts[index] == 0,
            "branch": child_counts[index] > 1,
            "limited": limited,
            "below": below,
            "above": above,
            "damping": np.log1p(abs(damping)) / _LOG_SCALE,
            "stiffness": np.log1p(abs(stiffness)) / _LOG_SCALE,
            "strength": np.log1p(strengths[index]) / _LOG_SCALE,
            **_components("axis", axis @ frame),
            **_components("to_com", _direction(to_com @ frame)),
            **_components("from_parent", _direction(from_parent @ frame)),
            "length": np.log1p(10 * np.linalg.norm(to_com)),  # of decimetres
            "tie_break": 0.0,  # it depends on all the rows, and is filled in below
        }
        rows[index] = [values[name] for name in NODE_DESCRIPTORS]
    rows[:, NODE_DESCRIPTORS.index("tie_break")] = _tie_breaks(body, rows)
    return rows


def _components(name: str, values: np.ndarray) -> dict[str, float]:
    return dict(zip(vector(name), values, strict=True))


def _room_to_limits(body: Body, node: Node) -> np.ndarray:
    """Return how far a limited joint can move from home, down and up, to at most pi. `[2]`."""
    low, high = body.model.jnt_range[node.joint]
    address = body.model.jnt_qposadr[node.joint]
    position = 0.0 if node.type == "ball" else body.home.data.qpos[address]
    return np.clip([position - low, high - position], 0, np.pi)


def node_keys(body: Body, rows: np.ndarray) -> list[str]:
    """Return `type/kind/name` of each node, by which weights that belong to joints find them.

    Joints of one kind turn about the same axis, point the same way and have the same range.
    `rows` is the result of `describe_nodes`.
    """
    column = NODE_DESCRIPTORS.index
    # Each component becomes -1, 0 or 1. The factor moves the boundary off 0.5, which is sin 30°.
    directions = np.round(rows[:, column("axis_x") : column("to_com_z") + 1] * 0.9)
    ranges = np.round(5 * (rows[:, column("below")] + rows[:, column("above")]))  # in 0.2 rad
    kinds = np.column_stack([directions, ranges]).astype(int)
    keys = []
    for node, kind in zip(body.nodes, kinds, strict=True):
        name = body.model.joint(node.joint).name if node.joint >= 0 else ""
        keys.append(f"{node.type}/{','.join(map(str, kind))}/{name}")
    return keys


def _tie_breaks(body: Body, rows: np.ndarray) -> np.ndarray:
    """Number identical, coincident limbs from -1 to 1, `[nodes]`.

    A network with shared weights would else give them the same action for ever. A node also
    inherits its parent's number, scaled down so that twins within twins stay distinct.
    """
    twins_under = _identical_children(body, rows)
    ties = np.zeros(len(body.nodes))
    for parent in range(len(body.nodes)):
        for twins in twins_under[parent].values():
            numbers = np.linspace(-1, 1, len(twins)) if len(twins) > 1 else 0
            ties[twins] = numbers + ties[parent] / len(twins) ** 2
    return ties


def _identical_children(body: Body, rows: np.ndarray) -> dict[int, dict[int, list[int]]]:
    """Group each node's children by the descriptors of their whole subtrees.

    The result is `{parent: {subtree id: children}}`, where equal subtrees have the same id.
    """
    channels = defaultdict(list)
    for action, row in zip(body.actions, describe_actions(body), strict=True):
        channels[action.node].append(_quantised(row))
    subtree_ids: dict[tuple[object, ...], int] = {}
    groups: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in reversed(range(len(body.nodes))):  # children before their parents
        node = body.nodes[index]
        children = sorted((subtree, len(twins)) for subtree, twins in groups[index].items())
        signature = (node.type, _quantised(rows[index]), *sorted(channels[index]), *children)
        subtree_id = subtree_ids.setdefault(signature, len(subtree_ids))
        groups[node.parent][subtree_id].insert(0, index)
    return groups


def _quantised(values: np.ndarray) -> bytes:
    """Return values in steps of 0.001, as a dictionary's key."""
    # The odd offset keeps the round numbers that people type away from a rounding boundary.
    return np.floor(values * 1e3 + 0.3183).astype(np.int64).tobytes()
