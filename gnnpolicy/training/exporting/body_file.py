"""The prepared body that `export` writes beside its file, and when it may be replaced."""

import hashlib
import json
import zipfile
from pathlib import Path

from gnnpolicy.errors import Error
from gnnpolicy.training.exporting.c.files import is_c, recorded_digest


def digest(file: Path) -> str:
    """Return a digest of a body's file. That of an archive leaves out when it was packed."""
    if not zipfile.is_zipfile(file):
        return hashlib.sha256(file.read_bytes()).hexdigest()
    contents = hashlib.sha256()
    with zipfile.ZipFile(file) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            contents.update(repr((member.filename, member.file_size, member.CRC)).encode())
    return contents.hexdigest()


def check_replaceable(body_file: Path, new_digest: str, export_file: Path) -> None:
    """Refuse to replace a body's file unless it is the new one, or what `export_file` came with."""
    if not body_file.exists():
        return
    if body_file.is_file() and digest(body_file) in (new_digest, _recorded_digest(export_file)):
        return
    raise Error(
        f"The prepared body would replace {body_file}, which may be your own or have been edited. "
        "Move or delete that file, or give --out another name."
    )


def _recorded_digest(export_file: Path) -> str | None:
    """Return the digest of the body that an earlier export wrote beside this file, if one did."""
    if is_c(export_file):
        return recorded_digest(export_file)
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(export_file.read_bytes())
    except (OSError, DecodeError):
        return None
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return json.loads(metadata.get("body_digest", "null"))
