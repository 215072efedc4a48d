"""The tables that shape a policy's bids: [bidding] and [exploration]."""

from typing import Literal

from pydantic import Field

from sorl_data.settings.section import Section


class BiddingSettings(Section):
    """How a step's multiplier becomes each auction's bid."""

    shading: bool = False
    """Train, gate and serve with first-price bids shaded by the price model. The bidder must then
    take its bids from `policy.bids` or its ports, and not send multiplier × value."""


class ExplorationSettings(Section):
    """Safe and efficient exploration (SER) in serving."""

    max_loss: float = Field(0.01, ge=0, le=0.5)
    """The share of value that exploring may cost, or less where the lead over your own bidder is
    small. ξ, σ and the window are fitted to it. 0: off."""
    temperature: float = Field(0.05, ge=1e-9)
    """λ. Smaller follows the critic more; larger is closer to plain Gaussian noise."""
    centre: Literal["champion", "safe"] = "champion"
    """Draw around the policy itself (champion) or the first safe one (safe), within `max_loss`."""
