"""Where things are in the lake's folder."""

import hashlib
from datetime import date
from pathlib import Path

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
