"""Profiles for thin campaigns: their own levels and hours, and the curves of their pool.

The pool is one made-up campaign, whose day is the mean of the replayed thin campaigns' days.
"""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from sorl_data.bidding.hours import WEEK, open_by_weekday
from sorl_data.bidding.profiles import PAID_SHARE_RANGE, SATURDAY, Profiles, shares_left
from sorl_data.bidding.shared_rows import SharedRows
from sorl_data.bidding.terms import NONE
from sorl_data.datasets.auctions import WINS_ONLY
from sorl_data.estimate.closed_hours import PRICE, VOLUME, in_own_prices
from sorl_data.estimate.recency import DayWeights
from sorl_data.estimate.unreplayed import as_if_replayed
from sorl_data.estimate.usual_days import (
    MIN_ACTIVE_CHANCE,
    TERMS,
    DaySummaries,
    inertia_of,
    levels_of,
)
from sorl_data.support.arrays import TINY, Floats, Ints

_EPISODE = ["day", "campaign_id"]
_LEAST_OPEN = 0.01
_SHARES = pl.col("open_share")
_OPEN = _SHARES.list.mean().fill_null(1).clip(lower_bound=_LEAST_OPEN)
_SPEND, _VALUE, _BEST = (
    pl.col(name) for name in ("optimal_spend", "attainable_value", "optimal_multiplier")
)
_MEAN_VALUE, _PRICE = pl.col("value_offered") / pl.col("auctions"), pl.col("mean_market_price")
# One usual auction is added to the logged wins, of which there may be none.
_VALUE_OF_A_WIN = (pl.col("value") + _MEAN_VALUE) / (pl.col("wins") + 1)
# Declared hours are applied when it bids, and a day that ran dry does not show when they end.
_SHOWING_START = pl.col("auctions") * pl.col("open_share").is_null()
_SHOWING_END = _SHOWING_START * (pl.col("end_reason") == "day_over")
# What `DaySummaries` has from a replay, as far as the build's own hindsight gives it.
_SCALARS = {
    "log_best": _BEST.log(),
    "log_spend": (_SPEND / _OPEN + TINY).log(),
    "cost_ratio": (_SPEND / (_VALUE * _BEST)).clip(*PAID_SHARE_RANGE),
    "auctions": pl.col("auctions") / _OPEN,
    "blind": WINS_ONLY,
    # To win all of a log of wins does not show that there is nothing more to win.
    "overpays": pl.col("first_price") & (0.995 * pl.col("value_offered") <= _VALUE) & ~WINS_ONLY,
    "log_value": _MEAN_VALUE.log(),
    "wins": (_VALUE / _VALUE_OF_A_WIN / _OPEN).clip(lower_bound=1),
}
_MORE = {
    "price": pl.when(pl.col("unpriced_losses") < pl.col("losses"), _PRICE > 0).then(_PRICE),
    "first_step": pl.col("first_step"),
    "last_step": pl.col("last_step"),
    "showing_start": _SHOWING_START,
    "showing_end": _SHOWING_END,
    "ran_dry": pl.col("end_reason") == "budget_spent",
    "open_until_last": _SHARES.list.head(pl.col("last_step") + 1).list.sum() / _SHARES.list.sum(),
    "unpriced": pl.col("unpriced_losses") / pl.col("auctions"),
}
# All were chosen by hand. A campaign is taken to keep hours if it has missed so many auctions
# before or after them. Hours are rounded to a part of the day, and sizes to half a doubling.
_MISSED_AUCTIONS, _PARTS_OF_DAY, _SIZES_PER_DOUBLING = 4, 12, 2
_SHARE_WHILE_CLOSED = 0.02


def thin_rows(catalog: pl.DataFrame) -> pl.DataFrame:
    """All that is kept of a usable episode that is not replayed."""
    numbers = {name: each.cast(pl.Float64) for name, each in (_SCALARS | _MORE).items()}
    return catalog.select(*_EPISODE, "folder", "budget", "spend", *NONE, **numbers)


@dataclass(frozen=True, kw_only=True)
class PooledSummaries(DaySummaries):
    pool: DaySummaries
    thin: pl.DataFrame
    """The `thin_rows` of every thin campaign, with its rates."""

    @classmethod
    def of(
        cls,
        replayed: DaySummaries,
        catalog: pl.DataFrame,
        rest: pl.DataFrame,
        as_built: pl.DataFrame,
    ) -> DaySummaries:
        """`catalog` has the episodes of `replayed`, and `rest` the `thin_rows` of the others.

        `as_built` has those of `catalog`, from before the price model changed their hindsight.
        """
        if not (is_thin := catalog["thin"]).any():
            return replayed
        exact = replayed.table.filter(is_thin).select(*TERMS, *_SCALARS)
        sample = thin_rows(catalog.filter(is_thin)).with_columns(exact)
        columns = [*_EPISODE, *TERMS, *_SCALARS, *_MORE]
        pool = _pool(replayed, is_thin.arg_true().to_numpy(), sample["price"])
        if len(rest):
            rough = as_built.join(sample, _EPISODE, "semi", maintain_order="left")
            found = rough.select(_EPISODE).join(sample, _EPISODE, maintain_order="left")
            rough, rest = (_by_curves(each, pool) for each in (rough, rest))
            rest = as_if_replayed(rest, rough, found, pool.curves[..., VOLUME].sum(axis=0))
        parts = (each.select(columns) for each in (sample, rest) if len(each))
        return cls(
            replayed.table,
            replayed.curves,
            replayed.spend_tables,
            replayed.notice_delay,
            pool=pool,
            thin=pl.concat(parts, how="vertical_relaxed"),
        )

    def on(self, days: list[date]) -> DaySummaries:
        plain, pool = super().on(days), self.pool.on(days)
        if pool.table.is_empty():
            return plain
        parts = plain.table, plain.curves, plain.spend_tables, plain.notice_delay
        return PooledSummaries(*parts, pool=pool, thin=self.thin.filter(pl.col("day").is_in(days)))

    def profiles(self, targets: pl.DataFrame, borrow_later_days: bool = False) -> Profiles:
        own, rows = super().profiles(targets, borrow_later_days), np.arange(len(targets))
        found = DayWeights.of(self.thin, targets, borrow_later_days)
        if not len(found.known):
            return own
        rows[found.known] = len(targets) + np.arange(len(found.known))
        return own.join(self._pooled(targets, found, borrow_later_days)).take(rows)

    def for_serving(self, day: date) -> tuple[tuple[str, ...], Profiles]:
        (replayed, own), thin = super().for_serving(day), self.thin["campaign_id"].unique().sort()
        targets, others = thin.to_frame().with_columns(day=day), pl.Series(replayed)
        pooled = self._pooled(targets, DayWeights.of(self.thin, targets, False), False)
        kept = np.flatnonzero(~others.is_in(thin.implode()).to_numpy())
        profiles = own.take(kept).join(pooled).join(own.take(slice(-1, None)))
        return (*others.gather(kept), *thin), profiles

    def _pooled(self, targets: pl.DataFrame, found: DayWeights, borrow: bool) -> Profiles:
        """A row for each known target. Their curves are `SharedRows`."""
        weights, days = found.weights, targets["day"].gather(found.known)
        each_day = days.unique().sort()
        pool = self.pool.profiles(each_day.to_frame().with_columns(campaign_id=pl.lit("")), borrow)
        means = {name: weights @ self.thin[name].to_numpy() for name in _SCALARS}
        own: dict[str, Any] = levels_of(means, self.thin[found.latest])
        traits = [
            each_day.search_sorted(days).to_numpy(),
            own["per_auction"] > 0,
            np.round(_SIZES_PER_DOUBLING * np.log2(means["auctions"])),
            *self._hours(weights, pool.steps),
        ]
        kinds, kind = np.unique(np.array(traits, np.int64), axis=1, return_inverse=True)
        shapes = _shapes(pool, *kinds)

        # The means are over all days, and a profile is of a weekday.
        weekend = (self.thin["day"].dt.weekday() > SATURDAY).cast(pl.Float64).to_numpy()
        levels = shapes.weekend_levels[kind] * (weights @ weekend)[:, None]
        spend, auctions, price, value = np.exp(-levels).T
        own["usual_spend"], own["per_auction"] = (
            own["usual_spend"] * spend,
            own["per_auction"] / auctions,
        )
        prices = self.thin["price"]
        priced, total = (
            weights @ each.fill_null(0).to_numpy() for each in (prices.is_not_null() * 1.0, prices)
        )
        scales = {
            "per_price": np.where(total > 0, priced / (total + TINY), 0) / price,
            "per_value": np.exp(-means["log_value"]) / value,
        }
        shared: dict[str, Any] = {
            name: SharedRows(column, kind, scales.get(name)) if column.ndim > 1 else column[kind]
            for name, column in shapes._asdict().items()
        }
        own["inertia"] = inertia_of(1 / means["wins"])
        return Profiles(**shared | own)

    def _hours(self, weights: csr_array, steps: int) -> tuple[Floats, Floats]:
        """The first part of the day in which each campaign bids, and the one after its last."""

        def over_days(reduce: np.ufunc, column: str) -> Floats:
            each = self.thin[column].to_numpy()[weights.indices]
            return np.asarray(reduce.reduceat(each, weights.indptr[:-1]))

        before, after = (
            _MISSED_AUCTIONS / (over_days(np.add, name) + TINY)
            for name in ("showing_start", "showing_end")
        )
        first = over_days(np.minimum, "first_step") / steps - before
        end = (over_days(np.maximum, "last_step") + 1) / steps + after
        return np.floor(first.clip(0) * _PARTS_OF_DAY), np.ceil(end.clip(0, 1) * _PARTS_OF_DAY)


def _pool(replayed: DaySummaries, rows: Ints, price: pl.Series) -> DaySummaries:
    """Each level is taken over its campaign's mean, so that only the kind of day moves it."""
    table = replayed.table[rows].with_columns(pl.col("auctions").log(), log_price=price.log())
    levels = pl.col("log_best", "log_spend", "log_value", "auctions", "log_price")
    size = pl.col("auctions").exp().mean().over("campaign_id")
    table = table.with_columns(
        (levels - levels.mean().over("campaign_id")).fill_nan(0).fill_null(0),
        weight=size,
    ).with_columns(pl.col("weight") / pl.col("weight").sum().over("day"))
    days, day = np.unique(table["day"].to_numpy(), return_inverse=True)
    mean = csr_array((table["weight"].to_numpy(), (day, np.arange(len(table)))))
    numbers = table.select(pl.selectors.numeric().exclude(TERMS))
    pooled = pl.DataFrame(mean @ numbers.to_numpy(), numbers.columns).with_columns(
        *table.select(TERMS)[[0] * len(days)],
        pl.col("auctions").exp(),
        day=days,
        campaign_id=pl.lit(""),
        blind=0.0,
    )
    curves, tables = (
        (mean @ each.reshape(len(rows), -1)).reshape(-1, *each.shape[1:])
        for each in (in_own_prices(replayed.curves[rows]), replayed.spend_tables[rows])
    )
    curves[..., PRICE] *= pooled["log_price"].exp().to_numpy()[:, None]
    return DaySummaries(pooled, curves.astype(np.float32), tables, replayed.notice_delay)


def _by_curves(rows: pl.DataFrame, pool: DaySummaries) -> pl.DataFrame:
    """`thin_rows` scale declared hours up to a whole day by the clock, and this by the pool's
    curves, since serving scales the day down by those."""
    if rows["hours"].count() == 0:
        return rows
    steps, hours = pool.curves.shape[1], rows["hours"].fill_null("")
    evidence, spend, volume, *_ = pool.curves.sum(axis=0, dtype=np.float64).T
    curves = np.column_stack([np.ones(steps), spend / evidence, volume / evidence])
    texts = hours.unique().sort()
    whole = np.ones((WEEK, steps))
    shares = np.array(
        [(open_by_weekday(text, steps) if text else whole) @ curves for text in texts]
    ) / curves.sum(axis=0)
    own = shares[texts.search_sorted(hours).to_numpy(), rows["day"].dt.weekday().to_numpy() - 1]
    by_clock, of_spend, of_auctions = own.clip(_LEAST_OPEN).T
    return rows.with_columns(
        pl.col("log_spend") + np.log(by_clock / of_spend),
        pl.col("wins") * (by_clock / of_spend),
        pl.col("auctions") * (by_clock / of_auctions),
    )


def _shapes(
    pool: Profiles, day: Ints, sighted: Ints, size: Ints, first: Ints, end: Ints
) -> Profiles:
    """The pool's profile for each kind of campaign, with a usual price and value of 1."""
    pool = pool.take(day)
    part = np.arange(pool.steps) * _PARTS_OF_DAY / pool.steps
    is_open = (part + _PARTS_OF_DAY / pool.steps > first[:, None]) & (part < end[:, None])

    def within_hours(shares: Floats) -> Floats:
        kept = shares * np.where(is_open, 1, _SHARE_WHILE_CLOSED) + TINY
        return np.asarray(kept / kept.sum(axis=1, keepdims=True))

    spend_share, auction_share = within_hours(pool.spend_share), within_hours(pool.auction_share)

    def of_unit_level(inverse: Floats) -> Floats:
        share = auction_share * (inverse > 0)
        level = (share / (inverse + TINY)).sum(axis=1) / (share.sum(axis=1) + TINY)
        return np.asarray(inverse * level[:, None])

    auctions = 2 ** (size[:, None] / _SIZES_PER_DOUBLING) * auction_share
    return pool._replace(
        spend_share=spend_share,
        spend_share_left=shares_left(spend_share),
        auction_share=auction_share * sighted[:, None],
        weekend_spend_share=within_hours(pool.weekend_spend_share),
        weekend_auction_share=within_hours(pool.weekend_auction_share) * sighted[:, None],
        per_price=of_unit_level(pool.per_price),
        per_value=of_unit_level(pool.per_value),
        active_chance=np.maximum(1 - np.exp(-auctions), MIN_ACTIVE_CHANCE),
    )
