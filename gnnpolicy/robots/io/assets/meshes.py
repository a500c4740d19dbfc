"""Load the meshes, height fields and textures that a robot file names into its spec."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import mujoco
from mujoco import mjtMeshInertia

from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.io import limits
from gnnpolicy.robots.io.assets.mesh_formats import MeshFile, read_mesh
from gnnpolicy.robots.io.assets.paths import MISSING, locate, locate_by_name
from gnnpolicy.robots.notes import Routine

_FITTING_SHARE = 0.25  # of the mass of the link that carries it


@dataclass
class _MeshReport:
    """The meshes that needed more than reading, by what was done to them."""

    moved: list[str] = field(default_factory=list)
    converted: list[str] = field(default_factory=list)
    thickened: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each kind of mesh, why each one could not be read."""

    def notes(self) -> list[str]:
        notes: list[str] = []
        if self.moved:
            notes.append(
                Routine(
                    f"Meshes were looked for near the file, and found: {listed(self.moved, 1)}."
                )
            )
        if self.converted:
            notes.append(
                Routine(f"Meshes that MuJoCo cannot read are converted: {listed(self.converted)}.")
            )
        if self.thickened:
            notes.append(f"Flat meshes are given a little thickness: {listed(self.thickened)}.")
        if self.empty:
            notes.append(f"Empty meshes are left out: {listed(self.empty)}.")
        for kind, reasons in self.dropped.items():
            notes.append(f"{len(reasons)} {kind} are left out. The first, {reasons[0]}")
        return notes


def gather_meshes(spec: mujoco.MjSpec, notes: list[str], urdf: bool = False) -> None:
    """Load every mesh file into the spec. A bad one is dropped if the robot can do without it."""
    folder = Path(spec.modelfiledir or ".")
    geoms_of_mesh = defaultdict(list)
    for geom in spec.geoms:
        geoms_of_mesh[geom.meshname].append(geom)
    assets = {}
    report = _MeshReport()
    for index, mesh in enumerate(spec.meshes):
        written = mesh.file
        if not written or written in spec.assets:
            continue
        mesh.name = mesh.name or PurePosixPath(written).stem
        geoms = geoms_of_mesh[mesh.name]
        is_visual = all(_is_only_visual(geom) for geom in geoms)
        try:
            path = locate(written, folder, spec.meshdir)
            if path is None:
                raise Error(MISSING)
            file = read_mesh(path)
        except Error as error:
            if not all(_is_only_visual(geom) or _is_fitting(geom, urdf) for geom in geoms):
                raise Error(f"The collision mesh '{written}' {error}") from error
            kind = "visual meshes" if is_visual else "collision meshes of small fixed parts"
            report.dropped[kind].append(f"'{written}' {error}")
            _delete(spec, mesh, geoms)
            continue
        if file is None:
            report.empty.append(path.name)
            _delete(spec, mesh, geoms)
            continue
        _point_at_asset(mesh, index, file, is_visual)
        assets[mesh.file] = file.content
        if file.converted:
            report.converted.append(path.name)
        if file.thickened and not is_visual:
            report.thickened.append(path.name)
        if path != folder / spec.meshdir / written:
            report.moved.append(f"'{written}' at {path}")
    spec.assets = dict(spec.assets) | assets
    notes += report.notes()


def _point_at_asset(mesh: mujoco.MjsMesh, index: int, file: MeshFile, is_visual: bool) -> None:
    """Name a mesh's file in the spec's assets, and choose a way to weigh it that cannot fail."""
    mesh.file = f"mesh_{index}{file.suffix}"  # numbered, since two folders may share a file name
    mesh.content_type = ""
    if is_visual:
        mesh.inertia = mjtMeshInertia.mjMESH_INERTIA_SHELL  # needs no closed surface
    elif file.thickened:
        mesh.inertia = mjtMeshInertia.mjMESH_INERTIA_CONVEX


def find_images(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Look for each height field and texture that is not where the file says, as for a mesh."""
    folder = Path(spec.modelfiledir or ".")
    assets = {}
    moved = []
    images = [(height_field, spec.meshdir) for height_field in spec.hfields]
    images += [(texture, spec.texturedir) for texture in spec.textures]
    for index, (image, subfolder) in enumerate(images):
        written = image.file
        opened = PurePosixPath(written).name if spec.strippath else written
        if not written or written in spec.assets or (folder / subfolder / opened).exists():
            continue
        if path := locate(written, folder, subfolder) or locate_by_name(written, folder):
            limits.check(path.stat().st_size, limits.MAX_MESH_BYTES, f"bytes in {path.name}")
            image.name = image.name or PurePosixPath(written).stem
            image.file = f"image_{index}{path.suffix.lower()}"
            assets[image.file] = path.read_bytes()
            moved.append(f"'{written}' at {path}")
    if moved:
        spec.assets = dict(spec.assets) | assets
        notes.append(
            Routine(f"Images were looked for near the file, and found: {listed(moved, 1)}.")
        )


def blank_missing_textures(spec: mujoco.MjSpec, notes: list[str]) -> None:
    """Make each texture whose file is missing a plain grey."""
    folder = Path(spec.modelfiledir or ".") / spec.texturedir
    missing = [
        texture
        for texture in spec.textures
        if texture.file and texture.file not in spec.assets and not (folder / texture.file).exists()
    ]
    if missing:
        notes.append(
            f"Missing textures are left grey: {listed([texture.file for texture in missing])}."
        )
    for texture in missing:
        texture.file = ""
        texture.builtin = mujoco.mjtBuiltin.mjBUILTIN_FLAT
        texture.width = 2
        texture.height = 2


def _delete(spec: mujoco.MjSpec, mesh: mujoco.MjsMesh, geoms: list[mujoco.MjsGeom]) -> None:
    for element in (*geoms, mesh):
        spec.delete(element)


def _collides(geom: mujoco.MjsGeom) -> bool:
    return bool(geom.contype or geom.conaffinity)


def _weightless(geom: mujoco.MjsGeom) -> bool:
    return bool(geom.parent.explicitinertial or geom.density == 0 or geom.mass == 0)


def _is_only_visual(geom: mujoco.MjsGeom) -> bool:
    return not _collides(geom) and _weightless(geom)


def _is_fitting(geom: mujoco.MjsGeom, urdf: bool) -> bool:
    """Whether a geom belongs to a small part, such as a camera, that is bolted to a solid link.

    What is bolted to the end of a limb may be its foot or its tool, and is needed.
    """
    part = geom.parent
    carrier = _carrier(part)
    ends_a_limb = len(carrier.find_all("joint")) == len(carrier.joints)
    if ends_a_limb or not carrier.parent or part.find_all("joint"):
        return False
    if not urdf and not _weightless(geom):  # an MJCF's body would lose mass with its geom
        return False
    other_links = [link for link in _welded_below(carrier) if link is not part]
    other_geoms = [other_geom for link in other_links for other_geom in link.geoms]
    carrier_mass = sum(link.mass for link in other_links)
    return any(map(_collides, other_geoms)) and part.mass <= _FITTING_SHARE * carrier_mass


def _carrier(link: mujoco.MjsBody) -> mujoco.MjsBody:
    """Return the nearest link at or above this one that has a joint, or else the base."""
    while link.parent and link.parent.parent and not link.joints:
        link = link.parent
    return link


def _welded_below(top: mujoco.MjsBody) -> list[mujoco.MjsBody]:
    """Return a link, and its descendants that no joint parts from it."""
    links = [top]
    for link in links:  # the list grows as it is walked
        links += [child for child in link.bodies if not child.joints]
    return links
