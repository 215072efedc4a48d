from datetime import date

import numpy as np
import polars as pl
import pytest

from sorl_data.estimate.closed_hours import as_whole_days


@pytest.mark.parametrize("while_closed", [0, 3, 30])
def test_auctions_that_were_logged_in_closed_steps_are_not_counted_twice(while_closed):
    auctions = np.array([while_closed, 30, 30, while_closed])
    is_open, share = np.array([0.0, 1, 1, 0]), auctions / auctions.sum()
    day = np.column_stack([np.ones(4), is_open / 2, share, share, 2 * share, share, share > 0])
    days = pl.DataFrame({"day": [date(2026, 3, number) for number in (2, 3, 4)]}).with_columns(
        campaign_id=pl.lit("a"),
        auctions=float(auctions.sum()),
        wins=40.0,
        log_spend=0.0,
        log_value=0.0,
        early_share=0.5,
    )
    table, curves = as_whole_days(days, np.float32([day] * 3), np.array([is_open] * 3))
    assert table["auctions", "wins"].to_numpy() == pytest.approx(np.array([[120, 80]] * 3))
    assert curves[..., 2] / curves[..., 0] == pytest.approx(np.full((3, 4), 0.25))
