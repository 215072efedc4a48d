"""Turns an advertiser's CPA and ROAS targets into the one limit that a policy holds."""

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.profiles import Profiles
from sorl_data.support.arrays import TINY

# A target may have been rounded to single precision on its way to the bidder.
_SAME_LIMIT = 1e-6


def max_cost_per_value(
    cpa_target: Value,
    roas_target: Value,
    conversion_ratio: Value,
    revenue_per_conversion: Value,
    ops: Arithmetic = ARRAYS,
) -> Value:
    """The most that a unit of predicted value may cost, or 0 if there is no target.

    A target of 0 means none, and of two targets the tighter holds. `conversion_ratio` is real
    conversions over predicted value. Where a pCVR model predicts 100 conversions for 80 real
    ones, a CPA target of $10 lets a predicted conversion cost $8.
    """
    by_revenue = revenue_per_conversion / ops.maximum(roas_target, TINY)
    tighter = ops.where(cpa_target > 0, ops.minimum(cpa_target, by_revenue), by_revenue)
    return ops.where(roas_target > 0, tighter, cpa_target) * conversion_ratio


def steered_limit(
    cpa_target: Value, roas_target: Value, day: Value, profiles: Profiles, ops: Arithmetic = ARRAYS
) -> Value:
    """`max_cost_per_value` as it is served on `day`, which is in days since 1970.

    A flight's steering holds only on the days, and for the targets, that it was worked out for.
    """
    rates = profiles.conversion_ratio, profiles.revenue_per_conversion
    limit = max_cost_per_value(cpa_target, roas_target, *rates, ops)
    in_time = (day >= profiles.steered_from) & (day <= profiles.steered_until)
    same_targets = abs(limit - profiles.steered_limit) < _SAME_LIMIT * limit
    return ops.where(in_time & same_targets, limit * profiles.steering, limit)
