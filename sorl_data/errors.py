"""Failures that a user can act on. The command prints these without a traceback."""

CACHES: dict[str, str] = {}
"""The URL that each of this process's cache folders stands for."""


def shown(text: object) -> str:
    """`text` with each path in a cache turned into the URL by which its user knows it."""
    result = str(text)
    for root, url in list(CACHES.items()):
        result = result.replace(root, url)
    return result


class SorlError(Exception):
    """The input or the workspace is wrong, and trying again will not help."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(shown(each) if isinstance(each, str) else each for each in arguments))


class RetryableError(SorlError):
    """A passing condition, such as another writer; trying again may work."""


class LockHeldError(RetryableError):
    """Another process holds a lock that is needed."""


class NotEnoughDataError(SorlError):
    """The logs are too short for what was asked."""
