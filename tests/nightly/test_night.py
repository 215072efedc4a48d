import json
import threading
from datetime import timedelta
from functools import partial

import polars as pl
import pyarrow.parquet as pq
import pytest

from sorl_data import impact, rollout
from sorl_data.errors import NotEnoughDataError, RetryableError, SorlError
from sorl_data.nightly import backfill, read_nights, run_night, stages
from sorl_data.nightly.health.days import today
from sorl_data.records.notices import notify
from sorl_data.registry import Registry
from sorl_data.report.intake import files_not_taken
from sorl_data.serving import in_canary, load
from sorl_data.serving.routing import canary_position
from tests.conftest import small_market
from tests.impact.logs import simulated_table
from tests.nightly.faults import gate_then, quick_night, replacing
from tests.nightly.logs import (
    copy_of,
    day,
    deliver,
    new_workspace,
    outcome,
    scaled,
    until,
    with_settings,
)
from tests.nightly.webhook import listening


def no_training(workspace, plan, trial):
    raise SorlError("no training here")


untrainable_night = partial(quick_night, train=no_training)


def faults(night):
    return {(c["day"], c["name"]) for c in night.details["health"] if not c["passed"]}


def days_used(night):
    return sorted(each for days in night.details["days"].values() for each in days)


def test_a_second_run_trains_nothing_and_mends_what_a_night_leaves(trained):
    trained = with_settings(trained, '[serving]\nfolder = "live"')
    (first,), before = read_nights(trained), outcome(trained)
    assert first.verdict == "promoted"
    assert len(first.details["health"]) == 8
    (trained.reports / "latest.html").unlink()

    second = run_night(trained)
    assert (second.verdict, second.champion) == ("unchanged", first.champion)
    assert (outcome(trained), read_nights(trained)) == (before, [first])
    assert first.champion in (trained.reports / "latest.html").read_text()
    assert load(trained.root / "live").policy_id == first.champion


def test_a_broken_day_keeps_the_champion_and_stays_out_of_later_nights(trained, heard):
    before = outcome(trained)
    night = run_night(deliver(trained, [day(6)], until(12)))
    assert (night.day, night.verdict, outcome(trained)) == ("2026-03-06", "kept", before)
    assert "from 12:00 to 24:00" in night.reason
    assert "from 12:00 to 24:00" in (trained.reports / "latest.html").read_text()
    assert untrainable_night(trained).reason == night.reason
    assert read_nights(trained)[1:] == [night]
    assert [(event["event"], event["day"]) for event in heard] == [("broken_day", night.day)]

    ours = Registry(trained).policy("champion")
    later = quick_night(deliver(trained, [day(7)], bidder=ours))
    assert faults(later) == {("2026-03-06", "missing_steps")}
    assert days_used(later) == [str(day(n)) for n in (1, 2, 3, 4, 5, 7)]


def test_the_first_policy_is_fitted_to_the_healthy_days(ingested, undisturbed, tmp_path):
    workspace = deliver(copy_of(ingested, tmp_path / "ws"), [day(6)], scaled(100, "value"))
    with pytest.raises(KeyboardInterrupt):
        quick_night(workspace, gate=gate_then(KeyboardInterrupt))
    night = quick_night(workspace)
    assert (night.day, night.verdict) == ("2026-03-06", "promoted")
    assert "value_drift" in night.reason
    assert outcome(workspace) == outcome(undisturbed)
    assert read_nights(workspace)[0].reason == "the run was interrupted"


def test_a_day_that_has_only_begun_is_left_for_later(trained):
    night = untrainable_night(deliver(trained, [day(6)], until(2)))
    assert (night.day, night.verdict, faults(night)) == ("2026-03-05", "unchanged", set())
    night = untrainable_night(trained, day(6), scheduled=True)
    assert night.verdict == "kept"
    assert ("2026-03-06", "missing_steps") in faults(night)


@pytest.mark.parametrize("scheduled", [False, True])
def test_where_logs_may_be_late_a_day_that_lacks_its_end_waits(trained, scheduled):
    late = with_settings(deliver(trained, [day(6)], until(12)), "[health]\nmax_age_days = 2")
    night = untrainable_night(late, day(6), scheduled=scheduled)
    assert (night.day, night.verdict, faults(night)) == ("2026-03-05", "unchanged", set())


def test_a_row_from_a_wrong_clock_does_not_become_the_latest_day(trained):
    (trained.inbox / "stray.csv").write_text(
        "ts,campaign_id,value,bid,won,cost\n2098-01-01 15:00,007,0.01,1,0,0\n"
    )
    night = untrainable_night(trained)
    assert (night.day, night.verdict) == ("2026-03-05", "unchanged")


@pytest.mark.parametrize("columns", [("bid", "market_price"), ("cost",)])
def test_no_policy_comes_from_logs_whose_money_is_in_two_units(tmp_path, columns):
    days = [day(number) for number in (1, 2, 3)]
    workspace = deliver(new_workspace(tmp_path / "ws"), days, scaled(1000, *columns))
    with pytest.raises(NotEnoughDataError, match="differ in their units"):
        untrainable_night(workspace)


def test_a_day_without_logs_is_stale(trained):
    night = untrainable_night(trained, day(6))
    assert (night.verdict, faults(night)) == ("kept", {("2026-03-06", "freshness")})
    yesterday = str(today(trained.settings) - timedelta(1))
    assert faults(untrainable_night(trained, None, scheduled=True)) == {(yesterday, "freshness")}
    patient = with_settings(trained, "[health]\nmax_age_days = 2")
    assert untrainable_night(patient, day(6), scheduled=True).verdict == "unchanged"


def test_a_refused_file_is_loud_until_it_is_gone(trained, heard, caplog):
    (trained.inbox / "bad.csv").write_text("ts,colour\n2026-03-06,red\n")
    night = untrainable_night(trained)
    assert read_nights(trained)[-1] == night
    for run in (night, untrainable_night(trained)):
        assert "refused files: bad.csv" in run.reason
    assert caplog.text.count("bad.csv' was NOT ingested") == 2
    assert [event["event"] for event in heard] == ["file_refused"]


def test_too_little_data_is_said_plainly_and_recorded(tmp_path, heard):
    workspace = deliver(new_workspace(tmp_path / "ws"), [day(1), day(2)])
    with pytest.raises(NotEnoughDataError, match="Too little data: 2 of"):
        quick_night(workspace)
    assert [(n.day, n.verdict) for n in read_nights(workspace)] == [("2026-03-02", "failed")]
    assert [event["event"] for event in heard] == ["failed"]
    with pytest.raises(NotEnoughDataError), replacing():
        backfill(workspace)
    assert [night.verdict for night in read_nights(workspace)] == ["failed", "kept", "failed"]


def add_journeys(workspace):
    pq.write_table(simulated_table(600), workspace.inbox / "journeys.parquet")
    return workspace


def test_journeys_alone_get_their_impact_model(tmp_path):
    workspace = add_journeys(new_workspace(tmp_path / "ws"))
    night = run_night(workspace)
    assert (night.verdict, night.champion, night.details["failures"]) == ("kept", None, [])
    assert night.details["impact"]["model_id"] == impact.current(workspace)["model_id"]


def test_journeys_from_impressions_end_with_the_last_whole_day_and_omit_broken_ones(
    trained, monkeypatch
):
    asked = []
    monkeypatch.setattr(impact, "refresh", lambda _, *days: asked.append(days))
    workspace = with_settings(trained, '[impact]\nsource = "impressions"')
    deliver(workspace, [day(6)], scaled(100, "value"))
    deliver(workspace, [day(7)])
    deliver(workspace, [day(8)], until(1))
    quick_night(workspace)
    assert asked == [(day(7), [day(6)])]


def test_a_failed_policy_keeps_the_impact_model(trained):
    with pytest.raises(SorlError, match="no training here"):
        untrainable_night(add_journeys(deliver(trained, [day(6)])))
    night = read_nights(trained)[-1]
    assert (night.verdict, night.reason) == ("failed", "no training here")
    assert night.details["impact"]["verdict"] == "promoted"


def test_a_failed_impact_model_keeps_the_policy(ingested, undisturbed, tmp_path, heard):
    workspace = add_journeys(copy_of(ingested, tmp_path / "ws"))
    stages.ingest_inbox(workspace)
    for file in (workspace.lake / "journeys").rglob("*.parquet"):
        file.write_bytes(b"ruined")
    night = quick_night(workspace)
    assert outcome(workspace) == outcome(undisturbed)
    assert night.details["failures"][0].startswith("The impact model failed")
    assert [event["event"] for event in heard][-1] == "failed"


@pytest.mark.slow
def test_a_backfill_equals_the_nights_run_as_their_days_came(ingested, tmp_path):
    filled = deliver(copy_of(ingested, tmp_path / "filled"), [day(6)], scaled(100, "value"))
    with replacing():
        nights = backfill(filled, day(4), day(5))
    assert [night.day for night in nights] == [str(day(n)) for n in (4, 5)]

    live = deliver(new_workspace(tmp_path / "live"), [day(1), day(2), day(3)])
    for number in (4, 5):
        quick_night(deliver(live, [day(number)]))
    assert outcome(filled) == outcome(live) != []
    with replacing(train=no_training):
        assert {night.verdict for night in backfill(filled, day(4), day(5))} == {"unchanged"}
    with pytest.raises(NotEnoughDataError, match="no impressions from 2026-03-20"):
        backfill(filled, day(20))


def test_two_runs_never_overlap_even_as_threads(trained):
    running, finish = threading.Event(), threading.Event()

    def slow(workspace):
        running.set()
        finish.wait(60)
        return []

    first = threading.Thread(target=partial(untrainable_night, trained, ingest_inbox=slow))
    first.start()
    running.wait(60)
    try:
        assert len(read_nights(trained)) == 1
        with pytest.raises(RetryableError, match="nightly lock"):
            run_night(trained)
    finally:
        finish.set()
        first.join()


@pytest.mark.slow
def test_the_webhook_url_is_never_stored_or_printed(ingested, tmp_path, caplog):
    with listening(status=500) as (url, events):
        workspace = copy_of(ingested, tmp_path / "ws")
        workspace = with_settings(workspace, f"[operations]\nwebhook_url = {json.dumps(url)}")
        assert quick_night(workspace).verdict == "promoted"
        assert not notify(workspace, "test", "<!channel>")
    assert {event["event"] for event in events} == {"promoted", "test"}
    assert events[-1]["text"] == "sorl test: &lt;!channel&gt;"
    files = [path for path in workspace.root.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"s3cr3t" in path.read_bytes()] == ["sorl.toml"]
    printed = caplog.text
    assert "answered 500" in printed
    assert "s3cr3t" not in printed


def test_a_webhook_that_is_no_url_fails_nothing(workspace, monkeypatch, caplog):
    monkeypatch.setenv("SORL_WEBHOOK_URL", "s3cr3t")
    assert not notify(workspace, "test", "hello")
    assert "s3cr3t" not in caplog.text


def test_a_night_reviews_the_canary_and_tells_it_which_days_are_broken(trained):
    registry = Registry(trained)
    canary = next(id_ for id_, status in registry.statuses().items() if status != "champion")
    rollout.promote(trained, canary, "to try it", force=True, canary_share=0.5)
    review = untrainable_night(trained).details["rollout"]
    assert (review["canary"], review["verdict"]) == (canary, "waiting")
    broken = untrainable_night(deliver(trained, [day(6)], until(12)))
    assert broken.details["rollout"]["broken_days"] == [str(day(6))]


def test_only_a_servers_own_file_may_wait_in_the_inbox_without_an_alert(trained):
    served = trained.inbox / "decisions" / "served-20260306T03-0a1b2c3d.jsonl"

    def busy(workspace):
        files = (served, trained.inbox / "late.csv")
        return [{"file": str(file), "status": "waiting", "message": ""} for file in files]

    night = untrainable_night(trained, ingest_inbox=busy)
    assert [each["file"] for each in files_not_taken(night)] == ["late.csv"]


def test_a_change_by_hand_during_a_night_is_not_that_nights_promotion(trained):
    other = next(id_ for id_, now in Registry(trained).statuses().items() if now != "champion")

    def overtaken(workspace, checked):
        rollout.promote(trained, other, "on call", force=True)

    night = untrainable_night(trained, review_canary=overtaken)
    assert (night.verdict, night.champion) == ("unchanged", other)


def test_a_night_stops_the_canary_that_broke_its_day(trained, heard):
    registry = Registry(trained)
    champion = registry.champion()
    canary = next(id_ for id_, status in registry.statuses().items() if status != "champion")
    campaigns = small_market().campaign_ids
    places = sorted(canary_position(campaign, canary) for campaign in campaigns)
    share = (places[1] + places[2]) / 2
    rollout.promote(trained, canary, "to try it", force=True, canary_share=share)
    chosen = pl.col("campaign_id").is_in([c for c in campaigns if in_canary(c, canary, share)])

    def silenced(rows):
        return rows.filter(~chosen).with_columns(policy_id=pl.lit(champion))

    trained = with_settings(trained, "[health]\nmin_volume = 1")
    night = untrainable_night(deliver(trained, [day(6)], silenced))
    assert ("2026-03-06", "volume") in faults(night)
    assert (night.verdict, registry.live()) == ("kept", (champion, None, 0))
    assert [event["event"] for event in heard][-2:] == ["canary_stopped", "broken_day"]
