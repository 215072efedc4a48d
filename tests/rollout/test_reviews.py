import json
from dataclasses import replace
from datetime import timedelta
from itertools import count

import polars as pl
import pytest

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest, ingest_rows
from sorl_data.market import FixedMultiplier
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.report import status
from sorl_data.rollout import promote, review
from sorl_data.serving import in_canary
from tests.conftest import FIRST_DAY, small_market
from tests.registry.policies import add_champions, add_policy, with_settings


def day(number):
    return FIRST_DAY + timedelta(number)


class Trial:
    """Days 0 to 2 are logged, and then a canary starts on every other one of 24 campaigns."""

    def __init__(self, workspace, trained, incumbent=False):
        # The even pacer varies so much from day to day that two days only rule out a large loss.
        rules = "steps_per_day = 24\n[rollout]\nmin_days = 2\nmax_days = 2\ntolerance = 0.1"
        workspace.settings_file.write_text(rules + '\n[incumbent]\ntags = ["pid"]' * incumbent)
        self.workspace = with_settings(workspace, "")
        self.market, self.registry = small_market(campaigns=24), Registry(self.workspace)
        self.pacer = self.market.even_pacer()
        (self.champion,) = ["pid"] if incumbent else add_champions(self.workspace, trained, "a")
        self.canary = add_policy(self.workspace, trained, "b", day(2))
        self.chosen = self.market.campaign_ids[::2]
        self.deliver([0, 1, 2], None)
        promote(self.workspace, self.canary, "a trial", force=True, canary_share=0.5)

    def name_in_logs(self, campaign):
        """The arms follow a hash of the weights, which differ between processors. One split in
        twenty is a false alarm, so each campaign takes a name that lands in its own arm."""
        names, wanted = (f"{campaign}-{n}" for n in count()), campaign in self.chosen
        return next(name for name in names if in_canary(name, self.canary, 0.5) == wanted)

    def deliver(self, numbers, bidder, edit=lambda rows: rows):
        bidders = dict.fromkeys(
            self.market.campaign_ids, replace(self.pacer, policy_id=self.champion)
        )
        if bidder:
            bidders |= dict.fromkeys(self.chosen, replace(bidder, policy_id=self.canary))
        names = {campaign: self.name_in_logs(campaign) for campaign in bidders}
        results = [self.market.run_day(day(number), bidders) for number in numbers]
        tables = {
            "campaigns": pl.concat(result.campaigns for result in results),
            "impressions": edit(pl.concat(result.impressions for result in results)),
        }
        for table, rows in tables.items():
            path = self.workspace.root.parent / f"{table}-{numbers[0]}.parquet"
            rows.with_columns(pl.col("campaign_id").replace(names)).write_parquet(path)
            ingest(self.workspace, [path], table=table)


@pytest.fixture
def trial(workspace, trained_workspace):
    return Trial(workspace, trained_workspace)


def test_a_harmless_canary_is_promoted_when_its_days_are_up(trial):
    assert review(trial.workspace, day(2))["days"] == 0
    trial.deliver([3, 4], trial.pacer)
    first = review(trial.workspace, day(3))
    assert (first["verdict"], first["days"]) == ("waiting", 1)
    assert first["canary_campaigns"] == 12
    assert [c["metric"] for c in first["changes"]] == [
        "value",
        "delivery",
        "targets",
        "BuyCnt",
        "ROI",
        "CPA",
        "ConBdg",
    ]
    assert status(trial.workspace)["canary"]["finding"] == first["reason"]

    last = review(trial.workspace, day(4))
    assert last["verdict"] == "promoted"
    assert trial.registry.live() == (trial.canary, None, 0)
    assert review(trial.workspace, day(4)) == json.loads(json.dumps(last))
    assert review(trial.workspace, day(5)) is None


def test_a_canary_that_bids_too_low_is_stopped_after_a_day(trial):
    low = {name: 0.4 * level for name, level in trial.market.usual_multipliers.items()}
    trial.deliver([3], FixedMultiplier(low))
    found = review(trial.workspace, day(3))
    assert found["verdict"] == "rolled_back"
    assert found["canary_campaigns"] == 12
    assert found["changes"][-1]["high"] < 0
    assert trial.registry.live() == (trial.champion, None, 0)
    with pytest.raises(SorlError, match="stopped as a canary"):
        promote(trial.workspace, trial.canary)


@pytest.mark.parametrize(
    ("table", "misses"), [(None, False), ("campaigns", True), ("flights", True)]
)
def test_a_canary_that_overpays_is_stopped_and_seen_to_miss_its_roas_target(trial, table, misses):
    doubled = pl.col("cost") * (1 + (pl.col("policy_id") == trial.canary))
    trial.deliver([3], trial.pacer, lambda rows: rows.with_columns(doubled))
    usual = f"""SELECT campaign_id, sum(revenue) / sum(cost) AS roas_target FROM impressions
        WHERE day < '{day(3)}' GROUP BY ALL"""
    terms = {
        "campaigns": "SELECT day, campaign_id, budget, roas_target FROM (SELECT day, campaign_id, "
        f"budget FROM campaigns) JOIN ({usual}) USING (campaign_id)",
        "flights": f"SELECT *, '{day(0)}' AS start_day, '{day(9)}' AS end_day, 1e9 AS budget "
        f"FROM ({usual})",
    }
    if table:
        rows = query(trial.workspace, terms[table])
        ingest_rows(trial.workspace, rows, table, source="terms", cursor=1)
    found = review(trial.workspace, day(3))
    (targets,) = (change for change in found["changes"] if change["metric"] == "targets")
    assert (found["verdict"], targets["high"] < 0) == ("rolled_back", misses)


def test_a_day_mostly_before_the_switch_and_a_day_half_logged_do_not_count(trial):
    morning = pl.col("ts").dt.hour() < 12
    tag = pl.when(pl.col("ts").dt.hour() < 16).then(pl.lit(trial.champion)).otherwise("policy_id")
    trial.deliver([3], trial.pacer, lambda rows: rows.with_columns(policy_id=tag))
    trial.deliver([4], trial.pacer, lambda rows: rows.filter(morning))
    found = review(trial.workspace, day(4))
    assert (found["verdict"], found["days"]) == ("waiting", 0)


def test_one_paused_campaign_does_not_stop_a_canary(trial):
    spends = pl.col("cost").sum().over("campaign_id") * (pl.col("policy_id") == trial.canary)
    trial.deliver([3], trial.pacer, lambda rows: rows.filter(spends < spends.max()))
    found = review(trial.workspace, day(3))
    assert (found["verdict"], found["canary_campaigns"]) == ("waiting", 11)


def test_a_canary_that_reaches_no_auction_is_stopped_by_the_day_that_it_broke(trial):
    trial.deliver([3], trial.pacer, lambda rows: rows.filter(pl.col("policy_id") != trial.canary))
    found = review(trial.workspace, day(3), {day(3): False})
    assert found["verdict"] == "rolled_back"
    assert found["reason"].startswith("over 1 broken day, value changes by -100.0%")
    assert trial.registry.live() == (trial.champion, None, 0)


def test_a_broken_day_neither_stops_nor_clears_a_harmless_canary(trial):
    trial.deliver([3], trial.pacer, lambda rows: rows.with_columns(pl.col("value") * 1000))
    trial.deliver([4, 5, 6], trial.pacer)
    assert review(trial.workspace, day(3), {day(3): False})["verdict"] == "waiting"

    later = review(trial.workspace, day(4), {day(4): True})
    assert (later["verdict"], later["days"]) == ("waiting", 1)
    assert later["changes"][0]["low"] < later["changes"][0]["high"]
    other_past = review(trial.workspace, day(4), {day(2): False})
    assert other_past["changes"] != later["changes"]

    due = review(trial.workspace, day(6), {day(6): False})
    assert (due["verdict"], due["days"]) == ("waiting", 2)
    mended = review(trial.workspace, day(6), {day(2): True, day(6): True})
    assert (mended["verdict"], mended["broken_days"]) == ("promoted", [str(day(3))])


def test_the_champions_arm_goes_on_counting_after_a_refresh(trial, trained_workspace):
    trial.deliver([3], trial.pacer)
    trial.champion = add_policy(trial.workspace, trained_workspace, "a", day(3))
    trial.registry.refresh(trial.champion, "new profiles")
    trial.deliver([4], trial.pacer)
    found = review(trial.workspace, day(4))
    assert (found["verdict"], found["days"]) == ("promoted", 2)


def test_a_first_canary_that_the_replay_could_not_clear_needs_more_than_a_draw(
    workspace, trained_workspace
):
    trial = Trial(workspace, trained_workspace, incumbent=True)
    trial.deliver([3, 4], trial.pacer)
    found = review(trial.workspace, day(4))
    assert (found["champion"], found["days"], found["verdict"]) == ("incumbent", 2, "rolled_back")
    assert "neither shown nor ruled out" in found["reason"]
    assert trial.registry.live() == (None, None, 0)
