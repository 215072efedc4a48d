"""What an advertiser bought for a campaign's day: one value, from the lake to the bid.

Each field is also a column of `campaigns`, `flights` and `episodes`, and an argument of `decide`.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.support.arrays import TINY

if TYPE_CHECKING:
    from sorl_data.bidding.profiles import Profiles

Rates: TypeAlias = "MeasuredRates | Profiles"


class MeasuredRates(NamedTuple):
    """What a unit of predicted value really brings. The defaults are for logs without outcomes."""

    conversion_ratio: Value = 1.0
    """Real conversions per predicted one."""
    revenue_per_conversion: Value = 1.0
    """The campaign's own, drawn toward the other campaigns'."""
    own_revenue: Value = 1.0
    """The campaign's own alone."""
    prior_weight: Value = 1.0
    """How much a figure that is expected of it counts against that one, from 0 to 1."""
    paid_per_value: Value = 0.0
    """What it paid on its dearer days, until it has logged enough revenue. Then 0."""


class Terms(NamedTuple):
    """Each field has an entry for each campaign-day, or is a plain number for a single one.

    A default stands for no such term.
    """

    budget: Value
    cpa_target: Value = 0.0
    roas_target: Value = 0.0
    max_bid: Value = math.inf
    conversion_value: Value = 0.0
    """The revenue that a conversion is expected to bring."""
    hours: Value = ""
    timezone: Value = ""
    """By default the workspace's."""

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Terms":
        """From a row of a table, in which null stands for no such term."""
        return cls(row["budget"], **{name: row[name] or none for name, none in NONE.items()})

    def max_cost_per_value(self, rates: Rates, ops: Arithmetic = ARRAYS) -> Value:
        """The most that a unit of predicted value may cost, or 0 if there is no target.

        Of two targets the tighter holds. Where a pCVR model predicts 100 conversions for 80 real
        ones, a CPA target of $10 lets a predicted conversion cost $8.
        """
        cpa, roas = self.cpa_target, self.roas_target
        by_revenue = self._revenue_per_conversion(rates, ops) / ops.maximum(roas, TINY)
        tighter = ops.where(cpa > 0, ops.minimum(cpa, by_revenue), by_revenue)
        return ops.where(roas > 0, tighter, cpa) * rates.conversion_ratio

    def _revenue_per_conversion(self, rates: Rates, ops: Arithmetic) -> Value:
        """Orders differ too much between advertisers for the others' to stand in for a campaign's.

        So it starts from `conversion_value`, or else from the revenue that would put its logged
        wins on target, and moves to its own as that comes in.
        """
        implied = (
            rates.paid_per_value * self.roas_target / ops.maximum(rates.conversion_ratio, TINY)
        )
        prior = ops.where(self.conversion_value > 0, self.conversion_value, implied)
        learnt = prior**rates.prior_weight * rates.own_revenue ** (1 - rates.prior_weight)
        return ops.where(prior > 0, learnt, rates.revenue_per_conversion)


NONE: dict[str, Any] = Terms._field_defaults
"""The terms that a campaign may lack, each with the value that says so. A decision that is not
given one takes the campaign's latest in the logs."""
TEXTS = tuple(name for name, none in NONE.items() if isinstance(none, str))
OPTIONAL: dict[str, float] = {name: none for name, none in NONE.items() if name not in TEXTS}
"""Those that are numbers."""
TARGETS = ("cpa_target", "roas_target")
"""The terms that limit the cost of a unit of value."""
