from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data.bidding.terms import MeasuredRates, Terms
from sorl_data.estimate.conversions.rates import learn_rates

LAST = date(2026, 3, 28)


def made_up(ratios, per_day=100.0, days=21, mean_delay=2.0, revenue=50.0, seed=0, timed=True):
    """Counts as known on LAST. `ratios` has an entry per campaign, or one per campaign and age."""
    random, rows = np.random.default_rng(seed), []
    ratios = np.broadcast_to(np.reshape(ratios, (len(ratios), -1)), (len(ratios), days))
    each = np.broadcast_arrays(ratios[:, 0], per_day, mean_delay, revenue)[1:]
    for index, (predicted, delay, worth) in enumerate(zip(*each, strict=True)):
        for age in range(days):
            key = LAST - timedelta(age), f"c{index:03}"
            count = random.poisson(ratios[index, age] * predicted)
            delays = (random.random(count) + random.exponential(delay, count)).astype(int)
            rows.append((*key, None, float(predicted), None, None))
            for waited, came in zip(*np.unique_counts(delays[delays <= age]), strict=True):
                earned = random.gamma(2 * came, worth / 2)
                rows.append((*key, int(waited) if timed else None, 0.0, float(came), earned))
    numbers = dict.fromkeys(("value", "conversions", "revenue"), pl.Float64)
    schema = {"day": pl.Date, "campaign_id": pl.String, "delay_days": pl.Int64, **numbers}
    return pl.DataFrame(rows, schema, orient="row").with_columns(spend=pl.col("value") * 20)


def ratios_of(rows, through=None):
    return learn_rates(rows, through).campaigns["conversion_ratio"].to_numpy()


@pytest.mark.parametrize(("days", "timed"), [(21, True), (5, True), (21, False)])
def test_conversions_still_to_come_do_not_lower_the_ratio(days, timed):
    rows = made_up([0.7, 1.3] * 2, per_day=60_000 / days, days=days, timed=timed)
    assert rows["conversions"].sum() / rows["value"].sum() < 0.92
    assert ratios_of(rows) == pytest.approx([0.7, 1.3] * 2, rel=0.03)


def test_each_campaign_has_its_own_delays():
    rates = learn_rates(made_up([1, 1], per_day=2000, mean_delay=[0.01, 5]))
    # An auction at a uniform time of day converts that day with chance 1 - d (1 - exp(-1 / d)).
    assert rates.days.filter(day=LAST)["completeness"].to_list() == pytest.approx(
        [0.99, 0.094], abs=0.02
    )
    assert rates.campaigns["conversion_ratio"].to_list() == pytest.approx([1, 1], rel=0.03)


def test_one_very_late_conversion_does_not_make_every_day_incomplete():
    rows = made_up([1] * 4, per_day=12)
    straggler = rows.filter(day=LAST - timedelta(20)).head(1)
    straggler = straggler.with_columns(delay_days=pl.lit(20, pl.Int64), value=0.0, conversions=1.0)
    days = learn_rates(pl.concat([rows, straggler])).days
    assert days.filter(day=LAST - timedelta(15))["completeness"].min() > 0.95


def test_prompt_conversions_without_times_are_complete():
    rates = learn_rates(made_up([1] * 4, mean_delay=0, timed=False))
    assert rates.days["completeness"].min() == 1


def test_small_campaigns_borrow_from_the_pool_and_the_errors_are_honest():
    truth = np.random.default_rng(1).lognormal(-0.3, 0.2, 200)
    rates = learn_rates(made_up(truth, per_day=0.8)).campaigns
    own = rates["conversions"] / (
        rates["predicted"] - rates["still_to_come"] / rates["conversion_ratio"]
    )
    error = np.log(rates["conversion_ratio"] / truth).to_numpy()
    assert error.std() < 0.7 * np.log(own / truth).std()
    assert 0.84 < (abs(error) < 1.645 * rates["conversion_ratio_error"].to_numpy()).mean() < 0.97


def test_revenue_per_conversion_is_each_campaigns_own_or_the_pools():
    rates = learn_rates(made_up([1, 1, 1], per_day=[100, 100, 1e-6], revenue=[10, 1000, 5]))
    learned = rates.campaigns["revenue_per_conversion"].to_list()
    assert learned == pytest.approx([10, 1000, 100], rel=0.05)


def test_a_new_pcvr_model_is_followed_within_days():
    ratios = np.where(np.arange(21) < 5, [[0.5], [1.0]], 1.0)
    assert ratios_of(made_up(ratios, per_day=500)) == pytest.approx([0.5, 1], rel=0.07)


def test_nothing_that_came_after_the_given_day_counts():
    rows, through = made_up([0.7, 1.3]), LAST - timedelta(6)
    rows = rows.filter(pl.col("day") <= through)
    came = pl.col("day") + pl.duration(days="delay_days")
    known_then = rows.filter((came <= through).fill_null(True))
    assert len(known_then) < len(rows)
    assert ratios_of(rows, through).tolist() == ratios_of(known_then).tolist()


def test_a_feed_that_starts_late_or_lags_is_not_taken_for_missing_conversions():
    rows = made_up([0.7, 1.3], per_day=1000)
    came = pl.col("day") + pl.duration(days="delay_days")
    fed = rows.filter(came.is_between(LAST - timedelta(12), LAST - timedelta(2)).fill_null(True))
    assert ratios_of(fed) == pytest.approx([0.7, 1.3], rel=0.05)


def test_campaigns_and_logs_without_conversions_keep_the_ratio_one():
    rates = learn_rates(made_up([0.5, 0])).campaigns
    assert rates["tracked"].to_list() == [True, False]
    assert rates["conversion_ratio"].to_list() == [pytest.approx(0.5, rel=0.1), 1]
    nothing = learn_rates(made_up([0, 0]))
    assert (
        nothing.campaigns.select("conversion_ratio", "revenue_per_conversion").rows()
        == [(1, 1)] * 2
    )
    assert nothing.days["completeness"].min() == 1


def counted(conversions, predicted):
    """48 campaigns that share these totals evenly, on one day."""
    totals = {
        "value": predicted / 48,
        "conversions": conversions / 48,
        "revenue": 0.0,
        "spend": 1.0,
    }
    rows = [{"day": LAST, "campaign_id": str(n), "delay_days": None} | totals for n in range(48)]
    return pl.DataFrame(rows, schema_overrides={"delay_days": pl.Int64})


def test_the_pool_is_drawn_toward_one_unless_the_evidence_is_clear():
    assert 1 < ratios_of(counted(36, 30)).mean() < 1.1
    assert ratios_of(counted(3600, 3000)).mean() == pytest.approx(1.2, rel=0.01)
    # As where `value` is in another unit.
    assert ratios_of(counted(36, 3000)).mean() == pytest.approx(0.012, rel=0.02)


def test_a_days_final_outcome_is_what_came_and_what_is_still_to_come():
    rows = made_up([0.7, 0], per_day=2000)
    days = learn_rates(rows).days
    latest, oldest = (days.filter(day=LAST - timedelta(age)) for age in (0, 20))
    assert latest["final_conversions"].to_list() == pytest.approx([1400, 2000], rel=0.03)
    assert latest["final_revenue"][0] == pytest.approx(70_000, rel=0.03)
    came = rows.filter(day=LAST - timedelta(20), campaign_id="c000")
    assert oldest["final_conversions"][0] == pytest.approx(came["conversions"].sum(), rel=1e-3)
    assert oldest["final_revenue"][0] == pytest.approx(came["revenue"].sum(), rel=1e-3)


def test_a_roas_campaign_starts_from_what_it_paid_and_moves_to_its_own_orders():
    rows = made_up([1, 1, 1], mean_delay=0.0, revenue=[60.0, 60.0, 180.0])

    def limit(days_with_revenue, conversion_value=0.0):
        hidden = (pl.col("campaign_id") == "c002") & (
            pl.col("day") <= LAST - timedelta(days_with_revenue)
        )
        rates = learn_rates(rows.with_columns(revenue=pl.when(~hidden).then("revenue"))).campaigns
        own = MeasuredRates._make(rates.select(MeasuredRates._fields).row(2))
        return Terms(1.0, roas_target=4.0, conversion_value=conversion_value).max_cost_per_value(
            own
        )

    # Its wins have paid 20 for a unit of value, and the others' orders would allow 15.
    assert limit(0) == pytest.approx(20)
    assert limit(0, conversion_value=120) == pytest.approx(30, rel=0.05)
    assert [limit(3), limit(3, conversion_value=120)] == pytest.approx([45, 45], rel=0.15)
