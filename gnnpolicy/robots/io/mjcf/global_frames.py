"""Turn a spec whose poses are all in the world's frame into one with local coordinates.

The rules are those of MuJoCo 2.3.3, the last to read `<compiler coordinate="global">`.
"""

from collections.abc import Callable, Mapping, Sequence

import mujoco
import numpy as np
from mujoco import mjtEq, mjtGeom, mjtOrientation
from scipy.spatial.transform import Rotation

from gnnpolicy.robots.io.inertia import to_fullinertia, to_tensor

_ROUND = (mjtGeom.mjGEOM_CAPSULE, mjtGeom.mjGEOM_CYLINDER)
_SQUARE = (mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_ELLIPSOID)
_CONJUGATE = (1, -1, -1, -1)  # the signs that invert a unit quaternion


class _Frame:
    """A body's pose in the world. Its methods take what is in the world's frame into the body's."""

    def __init__(self, pos: np.ndarray, quat: np.ndarray) -> None:
        self.pos = pos.copy()
        self.quat = quat.copy()
        self.matrix = Rotation.from_quat(quat, scalar_first=True).as_matrix()

    def local_pos(self, pos: np.ndarray) -> np.ndarray:
        return (pos - self.pos) @ self.matrix

    def local_quat(self, quat: np.ndarray) -> np.ndarray:
        local = np.empty(4)
        mujoco.mju_mulQuat(local, self.quat * _CONJUGATE, quat)
        return local


def make_local(
    spec: mujoco.MjSpec,
    has_positions: Sequence[bool],
    compile_spec: Callable[[mujoco.MjSpec], mujoco.MjModel],
) -> None:
    """Express each pose in its body's frame, in place. The defaults are in the elements by now.

    Args:
        spec: parsed as if its coordinates were local.
        has_positions: for each body in the file's order, whether it has a `pos`. One without takes
            its inertial frame.
        compile_spec: compiles a spec.
    """
    # Read as local, each body's inertial frame comes out in the coordinates of its geoms.
    model_as_local = None if all(has_positions) else compile_spec(_unfused(spec))
    world = _Frame(np.zeros(3), np.array([1.0, 0, 0, 0]))
    frames: dict[str, _Frame] = {}
    pending = [(body, world) for body in reversed(spec.worldbody.bodies)]
    for index, has_pos in enumerate(has_positions, start=1):
        body, parent = pending.pop()
        if model_as_local is None or has_pos:
            frame = _Frame(body.pos, _take_quat(spec, body.quat, body.alt))
        else:
            frame = _Frame(model_as_local.body_ipos[index], model_as_local.body_iquat[index])
            body.alt.type = mjtOrientation.mjORIENTATION_QUAT
        body.pos = parent.local_pos(frame.pos)
        body.quat = parent.local_quat(frame.quat)
        _move_parts(spec, body, frame)
        if body.explicitinertial:
            _move_inertial(spec, body, frame)
        if body.name:
            frames[body.name] = frame
        pending += [(child, frame) for child in reversed(body.bodies)]
    _move_anchors(spec, frames)


def _move_anchors(spec: mujoco.MjSpec, frames: Mapping[str, _Frame]) -> None:
    """Put a connect's anchor in the frame of its first body, and a weld's in its second's."""
    for equality in spec.equalities:
        owners = {mjtEq.mjEQ_CONNECT: equality.name1, mjtEq.mjEQ_WELD: equality.name2}
        owner = owners.get(equality.type, "")
        if owner in frames and equality.objtype == mujoco.mjtObj.mjOBJ_BODY:
            anchor = equality.data[:3]
            equality.data[:3] = frames[owner].local_pos(anchor)


def _unfused(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Return a copy that keeps its bodies, and compiles without being simulated."""
    copy = spec.copy()
    copy.compiler.fusestatic = False
    copy.compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
    return copy


def _take_quat(
    spec: mujoco.MjSpec, quat: np.ndarray, alternative: mujoco.MjsOrientation
) -> np.ndarray:
    """Return an orientation however it is written, and leave only its `quat` in force."""
    if alternative.type != mjtOrientation.mjORIENTATION_QUAT:
        compiler = spec.compiler
        quat = np.array(spec.resolve_orientation(compiler.degree, compiler.eulerseq, alternative))
        alternative.type = mjtOrientation.mjORIENTATION_QUAT
    mujoco.mju_normalize4(quat)
    return quat


def _move_parts(spec: mujoco.MjSpec, body: mujoco.MjsBody, frame: _Frame) -> None:
    """Express a body's geoms, sites, cameras, joints and lights in its frame."""
    shapes = [*body.geoms, *body.sites]
    for shape in shapes:
        _spell_out_fromto(shape)
    # A `fromto` that is left is a faulty one, for MuJoCo to report.
    posed_shapes = [shape for shape in shapes if np.isnan(shape.fromto[0])]
    for part in [*posed_shapes, *body.cameras]:
        part.pos = frame.local_pos(part.pos)
        part.quat = frame.local_quat(_take_quat(spec, part.quat, part.alt))
    for joint in body.joints:
        if joint.type != mujoco.mjtJoint.mjJNT_FREE:
            joint.pos = frame.local_pos(joint.pos)
        if joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE):
            joint.axis = joint.axis @ frame.matrix
    for light in body.lights:
        light.pos = frame.local_pos(light.pos)
        light.dir = light.dir @ frame.matrix


def _spell_out_fromto(shape: mujoco.MjsGeom | mujoco.MjsSite) -> None:
    """Replace a shape's `fromto` by a position, an orientation and a size.

    Moving the two ends would not do: the roll about them depends on the frame they are in.
    """
    start, end = shape.fromto.reshape(2, 3)
    half_length = np.linalg.norm(start - end) / 2
    if not half_length > 0 or shape.type not in _ROUND + _SQUARE or shape.pos.any():
        return
    radius = shape.size[0]
    shape.size = [radius, half_length, 0] if shape.type in _ROUND else [radius, radius, half_length]
    shape.pos = (start + end) / 2
    shape.alt.type = mjtOrientation.mjORIENTATION_QUAT
    mujoco.mju_quatZ2Vec(shape.quat, start - end)
    shape.fromto = [np.nan, 0, 0, 0, 0, 0]


def _move_inertial(spec: mujoco.MjSpec, body: mujoco.MjsBody, frame: _Frame) -> None:
    body.ipos = frame.local_pos(body.ipos)
    if np.isnan(body.fullinertia[0]):
        body.iquat = frame.local_quat(_take_quat(spec, body.iquat, body.ialt))
    else:
        tensor = to_tensor(body.fullinertia)
        body.fullinertia = to_fullinertia(frame.matrix.T @ tensor @ frame.matrix)
