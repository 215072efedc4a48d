from collections.abc import Container
from fnmatch import fnmatchcase

from sorl_data.settings.section import Section


class IncumbentSettings(Section):
    """Your own bidder, which bids until a policy takes over."""

    tags: tuple[str, ...] = ()
    """Its `policy_id`s, with * for any text. With them, a first policy must be shown no worse."""

    def owns(self, tag: str, registered: Container[str]) -> bool:
        """Whether a tag in the logs is this bidder's. Without `tags`, any unregistered one is."""
        fits = not self.tags or any(fnmatchcase(tag, pattern) for pattern in self.tags)
        return fits and tag not in registered
