"""Loads auctions for a replay, with the prices that the logs lack drawn from the price model."""

import hashlib
from datetime import date
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from sorl_data.bidding.shading import Segments
from sorl_data.datasets.auctions import (
    OUTCOME_COLUMNS,
    UNCERTAIN,
    WINS_ONLY,
    Auctions,
    auctions_of,
    by_auction,
    parts_of,
    rule_out_forbidden,
)
from sorl_data.datasets.catalog import read_auctions
from sorl_data.estimate.prices.bounds import BOUND_COLUMNS, Bounds, segments_of
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.support.arrays import Flags, Floats

# A night replays each day several times, and drawing its prices is most of the cost of loading it.
_MAX_REMEMBERED_PRICES = 16_000_000


class _Drawn(dict[tuple[str, str], Floats]):
    """One model's prices, by built day and campaign."""

    size = 0


_DRAWN: WeakKeyDictionary[PriceModel, _Drawn] = WeakKeyDictionary()


def load_auctions(
    table: pl.DataFrame,
    steps: int,
    prices: PriceModel | None = None,
    segments: Segments = Segments(),  # noqa: B008
) -> Auctions:
    """The auctions of these episodes, in the `segments` that a shading table tells apart.

    Without `prices`, they are as `auctions_of` gives them.
    """
    columns = {*OUTCOME_COLUMNS, *segments.columns}
    if prices and table.select(UNCERTAIN.any()).item():
        columns |= {*BOUND_COLUMNS, *prices.segments.columns}
    rows = read_auctions(table, sorted(columns)).with_columns(pl.col("floor").fill_null(0))
    auctions = auctions_of(table, rows)
    if segments.levels:
        auctions = auctions._replace(segment=np.array(segments_of(rows, segments)))
    if prices:
        rows = rows.with_columns(wins_only=by_auction(table, WINS_ONLY))
        episodes = table.select("folder", "day", "campaign_id", UNCERTAIN).iter_rows()
        for (*episode, uncertain), part in zip(episodes, parts_of(table), strict=True):
            if uncertain:
                price = drawn_prices(prices, rows[part], steps, *episode)
                _fill_in(auctions.take(part), price, rows["priced"][part].to_numpy())
        rule_out_forbidden(table, auctions)
    return auctions


def drawn_prices(
    model: PriceModel, rows: pl.DataFrame, steps: int, folder: str, day: date, campaign_id: str
) -> Floats:
    """One episode's prices. Each auction gets the same draw however it is batched."""
    remembered = _DRAWN.setdefault(model, _Drawn())
    if len(remembered.get((folder, campaign_id), ())) == len(rows):
        return remembered[folder, campaign_id]
    bounds, known = Bounds.of(rows, steps, model.segments), model.knows(campaign_id)
    curves = model.curves_of(campaign_id) if known else model.borrowed_curves(bounds)
    key = f"{model.seed}|{day}|{campaign_id}".encode(errors="surrogatepass")
    random = np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest()[:8]))
    price = curves.draw(bounds, random.random((2, len(rows)))[:, rows["arrival"].to_numpy() - 1])
    # The refitted models of the gate share the allowance with the night's own.
    if sum(each.size for each in _DRAWN.values()) + len(price) <= _MAX_REMEMBERED_PRICES:
        remembered[folder, campaign_id] = price
        remembered.size += len(price)
    return price


def _fill_in(episode: Auctions, price: Floats, priced: Flags) -> None:
    drawn = ~priced | np.isinf(price)
    with np.errstate(divide="ignore", invalid="ignore"):
        np.copyto(episode.price, price, where=drawn)
        np.copyto(episode.cost, price * episode.shown, where=drawn)
        np.copyto(episode.multiplier_to_win, price / episode.value, where=drawn)
