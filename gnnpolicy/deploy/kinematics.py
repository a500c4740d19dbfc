"""Forward kinematics in torch, so that an exported policy needs no MuJoCo.

Each joint moves all that is below it by a rigid motion about its axis in the model's reference
pose, qpos0. A link's motion is the product of those above it, and its velocity their sum.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor as ground

_SIZES = {"hinge": (1, 1), "slide": (1, 1), "ball": (4, 3)}  # in qpos and in qvel


class Kinematics:
    """One body's joints. Row 0 of each table is the root, and the others are its joint nodes."""

    def __init__(self, body: Body) -> None:
        model, joints = body.model, [node for node in body.nodes if node.joint >= 0]
        if loose := [n.name for n in joints if n.type == "free" or n.parent < 0]:
            raise Error(
                f"'{loose[0]}' of {body.name} does not hang from its root, so encoders cannot tell "
                "where it is. Drive this robot with a Controller."
            )
        self.joints, self.qpos, self.qvel = joints, list[int](), list[int]()
        """The joint nodes, and where their coordinates are in MuJoCo's arrays."""
        # Indices into the coordinates, which get a 0 and a 1 appended: at -2 and at -1.
        scalar, quaternion, rate, spin = [-2], [[-1, -2, -2, -2]], [-2], [[-2] * 3]
        for node in joints:
            q, v, ball = len(self.qpos), len(self.qvel), node.type == "ball"
            scalar.append(-2 if ball else q)
            rate.append(-2 if ball else v)
            quaternion.append([*range(q, q + 4)] if ball else quaternion[0])
            spin.append([*range(v, v + 3)] if ball else spin[0])
            self.qpos += [
                int(model.jnt_qposadr[node.joint]) + i for i in range(_SIZES[node.type][0])
            ]
            self.qvel += [
                int(model.jnt_dofadr[node.joint]) + i for i in range(_SIZES[node.type][1])
            ]
        self._indices = [torch.tensor(rows) for rows in (scalar, quaternion, rate, spin)]

        rest, ids = ground.posed(model, model.qpos0), [node.joint for node in joints]
        links = [body.robot.root_body, *(node.body for node in joints)]
        self._position, self._rotation = constant(rest.xpos), constant(rest.xmat).view(-1, 3, 3)
        self._frame = self._rotation[links]
        self._anchor = constant([rest.xpos[links[0]], *rest.xanchor[ids]])
        self._axis = constant([np.zeros(3), *rest.xaxis[ids]])
        self._zero = constant([0, *model.qpos0[model.jnt_qposadr[ids]]])
        self._hinge, self._slide = (
            constant([0, *(node.type == kind for node in joints)]) for kind in ("hinge", "slide")
        )
        self._parents = [-1, *(node.parent for node in joints)]
        of_link = {link: row for row, link in enumerate(links)}
        self._of_body = torch.tensor([of_link.get(link, 0) for link in model.body_weldid])
        self._of_joint = torch.tensor(
            [1 + ids.index(j) if j in ids else 0 for j in range(model.njnt)]
        )

    def __call__(
        self, joint_pos: Tensor, joint_vel: Tensor, root: Sequence[Tensor] | None
    ) -> dict[str, Tensor]:
        """Return MuJoCo's `xpos`, `xmat`, `xanchor`, `xaxis`, and `cvel` about the world's origin.

        `root` is a mobile robot's root link: its position and quaternion, its angular velocity in
        its own frame, and its linear velocity in the world's.
        """
        q, v = (torch.cat([values, constant([0, 1])]) for values in (joint_pos, joint_vel))
        scalar, quaternion, rate, spin = (
            x[i] for x, i in zip((q, q, v, v), self._indices, strict=True)
        )
        half = ((scalar - self._zero) * self._hinge / 2)[:, None]
        turn = rotation_of(torch.cat([half.cos(), half.sin() * self._axis], dim=1))
        turn = turn @ self._frame @ rotation_of(quaternion) @ self._frame.mT
        slid = ((scalar - self._zero) * self._slide)[:, None] * self._axis
        shift = self._anchor - _apply(turn, self._anchor) + slid
        if root:
            position, attitude, gyro, linear = root
            first = rotation_of(attitude[None]) @ self._frame[:1].mT
            turn = torch.cat([first, turn[1:]])
            shift = torch.cat([position - _apply(first, self._anchor[:1]), shift[1:]])
            spin = torch.cat([gyro[None], spin[1:]])
        last_row = constant([[0, 0, 0, 1]]).expand(len(turn), 1, 4)
        motion = torch.cat([torch.cat([turn, shift[..., None]], dim=2), last_row], dim=1)
        motion = down_the_tree(motion, self._parents, torch.matmul, torch.eye(4))
        turn, shift = motion[:, :3, :3], motion[:, :3, 3]

        anchor, axis = _apply(turn, self._anchor) + shift, _apply(turn, self._axis)
        angular = (rate * self._hinge)[:, None] * axis + _apply(turn @ self._frame, spin)
        flow = torch.linalg.cross(anchor, angular) + (rate * self._slide)[:, None] * axis
        if root:
            flow = torch.cat([flow[:1] + linear, flow[1:]])
        twist = torch.cat([angular, flow], dim=1)
        of_body = self._of_body
        return {
            "xpos": _apply(turn[of_body], self._position) + shift[of_body],
            "xmat": turn[of_body] @ self._rotation,
            "cvel": down_the_tree(twist, self._parents, torch.add, torch.zeros(6))[of_body],
            "xanchor": anchor[self._of_joint],
            "xaxis": axis[self._of_joint],
        }


def down_the_tree(
    own: Tensor, parents: Sequence[int], join: Callable[[Tensor, Tensor], Tensor], nothing: Tensor
) -> Tensor:
    """Join each row with all those above it, in as many steps as the depth has binary digits."""
    total, above = torch.cat([own, nothing[None]]), [*parents, -1]
    while max(above) >= 0:
        total, above = join(total[torch.tensor(above)], total), [above[row] for row in above]
    return total[:-1]


def rotation_of(quaternion: Tensor) -> Tensor:
    """Return the matrices `[n, 3, 3]` of quaternions `[n, 4]`, w first, of any length."""
    return _quadratic(quaternion, _ROTATION).view(-1, 3, 3)


def up_of(quaternion: Tensor) -> Tensor:
    """Return the world's up, `[3]`, in the frame that a quaternion `[4]` turns to."""
    return _quadratic(quaternion, _ROTATION[:, 6:])


def _quadratic(quaternion: Tensor, table: Tensor) -> Tensor:
    products = (quaternion[..., None] * quaternion[..., None, :]).flatten(-2)
    return products @ table / (products @ _SQUARED_LENGTH)


def _rotation_table() -> Tensor:
    """Return `[16, 9]`: how much of each product of two of w, x, y and z is in each entry."""
    ww, wx, wy, wz, _, xx, xy, xz, _, _, yy, yz, _, _, _, zz = torch.eye(16)
    rows = [
        *(ww + xx - yy - zz, 2 * (xy - wz), 2 * (xz + wy)),
        *(2 * (xy + wz), ww - xx + yy - zz, 2 * (yz - wx)),
        *(2 * (xz - wy), 2 * (yz + wx), ww - xx - yy + zz),
    ]
    return torch.stack(rows, dim=1)


_ROTATION, _SQUARED_LENGTH = _rotation_table(), torch.eye(4).view(16, 1)


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


def constant(values: Any) -> Tensor:
    """Return numbers as float32. The exporter can trace a list, but not an array."""
    return torch.tensor(np.array(values, dtype=np.float32).tolist())
