"""Turn a spec whose poses are all in the world's frame into one with local coordinates.

The rules are those of MuJoCo 2.3.3, the last to read `<compiler coordinate="global">`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtEq, mjtGeom, mjtOrientation
from scipy.spatial.transform import Rotation

_ROUND = (mjtGeom.mjGEOM_CAPSULE, mjtGeom.mjGEOM_CYLINDER)
_SQUARE = (mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_ELLIPSOID)
_FULL_INERTIA = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)


class _Frame:
    """A body's pose in the world. Its methods take what is in the world's frame into the body's."""

    def __init__(self, pos: np.ndarray, quat: np.ndarray) -> None:
        self.pos, self.quat = pos.copy(), quat.copy()
        self.matrix = Rotation.from_quat(quat, scalar_first=True).as_matrix()

    def point(self, pos: np.ndarray) -> np.ndarray:
        return (pos - self.pos) @ self.matrix

    def turn(self, quat: np.ndarray) -> np.ndarray:
        local = np.empty(4)
        mujoco.mju_mulQuat(local, self.quat * [1, -1, -1, -1], quat)
        return local


def make_local(
    spec: mujoco.MjSpec, placed: Sequence[bool], compiled: Callable[[mujoco.MjSpec], mujoco.MjModel]
) -> None:
    """Express each pose in its body's frame, in place. The defaults are in the elements by now.

    Args:
        spec: parsed as if its coordinates were local.
        placed: for each body in the file's order, whether it has a `pos`. One without takes its
            inertial frame.
        compiled: compiles a spec.
    """
    # Read as local, each body's inertial frame comes out in the coordinates of its geoms.
    misread = None if all(placed) else compiled(_unfused(spec))
    world = _Frame(np.zeros(3), np.array([1.0, 0, 0, 0]))
    frames: dict[str, _Frame] = {}
    pending = [(body, world) for body in reversed(spec.worldbody.bodies)]
    for index, has_pos in enumerate(placed, start=1):
        body, parent = pending.pop()
        if misread is None or has_pos:
            frame = _Frame(body.pos, _take_quat(spec, body.quat, body.alt))
        else:
            frame = _Frame(misread.body_ipos[index], misread.body_iquat[index])
            body.alt.type = mjtOrientation.mjORIENTATION_QUAT
        body.pos, body.quat = parent.point(frame.pos), parent.turn(frame.quat)
        _move_parts(spec, body, frame)
        if body.explicitinertial:
            _move_inertial(spec, body, frame)
        if body.name:
            frames[body.name] = frame
        pending += [(child, frame) for child in reversed(body.bodies)]
    for tie in spec.equalities:
        owner = {mjtEq.mjEQ_CONNECT: tie.name1, mjtEq.mjEQ_WELD: tie.name2}.get(tie.type)
        if owner in frames and tie.objtype == mujoco.mjtObj.mjOBJ_BODY:
            tie.data[:3] = frames[owner].point(tie.data[:3])  # the anchor


def _unfused(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Return a copy that keeps its bodies, and compiles without being simulated."""
    copy = spec.copy()
    copy.compiler.fusestatic = False
    copy.compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
    return copy


def _take_quat(spec: mujoco.MjSpec, quat: np.ndarray, alternative: Any) -> np.ndarray:
    """Return an orientation however it is written, and leave only its `quat` in force."""
    if alternative.type != mjtOrientation.mjORIENTATION_QUAT:
        compiler = spec.compiler
        quat = np.array(spec.resolve_orientation(compiler.degree, compiler.eulerseq, alternative))
        alternative.type = mjtOrientation.mjORIENTATION_QUAT
    mujoco.mju_normalize4(quat)
    return quat


def _move_parts(spec: mujoco.MjSpec, body: Any, frame: _Frame) -> None:
    shapes = [*body.geoms, *body.sites]
    for shape in shapes:
        _spell_out_fromto(shape)
    # A `fromto` that is left is a faulty one, for MuJoCo to report.
    for part in [*(shape for shape in shapes if np.isnan(shape.fromto[0])), *body.cameras]:
        part.pos = frame.point(part.pos)
        part.quat = frame.turn(_take_quat(spec, part.quat, part.alt))
    for joint in body.joints:
        if joint.type != mujoco.mjtJoint.mjJNT_FREE:
            joint.pos = frame.point(joint.pos)
        if joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE):
            joint.axis = joint.axis @ frame.matrix
    for light in body.lights:
        light.pos, light.dir = frame.point(light.pos), light.dir @ frame.matrix


def _spell_out_fromto(shape: Any) -> None:
    """Moving the two ends would not do: the roll about them depends on the frame they are in."""
    start, end = shape.fromto.reshape(2, 3)
    half = np.linalg.norm(start - end) / 2
    if not half > 0 or shape.type not in _ROUND + _SQUARE or shape.pos.any():
        return
    radius = shape.size[0]
    shape.size = [radius, half, 0] if shape.type in _ROUND else [radius, radius, half]
    shape.pos, shape.alt.type = (start + end) / 2, mjtOrientation.mjORIENTATION_QUAT
    mujoco.mju_quatZ2Vec(shape.quat, start - end)
    shape.fromto = [np.nan, 0, 0, 0, 0, 0]


def _move_inertial(spec: mujoco.MjSpec, body: Any, frame: _Frame) -> None:
    body.ipos = frame.point(body.ipos)
    if np.isnan(body.fullinertia[0]):
        body.iquat = frame.turn(_take_quat(spec, body.iquat, body.ialt))
    else:
        tensor = np.zeros((3, 3))
        tensor[_FULL_INERTIA] = tensor.T[_FULL_INERTIA] = body.fullinertia
        body.fullinertia = (frame.matrix.T @ tensor @ frame.matrix)[_FULL_INERTIA]
