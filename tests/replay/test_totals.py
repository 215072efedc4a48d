from datetime import date

import numpy as np
import pytest

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest
from sorl_data.replay import replay
from tests.logs import auction, budget, deliver, workspace_with


@pytest.fixture
def logged(tmp_path):
    """Bid at 10 × value in the morning, and at 20 × in the evening."""
    workspace = workspace_with(tmp_path)
    rows = [
        auction(1, 1, 6, 10),
        auction(2, 1, 14, 10),
        auction(19, 1, 7, 20),
        auction(20, 2, 3, 40),
    ]
    deliver(workspace, "impressions", rows)
    deliver(workspace, "campaigns", [budget(24)])
    return workspace


def test_an_auction_that_cannot_be_afforded_is_lost_and_the_day_goes_on(logged):
    totals = replay(logged, 15)
    assert (totals["wins"], totals["spend"], totals["value"]) == (3, 6 + 14 + 3, 4)
    assert totals["optimal_value"] == pytest.approx(4 + 8 / 14)


def test_coverage_is_the_share_of_spend_at_or_below_the_logged_multipliers(logged):
    assert replay(logged, 10)["coverage"] == 1
    assert replay(logged, 15)["coverage"] == pytest.approx(3 / 23)


def test_fidelity_falls_when_the_prices_contradict_the_outcomes(logged):
    assert replay(logged, 10)["fidelity"] == 1
    # A few bids that beat their price and lose are lost downstream. Most of them cannot be.
    deliver(logged, "impressions", [auction(3, 1, 4, 10, won=False)])
    totals = replay(logged, 10)
    assert (totals["fidelity"], totals["spend"]) == (1, 16)
    deliver(logged, "impressions", [auction(4 + hour, 1, 4, 10, won=False) for hour in range(4)])
    totals = replay(logged, 10)
    assert (totals["fidelity"], totals["value_fidelity"]) == (36 / 16, 9 / 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bidder": float("nan")}, "finite"),
        ({"bidder": 1, "campaign": "b"}, "'b' has no impressions"),
        ({"bidder": 1, "first_day": date(2027, 1, 1)}, "2026-03-01 to 2026-03-01"),
    ],
)
def test_a_senseless_request_names_its_cause(logged, arguments, message):
    with pytest.raises(SorlError, match=message):
        replay(logged, **arguments)


def test_the_published_replays_of_ipinyou_2997_come_out_exactly(workspace, outside_data):
    ingest(workspace, outside_data / "ipinyou/2997_impressions.csv.gz")
    ingest(workspace, outside_data / "ipinyou/2997_campaigns.csv", "campaigns")
    for multiplier, published in [
        (14205.6797, (14_752, 48, 307_751)),
        (2254.2352, (32_208, 71, 203_610)),
    ]:
        totals = replay(workspace, multiplier)
        assert (totals["wins"], totals["conversions"], totals["spend"]) == published
        assert totals["optimal_value"] == pytest.approx(170.288, abs=5e-4)


def test_without_budgets_the_logged_multiplier_wins_what_the_log_won(tmp_path):
    workspace, random = workspace_with(tmp_path), np.random.default_rng(0)
    log = [auction(h, 1, random.random(), 2, f"c{c}") for c in range(40) for h in range(24)]
    deliver(workspace, "impressions", log)
    assert replay(workspace, 2)["wins"] == len(log)


def test_what_a_log_cannot_show_is_said(logged, caplog):
    replay(logged, 10)
    assert "campaign-days" not in caplog.text
    unpriced = auction(1, 1, None, 10, "wins only", won=True, cost=10.0)
    deliver(logged, "impressions", [unpriced, auction(1, 1, 20, 10, "007")])
    deliver(logged, "campaigns", [budget(24e6), budget(20, "wins only"), budget(5, "7")])
    replay(logged, 10)
    said = caplog.text
    assert "(007) have no budget" in said
    assert "(a) spent a thousandth" in said
    assert "(wins only) log only their wins" in said
    assert "(wins only) have too few prices" in said
