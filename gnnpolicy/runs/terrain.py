"""A run's own copy of the user's height field, so that its ground cannot change."""

import shutil
from pathlib import Path

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.errors import Error
from gnnpolicy.runs.bodies import content_digest
from gnnpolicy.runs.run import BODIES, TERRAIN

FILE_SETTING = "task.terrain.file"


def store_terrain(config: Config, folder: Path) -> Config:
    """Copy any height field into a run's folder, and return settings that name the copy."""
    if not config.task.terrain.file:
        return config
    source = Path(config.task.terrain.file)
    copy = folder.absolute() / BODIES / f"{TERRAIN}{source.suffix.lower()}"
    shutil.copyfile(source, copy)
    return settings.apply(config, {FILE_SETTING: str(copy)})


def terrain_entry(config: Config) -> dict[str, str] | None:
    """Return what `run.json` records of the copy."""
    if not config.task.terrain.file:
        return None
    copy = Path(config.task.terrain.file)
    return {"file": copy.name, "sha256": content_digest(copy)}


def with_stored_terrain(config: Config, folder: Path, entry: dict[str, str] | None) -> Config:
    """Return an opened run's settings, naming its copy if it has one."""
    if not entry:
        return config
    copy = folder.absolute() / BODIES / Path(entry["file"]).name
    if not copy.is_file() or content_digest(copy) != entry["sha256"]:
        raise Error(
            f"The run's height field {copy} is missing or has changed. Restore it from a copy of "
            "the run, or from the file that it was trained on."
        )
    return settings.apply(config, {FILE_SETTING: str(copy)})
