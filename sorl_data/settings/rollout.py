"""The tables that decide who bids: [gate], [incumbent] and [rollout]."""

from collections.abc import Container
from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import Field, model_validator

from sorl_data.settings.section import Section


class GateSettings(Section):
    """What a candidate must show before it replaces the champion."""

    test_share: float = Field(0.15, gt=0, le=0.4)
    """The share of the night's days, the latest, that only the gate sees."""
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


class IncumbentSettings(Section):
    """Your own bidder, which bids until a policy takes over."""

    tags: tuple[str, ...] = ()
    """Its `policy_id`s, with * for any text. With them, nothing replaces it on doubt."""

    def owns(self, tag: str, registered: Container[str]) -> bool:
        """Whether a tag in the logs is this bidder's. Without `tags`, any unregistered one is."""
        fits = not self.tags or any(fnmatchcase(tag, pattern) for pattern in self.tags)
        return fits and tag not in registered


class RolloutSettings(Section):
    """A trial on some campaigns, between the gate and a promotion."""

    canary_share: float = Field(0.0, ge=0, lt=1)
    """The share of campaigns on which every candidate is tried. With 0, only doubtful ones are."""
    shadow: bool = False
    """Keep your own bidder bidding, and only record the decisions of each night's first policy."""
    min_days: int = Field(3, ge=1)
    """The full days that a canary serves before it can be promoted. It can be stopped sooner."""
    max_days: int = Field(7, ge=1, le=60)
    """The full days after which the trial ends."""
    false_alarm_rate: float = Field(0.05, gt=0, le=0.25)
    """The greatest chance, over the whole trial, of finding harm in a canary that does none."""
    tolerance: float = Field(0.02, ge=0, lt=1)
    """A canary is promoted as soon as a loss of this share of value is ruled out."""
    if_undecided: Literal["promote", "roll_back"] = "roll_back"
    """What becomes of a canary or a first policy whose harm is neither shown nor ruled out."""

    @model_validator(mode="after")
    def _days_in_order(self) -> Self:
        if self.min_days > self.max_days:
            raise ValueError("min_days cannot exceed max_days")
        return self
