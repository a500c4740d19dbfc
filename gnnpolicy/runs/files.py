"""Read the three main files of a run, as they would be in the present format."""

import json
from pathlib import Path

from gnnpolicy.config import settings
from gnnpolicy.config.schema import POLICIES
from gnnpolicy.errors import Error
from gnnpolicy.runs.checkpoint import decode
from gnnpolicy.runs.conversion.steps import STEPS, Contents, Tree
from gnnpolicy.runs.run import CHECKPOINT, CONFIG, FORMAT, MANIFEST, VERSION, reading


def read_contents(path: Path) -> Contents:
    """Read a run, and convert it in memory if it is old. Its manifest keeps the stored version."""
    # The manifest is read first and written last, so the other files are never the older ones.
    manifest = read_manifest(path)
    stored_settings = settings.load_toml(path / CONFIG)
    with reading(path / CONFIG):
        stored_settings = settings.flatten(stored_settings)
    with reading(path / CHECKPOINT):
        # One read, so that a trainer which replaces the file meanwhile cannot mix two versions.
        checkpoint = decode((path / CHECKPOINT).read_bytes())
    contents = Contents(manifest, stored_settings, checkpoint)
    if manifest["version"] < VERSION:
        with reading(path / MANIFEST):  # the checkpoint has passed its checksum
            for step in STEPS:
                step(contents)
    return contents


def read_manifest(path: Path) -> Tree:
    """Return `run.json` as it is stored. Refuse what is no run, or a newer one."""
    if not path.exists():
        raise Error(
            f"There is no run at {path}. Give the folder that `train` wrote, "
            f"or a shipped policy: {', '.join(POLICIES)}."
        )
    foreign = Error(f"{path} is not a gnnpolicy run. Give the folder that `train` wrote.")
    if not (path / MANIFEST).is_file():
        raise foreign
    with reading(path / MANIFEST):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise foreign
        if manifest["version"] > VERSION:
            raise Error(
                f"The run {path} has format version {manifest['version']}, and this gnnpolicy "
                f"reads up to {VERSION}. Upgrade gnnpolicy."
            )
    return manifest
