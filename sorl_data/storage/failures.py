"""Puts a failed request to a bucket into words, and says whether trying again could work."""

import errno
import re

from obstore.exceptions import InvalidPathError

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage.locations import Url

_PASSING_STATUSES = ("408", "409", "429", "500", "502", "503", "504")
# S3 answers a delete with 200, and gives a code for each key that it did not delete.
_PASSING_CODES = ("InternalError", "OperationAborted", "ServiceUnavailable", "SlowDown")


class UnusableKeyError(SorlError):
    """A listing met a key with `//`, `.` or `..` for a folder, or with a control character."""


def explained(verb: str, url: Url, error: Exception) -> Exception:
    """Repeats only the status and its code: the rest can hold a key's id, a token or a password."""
    text, start = str(error), f"Cannot {verb} {url}"
    status = _found(r"status(?: code)?: (\d{3})\b", text)
    code = _found(r"(?:<Code>|\(code: )(\w{1,60})(?:</Code>|\))", text)
    answer = f"{status} {code}".strip()
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return SorlError(f"{start}: the bucket {url.bucket} does not exist.")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, "No such object", str(url))
    if verb == "list" and (key := _found(r'Path "(.*?)"(?: contained empty|: Encountered)', text)):
        return UnusableKeyError(f"{start}: the key {key!r} cannot be used. Rename or delete it.")
    if isinstance(error, ValueError | InvalidPathError):
        return SorlError(f"{start}: the store cannot use this name.")
    if "InvalidCertificate" in text:
        return SorlError(
            f"{start}: the store's certificate is not trusted, or is another host's. "
            "AWS_CA_BUNDLE or SSL_CERT_FILE can name the file of your own authority."
        )
    if status in _PASSING_STATUSES or (not status and code in _PASSING_CODES):
        return RetryableError(f"{start}: the store kept answering {answer}.")
    if answer:
        return SorlError(
            f"{start}: the store answered {answer}. Check the credentials, their permissions, "
            "the region and the endpoint."
        )
    return RetryableError(
        f"{start}: no answer from the store, or no credentials for it. Check the network, and the "
        "endpoint, region and credentials in the environment."
    )


def _found(pattern: str, text: str) -> str:
    return found[1] if (found := re.search(pattern, text)) else ""
