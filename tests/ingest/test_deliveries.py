"""What a second delivery does to the first."""

import gzip
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest

from sorl_data import lake
from sorl_data.ingest import ingest
from sorl_data.lake.writing import collisions, editing, merging, staging
from tests.ingest.logs import (
    BUDGETS,
    HEADER,
    column,
    configured,
    deliver,
    log,
    query,
    row,
    rows,
    versions,
    write,
)

DAY = date(2026, 3, 2)


def counts(result):
    return result.rows_stored, result.duplicates, result.replaced


def files(workspace):
    return lake.snapshot(workspace, "impressions").files_by_day


def anonymous(number=0, **cells):
    return row(number, impression_id="", **cells)


def test_a_repeated_file_changes_nothing_under_any_name_or_compression(workspace):
    text = log(*map(anonymous, range(30)), "bad")
    deliver(workspace, text, "a.csv")
    before = versions(workspace)
    for name, content in (("a.csv", text), ("b.csv.gz", gzip.compress(text.encode()))):
        result = deliver(workspace, content, name)
        assert (result.status, result.duplicates) == ("unchanged", 31)
    assert versions(workspace) == before


def test_a_late_conversion_replaces_its_row_in_place_and_touches_no_other_day(workspace):
    first = log(*rows(3), row(3, ts="2026-03-03T01:00:00Z"))
    deliver(workspace, first)
    before = files(workspace)
    assert counts(deliver(workspace, log(row(1, conversions=1), row(2)))) == (0, 2, 1)
    assert files(workspace)[date(2026, 3, 3)] == before[date(2026, 3, 3)]
    assert column(workspace, "(conversions, line, revised_by)")[:3] == [
        (0, 2, None),
        (1, 3, 2),
        (0, 4, None),
    ]
    assert query(workspace, "SELECT days FROM ingests WHERE ingest_id = 2") == [([DAY],)]

    assert deliver(workspace, first).status == "unchanged"
    assert sum(column(workspace, "conversions")) == 1
    assert counts(deliver(workspace, first, force=True)) == (0, 4, 1)
    assert sum(column(workspace, "conversions")) == 0


def test_overlapping_and_hourly_files_keep_the_files_already_stored(workspace):
    deliver(workspace, log(*rows(10)), "hour.csv")
    (first,) = files(workspace)[DAY]
    assert counts(deliver(workspace, log(*rows(15)[5:]), "hour.csv")) == (5, 5, 0)
    assert counts(deliver(workspace, log(row(0, ts="2026-03-02T11:00:00Z")), "hour.csv")) == (
        1,
        0,
        0,
    )
    before = files(workspace)
    assert counts(deliver(workspace, log(*rows(15)[::-1]), "hour.csv")) == (0, 15, 0)
    assert files(workspace) == before
    assert first in before[DAY]
    assert len(column(workspace, "ts")) == 16


def test_rows_without_ids_pair_off_one_to_one(workspace):
    same, converted = anonymous(), anonymous(conversions=1)
    assert counts(deliver(workspace, log(same, converted, same))) == (3, 0, 0)
    assert counts(deliver(workspace, log(converted))) == (0, 1, 0)
    assert counts(deliver(workspace, log(converted, converted))) == (0, 2, 1)
    assert counts(deliver(workspace, log(converted, same, converted, same, anonymous(bid=1)))) == (
        2,
        3,
        0,
    )
    assert column(workspace, "conversions") == [1, 1, 0, 0, 0]


def test_matching_rows_without_ids_can_be_turned_off(workspace):
    sharded = configured(workspace, "[ingest]\nmatch_rows_without_id = false")
    deliver(sharded, log(anonymous()))
    assert counts(deliver(sharded, log(anonymous(), anonymous(1)))) == (2, 0, 0)


def server_log(draw, values, seconds=range(40)):
    """A log with whole seconds and no ids, in which auctions often look alike."""
    return [
        anonymous(n, value=draw.choice(values)) for n in seconds for _ in range(draw.randrange(6))
    ]


@pytest.mark.parametrize("values", [[0.1], range(300)], ids=["often alike", "seldom alike"])
def test_several_servers_keep_their_auctions_and_a_repeat_adds_none(workspace, tmp_path, values):
    draw = random.Random(0)
    logs = [server_log(draw, values) for _ in range(4)]
    late = [line[:-1] + "1" for line in logs[1]]
    grown = [*logs[2][20:], *(more := server_log(draw, values, range(40, 50)))]
    for number, lines in enumerate([*logs, late, grown]):
        write(tmp_path / f"logs/{number}.csv", log(*lines))
    results = ingest(workspace, tmp_path / "logs")
    assert [result.rows_stored for result in results] == [*map(len, logs), 0, len(more)]
    assert "another server's log" in results[3].message
    assert sum(column(workspace, "conversions")) == len(late)


def test_touching_a_file_of_its_own_server_does_not_merge_it_with_anothers(workspace, tmp_path):
    draw = random.Random(1)
    logs = [server_log(draw, [0.1], seconds) for seconds in (range(43), range(40, 80))]
    logs.append([*logs[0][-2:], *server_log(draw, [0.1], range(43, 80))])
    for number, lines in enumerate(logs):
        write(tmp_path / f"logs/{number}.csv", log(*lines))
    assert [r.rows_stored for r in ingest(workspace, tmp_path / "logs")] == list(map(len, logs))


def test_a_correction_keeps_what_it_lacks_and_clears_what_it_leaves_empty(workspace):
    whole = f"{HEADER},policy_id,x_geo\n{row(0, conversions=1)},pid,de\n{anonymous(1)},pid,fr\n"
    deliver(workspace, whole)
    bare = [row(0, cost=0.2, market_price=""), anonymous(1)]
    text = "\n".join(line.rpartition(",")[0] for line in (HEADER, *bare))
    assert counts(deliver(workspace, text)) == (0, 2, 1)
    assert column(workspace, "(cost, market_price, conversions, policy_id, x_geo)") == [
        (0.2, None, 1, "pid", "de"),
        (0.25, 0.25, 0, "pid", "fr"),
    ]


EXTRA_ROWS = [("billed", 1), ("billed", -1), ("won", 1)]
FEED = """
where = "kind = 'billed'"
columns.cost = { sql = "cents::INT / 100" }
"""


@pytest.mark.parametrize("seed", range(2))
def test_every_row_and_all_spend_is_accounted_for(workspace, monkeypatch, seed):
    """Each row is stored, quarantined, filtered, an exact repeat, or a counted correction."""
    monkeypatch.setattr(staging, "ROWS_PER_FILE", 15)
    monkeypatch.setattr(staging, "LARGE_ROWS", 10 if seed else 1000)
    monkeypatch.setattr(merging, "ROWS_PER_BUCKET", 20)
    monkeypatch.setattr(collisions, "HASHES_SORTED_AT_ONCE", 25)
    monkeypatch.setattr(editing, "FILES_PER_COMPACTION", 2)
    mapping, draw = write(workspace.root / "feed.toml", FEED), random.Random(seed)
    stored, spend = {}, Counter()
    for version in range(4):
        lines, rows = ["ts,campaign_id,impression_id,value,bid,won,cents,kind"], Counter()
        for _ in range(25):
            day, campaign, number = draw.choice([2, 3]), draw.choice("ab"), draw.randrange(12)
            for bid in range(1, 2 + number % 3):  # The slots of one request share its id.
                key, cents = (day, campaign, f"i{number}", bid), bid + version * (number % 2)
                for kind, value in [("billed", 1), *draw.sample(EXTRA_ROWS, 1)]:
                    ts = f"2026-03-0{day}T10:00:{number % 5:02d}Z"
                    lines.append(f"{ts},{campaign},i{number},{value},{bid},true,{cents},{kind}")
                    spend["read"] += cents
                    if kind != "billed" or value < 0:
                        fate = "filtered" if kind != "billed" else "quarantined"
                    else:
                        fate = "duplicates" if key in stored else "rows_stored"
                        rows["replaced"] += stored.get(key, cents) != cents
                        spend["overwritten"] += stored.get(key, 0)
                        stored[key] = cents
                    rows[fate] += 1
                    spend[fate] += cents
        result = deliver(workspace, "\n".join(lines), format=mapping, max_bad_share=1)
        assert {fate: getattr(result, fate) for fate in rows} == rows
        assert result.rows_read == len(lines) - 1
    found = column(workspace, "(day(day), campaign_id, impression_id, bid, round(cost * 100))")
    assert sorted(found) == sorted((*key, cents) for key, cents in stored.items())
    set_aside = sum(column(workspace, "split_part(record, ',', 7)::INT", "quarantine"))
    kept = sum(each[-1] for each in found)
    assert kept + set_aside + spend["filtered"] + spend["overwritten"] == spend["read"]


def test_a_budget_file_that_is_edited_and_edited_back_ends_as_it_says(workspace):
    for budget in (1500, 900, 1500):
        deliver(workspace, BUDGETS.replace("1500", str(budget)), "budgets.csv", table="campaigns")
        assert column(workspace, "budget", "campaigns") == [budget]


def test_reading_a_file_another_way_corrects_its_rows_or_is_refused(workspace):
    text = log(row(ts="2026-03-02 10:00", cost=250))
    deliver(workspace, text)
    mapping = write(workspace.root / "cpm.toml", 'columns.cost.unit = "cpm"')
    assert counts(deliver(workspace, text, format=mapping)) == (0, 1, 1)
    assert "counted twice" in deliver(workspace, text, log_timezone="Asia/Tokyo").message
    assert column(workspace, "cost") == [0.25]


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 29), 23), (date(2026, 10, 25), 25)])
def test_days_are_cut_in_the_workspaces_zone(workspace, day, hours):
    paris = configured(workspace, 'timezone = "Europe/Paris"')
    start = datetime(day.year, day.month, day.day, tzinfo=UTC) - timedelta(hours=6)
    deliver(paris, log(*(row(n, ts=start + timedelta(hours=n)) for n in range(40))))
    assert column(paris, "day").count(day) == hours


def test_local_times_that_the_clocks_skip_or_repeat_are_reported(workspace):
    paris = configured(workspace, 'timezone = "Europe/Paris"')
    text = log(row(0, ts="2026-03-29 02:30:00"), row(1, ts="2026-10-25 02:30:00"))
    message = deliver(paris, text, max_bad_share=0.5).message
    assert "line 2: ts is not a time in Europe/Paris" in message
    assert "clocks repeat" in message
    assert column(paris, "ts AT TIME ZONE 'UTC'") == [datetime(2026, 10, 25, 0, 30)]


def test_context_columns_can_be_added_later(workspace):
    deliver(workspace, "customer_id,x_age\n01,30\n02,40\n", table="customers")
    deliver(workspace, "Customer ID,X Age,x_member\n02,41,yes\n", table="customers")
    assert column(workspace, "(customer_id, x_age, x_member)", "customers") == [
        ("01", 30, None),
        ("02", 41, 1),
    ]


def test_a_journey_is_keyed_by_its_campaign_too(workspace):
    header = "customer_id,round,campaign_id,bid,won,market_price,conversions,x_1\n"
    deliver(workspace, header + "u,1,,2,0,,0,5\nu,1,a,2,1,1,0,5\n", table="journeys")
    assert counts(deliver(workspace, header + "u,1,,2,0,,3,5\n", table="journeys")) == (0, 1, 1)
    assert column(workspace, "conversions", "journeys") == [3, 0]


def test_folders_and_globs_are_taken_in_order_and_a_refusal_stops_nothing(workspace, tmp_path):
    write(tmp_path / "logs/part-10.csv", log(row(conversions=10)))
    write(tmp_path / "logs/part-2.csv", log(row(conversions=2)))
    write(tmp_path / "logs/part-3.csv", BUDGETS)
    write(tmp_path / "logs/_SUCCESS", "")
    write(tmp_path / "day [1].csv", log(row(1)))
    paths = [tmp_path / name for name in ("logs", "gone*", "day [1].csv", "logs/*-2.csv")]
    results = ingest(workspace, paths)
    statuses = ["ingested", "refused", "ingested", "refused", "ingested", "unchanged"]
    assert [result.status for result in results] == statuses
    assert "--table campaigns" in results[1].message
    assert column(workspace, "conversions") == [10, 0]
