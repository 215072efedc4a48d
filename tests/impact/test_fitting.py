import csv
import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from sorl_data.impact.fitting import FittedModel
from sorl_data.impact.journeys import Journeys, Rows
from sorl_data.research.impact.environments import at_real_rates, reference
from tests.impact.logs import covers, estimates, simulated

pytestmark = pytest.mark.filterwarnings("error")


def summary_of(journeys):
    summary = FittedModel(journeys).summary
    json.dumps(summary, allow_nan=False)
    return summary


def with_contexts(journeys, *columns):
    contexts = np.column_stack(columns) if columns else np.empty((len(journeys.contexts), 0))
    names = tuple(f"x_{index}" for index in range(len(columns)))
    return replace(journeys, columns=names, contexts=contexts)


def with_rows(journeys, **changes):
    return replace(journeys, rows=journeys.rows._replace(**changes))


def test_intervals_cover_though_customers_differ_in_ways_that_no_column_shows():
    world, hits = reference("B"), []
    for seed in range(100):
        log = simulated(600, seed, hidden_sd=0.7)
        found, rates = summary_of(log), world.theta @ log.contexts.mean(axis=0)
        hits += [
            covers(found["carry_over"], world.carry_over)
            + covers(found["lift"], rates[1:] - rates[0])
        ]
    assert 0.92 <= np.mean(hits) <= 0.98
    assert np.mean(hits, axis=0).min() >= 0.88


def test_real_rates_with_fourteen_rounds_and_twenty_columns():
    world = reference("D")
    found = summary_of(simulated(30_000, world=world, median_bid=1.5))
    assert not found["warnings"]
    assert sum(covers(found["carry_over"][:8], world.carry_over[:8])) >= 7
    assert found["carry_over"][0]["high"] - found["carry_over"][0]["low"] < 0.25
    assert found["fatigue"][0]["high"] < 0.7


def test_context_that_drives_both_winning_and_converting_is_adjusted_for():
    world = replace(reference("B"), beta=np.array([[2.0, -1.0]] * 3))
    log = simulated(20_000, world=world)
    rates = world.theta @ log.contexts.mean(axis=0)
    found = summary_of(log)
    assert estimates(found["carry_over"]) == pytest.approx(world.carry_over, abs=0.02)
    assert estimates(found["lift"]) == pytest.approx(rates[1:] - rates[0], rel=0.06)
    assert not found["warnings"]

    blind = summary_of(with_contexts(log))
    assert covers(blind["carry_over"], world.carry_over) == [False, False]
    assert "assumption" in blind["warnings"][0]


@pytest.mark.parametrize(
    "recode",
    [
        lambda a, b: (np.ones_like(a), a, b),
        lambda a, b: (a, b, a + b, 2 * a, 0 * a, np.nan * a),
        lambda a, b: (-a - 7, b),
        lambda a, b: (a * 1e200, b * 1e-200),
        lambda a, b: (a + 1.7e9, b),
    ],
    ids=["constant", "collinear", "negative", "wild scales", "far from zero"],
)
def test_how_the_context_is_coded_changes_nothing(recode):
    log = simulated()
    plain, recoded = summary_of(log), summary_of(with_contexts(log, *recode(*log.contexts.T)))
    for curve in ("carry_over", "lift"):
        for one, other in zip(plain[curve], recoded[curve], strict=True):
            for name in ("estimate", "low", "high"):
                assert other[name] == pytest.approx(one[name], rel=1e-4)


def test_no_context_and_a_heavy_tailed_one_still_find_the_carry_over():
    log = simulated(5000, world=replace(reference("B"), beta=np.zeros((3, 2))), median_bid=1)
    noise = np.random.default_rng(1).lognormal(0, 3, 5000)
    for columns in ((), (*log.contexts.T, noise)):
        found = summary_of(with_contexts(log, *columns))
        assert estimates(found["carry_over"]) == pytest.approx([0.8, 0.4], abs=0.04)
        assert not found["warnings"]


def test_a_stray_code_in_a_column_is_taken_as_unknown():
    log = simulated(5000)
    contexts = log.contexts.copy()
    contexts[:3, 0] = 999_999
    found = summary_of(replace(log, contexts=contexts))
    assert estimates(found["lift"]) == pytest.approx(estimates(summary_of(log)["lift"]), rel=0.01)
    assert "in 3 context" in found["warnings"][0]


def test_a_carry_over_above_one_is_a_finding_and_one_with_no_conversions_is_not():
    world = replace(reference("B"), carry_over=np.array([1.6, 0.0]))
    above, nothing = summary_of(simulated(world=world))["carry_over"]
    assert above["low"] < 1.6 < above["high"]
    assert (nothing["estimate"], nothing["reason"]) == (None, "no conversion at this lag")


@pytest.mark.parametrize("median_bid", [1e6, 1e-6], ids=["always won", "never won"])
def test_what_the_log_cannot_show_has_no_number(median_bid):
    found = summary_of(simulated(300, median_bid=median_bid))
    for row in found["carry_over"] + found["lift"]:
        assert (row["estimate"], row["low"], row["high"], row["identified"]) == (None,) * 3 + (
            False,
        )
        assert row["reason"]
    assert found["fatigue"][0]["identified"] == (median_bid > 1)
    assert found["prices"]["rounds"][0]["identified"] == (median_bid > 1)


def test_a_lift_is_not_extrapolated_to_a_segment_that_never_saw_an_ad():
    log = simulated(median_bid=1.2)
    found = summary_of(with_contexts(log, log.rows.effect.reshape(-1, 3).any(axis=1) * 1.0))
    assert "unlike the average" in found["lift"][0]["reason"]
    assert found["carry_over"][0]["identified"]


@pytest.mark.parametrize("customers", [1, 3, 500])
def test_a_log_with_no_conversions_or_few_customers_is_survived(customers):
    log = simulated(customers)
    summary_of(log)
    silent = summary_of(with_rows(log, conversions=0 * log.rows.conversions))
    assert estimates(silent["carry_over"] + silent["lift"]) == [None] * 5


def test_one_round_has_a_lift_and_no_carry_over():
    world = at_real_rates(np.random.default_rng(0), horizon=1, context_size=2)
    found = summary_of(simulated(50_000, world=world))
    assert found["carry_over"] == found["fatigue"] == []
    assert covers(found["lift"], [0.008]) == [True]


def test_conversions_only_on_wins_draw_a_warning():
    log = simulated()
    won = (log.rows.lag == 0) & (log.rows.effect > 0)
    found = summary_of(with_rows(log, conversions=log.rows.conversions * won))
    assert estimates(found["carry_over"] + found["lift"]) == [None] * 5
    (warning,) = found["warnings"]
    assert "last-touch" in warning


def test_censored_prices_are_fitted_without_bias():
    world = reference("B")
    fits = [summary_of(simulated(5000, seed))["prices"] for seed in range(10)]
    slopes = [[list(row["slopes"].values()) for row in fit["rounds"]] for fit in fits]
    assert np.sqrt(np.mean((slopes - world.beta) ** 2)) <= 0.03
    assert [row["sigma"] for row in fits[0]["rounds"]] == pytest.approx(world.sigma, abs=0.03)
    assert {fit["lognormal_fit"] for fit in fits} == {"good"}


def test_a_collinear_column_has_no_price_slope():
    log = simulated()
    a, b = log.contexts.T
    slopes = summary_of(with_contexts(log, a, 2 * a, b, 0 * b))["prices"]["rounds"][0]["slopes"]
    assert list(slopes.values()) == [None, None, pytest.approx(0.3, abs=0.05), None]


def prices_alone(prices):
    count = len(prices)
    zeros = np.zeros(count, int)
    rows = Rows(np.arange(count), zeros, zeros + 1, zeros, prices + 1, prices, np.ones(count))
    return summary_of(Journeys((), np.empty((count, 0)), np.arange(count), rows, 1))["prices"]


def test_prices_that_are_not_lognormal_are_called_so():
    rng = np.random.default_rng(0)
    two_humps = rng.choice([1.0, 50.0], 5000) * rng.lognormal(0, 0.1, 5000)
    assert prices_alone(two_humps)["lognormal_fit"] == "poor"
    (fixed,) = prices_alone(np.full(5000, 3e6))["rounds"]
    assert (fixed["median"], fixed["sigma"]) == pytest.approx((3e6, 0.05))


def test_the_lognormal_fits_ipinyou_only_roughly(outside_data):
    with gzip.open(outside_data / "ipinyou" / "2997_impressions.csv.gz", "rt") as file:
        prices = np.array([float(row["cost"]) for row in csv.DictReader(file)])
    assert prices_alone(prices)["lognormal_fit"] == "rough"
