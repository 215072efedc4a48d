"""A batch of episodes' auctions as arrays, with what the log says of their prices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.support.arrays import Flags, Floats, Ints

UNCERTAIN = pl.sum_horizontal("unpriced_wins", "unpriced_losses", "downstream_losses") > 0
"""An episode whose log does not say what every other bid would have won."""
WINS_ONLY = pl.col("losses") == 0

OUTCOME_COLUMNS = (
    *("step", "arrival", "value", "exposure", "first_price", "floor"),
    *("market_price", "other_cost", "lost_downstream", "conversions"),
)

# A few columns of this many rows stay in the CPU's cache.
_CACHED_ROWS = 16_384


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


def auctions_of(table: pl.DataFrame, rows: pl.DataFrame) -> Auctions:
    """From the episodes' rows. An unpriced win repeats only at what it paid, and an unpriced loss
    never wins."""
    rows, shown = rows.with_columns(pl.col("floor").fill_null(0)), pl.col("exposure").fill_null(1)
    columns = rows.select(
        pl.col("step", "arrival").cast(pl.Int64),
        pl.col("value", "first_price", "floor"),
        pl.col("conversions").fill_null(0),
        shown=shown,
        price=pl.col("market_price").fill_null(np.inf),
        cost=pl.coalesce("other_cost", pl.col("market_price") * shown, np.inf),
        segment=pl.lit(0, pl.Int64),
    )
    arrays = {name: columns[name].to_numpy(writable=True) for name in columns.columns}
    needed = multipliers_to_win(arrays["price"], arrays["value"])
    needed[rows["lost_downstream"].to_numpy()] = np.inf
    auctions = Auctions(**arrays, multiplier_to_win=needed)
    rule_out_forbidden(table, auctions)
    return auctions


def rule_out_forbidden(table: pl.DataFrame, auctions: Auctions) -> None:
    """Marks, in place, the auctions that cost over `max_bid` or lie in a closed step."""
    max_bid = by_auction(table, pl.col("max_bid").fill_null(np.inf))
    auctions.multiplier_to_win[auctions.price > max_bid] = np.inf
    if (shares := table["open_share"]).count():
        for share, part in zip(shares.to_list(), parts_of(table), strict=True):
            if share:
                auctions.multiplier_to_win[part][np.equal(share, 0)[auctions.step[part]]] = np.inf


def parts_of(table: pl.DataFrame) -> Iterator[slice]:
    """Where each episode's auctions are."""
    ends = table["auctions"].cum_sum().to_list()
    return map(slice, [0, *ends], ends)


def multipliers_to_win(price: Floats, value: Floats) -> Floats:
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


def by_auction(table: pl.DataFrame, column: pl.Expr) -> NDArray[Any]:
    """A column of the episodes, repeated for each of their auctions."""
    return table.select(column).to_numpy().ravel().repeat(table["auctions"].to_numpy())
