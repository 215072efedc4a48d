"""Estimates each campaign's usual day from its other days.

The constants were chosen by hand, on the simulated markets and the first 126 days of iPinYou's
campaign 2997.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array

from sorl_data.bidding.notices import ages_of
from sorl_data.bidding.profiles import (
    LOG_RANGE,
    SATURDAY,
    Profiles,
    always_open,
    no_steering,
    shares_left,
)
from sorl_data.bidding.spend_table import PARTS_OF_DAY
from sorl_data.bidding.terms import NONE, TEXTS, MeasuredRates
from sorl_data.datasets.schedules import open_shares
from sorl_data.estimate import spend_tables, weekends
from sorl_data.estimate.closed_hours import as_whole_days
from sorl_data.estimate.recency import DayWeights
from sorl_data.estimate.swings import Swings
from sorl_data.support.arrays import TINY, Floats, NamedArrays

_SMOOTHING_SHARE_OF_DAY = 0.02
ELASTICITY_RANGE = (0.6, 8.0)
_MIN_DAY_VARIANCE = 0.02
_INERTIA_RANGE = (0.005, 1.0)
MIN_ACTIVE_CHANCE = 0.05
TERMS = (*NONE, *MeasuredRates._fields)
"""The fields that a profile takes from its campaign's latest day."""
_CURVES = 7
_SCALARS = (
    "log_best",
    "log_spend",
    "slope_below",
    "slope_above",
    "cost_ratio",
    "auctions",
    "blind",
    "volume_slope",
    "overpays",
    "log_value",
    "value_variance",
    "wins",
)


@dataclass(frozen=True)
class DaySummaries:
    """Each episode as it would have gone at its best multiplier."""

    table: pl.DataFrame
    """day, campaign_id, the terms and the scalars."""
    curves: NDArray[np.float32]
    """(episodes, steps, 7): evidence; shares of spend, auctions and priced auctions; price; share
    of value; whether there were auctions. Each is multiplied by the evidence."""
    spend_tables: Floats
    notice_delay: Sequence[float] = ()
    """The same for every campaign. Empty if it is not known."""

    @classmethod
    def from_rows(
        cls,
        episodes: pl.DataFrame,
        rows: pl.DataFrame,
        volume_slope: float,
        notice_delay: Sequence[float] = (),
    ) -> "DaySummaries":
        """From rows of a catalog, and their `summary_rows`."""
        table = episodes.select("day", "campaign_id", *TERMS, volume_slope=volume_slope)
        curves, tables = (
            np.concatenate([chunk.to_numpy() for chunk in rows[name].get_chunks()])
            for name in ("curves", "spend_tables")
        )
        table = table.hstack(rows.drop("curves", "spend_tables")).rechunk()
        curves = curves.reshape(len(rows), -1, _CURVES)
        if episodes["open_share"].count():
            table, curves = as_whole_days(table, curves, open_shares(episodes, curves.shape[1]))
        return cls(table, curves, tables.reshape(len(rows), PARTS_OF_DAY, -1), notice_delay)

    def on(self, days: list[date]) -> "DaySummaries":
        kept = self.table["day"].is_in(days).to_numpy()
        parts = self.table.filter(kept), self.curves[kept], self.spend_tables[kept]
        return DaySummaries(*parts, self.notice_delay)

    def profiles(self, targets: pl.DataFrame, borrow_later_days: bool = False) -> Profiles:
        """A profile for each (`campaign_id`, `day`) of `targets`, from the days before it.

        With `borrow_later_days`, for training only, a day with a short past uses the later days
        too, and a campaign's only day uses itself. A campaign with no day gets the cold start.
        """
        known, weights, recency, latest = DayWeights.of(self.table, targets, borrow_later_days)
        if len(known) == 0:
            everyone = self.table.select(
                "campaign_id", day=pl.col("day").max() + pl.duration(days=1)
            )
            cold = DaySummaries.profiles(self, everyone).with_cold_start()
            return cold.take(np.full(len(targets), len(everyone)))
        means = dict(
            zip(_SCALARS, (weights @ self.table.select(_SCALARS).to_numpy()).T, strict=True)
        )
        curves, tables = (_weighted(weights, each) for each in (self.curves, self.spend_tables))
        usual = _usual(means, curves, tables, self.table[latest], self._inertia(weights))
        usual = usual._replace(**self._swings.of(weights))
        usual = weekends.with_weekends(usual, self._each_day, weights, recency)
        usual.notice_delay[:, : len(self.notice_delay)] = self.notice_delay
        rows = np.full(len(targets), len(known))
        rows[known] = np.arange(len(known))
        return usual.with_cold_start().take(rows)

    def for_serving(self, day: date) -> tuple[tuple[str, ...], Profiles]:
        """Every campaign, and their profiles for `day` with the cold start's after them."""
        campaigns = self.table["campaign_id"].unique().sort()
        profiles = DaySummaries.profiles(self, campaigns.to_frame().with_columns(day=day))
        return tuple(campaigns), profiles.with_cold_start()

    @cached_property
    def _swings(self) -> Swings:
        evidence, _, volume, priced, price, value, _ = np.moveaxis(self.curves, -1, 0)
        auctions, variance = self.table["auctions", "value_variance"].to_numpy().T
        return Swings.in_days(volume * (evidence >= 1), value, priced, price, auctions, variance)

    @cached_property
    def _each_day(self) -> weekends.EachDay:
        evidence, spend, volume, priced, price, *_ = np.moveaxis(self.curves, -1, 0)
        columns = self.table["log_best", "log_spend", "auctions", "log_value"].to_numpy()
        log_best, log_spend, auctions, log_value = columns.T
        # TINY is zero in single precision, and a day may have no priced auction.
        total, count = (each.sum(axis=1, dtype=np.float64) + TINY for each in (price, priced))
        log_price = np.log(total / count)
        return weekends.EachDay(
            # Polars counts Monday as 1.
            weekend=(self.table["day"].dt.weekday() - 1 >= SATURDAY).to_numpy(),
            log_multiplier=log_best,
            log_levels=np.column_stack([log_spend, np.log(auctions), log_price, log_value]),
            spend_share=_smooth(spend / evidence),
            auction_share=_smooth(volume / evidence),
        )

    def _inertia(self, weights: csr_array) -> Floats:
        """How far to stay with the usual day, from how well mornings have foretold afternoons.

        At one multiplier, what the log spends of a day's two halves share is the day's level, and
        what they do not share is noise.
        """
        pairs = weights.tocoo()
        days = self.table[pairs.col]

        def mean(values: Floats) -> Floats:
            return np.bincount(pairs.row, pairs.data * values, weights.shape[0]).astype(np.float64)

        slope = mean((days["slope_below"] + days["slope_above"]).to_numpy() / 2)[pairs.row]
        level = days["log_spend"].to_numpy() - slope * days["log_best"].to_numpy()
        share = days["early_share"].to_numpy()
        early, late = (x - mean(x)[pairs.row] for x in level + np.log([share, 1 - share]))
        shared = mean(early * late)
        noise = mean(share) * mean((early - late) ** 2)
        few_wins = 1 / mean(days["wins"].to_numpy())
        return inertia_of(noise + few_wins, shared)


def inertia_of(noise: Floats, shared: Floats | float = 0.0) -> Floats:
    """From the variance of a day's spend by chance, and that of its level."""
    inertia = noise / (np.maximum(shared, 0) + _MIN_DAY_VARIANCE)
    return np.asarray(np.clip(inertia, *_INERTIA_RANGE))


def levels_of(means: Mapping[str, Floats], latest: pl.DataFrame) -> NamedArrays:
    """The fields of profiles that need no curve, from means of scalars and the latest days."""
    log_best, auctions, spend = means["log_best"], means["auctions"], np.exp(means["log_spend"])
    terms = latest.select(TERMS).fill_null(0).fill_null("")
    # A censored log cannot say how many auctions serving will see, nor their prices.
    sighted = means["blind"] < 0.5
    return {
        "known": np.ones(len(log_best)),
        "log_reference": log_best,
        "log_lowest": log_best - LOG_RANGE,
        # At first price, once everything is won, a higher bid only pays more for the same.
        "log_highest": log_best + LOG_RANGE * (means["overpays"] < 0.5),
        "usual_spend": spend,
        "cost_ratio": means["cost_ratio"],
        "per_auction": sighted / auctions,
        "win_cost": spend / means["wins"],
        "bids_per_spend": sighted * auctions * np.exp(log_best + means["log_value"]) / spend,
        **{n: np.array(terms[n].to_numpy(), np.str_ if n in TEXTS else None) for n in TERMS},
    }


def _weighted(weights: csr_array, arrays: NDArray[np.floating]) -> Floats:
    """The product is taken in the arrays' own precision, which spares a wider copy of them."""
    means = weights.astype(arrays.dtype) @ arrays.reshape(len(arrays), -1)
    return np.asarray(means, np.float64).reshape(-1, *arrays.shape[1:])


def _smooth(curves: Floats) -> Floats:
    width = _SMOOTHING_SHARE_OF_DAY * curves.shape[1]
    return np.asarray(gaussian_filter1d(curves, width, axis=1))


def _usual(
    means: dict[str, Floats], curves: Floats, tables: Floats, latest: pl.DataFrame, inertia: Floats
) -> Profiles:
    """Profiles that are the same on every day of the week, from weighted means of summaries."""
    levels, (count, steps, _) = levels_of(means, latest), curves.shape
    # A step that never had an auction lies outside the campaign's hours; smoothing stops there.
    is_open = (curves[..., 2] > 0)[..., None]
    smooth = _smooth(curves * is_open) * is_open
    evidence, spend, volume, priced, price, value, heard = np.moveaxis(smooth + TINY, -1, 0)

    def shares(curve: Floats) -> Floats:
        per_step = np.where(is_open[..., 0], curve / evidence, 0) + 1e-3 / steps
        return np.asarray(per_step / per_step.sum(axis=1, keepdims=True))

    sighted = levels["per_auction"] > 0
    spend_share, auction_share = shares(spend), shares(volume) * sighted[:, None]
    step_response, rest_response = spend_tables.responses(tables)
    below, above = np.clip([means["slope_below"], means["slope_above"]], *ELASTICITY_RANGE)
    return Profiles(
        **levels,
        inertia=inertia,
        elasticity=(above + below) / 2,
        elasticity_kink=(above - below) / 2,
        volume_elasticity=means["volume_slope"],
        **always_open(count, steps),
        **no_steering(count),
        spend_share=spend_share,
        spend_share_left=shares_left(spend_share),
        auction_share=auction_share,
        per_price=np.where(priced > 2 * TINY, priced / price, 0.0),
        per_value=volume / value * np.exp(-means["log_value"])[:, None],
        weekly_spend=np.ones((count, 7)),
        weekend_levels=np.zeros((count, 4)),
        weekend_spend_share=spend_share,
        weekend_auction_share=auction_share,
        step_response=step_response,
        rest_response=rest_response,
        notice_delay=np.zeros((count, ages_of(steps))),
        value_swing=np.zeros(count),
        price_swing=np.zeros(count),
        active_chance=np.clip(heard / evidence, MIN_ACTIVE_CHANCE, 1),
        value_noise=np.sqrt(means["value_variance"]),
        wave_variances=np.ones((count, 4)),
    )
