"""Tell meshes, images and materials by their content.

A robot file may name any file of the user's, and a design's folder is made to be shared. So a file
is copied only if it can be read as what it is named for.
"""

import re
import struct
from pathlib import Path

import mujoco

from gnnpolicy.errors import Error
from gnnpolicy.robots.design.files.markup import tag
from gnnpolicy.robots.io.assets.mesh_formats import read_mesh
from gnnpolicy.robots.io.files import explained

EMPTY_MESHES = {".obj": b"# empty\n", ".stl": bytes(84)}
_IMAGE_SIGNATURE = re.compile(
    rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|BM.{4}\0\0\0\0|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP"
    rb"|\xabKTX |DDS \x7c\0\0\0"
    rb"|.[\0\x01][\x01-\x03\x09-\x0b].{13}[\x08\x0f\x10\x18\x20]",  # TGA has only its header
    re.DOTALL,
)
_COLLADA = re.compile(rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<COLLADA\b")
_MATERIAL = re.compile(rb"^\s*newmtl\b", re.MULTILINE)
_OTHER_ATTRIBUTES = {
    "mesh": {"inertia": "shell"},
    "hfield": {"size": "1 1 1 1"},
    "texture": {"type": "2d"},
}
_SKIN_HEADER = struct.Struct("<4I")  # the counts of vertices, texture points, faces and bones


def read_as(kind: str, path: Path, content_type: str = "") -> bytes | None:
    """Return what a copy of a file should hold, or None if it is not what it is named for.

    Args:
        kind: `mesh`, `texture`, `hfield`, `skin` or `material`.
        path: the file.
        content_type: the media type that an MJCF states for it, in place of its suffix.
    """
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if kind == "mesh":
        return _mesh_content(path, content, content_type)
    if kind == "material":
        is_genuine = bool(_MATERIAL.search(content))
    elif kind == "skin":
        is_genuine = _is_skin(content)
    else:
        is_image = bool(_IMAGE_SIGNATURE.match(content))
        is_genuine = is_image or _mujoco_reads(kind, path, content, content_type)
    return content if is_genuine else None


def _mesh_content(path: Path, content: bytes, content_type: str) -> bytes | None:
    if _COLLADA.match(content):  # which other programs show, even if trimesh is not installed
        return content
    try:
        mesh = read_mesh(path)
    except Error:
        return content if _mujoco_reads("mesh", path, content, content_type) else None
    if mesh is None:
        # Loading needs the file of an empty mesh to exist, and none of its text.
        return EMPTY_MESHES[path.suffix.lower()]
    return content


def _mujoco_reads(kind: str, path: Path, content: bytes, content_type: str) -> bool:
    """Whether a model that holds only this asset compiles."""
    name = f"asset{path.suffix}"
    attributes = {"name": "asset", "file": name} | _OTHER_ATTRIBUTES[kind]
    if content_type:
        attributes["content_type"] = content_type
    text = f"<mujoco><asset>{tag(kind, attributes)}</asset></mujoco>"
    try:
        with explained():
            mujoco.MjModel.from_xml_string(text, {name: content})
    except Error:
        return False
    return True


def _is_skin(content: bytes) -> bool:
    """Whether a file begins with the counts of MuJoCo's SKN format, and has room for them."""
    if len(content) < _SKIN_HEADER.size:
        return False
    vertices, texture_points, faces, bones = _SKIN_HEADER.unpack_from(content)
    number_count = 3 * vertices + 2 * texture_points + 3 * faces  # of 4 bytes each
    least_size = _SKIN_HEADER.size + 4 * number_count
    return bool(vertices and faces and bones and least_size < len(content))
