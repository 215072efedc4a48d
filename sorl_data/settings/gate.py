from pydantic import Field

from sorl_data.settings.section import Section


class GateSettings(Section):
    """What a candidate must show before it replaces the champion."""

    test_share: float = Field(0.15, gt=0, le=0.4)
    """The share of the night's days, the latest, that only the gate sees."""
    validation_share: float = Field(0.15, gt=0, le=0.4)
    """The share just before those, on which seeds are chosen."""
    min_episodes: int = Field(5, ge=2)
    """With fewer campaign-days to test on, no candidate is trained."""
    confidence: float = Field(0.9, ge=0.5, lt=1)
    """The one-sided level of the gain's lower bound."""
    min_gain: float = Field(0.0, ge=0)
    """That bound must exceed this share of the best single multiplier's value."""
    min_ratio: float = Field(0.7, ge=0)
    """The least share of the best single multiplier's value, weighed by money."""
    max_missed: float = Field(0.1, ge=0, le=1)
    """The largest mean share of a day's auctions that may come after the money is gone."""
    max_unspent: float = Field(0.1, ge=0, le=1)
    """The largest mean share of what the optimum spends that may be left."""
    max_campaign_loss: float = Field(0.05, ge=0)
    """The largest share that a campaign may lose, beyond chance, unless it spends very little."""
