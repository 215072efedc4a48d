"""Turns a location that a user gave into a path."""

import re
from pathlib import Path

from sorl_data.errors import SorlError

# One slash is enough, because `Path("s3://logs")` is `s3:/logs`. One letter would be a drive.
_URL = re.compile(r"\s*([A-Za-z][\w+.:-]+):(/|$)")


def local_path(location: str | Path, role: str) -> Path:
    """Returns `location` with `~` expanded. Refuses a URL, naming it by `role`: "The workspace"."""
    if url := _URL.match(str(location)):
        # Only the scheme is repeated, since the rest of a URL can hold a password.
        raise SorlError(
            f"{role} cannot be a URL ({url[1]}://…): only local files and folders are supported. "
            "Give a local path, and copy to or from the remote store yourself."
        )
    try:
        return Path(location).expanduser()
    except RuntimeError:
        raise SorlError(f"{role} {location} starts at a home folder that is not known.") from None
