"""Forward kinematics in torch, so that an exported policy needs no MuJoCo.

Each joint moves all that is below it by a rigid motion, p -> R p + t, about its axis in the model's
reference pose, qpos0. A link's motion is the product of those above it, and its twist their sum.
All vectors are in the world's frame, in metres, radians and seconds.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor

# The joints' coordinates get a 0 and a 1 appended. A joint reads those for what it does not have.
_ZERO = -2
_ONE = -1
_NO_QUATERNION = (_ONE, _ZERO, _ZERO, _ZERO)
_NO_ANGULAR_VELOCITY = (_ZERO, _ZERO, _ZERO)


class Kinematics:
    """One body's joints. Row 0 of each table is the root, and the others are its joint nodes.

    Every row is computed as a hinge, a slide and a ball at once, with no motion for the two that it
    is not. So the exported graph has the same few operations for any robot.
    """

    def __init__(self, body: Body, unmeasured: Collection[int] = ()) -> None:
        """The `unmeasured` joints have no coordinates, and stay as they are in `qpos0`."""
        self._nodes = [node for node in body.nodes if node.joint >= 0]
        self.joints = [node for node in self._nodes if node.joint not in unmeasured]
        """The nodes that have coordinates."""
        self._types = [None if node.joint in unmeasured else node.type for node in self._nodes]
        for node in self._nodes:
            if node.type == "free" or node.parent < 0:
                raise Error(
                    f"'{node.name}' of {body.name} does not hang from its root, so encoders cannot "
                    "tell where it is. Drive this robot with a Controller."
                )
        self.qpos: list[int] = []
        """Where the joints' coordinates are in MuJoCo's `qpos`, and likewise in `qvel`."""
        self.qvel: list[int] = []
        self._index_coordinates(body)
        self._read_reference_pose(body)

    def _index_coordinates(self, body: Body) -> None:
        """Find where each row's values are in `joint_pos` and in `joint_vel`."""
        positions = [_ZERO]
        speeds = [_ZERO]
        quaternions: list[Sequence[int]] = [_NO_QUATERNION]
        angular_velocities: list[Sequence[int]] = [_NO_ANGULAR_VELOCITY]
        for node, kind in zip(self._nodes, self._types, strict=True):
            is_ball = kind == "ball"
            is_scalar = kind in ("hinge", "slide")
            position_count = 4 if is_ball else int(is_scalar)
            speed_count = 3 if is_ball else int(is_scalar)
            position_indices = range(len(self.qpos), len(self.qpos) + position_count)
            speed_indices = range(len(self.qvel), len(self.qvel) + speed_count)
            positions.append(position_indices[0] if is_scalar else _ZERO)
            speeds.append(speed_indices[0] if is_scalar else _ZERO)
            quaternions.append(tuple(position_indices) if is_ball else _NO_QUATERNION)
            angular_velocities.append(tuple(speed_indices) if is_ball else _NO_ANGULAR_VELOCITY)
            qpos_address = int(body.model.jnt_qposadr[node.joint])
            qvel_address = int(body.model.jnt_dofadr[node.joint])
            self.qpos += range(qpos_address, qpos_address + position_count)
            self.qvel += range(qvel_address, qvel_address + speed_count)
        self._position_index = torch.tensor(positions)
        self._speed_index = torch.tensor(speeds)
        self._quaternion_index = torch.tensor(quaternions)
        self._angular_velocity_index = torch.tensor(angular_velocities)

    def _read_reference_pose(self, body: Body) -> None:
        model = body.model
        reference = floor.posed(model, model.qpos0)
        joint_ids = [node.joint for node in self._nodes]
        root_link = body.robot.root_body
        links = [root_link, *(node.body for node in self._nodes)]
        # For each of MuJoCo's bodies:
        self._body_position = constant(reference.xpos)
        self._body_rotation = constant(reference.xmat).view(-1, 3, 3)
        # For each row:
        self._frame = self._body_rotation[links]
        self._anchor = constant([reference.xpos[root_link], *reference.xanchor[joint_ids]])
        self._axis = constant([np.zeros(3), *reference.xaxis[joint_ids]])
        self._reference_position = constant([0, *model.qpos0[model.jnt_qposadr[joint_ids]]])
        self._is_hinge = constant([False, *(kind == "hinge" for kind in self._types)])
        self._is_slide = constant([False, *(kind == "slide" for kind in self._types)])
        self._parents = [-1, *(node.parent for node in self._nodes)]
        # A link with several joints moves with the last. What has no row moves with the root.
        row_of_link = {link: row for row, link in enumerate(links)}
        row_of_joint = {joint: row for row, joint in enumerate(joint_ids, start=1)}
        self._body_rows = torch.tensor([row_of_link.get(link, 0) for link in model.body_weldid])
        self._joint_rows = torch.tensor([row_of_joint.get(joint, 0) for joint in range(model.njnt)])

    def __call__(
        self, joint_pos: Tensor, joint_vel: Tensor, root: Sequence[Tensor] | None
    ) -> dict[str, Tensor]:
        """Return MuJoCo's `xpos`, `xmat`, `xanchor`, `xaxis`, and `cvel` about the world's origin.

        `root` is a mobile robot's root link: its position and quaternion, its angular velocity in
        its own frame, and its linear velocity in the world's.
        """
        rotation, translation = self._link_motions(joint_pos, root)
        anchor = _apply(rotation, self._anchor) + translation
        axis = _apply(rotation, self._axis)
        twist = self._link_twists(joint_vel, root, rotation, anchor, axis)
        rows = self._body_rows
        return {
            "xpos": _apply(rotation[rows], self._body_position) + translation[rows],
            "xmat": rotation[rows] @ self._body_rotation,
            "cvel": twist[rows],
            "xanchor": anchor[self._joint_rows],
            "xaxis": axis[self._joint_rows],
        }

    def _link_motions(
        self, joint_pos: Tensor, root: Sequence[Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """Return R `[rows, 3, 3]` and t `[rows, 3]`, from the reference pose to the present one."""
        coordinates = torch.cat([joint_pos, constant([0, 1])])
        displacement = coordinates[self._position_index] - self._reference_position
        half_angle = (displacement * self._is_hinge / 2)[:, None]
        hinge_quaternion = torch.cat([half_angle.cos(), half_angle.sin() * self._axis], dim=1)
        ball_rotation = rotation_of(coordinates[self._quaternion_index])  # in the link's frame
        rotation = rotation_of(hinge_quaternion) @ self._frame @ ball_rotation @ self._frame.mT
        slide = (displacement * self._is_slide)[:, None] * self._axis
        translation = self._anchor - _apply(rotation, self._anchor) + slide  # about the anchor
        if root:
            position, quaternion, _, _ = root
            root_rotation = rotation_of(quaternion[None]) @ self._frame[:1].mT
            root_translation = position - _apply(root_rotation, self._anchor[:1])
            rotation = torch.cat([root_rotation, rotation[1:]])
            translation = torch.cat([root_translation, translation[1:]])
        # As homogeneous matrices, `[rows, 4, 4]`, motions compose by a product.
        upper_rows = torch.cat([rotation, translation[..., None]], dim=2)
        last_row = constant([[0, 0, 0, 1]]).expand(len(rotation), 1, 4)
        joint_motions = torch.cat([upper_rows, last_row], dim=1)
        motions = down_the_tree(joint_motions, self._parents, torch.matmul, torch.eye(4))
        return motions[:, :3, :3], motions[:, :3, 3]

    def _link_twists(
        self,
        joint_vel: Tensor,
        root: Sequence[Tensor] | None,
        rotation: Tensor,
        anchor: Tensor,
        axis: Tensor,
    ) -> Tensor:
        """Return `[rows, 6]`: the angular velocity, and the linear one at the world's origin."""
        coordinates = torch.cat([joint_vel, constant([0, 1])])
        speed = coordinates[self._speed_index]
        local_angular = coordinates[self._angular_velocity_index]
        if root:
            _, _, root_angular, root_linear = root
            local_angular = torch.cat([root_angular[None], local_angular[1:]])
        hinge_angular = (speed * self._is_hinge)[:, None] * axis
        angular = hinge_angular + _apply(rotation @ self._frame, local_angular)
        linear = torch.linalg.cross(anchor, angular) + (speed * self._is_slide)[:, None] * axis
        if root:
            linear = torch.cat([linear[:1] + root_linear, linear[1:]])
        joint_twists = torch.cat([angular, linear], dim=1)
        return down_the_tree(joint_twists, self._parents, torch.add, torch.zeros(6))


def down_the_tree(
    values: Tensor,
    parents: Sequence[int],
    combine: Callable[[Tensor, Tensor], Tensor],
    identity: Tensor,
) -> Tensor:
    """Combine each row with all those above it, by pointer jumping.

    Each step doubles the length of the chain that a row covers, so a tree of depth d takes about
    log2(d) steps. The parent -1 is an added last row, which holds the identity.
    """
    combined = torch.cat([values, identity[None]])
    ancestors = [*parents, -1]
    while max(ancestors) >= 0:
        combined = combine(combined[torch.tensor(ancestors)], combined)
        ancestors = [ancestors[row] for row in ancestors]
    return combined[:-1]


def rotation_of(quaternion: Tensor) -> Tensor:
    """Return the matrices `[n, 3, 3]` of quaternions `[n, 4]`, w first, of any length."""
    return _quadratic(quaternion, _ROTATION).view(-1, 3, 3)


def up_of(quaternion: Tensor) -> Tensor:
    """Return the world's up, `[3]`, in the frame that a quaternion `[4]` turns to."""
    return _quadratic(quaternion, _ROTATION[:, _THIRD_ROW])


def _quadratic(quaternion: Tensor, table: Tensor) -> Tensor:
    """Return entries of the rotation matrix, which are quadratic in the unit quaternion."""
    products = (quaternion[..., None] * quaternion[..., None, :]).flatten(-2)
    return products @ table / (products @ _SQUARED_LENGTH)


def _rotation_table() -> Tensor:
    """Return `[16, 9]`: how much of each product of two of w, x, y and z is in each entry."""
    ww, wx, wy, wz, _, xx, xy, xz, _, _, yy, yz, _, _, _, zz = torch.eye(16)
    entries = [
        *(ww + xx - yy - zz, 2 * (xy - wz), 2 * (xz + wy)),
        *(2 * (xy + wz), ww - xx + yy - zz, 2 * (yz - wx)),
        *(2 * (xz - wy), 2 * (yz + wx), ww - xx - yy + zz),
    ]
    return torch.stack(entries, dim=1)


_ROTATION = _rotation_table()
_THIRD_ROW = slice(6, 9)
_SQUARED_LENGTH = torch.eye(4).view(16, 1)


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


def constant(values: ArrayLike) -> Tensor:
    """Return numbers as float32. The exporter can trace a list, but not an array."""
    return torch.tensor(np.array(values, dtype=np.float32).tolist())
