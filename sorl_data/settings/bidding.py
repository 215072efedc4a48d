from sorl_data.settings.section import Section


class BiddingSettings(Section):
    """How a step's multiplier becomes each auction's bid."""

    shading: bool = False
    """Train, gate and serve with first-price bids shaded by the price model. The bidder must then
    take its bids from `policy.bids` or its ports, and not send multiplier × value."""
