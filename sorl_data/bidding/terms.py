"""What an advertiser bought for a campaign's day: one value, from the lake to the bid.

Each field is also a column of `campaigns`, `flights` and `episodes`, and an argument of `decide`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.support.arrays import TINY


class Rates(Protocol):
    """What a unit of predicted value really brings."""

    @property
    def conversion_ratio(self) -> Value:
        """Real conversions per predicted one."""

    @property
    def revenue_per_conversion(self) -> Value: ...


class MeasuredRates(NamedTuple):
    conversion_ratio: Value = 1.0
    revenue_per_conversion: Value = 1.0


class Terms(NamedTuple):
    """Each field has an entry for each campaign-day, or is a plain number for a single one.

    A default stands for no such term.
    """

    budget: Value
    cpa_target: Value = 0.0
    roas_target: Value = 0.0
    max_bid: Value = math.inf

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Terms":
        """From a row of a table, in which null stands for no such term."""
        return cls(row["budget"], **{name: row[name] or none for name, none in OPTIONAL.items()})

    def max_cost_per_value(self, rates: Rates, ops: Arithmetic = ARRAYS) -> Value:
        """The most that a unit of predicted value may cost, or 0 if there is no target.

        Of two targets the tighter holds. Where a pCVR model predicts 100 conversions for 80 real
        ones, a CPA target of $10 lets a predicted conversion cost $8.
        """
        cpa, roas = self.cpa_target, self.roas_target
        by_revenue = rates.revenue_per_conversion / ops.maximum(roas, TINY)
        tighter = ops.where(cpa > 0, ops.minimum(cpa, by_revenue), by_revenue)
        return ops.where(roas > 0, tighter, cpa) * rates.conversion_ratio


OPTIONAL: dict[str, float] = Terms._field_defaults
"""The terms that a campaign may lack, each with the value that says so. A decision that is not
given one takes the campaign's latest in the logs."""
TARGETS = ("cpa_target", "roas_target")
"""The terms that limit the cost of a unit of value."""
