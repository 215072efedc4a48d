"""What a bidder reports about the steps of a day so far."""

from typing import NamedTuple


class StepStats(NamedTuple):
    """One finished step of one campaign."""

    multiplier: float
    auctions: int
    value_offered: float
    wins: int
    value_won: float
    spend: float
    mean_market_price: float | None = None


# As an array, a step is these columns, with NaN for an unknown price.
MULTIPLIER, AUCTIONS, VALUE_OFFERED, WINS, VALUE_WON, SPEND, MEAN_PRICE = range(7)
