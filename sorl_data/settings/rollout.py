from typing import Literal, Self

from pydantic import Field, model_validator

from sorl_data.settings.section import Section


class RolloutSettings(Section):
    """A trial on some campaigns, between the gate and a promotion."""

    canary_share: float = Field(0.0, ge=0, lt=1)
    """The share of campaigns that a candidate takes once it passes the gate. 0 promotes at once."""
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
    if_undecided: Literal["promote", "roll_back"] = "promote"
    """What ends a trial that has neither shown harm nor ruled it out."""

    @model_validator(mode="after")
    def _days_in_order(self) -> Self:
        if self.min_days > self.max_days:
            raise ValueError("min_days cannot exceed max_days")
        return self
