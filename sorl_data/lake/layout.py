"""Where things are in the lake's folder."""

import hashlib
import json
from datetime import date
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.storage.cache import fetched

FORMAT_VERSION = 1
NO_DAY = "__HIVE_DEFAULT_PARTITION__"
"""What Delta calls the partition of rows without a day."""


def day_folder_name(day: date | None) -> str:
    return f"day={day or NO_DAY}"


def day_of(path: Path) -> date | None:
    """The day of a data file of a table that is cut by day."""
    name = path.parent.name.removeprefix("day=")
    return None if name == NO_DAY else date.fromisoformat(name)


def table_of(path: Path) -> str:
    """The table of a data file of a table that is cut by day."""
    return path.parent.parent.name


def fingerprint(path: Path) -> str:
    """Ends the name of a data file, so that damage to the file can be told."""
    with fetched(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def is_intact(path: Path) -> bool:
    try:
        return path.is_file() and path.stem.endswith(fingerprint(path))
    except FileNotFoundError:
        return False


def read_record(path: Path) -> dict[str, Any] | None:
    """One of the lake's own JSON files, or None if it is not there."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = int(record["format_version"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise SorlError(f"{path} is damaged. Restore it from a backup.") from None
    if version > FORMAT_VERSION:
        raise SorlError(f"{path} was written by a later release. Upgrade sorl-data.")
    return record
