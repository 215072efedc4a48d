"""How columns' names are compared, and how they are stored."""

import re
from functools import lru_cache


@lru_cache(maxsize=20_000)
def name_key(name: str) -> str:
    """The form in which names are compared: `Campaign ID` and `campaignId` are `campaign_id`."""
    return re.sub(r"[\W_]+", "", re.sub(r"[.\[]\*", "each", name.casefold()))


def snake_case(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().casefold())
