"""Find the meshes that a robot file names, and convert those that MuJoCo cannot read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import mujoco

from gnnpolicy.errors import Error, listed, require
from gnnpolicy.robots.io import limits

_PREFIX = re.compile(r"^(package|model|file):/+|^\$\(find ([^)]+)\)")
_PARENTS_SEARCHED = 4


def gather_meshes(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Load every mesh file into the spec. A bad one is dropped if it is only there to be seen."""
    folder = Path(spec.modelfiledir or ".")
    users = defaultdict(list)
    for geom in spec.geoms:
        users[geom.meshname].append(geom)
    assets, dropped, converted, moved = {}, [], [], []
    for index, mesh in enumerate(spec.meshes):
        written = mesh.file
        if not written or written in spec.assets:
            continue
        mesh.name = mesh.name or PurePosixPath(written).stem
        try:
            path = _locate(written, folder, spec.meshdir)
            suffix, content, was_converted = _readable(path)
        except Error as error:
            if not all(map(_only_seen, users[mesh.name])):
                raise Error(f"The collision mesh '{written}' {error}") from error
            dropped.append(f"'{written}' {error}")
            for element in (*users[mesh.name], mesh):
                spec.delete(element)
            continue
        # Numbered, since one file name may come from two folders.
        mesh.file, mesh.content_type = f"mesh_{index}{suffix}", ""
        assets[mesh.file] = content
        if all(map(_only_seen, users[mesh.name])):
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # which a flat one has too
        converted += [path.name] * was_converted
        if path != folder / spec.meshdir / written:
            moved.append(f"'{written}' at {path}")
    spec.assets = dict(spec.assets) | assets
    if moved:
        notes.append(f"Meshes were looked for near the file, and found: {listed(moved, 1)}.")
    if converted:
        notes.append(f"Meshes that MuJoCo cannot read are converted: {listed(converted)}.")
    if dropped:
        notes.append(f"{len(dropped)} visual meshes are left out. The first, {dropped[0]}")


def blank_missing_textures(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Make each texture whose file is missing a plain grey."""
    folder = Path(spec.modelfiledir or ".") / spec.texturedir
    missing = [
        texture
        for texture in spec.textures
        if texture.file and texture.file not in spec.assets and not (folder / texture.file).exists()
    ]
    if missing:
        notes.append(f"Missing textures are left grey: {listed([t.file for t in missing])}.")
    for texture in missing:
        texture.file, texture.builtin = "", mujoco.mjtBuiltin.mjBUILTIN_FLAT
        texture.width = texture.height = 2


def _only_seen(geom: mujoco.MjsGeom) -> bool:
    weightless = geom.parent.explicitinertial or geom.density == 0 or geom.mass == 0
    return not geom.contype and not geom.conaffinity and bool(weightless)


def _locate(written: str, folder: Path, meshdir: str) -> Path:
    if (folder / meshdir / written).is_file():
        return folder / meshdir / written
    for base, parts in _guesses(written, folder, meshdir):
        if found := _in_any_case(base, parts):
            return found
    raise Error(
        f"is not in {folder} or the folders above it. Keep the robot's folder whole, or put its "
        "package on ROS_PACKAGE_PATH."
    )


def _guesses(written: str, folder: Path, meshdir: str) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield folders and paths within them, the most specific first."""
    text = _PREFIX.sub(lambda match: match[2] or "", unquote(written).replace("\\", "/"))
    parts = PurePosixPath(text.strip().lstrip("/")).parts
    if written.startswith("file:"):
        yield Path("/"), parts
    near = [folder / meshdir, folder, *folder.parents[:_PARENTS_SEARCHED]]
    packages = [Path(p) for p in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if p]
    for base in near + packages:
        yield base, parts
    # Drop the author's own folders from the front. A bare name could be another link's mesh.
    for start in range(1, len(parts) - 1):
        for base in near:
            yield base, parts[start:]
    yield folder / meshdir, parts[-1:]


def _in_any_case(base: Path, parts: tuple[str, ...]) -> Path | None:
    for part in parts:
        if not os.path.exists(base / part):  # noqa: PTH110 (false, not an error, if forbidden)
            alike = [item for item in base.glob("*") if item.name.lower() == part.lower()]
            if len(alike) != 1:
                return None
            part = alike[0].name
        base /= part
    return base if base.is_file() else None


def _readable(path: Path) -> tuple[str, bytes, bool]:
    """Return a mesh's suffix and content in a form that MuJoCo reads, and if it was converted."""
    if path.stat().st_size > limits.MAX_MESH_BYTES:
        raise Error(f"is larger than {limits.MAX_MESH_BYTES:,} bytes. Simplify it.")
    suffix, content = path.suffix.lower(), path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise Error("is a Git LFS pointer, not a mesh. Run `git lfs pull` in its repository.")
    if suffix in (".stl", ".obj", ".msh") and _compiles(suffix, content):
        return suffix, content, False
    trimesh = require("trimesh", "meshes", "is in a form that MuJoCo cannot read. Converting it")
    try:
        scene = trimesh.load_scene(str(path), file_type=suffix[1:])
        # COLLADA states its unit of length. Its up axis is ignored, as ROS ignores it.
        units = scene.units if suffix == ".dae" else None
        mesh = scene.to_mesh()
        if units:
            mesh.apply_scale(trimesh.units.unit_conversion(units, "meters"))
        plain = trimesh.Trimesh(mesh.vertices, mesh.faces)
        content = plain.export(file_type="obj").encode()
    except Exception as error:  # each of trimesh's readers fails in its own way
        raise Error(f"cannot be read ({error}). Export it again as binary STL.") from error
    if not _compiles(".obj", content):
        raise Error("holds no usable surface. Export it again as binary STL.")
    return ".obj", content, True


def _compiles(suffix: str, content: bytes) -> bool:
    spec = mujoco.MjSpec()
    spec.assets = {f"mesh{suffix}": content}
    spec.add_mesh(
        name="mesh", file=f"mesh{suffix}", inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    )
    try:
        spec.compile()
    except ValueError:
        return False
    return True
