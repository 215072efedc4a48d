"""Bids, wins, losses and conversions, joined into impressions."""

import json
import random
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from sorl_data import lake
from sorl_data.ingest import ingest, ingest_inbox
from sorl_data.lake.writing import editing
from sorl_data.report import status
from tests.ingest.logs import column, deliver, log, query, row, write

pytestmark = pytest.mark.slow

BIDS = "ts,campaign_id,impression_id,value,bid\n"
WINS = "impression_id,ts,cost,campaign_id\n"
CONVERSIONS = "impression_id,ts,conversion_id,revenue\n"
COLUMNS = (
    "campaign_id, impression_id, ts, value, bid, market_price, won, cost, conversions, revenue"
)


def joined_log(draw):
    """Auctions around two midnights. Every third is one that two campaigns bid in."""
    rows = []
    for number in range(45):
        ts = datetime(2026, 3, 2 + number % 2, 23, 55, tzinfo=UTC) + timedelta(seconds=13 * number)
        for campaign, bid in [("007", 2.0), ("b", 1.0)][: 1 + (number % 3 == 0)]:
            won = campaign == "007" and draw.random() < 0.6
            conversions = won and draw.choice([0, 1, 2])
            rows.append(
                {
                    "campaign_id": campaign,
                    "impression_id": f"i{number}",
                    "ts": ts,
                    "value": draw.random(),
                    "bid": bid,
                    "market_price": draw.choice([None, draw.random()]),
                    "won": won,
                    "cost": draw.random() if won else 0.0,
                    "conversions": float(conversions),
                    "revenue": 2.5 * conversions or None,
                    "x_geo": draw.choice(["de", "fr"]),
                }
            )
    return rows


def streams_of(rows, draw):
    streams = {"bids": [], "wins": [], "losses": [], "conversions": []}
    for auction in rows:
        known = ("ts", "campaign_id", "impression_id", "value", "bid", "x_geo")
        streams["bids"].append({name: auction[name] for name in known})

        def event(latest, auction=auction, **more):
            ts = auction["ts"] + timedelta(seconds=draw.randrange(-2, latest))
            return {"impression_id": auction["impression_id"], "ts": ts, **more}

        price = {"market_price": auction["market_price"]}
        for _ in range(draw.choice([1, 1, 2])):  # A notice that is sent again has another time.
            if auction["won"]:
                campaign = draw.choice([None, auction["campaign_id"]])
                streams["wins"].append(
                    event(900, campaign_id=campaign, cost=auction["cost"], **price)
                )
            else:
                streams["losses"].append(event(900, campaign_id=auction["campaign_id"], **price))
        for number in range(int(auction["conversions"])):
            order = draw.choice([None, f"order-{number}"])
            streams["conversions"].append(event(40 * 86_400, conversion_id=order, revenue=2.5))
    return streams


@pytest.mark.parametrize("seed", range(2))
def test_any_order_split_and_repeat_of_the_streams_gives_the_joined_log(
    workspace, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(editing, "FILES_PER_COMPACTION", 2)
    draw = random.Random(seed)
    rows, deliveries = joined_log(draw), []
    for table, events in streams_of(rows, draw).items():
        events += draw.sample(events, len(events) // 3)
        draw.shuffle(events)
        for start in (0, 2):
            paths = [tmp_path / f"{table}-{part}.csv" for part in (start, start + 1)]
            for part, path in enumerate(paths, start):
                pl.DataFrame(events[part::4], infer_schema_length=None).write_csv(path)
            deliveries.append((paths, table))
    draw.shuffle(deliveries)
    for paths, table in [*deliveries, draw.choice(deliveries)]:
        assert "refused" not in [result.status for result in ingest(workspace, paths, table)]
    stored = query(workspace, f"SELECT {COLUMNS}, x_geo FROM impressions ORDER BY ALL")
    assert stored == sorted(tuple(auction.values()) for auction in rows)
    unmatched = lake.unmatched_events(workspace)
    assert (unmatched.wins, unmatched.losses, unmatched.conversions) == (0, 0, 0)


def test_an_event_waits_for_its_bid_and_then_changes_only_that_day(workspace):
    notices = (
        "a,2026-03-03T00:00:02Z,0.5,\na,2026-03-03T00:00:09Z,0.5,\nz,2026-03-03T01:00:00Z,2,\n"
    )
    deliver(workspace, WINS + notices, table="wins")
    assert json.loads(workspace.format_file.read_text()) == {"format_version": 2}
    assert lake.unmatched_events(workspace) == lake.UnmatchedEvents(wins=2, spend=2.5)
    assert lake.snapshot(workspace, "impressions").files_by_day == {}

    bids = "2026-03-02T23:59:59Z,c,a,0.1,1\n2026-03-03T10:00:00Z,c,b,0.1,1\n"
    deliver(workspace, BIDS + bids, table="bids")
    facts = status(workspace)
    assert facts["unmatched_events"].items() >= {"wins": 1, "spend": 2}.items()
    assert (facts["logged_days"], facts["last_day"]["auctions"]) == (2, 1)
    outcome = "(day, won, cost, conversions)"
    first, second = date(2026, 3, 2), date(2026, 3, 3)
    assert column(workspace, outcome) == [(first, True, 0.5, None), (second, False, 0, None)]

    deliver(workspace, CONVERSIONS + "a,2026-04-02T09:00:00Z,o1,30\n", table="conversions")
    old = lake.snapshot(workspace, "impressions")
    late = "a,2026-04-03T09:00:00Z,o1,30\na,2026-04-04T09:00:00Z,o2,5\n"
    deliver(workspace, CONVERSIONS + late, table="conversions")
    new = lake.snapshot(workspace, "impressions")
    assert column(workspace, "(conversions, revenue, day(converted_at))") == [
        (2, 35, 2),
        (0, None, None),
    ]
    assert new.inputs(second) == old.inputs(second)
    assert set(new.inputs(first)) > set(old.inputs(first))
    assert lake.snapshot(workspace, "impressions", old.version) == old


def test_each_winner_of_an_auction_gets_the_slot_of_its_notice(workspace):
    bids = "".join(f"2026-03-02T10:00:00Z,{name},1,0.1,1\n" for name in "abc")
    deliver(workspace, BIDS + bids, table="bids")
    notices = "2,1,2026-03-02T10:00:01Z,0.5,a\n1,1,2026-03-02T10:00:01Z,0.7,b\n"
    deliver(workspace, "slot," + WINS + notices, table="wins")
    assert sorted(column(workspace, "(campaign_id, slot)")) == [("a", 2), ("b", 1), ("c", None)]


def test_bids_under_one_id_each_get_their_own_notice(workspace):
    bids = [f"2026-03-02T10:00:00Z,c,{id},0.1,{bid}\n" for id in "ab" for bid in (2, 9, 5)]
    assert "Each is kept" in deliver(workspace, BIDS + "".join(bids), table="bids").message
    notices = ["a,2026-03-02T10:00:01Z,7,", "a,2026-03-02T10:00:05Z,7,"]
    notices += ["b,2026-03-02T10:00:01Z,4,", "b,2026-03-02T10:00:02Z,8,"]
    deliver(workspace, WINS + "\n".join(notices), table="wins")
    assert column(workspace, "cost") == [0, 7, 0, 0, 8, 4]


def test_an_order_counts_once_at_its_latest_value(workspace):
    ads = [row(n, ts=f"2026-03-0{2 + n}T10:00:00Z") for n in range(3)]
    listed = [f"i{n},2026-03-05T10:00:00Z,o1,90\n" for n in range(3)]
    deliver(workspace, CONVERSIONS + "".join(listed[1:]), table="conversions")
    deliver(workspace, log(*ads))
    others = "i0,2026-03-05T11:00:00Z,o2,100\ni0,2026-03-05T11:00:00Z,o2,($30)\n"
    result = deliver(workspace, CONVERSIONS + listed[0] + others, table="conversions")
    assert "'o1' is listed against several ads" in result.message
    assert column(workspace, "(conversions, revenue)") == [(1, 70), (0, None), (1, 90)]
    later = "i1,2026-03-07T10:00:00Z,o1,60\ni0,2026-03-08T10:00:00Z,o2,-70\n"
    deliver(workspace, CONVERSIONS + later, table="conversions")
    assert column(workspace, "(conversions, revenue)") == [(1, 0), (1, 60), (0, None)]


def test_an_order_still_counts_once_when_one_of_its_listings_is_corrected(workspace):
    deliver(workspace, log(row(0), row(1)))
    order = "i{},2026-03-05T10:00:00Z,o1,{}\n".format
    deliver(workspace, CONVERSIONS + order(0, 50) + order(1, 50), table="conversions")
    deliver(workspace, CONVERSIONS + order(0, 30), table="conversions")
    assert column(workspace, "(conversions, revenue)") == [(1, 30), (0, None)]


def test_an_id_that_is_used_every_day_takes_each_days_notice(workspace):
    deliver(workspace, BIDS + "2026-03-02T10:00:00Z,c,1,0.1,1\n", table="bids")
    deliver(workspace, WINS + "1,2026-03-03T09:59:59Z,0.5,\n", table="wins")
    assert deliver(workspace, BIDS + "2026-03-03T10:00:00Z,c,1,0.1,1\n", table="bids").message == ""
    assert column(workspace, "cost") == [0, 0.5]


def test_a_win_that_names_none_of_several_campaigns_is_paid_once_and_reported(workspace):
    bids = "2026-03-02T10:00:00Z,low,a,0.1,1\n2026-03-02T10:00:00.020Z,high,a,0.1,2\n"
    deliver(workspace, BIDS + bids, table="bids")
    deliver(workspace, WINS + "a,2026-03-02T10:00:00Z,0.5,\n", table="wins")
    assert column(workspace, "cost") == [0, 0.5]
    assert lake.unmatched_events(workspace).ambiguous_wins == 1
    deliver(workspace, BIDS + bids.replace(",a,", ",b,"), table="bids")
    deliver(workspace, WINS + "b,2026-03-02T10:00:00Z,0.5,\n", table="wins")
    seen = status(workspace)
    assert (seen["unmatched_events"]["ambiguous_wins"], seen["last_day"]["auctions"]) == (2, 4)


def test_rows_delivered_whole_take_conversions_and_are_not_doubled_by_their_bids(workspace):
    deliver(workspace, log(row(0), row(1, conversions=1)))
    deliver(workspace, BIDS + "2026-03-02T10:00:00Z,007,i0,0.01,1200.5\n", table="bids")
    events = "i0,2026-03-09T10:00:00Z,,\ni1,2026-03-09T10:00:00Z,,\n"
    deliver(workspace, CONVERSIONS + events, table="conversions")
    assert column(workspace, "(won, cost, conversions)") == [(True, 0.25, 1)] * 2
    assert status(workspace)["last_day"]["auctions"] == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2026-03-02T10:00:00Z", "2026-03-02T10:00:01Z"),
        ("2026-03-02T23:59:59Z", "2026-03-03T00:00:00Z"),
    ],
)
def test_one_id_at_two_times_is_reported(workspace, first, second):
    assert (
        deliver(workspace, log(row(0, ts=first), row(0, ts=first, campaign_id="b"))).message == ""
    )
    assert "'i0' came before with another ts" in deliver(workspace, log(row(0, ts=second))).message


@pytest.mark.parametrize("order", [1, -1])
def test_one_id_at_two_times_is_reported_across_the_tables_of_one_batch(workspace, order):
    hours = {1: "01", 0: "15", 2: "22"}
    joined = log(*(row(number, ts=f"2026-03-02T{hour}:00:00Z") for number, hour in hours.items()))
    bids = BIDS + "2026-03-02T10:00:00Z,007,i0,0.01,2\n"
    for name, content in zip("ab", [joined, bids][::order], strict=True):
        write(
            workspace.inbox / ("bids" if content == bids else "impressions") / f"{name}.csv",
            content,
        )
    messages = [result.message for result in ingest_inbox(workspace)]
    assert sum("'i0' came before with another ts" in message for message in messages) == 1


def test_openrtb_responses_and_notices_with_a_users_own_names_on_top(workspace):
    def bid(imp, campaign, price):
        return {"id": "b", "impid": imp, "price": price, "cid": campaign, "ext": {"pcvr": 0.01}}

    seats = [{"bid": [bid("1", "007", 2.5), bid("2", "007", 1)]}, {"bid": [bid("1", "b", 2)]}]
    responses = [
        {"ts": "2026-03-02T10:00:00Z", "id": "r1", "cur": "USD", "seatbid": seats},
        {"ts": "2026-03-02T10:00:01Z", "id": "r2", "nbr": 2},
        {"ts": "2026-03-02T10:00:02Z", "id": "r3", "seatbid": [{"bid": [bid("1", "b", 3)]}]},
    ]
    ours = 'base = "openrtb"\n[bids.columns]\nvalue = "seatbid.*.bid.*.ext.pcvr"'
    text = "\n".join(map(json.dumps, responses))
    result = deliver(workspace, text, table="bids", format=write(workspace.root / "m.toml", ours))
    assert (result.rows_stored, result.quarantined) == (4, 0), result.message
    macros = "ts,AUCTION_ID,AUCTION_IMP_ID,AUCTION_PRICE,AUCTION_MIN_TO_WIN,AUCTION_LOSS\n"
    deliver(workspace, macros + "1772445601000,r1,1,2.1,2,\n", table="wins", format="openrtb")
    losses = "1772445601000,r1,2,1.2,1.5,102\n1772445603000,r3,1,AUDIT,AUDIT,102\n"
    deliver(workspace, macros + losses, table="losses", format="openrtb")
    outcomes = "SELECT impression_id, campaign_id, bid, won, cost, market_price FROM impressions"
    assert query(workspace, f"{outcomes} ORDER BY ALL") == [
        ("r1 1", "007", 0.0025, True, pytest.approx(0.0021), 0.002),
        ("r1 1", "b", 0.002, False, 0, None),
        ("r1 2", "007", 0.001, False, 0, 0.0015),
        ("r3 1", "b", 0.003, False, 0, None),
    ]
