import math

import numpy as np
import polars as pl
import pytest

from sorl_data.nightly.health.campaigns import describe_faults, find_jumps
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.report import status
from sorl_data.settings.health import HealthSettings
from tests.conftest import small_market
from tests.nightly.faults import quick_night
from tests.nightly.logs import TINY, day, deliver, new_workspace

REPLAYED = "SELECT DISTINCT campaign_id FROM transitions WHERE source = 'replayed'"
CENTS = {"price": 100, "cost": 100, "budget_use": 100}
ALL_IN_CENTS = {"price": 100, "cost": 100}


def levels(days, changed=(), campaigns=("c1",), **factors):
    """Rows of sql/health/levels.sql for five campaigns, with `factors` on the `changed` days."""
    random = np.random.default_rng(0)
    rows = []
    for number in days:
        for campaign in ("c0", "c1", "c2", "c3", "c4"):
            scale = factors if number in changed and campaign in campaigns else {}
            row = {
                name: math.log(scale.get(name, 1)) + random.normal(0, 0.15)
                for name in ("value", "price", "cost", "budget_use", "log_wins")
            }
            row["loss_reporting"] = scale.get("loss_reporting", 0.0)
            overspent = row["budget_use"] > math.log(3)
            rows.append(row | {"day": day(number), "campaign_id": campaign, "overspent": overspent})
    return pl.DataFrame(rows)


def left_out(rows, earlier=(), **settings):
    found = find_jumps(rows, HealthSettings(**settings), earlier=earlier)
    return {(each.day, name) for each, names in found.left_out.items() for name in names}


def c1_on(days):
    return {(number, "c1") for number in days}


@pytest.mark.parametrize(
    ("factors", "is_fault"),
    [
        (CENTS, True),
        (ALL_IN_CENTS, True),
        ({"value": 10}, True),
        ({"value": 0.1}, True),
        ({"budget_use": 0.01}, True),  # The budget alone is in cents.
        ({"budget_use": 8, "log_wins": 8}, True),  # The budget was not kept to.
        ({"value": 2, "price": 0.5}, False),
        ({"budget_use": 0.05, "log_wins": 0.05}, False),  # It paused.
        ({"price": 6, "loss_reporting": 0.5}, False),  # Lost auctions' prices are now reported.
        ({"cost": 5, "price": 5, "log_wins": 4}, False),  # Its budget was raised twentyfold.
    ],
)
def test_a_jump_is_told_from_ordinary_changes(factors, is_fault):
    found = left_out(levels(range(1, 11), [8, 9, 10], **factors))
    assert found == (c1_on([8, 9, 10]) if is_fault else set())


def test_a_move_of_the_whole_market_is_no_campaigns_fault():
    everyone = ("c0", "c1", "c2", "c3", "c4")
    assert left_out(levels(range(1, 11), [9, 10], everyone, value=10)) == set()


@pytest.mark.parametrize(("changed", "factors"), [([1, 2, 3], ALL_IN_CENTS), (range(4, 11), CENTS)])
def test_the_odd_days_are_the_fewer_ones_or_those_that_overspent(changed, factors):
    assert left_out(levels(range(1, 11), changed, **factors)) == c1_on(changed)


def test_a_lasting_jump_stays_out_until_it_is_mended_or_accepted():
    faults = []
    for last in range(8, 21):
        window = range(last - 7, last + 1)
        rows = levels(window, range(8, 30), **ALL_IN_CENTS)
        faults = find_jumps(rows, HealthSettings(), earlier=faults).faults
        assert faults[0]["days"] == [str(day(number)) for number in window if number >= 8]
    assert left_out(levels(window), faults) == set()
    assert left_out(rows, faults, accept_campaigns={"c1": day(8)}) == set()


def test_acceptance_drops_the_old_level_quietly_and_goes_on_checking():
    settings = HealthSettings(accept_campaigns={"c1": day(10)})
    found = find_jumps(levels(range(1, 11), [10], value=10), settings)
    assert (found.faults, sorted(found.left_out)) == ([], [day(n) for n in range(1, 10)])
    (fault,) = find_jumps(levels(range(1, 14), [10, 11, 12], value=10), settings).faults
    assert fault["days"] == [str(day(13))]


def test_an_accepted_day_keeps_all_its_campaigns():
    assert left_out(levels(range(1, 11), [9, 10], **CENTS), accept_days=[day(9)]) == c1_on([10])


def test_the_verdict_gives_the_name_the_days_the_size_and_the_setting():
    told = describe_faults(find_jumps(levels(range(1, 6), [5], value=100), HealthSettings()).faults)
    assert told.startswith("Campaign c1 is left out on 2026-03-05, when its values are 78 times")
    assert 'accept_campaigns = { "c1" = 2026-03-05 }' in told


@pytest.mark.slow
def test_a_night_leaves_out_a_campaign_in_cents_and_a_corrected_delivery_heals_it(tmp_path):
    def in_cents(rows):
        scale = pl.when(pl.col("campaign_id") == "c01").then(100).otherwise(1)
        return rows.with_columns(pl.col("bid", "market_price", "cost") * scale)

    def tested():
        return set(query(workspace, REPLAYED)["campaign_id"].to_pylist())

    def usual_multiplier():
        return Registry(workspace).policy("latest").decide("c01", day(9), 1000.0, []).multiplier

    market, late = small_market(campaigns=6, impressions_per_step=60), [day(6), day(7), day(8)]
    workspace = new_workspace(tmp_path / "ws", TINY.replace("seeds = 2", "seeds = 1"))
    deliver(workspace, [day(number) for number in range(1, 6)], market=market)
    night = quick_night(deliver(workspace, late, in_cents, market))
    assert "Campaign c01 is left out on 3 days, 2026-03-06 to 2026-03-08" in night.reason
    assert any("c01" in worry for worry in status(workspace)["attention"])
    assert len(tested() - {"c01"}) == len(tested()) == 5
    while_broken = usual_multiplier()

    night = quick_night(deliver(workspace, late, market=market))
    assert night.details["campaign_faults"] == []
    assert "c01" in tested()
    assert 0.5 < while_broken / usual_multiplier() < 2
