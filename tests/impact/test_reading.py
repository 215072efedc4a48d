from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from sorl_data import impact, lake
from sorl_data.impact.reading import read_journeys
from sorl_data.impact.views import source_snapshots
from sorl_data.research.impact.environments import at_real_rates
from sorl_data.research.impact.simulation import as_table
from tests.impact.logs import deliver, estimates, simulated, simulated_table
from tests.ingest.logs import configured


def read(workspace, **options):
    return read_journeys(workspace, source_snapshots(workspace), **options)


def query(workspace, text):
    with lake.connect(workspace) as connection:
        for table in ("journeys", "impressions", "campaigns"):
            lake.create_view(connection, lake.snapshot(workspace, table))
        impact.create_views(connection, workspace)
        return connection.execute(text).fetchall()


def test_sql_derives_the_same_states_as_the_planner_whatever_the_order_of_rows(workspace):
    log = simulated(300, world=at_real_rates(np.random.default_rng(0), 14, 2), median_bid=1.5)
    table = as_table(log, first_customer=1000)
    deliver(workspace, table.take(np.random.default_rng(0).permutation(len(table))))
    found = read(workspace)
    for ours, theirs in zip(found.rows, log.rows, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(found.contexts, log.contexts)
    assert (found.horizon, found.auction_chance, found.columns) == (14, 1, log.columns)


def test_a_missing_round_counts_toward_the_lag_and_campaigns_are_apart(workspace):
    deliver(
        workspace,
        """customer_id,campaign_id,round,bid,won,market_price,conversions,x_age
        007,a,2,1,false,,0,30
        007,a,3,2,true,1.5,1,31
        007,a,6,0,false,,0,31
        007,a,7,2,true,1,0,31
        007,a,8,1,false,,2,31
        007,a,99,1,false,,0,31
        007,b,1,1,false,,0,""",
    )
    assert query(
        workspace, "SELECT lag, last_gap, split FROM exposures ORDER BY campaign_id, round"
    ) == [
        (None, None, "W_base"),
        (None, None, "W_first"),
        (3, 0, "D_3"),
        (4, 0, "W_4"),
        (1, 4, "D_1"),
        (92, 4, "D_92"),
        (None, None, "W_base"),
    ]
    found = read(workspace)
    assert (found.customers, found.horizon, found.rounds_left_out) == (1, 8, 1)
    assert found.auction_chance == pytest.approx((3 + 1) / (5 + 1))
    np.testing.assert_array_equal(found.contexts, [[30], [31], [np.nan]])
    assert read(workspace, campaign="b").horizon == 1
    assert read(workspace, campaign="a' OR 1=1 --") is None


def test_journeys_cut_short_or_missing_lost_rounds_keep_the_carry_over(workspace):
    table = simulated_table(8000)
    rng = np.random.default_rng(1)
    within = table["round"].to_numpy() <= np.repeat(rng.integers(1, 5, 8000), 3)
    logged = table["won"].to_numpy() | (rng.random(len(table)) < 0.7)
    deliver(workspace, table.filter(pa.array(within & logged)))
    assert estimates(impact.fit(workspace)["carry_over"]) == pytest.approx([0.8, 0.4], abs=0.05)


def test_journeys_are_built_from_impressions_and_customers(workspace):
    workspace = configured(workspace, 'timezone = "Asia/Tokyo"\n[impact]\nsource = "impressions"')
    deliver(
        workspace,
        """ts,campaign_id,user_id,value,bid,won,cost,conversions
        2026-03-01 23:00,c,ann,0.1,1,false,0,
        2026-03-02 01:00,c,ann,0.1,2,false,0,1
        2026-03-02 09:00,c,ann,0.1,3,true,2.5,1
        2026-03-02 10:00,c,ann,0.1,4,true,3.5,0
        2026-03-05 12:00,c,ann,0.1,5,false,0,1
        2026-03-05 12:00,c,bo,0.1,6,true,1,0
        2026-03-05 13:00,c,,0.1,7,true,1,0""",
        "impressions",
    )
    deliver(workspace, "customer_id,x_age\nann,30\ncy,50", "customers")
    assert query(workspace, "FROM impression_journeys ORDER BY ALL") == [
        ("ann", 1, 1, False, None, 0, "c", date(2026, 3, 1), 1),
        ("ann", 2, 3, True, 2.5, 2, "c", date(2026, 3, 2), 3),
        ("ann", 5, 5, False, None, 1, "c", date(2026, 3, 5), 1),
        ("bo", 1, 6, True, 1, 0, "c", date(2026, 3, 5), 1),
    ]
    found = read(workspace)
    assert found.rows.lag.tolist() == [0, 0, 3, 0]
    assert "25% of rounds hold several auctions" in " ".join(impact.fit(workspace)["warnings"])
    np.testing.assert_array_equal(found.contexts, [[30], [np.nan]])
    assert read(workspace, through=date(2026, 3, 4)).horizon == 2

    broken = source_snapshots(workspace, broken_days=[date(2026, 3, 2)])
    assert read_journeys(workspace, broken).rows.conversions.tolist() == [0, 1, 0]
    skipping = "health.skip_days = [2026-03-02]\n" + (workspace.root / "sorl.toml").read_text()
    assert read(configured(workspace, skipping)).rows.conversions.tolist() == [0, 1, 0]

    # 5 March begins a round of three days, which the log does not see to its end.
    three_days = configured(workspace, 'timezone = "Asia/Tokyo"\n[impact]\nround_hours = 72')
    rounds = query(three_days, "SELECT round, conversions FROM impression_journeys ORDER BY ALL")
    assert rounds == [(1, 0), (2, 2)]


def test_the_held_out_customers_are_a_fifth_and_stay_the_same(workspace):
    deliver(workspace, simulated_table(1000))
    before = read(workspace, held_out=True)
    assert 160 < before.customers < 240
    assert before.customers + read(workspace, held_out=False).customers == 1000
    deliver(workspace, simulated_table(500, seed=1, first_customer=1000))
    trained_on = read(workspace, held_out=False).contexts
    assert not set(map(tuple, before.contexts)) & set(map(tuple, trained_on)) - {(3.0, 3.0)}
