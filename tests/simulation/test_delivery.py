from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, Market
from sorl_data.query import query
from sorl_data.simulation.delivery import deliver
from sorl_data.simulation.isolation import sealed


def test_a_night_knows_the_conversions_that_have_happened_and_no_others(workspace):
    small = {"campaigns": 2, "steps_per_day": 4, "value": (0.3, 0.3), "conversion_delay": 2.0}
    market = Market(replace(PRESETS["exchange"], **small))
    days = [date(2026, 3, 2) + timedelta(number) for number in range(3)]
    results = [market.run_day(day, market.even_pacer()) for day in days]
    with sealed(workspace) as workspace:
        for result in results:
            deliver(workspace, result, market.config)
        ingest_inbox(workspace)
    events = pl.concat(result.conversion_events for result in results)
    (known,) = query(workspace, "SELECT sum(conversions) AS n FROM impressions")["n"].to_pylist()
    assert 0 < known == (events["ts"].dt.date() <= days[-1]).sum() < len(events)
