"""Load the meshes, height fields and textures that a robot file names into its spec."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

import mujoco
from mujoco import mjtMeshInertia

from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.assets.mesh_formats import read_mesh
from gnnpolicy.robots.io.assets.paths import MISSING, locate

_FITTING_SHARE = 0.25  # of the mass of the link that carries it


def gather_meshes(spec: mujoco.MjSpec, notes: list[str], urdf: bool = False) -> None:
    """Load every mesh file into the spec. A bad one is dropped if the robot can do without it."""
    folder = Path(spec.modelfiledir or ".")
    users = defaultdict(list)
    for geom in spec.geoms:
        users[geom.meshname].append(geom)
    assets, moved, converted, thickened, empty = {}, [], [], [], []
    dropped: dict[str, list[str]] = defaultdict(list)
    for index, mesh in enumerate(spec.meshes):
        written = mesh.file
        if not written or written in spec.assets:
            continue
        mesh.name = mesh.name or PurePosixPath(written).stem
        geoms = users[mesh.name]
        only_seen = all(_only_seen(geom) for geom in geoms)
        try:
            path = locate(written, folder, spec.meshdir)
            if path is None:
                raise Error(MISSING)
            file = read_mesh(path)
        except Error as error:
            if not all(_only_seen(geom) or _is_fitting(geom, urdf) for geom in geoms):
                raise Error(f"The collision mesh '{written}' {error}") from error
            kind = "visual meshes" if only_seen else "collision meshes of small fixed parts"
            dropped[kind].append(f"'{written}' {error}")
            _delete(spec, mesh, geoms)
            continue
        if file is None:
            empty.append(path.name)
            _delete(spec, mesh, geoms)
            continue
        # Numbered, since one file name may come from two folders.
        mesh.file, mesh.content_type = f"mesh_{index}{file.suffix}", ""
        assets[mesh.file] = file.content
        if only_seen:
            mesh.inertia = mjtMeshInertia.mjMESH_INERTIA_SHELL  # which an open one has too
        elif file.thickened:
            mesh.inertia = mjtMeshInertia.mjMESH_INERTIA_CONVEX
        converted += [path.name] * file.converted
        thickened += [path.name] * (file.thickened and not only_seen)
        if path != folder / spec.meshdir / written:
            moved.append(f"'{written}' at {path}")
    spec.assets = dict(spec.assets) | assets
    if moved:
        notes.append(f"Meshes were looked for near the file, and found: {listed(moved, 1)}.")
    for names, text in (
        (converted, "Meshes that MuJoCo cannot read are converted"),
        (thickened, "Flat meshes are given a little thickness"),
        (empty, "Empty meshes are left out"),
    ):
        if names:
            notes.append(f"{text}: {listed(names)}.")
    for kind, reasons in dropped.items():
        notes.append(f"{len(reasons)} {kind} are left out. The first, {reasons[0]}")


def find_images(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Look for each height field and texture that is not where the file says, as for a mesh."""
    folder, assets, moved = Path(spec.modelfiledir or "."), {}, []
    images = [(field, spec.meshdir) for field in spec.hfields]
    images += [(texture, spec.texturedir) for texture in spec.textures]
    for index, (image, subfolder) in enumerate(images):
        written = image.file
        if not written or written in spec.assets or (folder / subfolder / written).exists():
            continue
        if path := locate(written, folder, subfolder):
            limits.check(path.stat().st_size, limits.MAX_MESH_BYTES, f"bytes in {path.name}")
            image.name = image.name or PurePosixPath(written).stem
            image.file = f"image_{index}{path.suffix.lower()}"
            assets[image.file] = path.read_bytes()
            moved.append(f"'{written}' at {path}")
    if moved:
        spec.assets = dict(spec.assets) | assets
        notes.append(f"Images were looked for near the file, and found: {listed(moved, 1)}.")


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


def _delete(spec: mujoco.MjSpec, mesh: mujoco.MjsMesh, geoms: list[mujoco.MjsGeom]) -> None:
    for element in (*geoms, mesh):
        spec.delete(element)


def _collides(geom: mujoco.MjsGeom) -> bool:
    return bool(geom.contype or geom.conaffinity)


def _weightless(geom: mujoco.MjsGeom) -> bool:
    return bool(geom.parent.explicitinertial or geom.density == 0 or geom.mass == 0)


def _only_seen(geom: mujoco.MjsGeom) -> bool:
    return not _collides(geom) and _weightless(geom)


def _is_fitting(geom: mujoco.MjsGeom, urdf: bool) -> bool:
    """Whether a geom belongs to a small part, such as a camera, that is bolted to a solid link.

    What is bolted to the end of a limb may be its foot or its tool, and is needed.
    """
    part = carrier = geom.parent
    while carrier.parent and carrier.parent.parent and not carrier.joints:
        carrier = carrier.parent
    is_end = len(carrier.find_all("joint")) == len(carrier.joints)
    if is_end or not carrier.parent or part.find_all("joint") or not (urdf or _weightless(geom)):
        return False
    links = [carrier]
    for link in links:  # which grows, by what is bolted to each
        links += [child for child in link.bodies if not child.joints]
    others = [link for link in links if link is not part]
    solid = any(_collides(other) for link in others for other in link.geoms)
    return solid and part.mass <= _FITTING_SHARE * sum(link.mass for link in others)
