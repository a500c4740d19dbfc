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
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 0.05)


def describe_actions(body: Body) -> np.ndarray:
    """Return `[actions, len(ACTION_DESCRIPTORS)]`."""
    rows = np.zeros((len(body.actions), len(ACTION_DESCRIPTORS)))
    for row, action in zip(rows, body.actions, strict=True):
        strength = np.linalg.norm(action.effect)
        direction = action.effect @ body.home.frame / (strength + 1e-6)
        kind = [action.kind == kind for kind in KINDS]
        one_sided = action.kind != "position" and action.low >= 0
        row[:] = [*kind, np.log1p(strength) / 3, one_sided, *direction.ravel()]
    return rows


def describe_nodes(body: Body) -> np.ndarray:
    """Return `[nodes, len(NODE_DESCRIPTORS)]`."""
    model, home = body.model, body.home
    children = Counter(node.parent for node in body.nodes)
    strength = np.zeros(len(body.nodes))
    for action in body.actions:
        strength[action.node] += np.linalg.norm(action.effect)

    dampings, _ = observed_rotors(body)
    rows = np.zeros((len(body.nodes), len(NODE_DESCRIPTORS)))
    for index, node in enumerate(body.nodes):
        axis, limited, below, above, damping, stiffness = np.zeros(3), False, 0.0, 0.0, 0.0, 0.0
        if node.joint >= 0:
            damping = dampings[node.joint]
            stiffness, limited = model.jnt_stiffness[node.joint], model.jnt_limited[node.joint]
        if node.type in ("hinge", "slide"):
            axis = home.data.xaxis[node.joint]
        if limited:
            low, high = model.jnt_range[node.joint]
            rest = 0.0 if node.type == "ball" else home.data.qpos[model.jnt_qposadr[node.joint]]
            below, above = np.clip([rest - low, high - rest], 0, np.pi)
        to_com = node.com - node.anchor
        from_parent = node.anchor - body.nodes[node.parent if node.parent >= 0 else 0].anchor
        rows[index, :-1] = [
            *(np.log(node.mass + 0.01) / 3, children[index] == 0, children[index] > 1),
            *(limited, below, above),
            *np.log1p(np.abs([damping, stiffness, strength[index]])) / 3,
            *axis @ home.frame,
            *_direction(to_com @ home.frame),
            *_direction(from_parent @ home.frame),
            np.log1p(10 * np.linalg.norm(to_com)),
        ]
    rows[:, -1] = _tie_breaks(body, rows)
    return rows


def node_keys(body: Body, rows: np.ndarray) -> list[str]:
    """Return `type/kind/name` of each node, by which weights that belong to joints find them.

    Joints of one kind turn about the same axis, point the same way and have the same range.
    """
    column = NODE_DESCRIPTORS.index
    directions = np.round(rows[:, column("axis_x") : column("to_com_z") + 1] * 0.9)
    spans = np.round(5 * (rows[:, column("below")] + rows[:, column("above")]))
    keys = []
    for node, kind in zip(
        body.nodes, np.column_stack([directions, spans]).astype(int), strict=True
    ):
        name = body.model.joint(node.joint).name if node.joint >= 0 else ""
        keys.append(f"{node.type}/{','.join(map(str, kind))}/{name}")
    return keys


def _tie_breaks(body: Body, rows: np.ndarray) -> np.ndarray:
    """Number identical, coincident limbs from -1 to 1, which would else move as one for ever."""

    def rounded(values: np.ndarray) -> bytes:
        # The odd offset keeps the round numbers that people type away from a rounding boundary.
        return np.floor(values * 1e3 + 0.3183).astype(np.int64).tobytes()

    channels = defaultdict(list)
    for action, row in zip(body.actions, describe_actions(body), strict=True):
        channels[action.node].append(rounded(row))
    shapes: dict[tuple[object, ...], int] = {}
    limbs: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in reversed(range(len(body.nodes))):  # children come after their parents
        node = body.nodes[index]
        below = sorted((shape, len(twins)) for shape, twins in limbs[index].items())
        key = (node.type, rounded(rows[index]), *sorted(channels[index]), *below)
        limbs[node.parent][shapes.setdefault(key, len(shapes))].insert(0, index)

    ties = np.zeros(len(body.nodes))
    for parent in range(len(body.nodes)):
        for twins in limbs[parent].values():
            own = np.linspace(-1, 1, len(twins)) if len(twins) > 1 else 0
            ties[twins] = own + ties[parent] / len(twins) ** 2
    return ties
