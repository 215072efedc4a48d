"""How a multiplier becomes each auction's bid, laid out for the replay's compiled loops."""

from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.bidding.shading import Shading, ShadingTable
from sorl_data.datasets.auctions import Auctions, parts_of
from sorl_data.estimate.prices.bounds import log_of
from sorl_data.support.arrays import Floats, Ints


class Bidding(NamedTuple):
    """`ShadingTable.bids` for a whole batch, within each campaign's `max_bid`."""

    max_bid: Floats
    """By step, as is the next."""
    points_per_log: Floats
    """How far along a curve an auction moves as the log multiplier rises by 1; 0 if unshaded."""
    bids: Floats
    """(curves, points). The first curve is infinite, so that the bid is the whole worth."""
    curve: Ints
    """By auction, as is the next."""
    position: Floats
    """Along its curve, at a multiplier of 1."""


def apply_shading(
    table: pl.DataFrame, steps: int, auctions: Auctions, shading: Shading | None
) -> Bidding:
    """Raises each `multiplier_to_win`, in place, to the one at which the shaded bid wins."""
    curve, position = np.zeros(len(auctions.value), np.int64), np.zeros(len(auctions.value))
    per_log = np.zeros(len(table))
    curves = [np.full((1, shading.tables.choice.shape[-1] if shading else 1), np.inf)]
    first_curve: dict[str, int] = {}
    for row, part in enumerate(parts_of(table)):
        campaign_id, episode = table["campaign_id"][row], auctions.take(part)
        own = shading.table_of(campaign_id) if shading else None
        if own is None or not episode.first_price.any():
            continue
        if campaign_id not in first_curve:
            first_curve[campaign_id] = sum(map(len, curves))
            curves.append(own.prices[own.choice.reshape(-1, own.choice.shape[2])])
        cells = own.cells(episode.value, episode.segment)
        curve[part], per_log[row] = first_curve[campaign_id] + cells, 1 / own.log_step
        position[part] = (log_of(episode.value) - own.log_start) / own.log_step
        needed = _worth_to_win(own, cells, episode) / np.exp(log_of(episode.value))
        np.maximum(episode.multiplier_to_win, needed, out=episode.multiplier_to_win)
    max_bid = table["max_bid"].fill_null(np.inf).to_numpy()
    return Bidding(max_bid.repeat(steps), per_log.repeat(steps), np.vstack(curves), curve, position)


def _worth_to_win(table: ShadingTable, cells: Ints, auctions: Auctions) -> Floats:
    """Where the table first bids each auction's price; 0 where the table is no obstacle."""
    points, knots = table.choice.shape[2], len(table.prices)
    choice = table.choice.reshape(-1, points).astype(np.int64)
    # With the cells' curves stacked one above another, one search serves them all.
    stacked = (choice + (knots + 1) * np.arange(len(choice))[:, None]).ravel()
    enough = table.prices.searchsorted(auctions.price)
    point = stacked.searchsorted(enough + (knots + 1) * cells) - cells * points
    worth = np.where(
        point < points, np.exp(table.log_start + table.log_step * (point + 1e-9)), np.inf
    )
    return np.where(
        auctions.first_price & (point > 0) & (auctions.price > auctions.floor), worth, 0
    )
