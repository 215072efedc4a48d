"""Fills in the hours in which a campaign was closed, so that its profile is of a whole day.

A profile then serves for any hours. A closed step is filled from the campaign's earlier days on
which it was open, and failing those from the other campaigns'. No later day is read.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.support.arrays import TINY, Floats

# The columns of `DaySummaries.curves`.
_EVIDENCE, _SPEND, VOLUME, _PRICED, PRICE, _VALUE, _ACTIVE = range(7)
# A filled step counts as this much of a seen one, and so does the pool against a day of one's own.
_BORROWED = 0.02


def as_whole_days(
    table: pl.DataFrame, curves: NDArray[np.float32], open_share: Floats
) -> tuple[pl.DataFrame, NDArray[np.float32]]:
    """The `table` and `curves` of `DaySummaries`, as they would be without closed steps."""
    campaign = table["campaign_id"].rank("dense").to_numpy() - 1
    is_limited, days = open_share.min(axis=1) < 1, table["day"].to_numpy()
    limited = np.unique(campaign[is_limited])
    own, pool = np.zeros((len(limited), *curves.shape[1:])), _even_day(curves.shape[1])
    curves, growth = curves.copy(), np.ones((len(table), curves.shape[2]))
    for day in np.unique(days):
        rows = np.flatnonzero(days == day)
        whole = rows[~is_limited[rows]]
        pool = pool + in_own_prices(curves[whole]).sum(axis=0)
        if len(part := rows[is_limited[rows]]):
            usual = own[limited.searchsorted(campaign[part])] + _BORROWED * pool / pool[:, :1]
            curves[part], growth[part] = _filled(
                curves[part], open_share[part], usual / usual[..., :1]
            )
            pool = pool + (in_own_prices(curves[part]) * open_share[part, :, None]).sum(axis=0)
        kept = rows[np.isin(campaign[rows], limited)]
        own[limited.searchsorted(campaign[kept])] += (
            in_own_prices(curves[kept]) * open_share[kept, :, None]
        )
    spend = curves[..., _SPEND] / curves[..., _EVIDENCE]
    early = np.clip(spend[:, : curves.shape[1] // 2].sum(axis=1), 0.02, 0.98)
    return table.with_columns(
        pl.col("log_spend") + np.log(growth[:, _SPEND]),
        pl.col("wins") * growth[:, _SPEND],
        pl.col("auctions") * growth[:, VOLUME],
        pl.col("log_value") + np.log(growth[:, _VALUE] / growth[:, VOLUME]),
        early_share=np.where(is_limited, early, table["early_share"]),
    ), curves


def _even_day(steps: int) -> Floats:
    """What stands in where no campaign has ever been open."""
    day = np.full((steps, _ACTIVE + 1), 1 / steps)
    day[:, [_EVIDENCE, _ACTIVE]] = 1
    return np.asarray(_BORROWED * day)


def in_own_prices(curves: NDArray[np.float32]) -> Floats:
    """With each day's mean price as its unit, so that campaigns can be added up."""
    scaled: Floats = np.array(curves, np.float64)
    priced, price = (scaled[..., column].sum(axis=1, keepdims=True) for column in (_PRICED, PRICE))
    scaled[..., PRICE] *= priced / (price + TINY)
    return scaled


def _filled(
    curves: NDArray[np.float32], open_share: Floats, usual: Floats
) -> tuple[Floats, Floats]:
    """The curves of whole days, and by how much each column's sum has grown."""
    is_open = open_share[..., None]
    logged = curves / curves[..., :1].astype(np.float64)
    seen = logged * (is_open > 0)
    level = seen.sum(axis=1, keepdims=True) / ((usual * is_open).sum(axis=1, keepdims=True) + TINY)
    whole = seen + level * usual * (1 - is_open)
    # A day's totals include what was logged in closed steps, such as bids of 0.
    growth = (whole.sum(axis=1, keepdims=True) + TINY) / (logged.sum(axis=1, keepdims=True) + TINY)
    whole /= growth[..., [_EVIDENCE, _SPEND, VOLUME, VOLUME, VOLUME, _VALUE, _ACTIVE]]
    whole[..., _EVIDENCE] = 1
    whole[..., _ACTIVE] = np.where(
        open_share > 0, seen[..., _ACTIVE], level[..., _ACTIVE].clip(0, 1)
    )
    evidence = np.maximum(curves[..., :1] * is_open, _BORROWED)
    return whole * evidence, growth[:, 0]
