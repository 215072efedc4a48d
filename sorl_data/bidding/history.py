"""What a bidder reports about the steps of a day so far."""

from typing import NamedTuple

from sorl_data.bidding.arithmetic import Value
from sorl_data.support.arrays import TINY, clip

# Between these shares of its auctions won, a step's spend stops following its bid.
_SATURATING = 0.7, 0.95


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


class Reports(NamedTuple):
    """The columns of `StepStats` for many steps or rows, and one more."""

    multiplier: Value
    """0 for a step that was not bid, or that nothing is known of."""
    auctions: Value
    value_offered: Value
    wins: Value
    value_won: Value
    spend: Value
    mean_market_price: Value
    late_spend: Value
    """What the day's total grew by in this step, beyond the `spend` of any step."""


LATE_SPEND = len(StepStats._fields)


def saturation(reports: Reports) -> Value:
    """From 0 for a step whose spend follows its bid, to 1 for one that had no more to win."""
    low, high = _SATURATING
    return clip((reports.wins / (reports.auctions + TINY) - low) / (high - low), 0.0, 1.0)
