"""Turn a mesh file into one that MuJoCo can read and collide with."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np

from gnnpolicy.errors import Error, require
from gnnpolicy.robots.io import limits

_FLAT = 1e-5  # of a mesh's length
_THICKNESS = 0.005  # likewise, since its unit is not known here
_EMPTY_TEXT_STL = re.compile(rb"\s*solid.*\s+endsolid.*\s*")
_STL_HEADER_BYTES = 80  # a binary STL's count of triangles follows, in 4 bytes


@dataclass(frozen=True)
class MeshFile:
    """A mesh as MuJoCo will get it."""

    suffix: str
    content: bytes
    converted: bool = False
    thickened: bool = False


def read_mesh(path: Path) -> MeshFile | None:
    """Return a mesh, or None for the file that CAD programs write for a part without a solid.

    An error's text continues a sentence that begins with the mesh's name.
    """
    if path.stat().st_size > limits.MAX_MESH_BYTES:
        raise Error(f"is larger than {limits.MAX_MESH_BYTES:,} bytes. Simplify it.")
    return _usable_form(path, path.read_bytes())


@lru_cache(maxsize=64)  # links share meshes, and a search loads one robot hundreds of times
def _usable_form(path: Path, content: bytes) -> MeshFile | None:
    suffix = path.suffix.lower()
    if content.startswith(b"version https://git-lfs"):
        raise Error("is a Git LFS pointer, not a mesh. Run `git lfs pull` in its repository.")
    if _is_empty(suffix, content):
        return None
    if suffix in (".stl", ".obj", ".msh") and _is_usable(suffix, content):
        return MeshFile(suffix, content)
    vertices, faces = _read_with_trimesh(path)
    is_flat = len(faces) > 0 and _is_flat(vertices)
    if is_flat:
        vertices, faces = _thicken(vertices, faces)
    content = _as_obj(vertices, faces)
    if not _is_usable(".obj", content):
        raise Error("holds no usable surface. Export it again as binary STL.")
    return MeshFile(".obj", content, converted=not is_flat, thickened=is_flat)


def _is_empty(suffix: str, content: bytes) -> bool:
    """Whether an OBJ holds only comments and names, or an STL no triangle."""
    if suffix == ".obj":
        lines = content.splitlines()
        return bool(lines) and all(re.match(rb"\s*($|#|o |g |mtllib )", line) for line in lines)
    after_header = content[_STL_HEADER_BYTES:]
    header_only = len(content) >= _STL_HEADER_BYTES and after_header in (b"", bytes(4))
    return suffix == ".stl" and (header_only or bool(_EMPTY_TEXT_STL.fullmatch(content[:1000])))


def _is_usable(suffix: str, content: bytes) -> bool:
    """Whether MuJoCo reads a mesh, and it has the thickness that a convex hull needs."""
    spec = mujoco.MjSpec()
    spec.assets = {f"mesh{suffix}": content}
    spec.add_mesh(
        name="mesh", file=f"mesh{suffix}", inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    )
    try:
        return not _is_flat(spec.compile().mesh_vert.astype(float))
    except ValueError:
        return False


def _read_with_trimesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a mesh's vertices `[vertices, 3]`, and its triangles as indices `[faces, 3]`."""
    trimesh = require("trimesh", "meshes", "is in a form that MuJoCo cannot use. Converting it")
    suffix = path.suffix.lower()
    try:
        scene = trimesh.load_scene(str(path), file_type=suffix[1:])
        # COLLADA states its unit of length. Its up axis is ignored, as ROS ignores it.
        units = scene.units if suffix == ".dae" else None
        mesh = scene.to_mesh()
        if units:
            mesh.apply_scale(trimesh.units.unit_conversion(units, "meters"))
        plain = trimesh.Trimesh(mesh.vertices, mesh.faces)
    except Exception as error:  # each of trimesh's readers fails in its own way
        raise Error(f"cannot be read ({error}). Export it again as binary STL.") from error
    return np.asarray(plain.vertices), np.asarray(plain.faces)


def _as_obj(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    lines = [f"v {x:.8f} {y:.8f} {z:.8f}" for x, y, z in vertices.tolist()]
    lines += [f"f {first} {second} {third}" for first, second, third in (faces + 1).tolist()]
    return "\n".join(lines).encode()


def _principal_extents(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a cloud's extents `[3]`, the thinnest first, and their directions as columns."""
    _, axes = np.linalg.eigh(np.cov(vertices.T))
    return np.ptp(vertices @ axes, axis=0), axes


def _is_flat(vertices: np.ndarray) -> bool:
    extents, _ = _principal_extents(vertices)
    return bool(extents[0] <= _FLAT * extents.max())


def _thicken(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a sheet as two sheets, back to back."""
    extents, axes = _principal_extents(vertices)
    offset = 0.5 * _THICKNESS * extents.max() * axes[:, 0]
    front_and_back = np.vstack([vertices + offset, vertices - offset])
    return front_and_back, np.vstack([faces, faces[:, ::-1] + len(vertices)])
