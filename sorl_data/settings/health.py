from datetime import date

from pydantic import Field

from sorl_data.settings.section import Section


class HealthSettings(Section):
    """When a day's or a campaign's logs count as broken. Nothing learns from broken logs."""

    max_age_days: int = Field(1, ge=1)
    """How old the latest whole day of logs may be. 1 is yesterday; raise it if logs come late."""
    min_volume: float = Field(0.35, ge=0, le=1)
    """The least share of another day's auctions. At 0, volume is not checked."""
    max_missing: float = Field(0.15, ge=0, le=1)
    """The largest share of a usual day's auctions, or of its wins, that the logs may lack."""
    max_price_change: float = Field(2.5, gt=1)
    """The largest factor, up or down, in the typical campaign's mean price."""
    max_value_change: float = Field(2.5, gt=1)
    """The largest factor, up or down, in the typical campaign's mean value."""
    max_campaign_change: float = Field(4.0, gt=1)
    """The largest factor, up or down, in one campaign's values, prices or spend against budget."""
    known_policies: tuple[str, ...] = ()
    """Tags of policies from outside the registry, with * for any text, such as "pid-*"."""
    max_replay_error: float = Field(0.2, ge=0)
    """The largest share by which replaying the logged bids may miss the logged spend or value."""
    accept_days: tuple[date, ...] = ()
    """Days to learn from whatever the checks find, such as [2026-11-27]."""
    accept_campaigns: dict[str, date] = Field(default_factory=dict)
    """Campaigns that really changed, each with the day it did, such as { shoes = 2026-11-27 }."""
    skip_days: tuple[date, ...] = ()
    """Days to treat as broken whatever the checks find."""
