"""One set of time-zone rules decides the day, the step and the hour in SQL."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data import lake
from sorl_data.ingest.times import from_datetimes, instants
from sorl_data.query import query
from sorl_data.support.zones import known_zone, local_days, periods
from tests.ingest.logs import configured, deliver, log, row

# Zones whose rules changed in 2026, one that moves by half an hour, and one that lost a day.
ZONES = ["America/Vancouver", "America/Havana", "Africa/Casablanca", "Australia/Lord_Howe"]
ZONES += ["Pacific/Apia", "Etc/GMT+5"]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("zone", ZONES)
def test_columns_and_sql_agree_with_zoneinfo_around_every_change(workspace, zone):
    rules = known_zone(zone)
    anywhere = np.random.default_rng(0).integers(10**14, 4 * 10**15, 200)
    changes = [start + shift for start in periods(zone).starts for shift in (-1, 0, 3600 * 10**6)]
    moments = [EPOCH + timedelta(microseconds=int(us)) for us in (*anywhere, *changes)]
    clocks = [moment.astimezone(rules).replace(tzinfo=None, fold=0) for moment in moments]
    firsts = [clock.replace(tzinfo=rules).astimezone(UTC) for clock in clocks]
    frame = pl.DataFrame({"ts": moments, "clock": clocks})

    assert local_days(frame["ts"], zone).to_list() == [clock.date() for clock in clocks]
    assert instants(from_datetimes(frame["clock"]), zone)[0].to_list() == firsts
    with lake.connect(configured(workspace, f'timezone = "{zone}"')) as connection:
        connection.register("times", frame.to_arrow())
        found = connection.sql("SELECT local_time(ts), from_local_time(clock) FROM times")
        local, back = zip(*found.fetchall(), strict=True)
    assert list(local) == clocks
    assert [moment.astimezone(UTC) for moment in back] == firsts


def test_vancouver_keeps_summer_time_through_the_winter_of_2026(sorl, workspace):
    vancouver = configured(workspace, 'timezone = "America/Vancouver"\nsteps_per_day = 24')
    times = ["2026-12-10T06:30:00Z", "2026-12-10T07:30:00Z", "2026-12-10 01:30:00"]
    deliver(vancouver, log(*(row(number, ts=ts) for number, ts in enumerate(times))))
    expected = [(date(2026, 12, 9), 23), (date(2026, 12, 10), 0), (date(2026, 12, 10), 1)]
    for sql in (
        "SELECT day, hour(local_time(ts)) FROM impressions ORDER BY ALL",
        "SELECT day, step FROM transitions WHERE auctions > 0 ORDER BY ALL",
    ):
        assert pl.DataFrame(query(vancouver, sql)).rows() == expected
    assert "23:30:00-07:00" in sorl("sql", "SELECT min(ts) FROM impressions", "-o", "csv").stdout
