from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from sorl_data.datasets.builder import build
from sorl_data.ingest import ingest, ingest_inbox, ingest_rows
from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.market.lateness import Lateness, write_streams
from sorl_data.nightly.health import measures
from sorl_data.nightly.health.campaigns import check_campaigns
from sorl_data.nightly.health.days import check_days, check_freshness
from sorl_data.support.resources import resource
from tests.conftest import small_market
from tests.nightly.logs import day, deliver, new_workspace, scaled, until

pytestmark = pytest.mark.slow

HEALTHY = [day(n) for n in range(1, 7)]
HOUR, CAMPAIGN = pl.col("ts").dt.hour(), pl.col("campaign_id")


def tagged(name):
    return lambda rows: rows.with_columns(policy_id=pl.lit(name))


def unnotified(where, priced):
    """As the join shows wins whose notices are lost."""
    lost = pl.col("won") & where
    return lambda rows: rows.with_columns(
        won=pl.col("won") & ~lost,
        cost=pl.col("cost") * ~lost,
        market_price=pl.when(priced | ~lost).then("market_price"),
    )


CHANGES = {
    "a third of the wins lost": (
        unnotified(pl.int_range(pl.len()) % 3 == 0, True),
        {"missing_wins"},
    ),
    "eight hours of wins lost": (unnotified(HOUR.is_between(8, 15), False), {"missing_wins"}),
    "afternoon lost": (until(12), {"missing_steps"}),
    "morning lost": (lambda rows: rows.filter(HOUR >= 12), {"missing_steps"}),
    "every third hour lost": (lambda rows: rows.filter(HOUR % 3 > 0), {"missing_steps"}),
    "nine rows in ten lost": (lambda rows: rows.gather_every(10), {"volume"}),
    "one campaign in four left": (lambda rows: rows.filter(CAMPAIGN == "c01"), {"volume"}),
    "money per thousand": (scaled(1000, "bid", "market_price", "cost"), {"price_drift"}),
    "money a fifth": (scaled(0.2, "bid", "market_price", "cost"), {"price_drift"}),
    "cost alone in cents": (scaled(100, "cost"), {"price_drift", "replay_fidelity"}),
    "values in percent": (scaled(100, "value"), {"value_drift"}),
    "values four times": (scaled(4, "value"), {"value_drift"}),
    "values all zero": (scaled(0, "value"), {"value_drift"}),
    "bids too low for their wins": (scaled(0.8, "bid"), {"replay_fidelity"}),
    "a new tag": (tagged("mystery"), {"policy_tags"}),
    "no tag": (tagged("untagged"), set()),
    "one campaign ends": (lambda rows: rows.filter(CAMPAIGN != "c01"), set()),
    "one campaign pauses": (lambda rows: rows.filter((CAMPAIGN != "c01") | (HOUR < 9)), set()),
    "one campaign starts": (
        lambda rows: rows.vstack(
            rows.filter(CAMPAIGN == "c01").with_columns(campaign_id=pl.lit("new"))
        ),
        set(),
    ),
    "just begun": (until(2), {"missing_steps", "volume"}),
}
DAY_OF = {name: day(7 + index) for index, name in enumerate(CHANGES)}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Six healthy days, and then a day for each change."""
    changes = {DAY_OF[name]: change for name, (change, _) in CHANGES.items()}

    def change(rows):
        return changes.get(rows["ts"][0].date(), lambda same: same)(rows)

    workspace = new_workspace(tmp_path_factory.mktemp("health") / "ws")
    ingest_inbox(deliver(workspace, HEALTHY + list(changes), change))
    return workspace, build(workspace)


def health_of(logs, names, **limits):
    workspace, builds = logs
    health = workspace.settings.health.model_copy(update=limits)
    workspace = replace(
        workspace, settings=workspace.settings.model_copy(update={"health": health})
    )
    return check_days(workspace, {d: builds[d] for d in HEALTHY + [DAY_OF[n] for n in names]})


def failed(health):
    return {
        each: {check.name for check in found.checks if not check.passed}
        for each, found in health.items()
        if not found.passed
    }


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_fails_its_own_check_and_no_other_day(logs, name):
    health, expected = health_of(logs, [name]), CHANGES[name][1]
    faults = failed(health)
    assert faults.keys() == ({DAY_OF[name]} if expected else set())
    assert expected <= faults.get(DAY_OF[name], set())
    assert health[DAY_OF[name]].just_begun == (name == "just begun")


def test_a_finding_names_the_hours(logs):
    checks = health_of(logs, ["afternoon lost"])[DAY_OF["afternoon lost"]].checks
    assert any("from 12:00 to 24:00" in check.finding for check in checks)


def test_broken_days_do_not_vouch_for_each_other_or_taint_a_later_one(logs):
    names = ["values in percent", "values four times", "no tag"]
    assert failed(health_of(logs, names)).keys() == {DAY_OF[name] for name in names[:2]}


def test_a_lasting_change_becomes_usual(logs, monkeypatch):
    names = ["money per thousand", "cost alone in cents", "values in percent"]
    assert "price_drift" in failed(health_of(logs, names))[DAY_OF[names[1]]]
    monkeypatch.setattr(measures, "COMPARED_DAYS", 2)
    assert "price_drift" not in failed(health_of(logs, names))[DAY_OF[names[1]]]


def test_settings_let_a_tag_or_a_day_pass(logs):
    assert not failed(health_of(logs, ["a new tag"], known_policies=("myst*",)))
    accepted = (DAY_OF["afternoon lost"],)
    assert not failed(health_of(logs, ["afternoon lost"], accept_days=accepted))


def test_a_lost_afternoon_is_seen_without_budgets_too(tmp_path):
    workspace = new_workspace(tmp_path / "ws")
    deliver(deliver(workspace, HEALTHY[:4]), [day(5)], until(12))
    ingest(workspace, workspace.inbox.glob("impressions-*"))
    assert failed(check_days(workspace, build(workspace))) == {day(5): {"missing_steps"}}


def test_lost_wins_are_told_from_lost_loss_notices_and_seen_in_the_bidders_spend(tmp_path):
    workspace, market = new_workspace(tmp_path / "ws"), small_market()
    rows = pl.concat(market.run_day(day(n), market.even_pacer()).impressions for n in range(1, 7))
    rows = rows.with_columns(impression_id=pl.int_range(pl.len()), day=pl.col("ts").dt.date())
    won, number, third = pl.col("won"), pl.col("ts").dt.day(), pl.col("impression_id") % 3 == 0
    spent = rows.filter(HOUR < 23, number == 6).group_by("day", "campaign_id").agg(pl.sum("cost"))
    streams = {
        "bids": rows.drop("won", "cost", "market_price"),
        "wins": rows.filter(won, ~(third & number.is_in([4, 6]))),
        "losses": rows.filter(~won, ~(third & (number == 5)), number < 6),
        "decisions": spent.with_columns(
            step=23, policy_id=pl.lit("pid"), multiplier=1, budget="cost", money_left=0
        ),
    }
    for table, events in streams.items():
        assert ingest_rows(workspace, events, table, source=table, cursor=1).rows_stored
    health = check_days(workspace, build(workspace))
    found = {
        each: check.finding
        for each in health
        for check in health[each].checks
        if check.name == "missing_wins" and not check.passed
    }
    assert found.keys() == {day(4), day(6)}
    assert "neither a win nor a loss notice" in found[day(4)]
    assert "spend that the bidder reported" in found[day(6)]


@pytest.mark.parametrize("notified", [0, 0.3])
def test_no_wins_are_missing_on_a_day_of_low_bids_with_late_and_partial_notices(tmp_path, notified):
    workspace, market = new_workspace(tmp_path / "ws"), small_market()
    for number in range(1, 6):
        result = market.run_day(day(number), market.even_pacer())
        # A fifth of the bids that beat the price lose downstream, and the last day bids half.
        bid, row = pl.col("bid") / (1 + (number == 5)), pl.int_range(pl.len())
        won = pl.col("won") & (bid >= pl.col("market_price")) & (row % 5 > 0)
        rows = result.impressions.with_columns(
            bid,
            won=won,
            cost=pl.col("cost") * won,
            market_price=pl.when(won | (row // 5 % 10 < 10 * notified)).then("market_price"),
        )
        # A bidder that hears an hour late counts on half of what is left having gone in that hour.
        spent = rows.group_by("campaign_id").agg(pl.sum("cost"))
        decisions = result.campaigns.join(spent, "campaign_id").select(
            "day",
            "campaign_id",
            "budget",
            step=workspace.settings.steps_per_day - 1,
            policy_id=pl.lit("pid"),
            multiplier=1,
            money_left=(pl.col("budget") - pl.col("cost")) / 2,
        )
        logged = replace(result, _impressions=rows, _decisions=decisions)
        write_streams(logged, tmp_path / "logs", Lateness(minutes=60))
    for folder in sorted((tmp_path / "logs").iterdir()):
        assert all(each.rows_stored for each in ingest(workspace, folder, folder.name))
    health = check_days(workspace, build(workspace))
    assert len(health) == 5
    assert not any("missing_wins" in names for names in failed(health).values())


def test_freshness_is_about_the_day_asked_for():
    assert check_freshness(date(2014, 1, 2), date(2014, 1, 2)).passed
    assert not check_freshness(day(1), day(2)).passed
    assert check_freshness(day(1), day(2), days_allowed=1).passed


@pytest.mark.parametrize(
    "market",
    [small_market(3), Market(replace(PRESETS["paper"], steps_per_day=24), 5)],
    ids=["default", "paper"],
)
def test_a_bidder_that_runs_dry_early_and_the_pacer_after_it_are_healthy(tmp_path, market):
    workspace = new_workspace(tmp_path / "ws")
    greedy = FixedMultiplier({name: 2 * usual for name, usual in market.usual_multipliers.items()})
    deliver(workspace, HEALTHY[:4], market=market, bidder=greedy)
    ingest_inbox(deliver(workspace, [day(n) for n in range(5, 8)], market=market))
    assert failed(check_days(workspace, build(workspace))) == {}


def test_the_sample_is_healthy(workspace):
    ingest(workspace, resource("data/sample").glob("*.csv*"), table=None)
    health = check_days(workspace, build(workspace))
    assert len(health) == 24
    assert failed(health) == {}


def test_ipinyou_is_healthy_across_its_shift_and_its_last_day_has_only_begun(
    workspace, outside_data
):
    ingest(workspace, outside_data.glob("ipinyou/2997_*"), table=None)
    shift = pl.date_range(date(2014, 2, 5), date(2014, 2, 22), eager=True).to_list()
    assert failed(check_days(workspace, build(workspace, shift))) == {}
    assert check_campaigns(workspace, build(workspace, shift)).faults == []
    end = [date(2014, 6, number) for number in range(1, 7)]
    health = check_days(workspace, build(workspace, end))
    assert [each for each in end if health[each].just_begun] == list(failed(health)) == end[-1:]


def test_auctionnet_is_healthy(workspace, outside_data):
    ingest(workspace, outside_data / "auctionnet", format="auctionnet")
    health = check_days(workspace, build(workspace))
    assert len(health) == 4
    assert failed(health) == {}
    assert check_campaigns(workspace, build(workspace)).faults == []


def test_an_exchange_is_healthy_whatever_it_reports_and_a_new_unit_is_still_seen(tmp_path):
    def unpriced(where):
        return lambda rows: rows.with_columns(market_price=pl.when(~where).then("market_price"))

    small = {"campaigns": 4, "steps_per_day": 24, "impressions_per_step": 30}
    market = Market(replace(PRESETS["exchange"], downstream_loss=0.3, **small), 0)
    workspace = new_workspace(tmp_path / "ws")
    deliver(workspace, HEALTHY[:3], unpriced(~pl.col("won")), market)
    changes = [
        lambda rows: rows,
        unpriced(pl.lit(True)),
        unpriced(pl.int_range(pl.len()) % 100 > 0),
        scaled(100, "bid", "market_price", "cost", "floor"),
    ]
    for number, change in enumerate(changes, 4):
        deliver(workspace, [day(number)], change, market)
    ingest_inbox(workspace)
    builds = build(workspace)
    assert failed(check_days(workspace, builds)) == {day(7): {"price_drift"}}
    assert check_campaigns(workspace, builds, [day(7)]).left_out.keys() <= {day(7)}
