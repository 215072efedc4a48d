"""Turns an advertiser's CPA and ROAS targets into the one limit that a policy holds."""

from sorl_data.core.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.core.arrays import TINY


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
