"""Fills the tables of shaded bids from a price model."""

import numpy as np

from sorl_data.bidding.shading import Shading, ShadingTable
from sorl_data.estimate.prices.bounds import expit
from sorl_data.estimate.prices.curves import WinCurves
from sorl_data.estimate.prices.model import PriceModel

_POINTS = 256
# A table reaches from a worth that hardly ever wins to 150 times the dearest usual price, since a
# few auctions can hold most of a day's value.
_MIN_WIN_CHANCE, _MAX_WIN_CHANCE, _LOG_HEADROOM = 0.005, 0.98, 5.0


def shading_of(model: PriceModel) -> Shading | None:
    """The tables of the campaigns whose chance of winning is measured; None if there are none."""
    curves = {campaign: model.curves_of(campaign) for campaign in model.measured_campaigns}
    tables = {campaign: _table(own) for campaign, own in curves.items() if not own.wins_only}
    if not tables:
        return None
    stacked = ShadingTable._make(map(np.array, zip(*tables.values(), strict=True)))
    return Shading(model.segments, tuple(tables), stacked)


def _table(curves: WinCurves) -> ShadingTable:
    chance = expit(curves.odds.astype(np.float64))
    usual = curves.share_below()[-1]
    low, high = np.interp([_MIN_WIN_CHANCE, _MAX_WIN_CHANCE], usual, np.log(curves.prices))
    step = (high + _LOG_HEADROOM - low) / _POINTS
    worth = np.exp(low + step * (np.arange(_POINTS) + 0.5))
    surplus = (worth[:, None] - curves.prices) * chance[:, :, None, :]
    choice = np.maximum.accumulate(surplus.argmax(axis=3), axis=2).astype(np.uint8)
    return ShadingTable(
        curves.value_edges, np.asarray(low), np.asarray(step), curves.prices, choice
    )
