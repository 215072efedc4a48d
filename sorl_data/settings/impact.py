from typing import Literal

from pydantic import Field

from sorl_data.settings.section import Section


class ImpactSettings(Section):
    """The delayed-impact model."""

    source: Literal["journeys", "impressions"] = "journeys"
    """The ingested `journeys` table, or journeys built from impressions that have a `user_id`."""
    round_hours: float = Field(24.0, ge=0.01, le=8784)
    """The length of a round, when journeys are built from impressions."""
    max_rounds: int = Field(30, ge=1, le=60)
    """The rounds learned from: the first of an ingested journey, or the latest of impressions."""
    conversion_value: float = Field(1.0, gt=0)
    """The money that a conversion is worth, for bids that no campaign policy's multiplier sets."""
    max_bid: float | None = Field(None, gt=0)
    """The model never bids more. Default: the highest bid in the journeys."""
