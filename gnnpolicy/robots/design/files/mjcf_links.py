"""Write the places, shapes and inertias of a design's links into an MJCF."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import permutations
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.robots.design.files.markup import (
    POSITION_NOISE,
    RELATIVE_NOISE,
    Revision,
    floats,
    spelt,
)
from gnnpolicy.robots.design.files.mjcf_elements import MjcfElements
from gnnpolicy.robots.design.links import Part, ShapeKind, matrix_of
from gnnpolicy.robots.io.inertia import to_fullinertia
from gnnpolicy.robots.io.xml_scan import Element

_RODS = (mjtGeom.mjGEOM_CAPSULE, mjtGeom.mjGEOM_CYLINDER)
_BOXES = (mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_ELLIPSOID)
_OTHER_ORIENTATIONS = ("euler", "axisangle", "xyaxes", "zaxis")
_IDENTITY_QUAT = (1, 0, 0, 0)
_UNSCALED = "1 1 1"
_NEGLIGIBLE_PRODUCT = 1e-7  # a product of inertia, over the largest moment


class _Sizing(NamedTuple):
    """A shape's extent, and how many numbers of its `size` are written."""

    kind: ShapeKind
    half_sizes: np.ndarray
    size_count: int = 0


_POINT = _Sizing("rigid", np.zeros(3))


class LinkWriter:
    """Writes what changes in each body."""

    def __init__(self, elements: MjcfElements, model: mujoco.MjModel, stretch_meshes: bool) -> None:
        self._elements = elements
        self._source = elements.source
        self._model = model
        self._stretch_meshes = stretch_meshes

    def write(self, revision: Revision, parts: Mapping[int, Part]) -> None:
        """Add the changes of `parts`, by the ids of their bodies, to a revision."""
        geom_factors: dict[Element, np.ndarray] = {}
        for body_id, part in parts.items():
            element, body = self._elements.body(body_id)
            move = part.move @ self._elements.frame_pose(body.frame).axes
            revision.numbers(element, "pos", body.pos + move, body.pos, POSITION_NOISE)
            if part.reshaped:
                geom_factors |= self._reshape_contents(revision, body_id, part)
        self._scale_meshes(revision, geom_factors)
        self._write_inertials(revision, parts)

    def _reshape_contents(
        self, revision: Revision, body_id: int, part: Part
    ) -> dict[Element, np.ndarray]:
        """Stretch a body's geoms, and move its sites and cameras. Return each geom's factors."""
        body_element, body = self._elements.body(body_id)
        children = self._source.children
        geom_factors = {}
        for element, geom in zip(children(body_element, "geom"), body.geoms, strict=True):
            if _has_ends(geom):
                self._move_ends(revision, element, geom, part)
            else:
                geom_factors[element] = self._stretch_geom(revision, element, geom, part)
        for element, site in zip(children(body_element, "site"), body.sites, strict=True):
            if _has_ends(site):
                self._move_ends(revision, element, site, part)
            else:
                self._move_centre(revision, element, site, part, _POINT)
        for element, camera in zip(children(body_element, "camera"), body.cameras, strict=True):
            if camera.mode == mujoco.mjtCamLight.mjCAMLIGHT_FIXED:
                self._move_centre(revision, element, camera, part, _POINT)
        return geom_factors

    def _move_ends(
        self,
        revision: Revision,
        element: Element,
        shape: mujoco.MjsGeom | mujoco.MjsSite,
        part: Part,
    ) -> None:
        """Move both ends of a `fromto`."""
        frame = self._elements.frame_pose(shape.frame)
        ends_in_body = part.moved(frame.origin + shape.fromto.reshape(2, 3) @ frame.axes.T)
        ends = (ends_in_body - frame.origin) @ frame.axes
        revision.numbers(element, "fromto", ends.ravel(), shape.fromto, POSITION_NOISE)

    def _move_centre(
        self,
        revision: Revision,
        element: Element,
        shape: mujoco.MjsGeom | mujoco.MjsSite | mujoco.MjsCamera,
        part: Part,
        sizing: _Sizing,
    ) -> np.ndarray:
        """Write a new `pos`. Return the factors `[3]` along the shape's axes that go with it."""
        frame = self._elements.frame_pose(shape.frame)
        old_centre = frame.origin + frame.axes @ shape.pos
        axes = frame.axes @ self._elements.rotation(shape.quat, shape.alt)
        centre, factors = part.shape(sizing.kind, old_centre, axes, sizing.half_sizes)
        pos = (centre - frame.origin) @ frame.axes
        revision.numbers(element, "pos", pos, shape.pos, POSITION_NOISE)
        return factors

    def _stretch_geom(
        self, revision: Revision, element: Element, geom: mujoco.MjsGeom, part: Part
    ) -> np.ndarray:
        """Write a geom's `pos` and `size`, and return its factors `[3]`."""
        sizing = self._sizing(geom)
        factors = self._move_centre(revision, element, geom, part, sizing)
        if count := sizing.size_count:
            # A rod's two sizes, its radius and its half length, lie along its y and z.
            old = geom.size[:count]
            revision.numbers(element, "size", old * factors[-count:], old, POSITION_NOISE)
        return factors

    def _sizing(self, geom: mujoco.MjsGeom) -> _Sizing:
        if geom.meshname:
            return _Sizing("mesh" if self._stretch_meshes else "rigid", np.full(3, np.inf))
        if geom.type in _RODS:
            radius, half_length, _ = geom.size
            kind: ShapeKind = "capsule" if geom.type == mjtGeom.mjGEOM_CAPSULE else "cylinder"
            half_length += radius * (kind == "capsule")
            return _Sizing(kind, np.array([radius, radius, half_length]), size_count=2)
        if geom.type in _BOXES:
            return _Sizing("box", geom.size, size_count=3)
        return _POINT

    def _scale_meshes(self, revision: Revision, geom_factors: Mapping[Element, np.ndarray]) -> None:
        """Scale each mesh. One that its geoms now need in several sizes is named again for each."""
        spec = self._elements.spec
        if not spec.meshes:
            return
        # By a mesh's name, and then by the factors as they would be written.
        geoms_of: dict[str, dict[str, list[Element]]] = defaultdict(lambda: defaultdict(list))
        for element, geom in self._source.geoms(spec):
            factors = spelt(geom_factors.get(element, np.ones(3)))
            geoms_of[geom.meshname][factors].append(element)
        assets = [element for element in self._source.section("asset") if element.tag == "mesh"]
        for element, mesh in zip(assets, spec.meshes, strict=True):
            name = mesh.name or self._source.stem(mesh.file)
            # The first size keeps the name: the original size, if a geom still has it.
            sizes = sorted(geoms_of[name], key=lambda factors: factors != _UNSCALED)
            for number, factors in enumerate(sizes, start=1):
                scale = mesh.scale * np.array(factors.split(), dtype=float)
                if number == 1:
                    revision.numbers(element, "scale", scale, mesh.scale, noise=0)
                    continue
                copy_name = f"{name} ({number})"
                revision.duplicate(element, {"name": copy_name, "scale": spelt(scale)})
                for geom_element in geoms_of[name][factors]:
                    revision.set(geom_element, "mesh", copy_name)

    def _write_inertials(self, revision: Revision, parts: Mapping[int, Part]) -> None:
        """Give each body whose mass or shape changes an explicit `<inertial>`."""
        compiler = self._elements.spec.compiler
        always_weighs_geoms = compiler.inertiafromgeom == 1
        body_ids = [body_id for body_id, part in parts.items() if part.changes_inertia]
        if body_ids and (always_weighs_geoms or compiler.settotalmass > 0):
            # These two would overrule an <inertial>, so every body gets one in their place.
            body_ids = list(range(1, self._model.nbody))
            for element in self._source.children(self._source.main.root, "compiler"):
                revision.set(element, "settotalmass", None)
                if element["inertiafromgeom"] == "true":
                    revision.set(element, "inertiafromgeom", "auto")
        for body_id in body_ids:
            if self._model.body_mass[body_id]:
                self._write_inertial(revision, body_id, parts.get(body_id, Part()))

    def _write_inertial(self, revision: Revision, body_id: int, part: Part) -> None:
        inertial = part.inertial(self._model, body_id)
        frame = self._elements.frame_pose(self._elements.inertial_frame(body_id))
        tensor = frame.axes.T @ inertial.tensor @ frame.axes
        old_quat = self._model.body_iquat[body_id]
        moments, quat = _principal(tensor, frame.axes.T @ matrix_of(old_quat))
        quat *= np.copysign(1, quat @ old_quat)  # q and -q are one rotation: take the nearer
        attributes = {
            "pos": (inertial.centre - frame.origin) @ frame.axes,
            "quat": quat,
            "mass": np.array([inertial.mass]),
            "diaginertia": moments,
        }
        body_element, _ = self._elements.body(body_id)
        element = next(iter(self._source.children(body_element, "inertial")), None)
        if element is None:
            written = {name: spelt(numbers.round(12)) for name, numbers in attributes.items()}
            revision.add(body_element, "inertial", written)
            return
        if element["fullinertia"]:
            del attributes["quat"]
            del attributes["diaginertia"]
            attributes["fullinertia"] = to_fullinertia(tensor)
        for name in _OTHER_ORIENTATIONS:
            revision.set(element, name, None)
        for name, numbers in attributes.items():
            default = np.array(_IDENTITY_QUAT) if name == "quat" else np.zeros_like(numbers)
            noise = RELATIVE_NOISE * np.abs(numbers).max()
            revision.numbers(element, name, numbers, floats(element, name, default), noise)


def _has_ends(shape: mujoco.MjsGeom | mujoco.MjsSite) -> bool:
    """Whether a shape is given by `fromto`."""
    return not np.isnan(shape.fromto[0])


def _principal(tensor: np.ndarray, old_axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a tensor's principal moments `[3]`, and the quaternion of their axes.

    The axes are ordered and signed to lie nearest to `old_axes`, so that the file changes little.
    """
    local = old_axes.T @ tensor @ old_axes
    moments, axes = np.linalg.eigh(local)
    products = local - np.diag(local.diagonal())
    if np.abs(products).max() < _NEGLIGIBLE_PRODUCT * moments.max():
        moments = local.diagonal()
        axes = np.eye(3)
    order = list(max(permutations(range(3)), key=lambda order: np.abs(axes[:, order]).trace()))
    axes = axes[:, order]
    axes = axes * np.where(axes.diagonal() < 0, -1, 1)
    axes[:, 2] *= np.sign(np.linalg.det(axes))  # right-handed
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, (old_axes @ axes).ravel())
    return moments[order], quaternion
