from datetime import date

import numpy as np
import polars as pl
import pytest

from sorl_data.estimate.conversions.outcomes import outcomes


def logged(campaign, day, spend, value, **more):
    return {
        "campaign_id": campaign,
        "day": date(2026, 3, day),
        "budget": 100.0,
        "spend": float(spend),
        "value": float(value),
        "conversions": 4.0,
        "completeness": 1.0,
        "cpa_target": None,
        "roas_target": None,
        "tracked": True,
        "conversion_ratio": 0.5,
        "conversion_ratio_error": 0.1,
        "has_revenue": True,
        "revenue_per_conversion": 30.0,
        "revenue_per_conversion_error": 0.0,
    } | more


def test_the_figures_are_those_worked_out_on_paper():
    untracked = {"tracked": False, "conversion_ratio": 1.0, "conversion_ratio_error": None}
    catalog = pl.DataFrame(
        [
            logged("a", 1, 100, 10),
            logged("a", 2, 100, 10, completeness=0.5),
            logged("b", 1, 50, 5, conversions=None, has_revenue=False, **untracked),
        ]
    )
    played = catalog.with_columns(value=pl.Series([11.0, 13.0, 6.0]))
    total, campaigns = outcomes(catalog, played, confidence=0.9)
    a, b = campaigns.to_dicts()
    assert (a["expected_conversions"], a["incumbent_expected_conversions"]) == (12, 10)
    assert (a["cpa"], a["incumbent_cpa"], a["reported_cpa"]) == (200 / 12, 20, 25)
    assert (a["roas"], a["roas_change"]) == pytest.approx((1.8, 0.2))
    assert a["cpa_high"] == pytest.approx(a["cpa"] * np.exp(0.128155))
    # The days hold 11 and 13 parts of 24 against 12 and 12, and t at one degree of freedom is 3.08.
    assert a["expected_conversions_change_low"] == pytest.approx(1.2 * np.exp(-3.0776835 / 12) - 1)
    assert (a["incomplete"], b["incomplete"]) == (True, False)
    unknown = "roas", "cpa_low", "cpa_change_low", "reported_cpa"
    assert [b[name] for name in unknown] == [None] * 4
    assert (total["spend"], total["expected_conversions"]) == (250, 18)
    assert total["roas"] == pytest.approx(1.8)


def test_the_bounds_of_a_change_hold_at_their_stated_rate():
    random, count = np.random.default_rng(0), 2000
    rows = [logged(str(n // 4), n % 4 + 1, 100, random.lognormal(2, 0.3)) for n in range(count)]
    catalog = pl.DataFrame(rows)
    played = catalog.with_columns(pl.col("value") * random.normal(1.05, 0.03, count))
    _, campaigns = outcomes(catalog, played, confidence=0.9)
    assert (campaigns["cpa_change_low"] < 1 / 1.05 - 1).mean() == pytest.approx(0.9, abs=0.04)
    assert (campaigns["cpa_change_high"] > 1 / 1.05 - 1).mean() == pytest.approx(0.9, abs=0.04)
