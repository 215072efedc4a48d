"""A batch of episodes' auctions as arrays, each with a price: logged, or drawn from the model."""

import hashlib
from collections.abc import Iterator
from datetime import date
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.core.arrays import Flags, Floats, Ints
from sorl_data.core.shading import Segments
from sorl_data.prices.bounds import Bounds, segments_of
from sorl_data.prices.model import PriceModel
from sorl_data.replay.catalog import read_auctions

UNCERTAIN = pl.sum_horizontal("unpriced_wins", "unpriced_losses", "downstream_losses") > 0
"""An episode whose log does not say what every other bid would have won."""
WINS_ONLY = pl.col("losses") == 0

BOUND_COLUMNS = ("step", "value", "bid", "floor", "won", "priced", "first_price", "market_price")
OUTCOME_COLUMNS = (
    *("step", "arrival", "value", "exposure", "first_price", "floor"),
    *("market_price", "other_cost", "lost_downstream", "conversions"),
)

# A night replays each day several times, and drawing its prices is most of the cost of loading it.
_MAX_REMEMBERED_PRICES = 16_000_000
# A few columns of this many rows stay in the CPU's cache.
_CACHED_ROWS = 16_384


class _Drawn(dict[tuple[str, str], Floats]):
    """One model's prices, by built day and campaign."""

    size = 0


_DRAWN: WeakKeyDictionary[PriceModel, _Drawn] = WeakKeyDictionary()


class Auctions(NamedTuple):
    """In order of episode and time. Arrays have an entry for each auction."""

    step: Ints
    arrival: Ints
    value: Floats
    shown: Floats
    first_price: Flags
    floor: Floats
    segment: Ints
    price: Floats
    """The least bid that wins."""
    cost: Floats
    """Of winning at that price, allowing for the chance that the ad is not shown."""
    multiplier_to_win: Floats
    """For a bid of multiplier × value. It is infinite where no bid that is allowed wins."""
    conversions: Floats

    def take(self, rows: Ints | slice) -> "Auctions":
        return Auctions._make(column[rows] for column in self)


def load_auctions(
    table: pl.DataFrame,
    steps: int,
    prices: PriceModel | None = None,
    segments: Segments = Segments(),  # noqa: B008
) -> Auctions:
    """The auctions of these episodes, in the `segments` that a shading table tells apart.

    Without `prices`, an unpriced win repeats only at what it paid, and an unpriced loss never wins.
    """
    columns = {*OUTCOME_COLUMNS, *segments.columns}
    if prices and table.select(UNCERTAIN.any()).item():
        columns |= {*BOUND_COLUMNS, *prices.segments.columns}
    return auctions_of(table, read_auctions(table, sorted(columns)), steps, prices, segments)


def auctions_of(
    table: pl.DataFrame,
    rows: pl.DataFrame,
    steps: int,
    prices: PriceModel | None = None,
    segments: Segments = Segments(),  # noqa: B008
) -> Auctions:
    """`load_auctions`, from rows that have been read."""
    rows, shown = rows.with_columns(pl.col("floor").fill_null(0)), pl.col("exposure").fill_null(1)
    columns = rows.select(
        pl.col("step", "arrival").cast(pl.Int64),
        pl.col("value", "first_price", "floor"),
        pl.col("conversions").fill_null(0),
        shown=shown,
        price=pl.col("market_price").fill_null(np.inf),
        cost=pl.coalesce("other_cost", pl.col("market_price") * shown, np.inf),
        segment=segments_of(rows, segments),
    )
    arrays = {name: columns[name].to_numpy(writable=True) for name in columns.columns}
    needed = _multipliers_to_win(arrays["price"], arrays["value"])
    needed[rows["lost_downstream"].to_numpy()] = np.inf
    auctions = Auctions(**arrays, multiplier_to_win=needed)
    if prices:
        rows = rows.with_columns(wins_only=_by_auction(table, WINS_ONLY))
        episodes = table.select("folder", "day", "campaign_id", UNCERTAIN).iter_rows()
        for (*episode, uncertain), part in zip(episodes, parts_of(table), strict=True):
            if uncertain:
                price = _drawn_prices(prices, rows[part], steps, *episode)
                _fill_in(auctions.take(part), price, rows["priced"][part].to_numpy())
    max_bid = _by_auction(table, pl.col("max_bid").fill_null(np.inf))
    auctions.multiplier_to_win[auctions.price > max_bid] = np.inf
    return auctions


def parts_of(table: pl.DataFrame) -> Iterator[slice]:
    """Where each episode's auctions are."""
    ends = table["auctions"].cum_sum().to_list()
    return map(slice, [0, *ends], ends)


def _multipliers_to_win(price: Floats, value: Floats) -> Floats:
    """As in sql/views/auctions.sql: the least for which multiplier × value >= price, rounded."""
    with np.errstate(all="ignore"):
        needed = price / value
        # Neighbouring positive floats have neighbouring bit patterns.
        bits = needed.view(np.int64)
        bits -= 2
        for start in range(0, len(bits), _CACHED_ROWS):
            part = slice(start, start + _CACHED_ROWS)
            for _ in range(3):
                bits[part] += ~(needed[part] * value[part] >= price[part])
    needed[(value == 0) | (price == np.inf)] = np.inf
    needed[price == 0] = 0
    return needed


def _by_auction(table: pl.DataFrame, column: pl.Expr) -> NDArray[Any]:
    return table.select(column).to_numpy().ravel().repeat(table["auctions"].to_numpy())


def _drawn_prices(
    model: PriceModel, rows: pl.DataFrame, steps: int, folder: str, day: date, campaign_id: str
) -> Floats:
    """One episode's prices. Each auction gets the same draw however it is batched."""
    remembered = _DRAWN.setdefault(model, _Drawn())
    if (folder, campaign_id) in remembered:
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
