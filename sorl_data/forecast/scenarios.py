"""Replays a campaign's latest days under other terms, and says how far the logs support that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import polars as pl
from scipy.special import ndtri

from sorl_data.bidding.terms import MeasuredRates, Terms
from sorl_data.datasets.auctions import UNCERTAIN, WINS_ONLY
from sorl_data.errors import NotEnoughDataError, SorlError
from sorl_data.estimate.caveats import caveats
from sorl_data.estimate.prices.shading import shading_of
from sorl_data.estimate.prices.summary import basis_of
from sorl_data.estimate.targets import with_real_targets
from sorl_data.forecast.flight import RestOfFlight
from sorl_data.forecast.frontier import Frontier
from sorl_data.nightly.day_selection import healthy_catalog
from sorl_data.replay.corrected import REACH
from sorl_data.replay.window import Window
from sorl_data.workspace import Workspace

Term = Literal["budget", "cpa_target", "roas_target", "flight_budget"]
_DAILY_TERMS = get_args(Term)[:-1]

_DAYS = 14
_BUDGET_FACTORS = (0.25, 0.5, 0.8, 0.9, 1.1, 1.2, 1.5, 2, 3, 5)
_TARGET_FACTORS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.1, 1.25, 1.5, 2)
# The price model and the first stage's response are pooled, and this many campaigns are enough to
# lend one what it lacks. Like the spans below, which are in logs of the multiplier, chosen by hand.
_POOL_CAMPAIGNS = 20
_SAME_BIDS = 0.05
_EXPLORED_SPAN = 0.2
_MARGINAL_SPAN = 0.1


@dataclass(frozen=True)
class Forecast:
    """A campaign's mean day under each value of one of its terms."""

    campaign_id: str
    term: str
    days: list[date]
    """The logged days that were replayed."""
    rows: list[dict[str, Any]]
    """By rising value of the term, with the columns that docs/guides/forecast.md lists."""
    notes: list[str]
    """Where the logs stop supporting the figures, and what else they leave unknown."""

    def draw(self, path: str | Path) -> None:
        """Plots the rows into an image file, whose format its suffix names."""
        from sorl_data.forecast.figure import draw_forecast

        draw_forecast(self.campaign_id, self.term, self.rows, path)


def forecast(
    workspace: Workspace,
    campaign: str,
    term: Term = "budget",
    values: Sequence[float] | None = None,
    days: int = _DAYS,
) -> Forecast:
    """Forecasts a campaign's day under other values of its budget or target.

    Its latest days are replayed, each at the highest single multiplier that keeps to the terms.
    The other terms stay as they were on the last of those days. No policy is needed.

    Args:
        workspace: The workspace with the logs.
        campaign: The campaign's id.
        term: What to vary: "budget" (a day's), "cpa_target", "roas_target", or "flight_budget"
            (that of the whole running flight).
        values: The values to try. Default: a range around the present one.
        days: How many of the campaign's latest healthy days to replay, of those that a night uses.

    Returns:
        A row for the present terms and one for each value, with notes on what supports them.

    Raises:
        SorlError: A value is not positive, or the campaign has no recent day that can be replayed.
    """
    return forecast_many(workspace, [campaign], term, values, days)[0]


def forecast_many(
    workspace: Workspace,
    campaigns: Sequence[str],
    term: Term = "budget",
    values: Sequence[float] | None = None,
    days: int = _DAYS,
) -> list[Forecast]:
    """Does `forecast`, with its arguments and errors, for each of several campaigns.

    Returns:
        Their forecasts in order. Each is for a change to that campaign alone.
    """
    if term not in get_args(Term):
        raise SorlError(f"Cannot vary {term!r}. Choose from: {', '.join(get_args(Term))}.")
    if days < 1 or not all(0 < value < math.inf for value in values or ()):
        raise SorlError(f"The number of days and each {term} must be finite and above 0.")
    catalog = with_real_targets(healthy_catalog(workspace))
    window = _window(workspace, catalog, campaigns)
    return [forecast_in(workspace, window, catalog, each, term, values, days) for each in campaigns]


def forecast_in(
    workspace: Workspace,
    window: Window,
    catalog: pl.DataFrame,
    campaign: str,
    term: Term,
    values: Sequence[float] | None,
    days: int = _DAYS,
) -> Forecast:
    """`forecast`, replaying in `window`, with the terms and conversion rates of `catalog`."""
    episodes = window.catalog.filter(campaign_id=campaign).tail(days)
    if episodes.is_empty():
        raise NotEnoughDataError(f"Campaign {campaign!r} could buy nothing on its latest days.")
    latest = catalog.filter(campaign_id=campaign).row(-1, named=True)
    if term == "roas_target" and not latest["has_revenue"]:
        raise NotEnoughDataError(f"Campaign {campaign!r} has no logged revenue, and so no ROAS.")
    scenarios = _Scenarios(window, episodes, latest, workspace.settings.gate.confidence)
    if term == "flight_budget":
        flight = RestOfFlight.of(workspace, campaign)
        budgets = flight.budgets_to_try(values)
        rows = scenarios.with_changes(
            [flight.row(budget, scenarios.at_budget) for budget in budgets]
        )
        rows.sort(key=lambda row: row[term])
    else:
        rows = scenarios.rows(term, values)
    notes = _notes(
        window, scenarios.lowest, scenarios.highest, latest["tracked"], episodes["shared"].any()
    )
    notes += caveats(catalog.filter(campaign_id=campaign).tail(days), window.prices)
    return Forecast(campaign, term, episodes["day"].to_list(), rows, notes)


def _window(workspace: Workspace, catalog: pl.DataFrame, campaigns: Sequence[str]) -> Window:
    for campaign in set(campaigns) - set(catalog["campaign_id"]):
        first, last = catalog["day"][0], catalog["day"][-1]
        raise SorlError(f"Campaign {campaign!r} has no healthy logs from {first} to {last}.")
    sizes = catalog.group_by("campaign_id").agg(pl.col("auctions").sum())
    largest = sizes.sort("auctions", "campaign_id").tail(_POOL_CAMPAIGNS)["campaign_id"]
    is_rival = (
        pl.col("shared")
        & catalog.filter(pl.col("campaign_id").is_in(list(campaigns)))["shared"].any()
    )
    pool = catalog.filter(pl.col("campaign_id").is_in([*campaigns, *largest]) | is_rival)
    settings = workspace.settings
    window = Window.of(pool, settings.steps_per_day)
    if window.prices and settings.bidding.shading:
        return window.with_shading(shading_of(window.prices))
    return window


class _Scenarios:
    def __init__(
        self, window: Window, episodes: pl.DataFrame, latest: dict[str, Any], confidence: float
    ) -> None:
        self._frontier, self._latest = Frontier.of(window, episodes), latest
        self._logged = self._frontier.at_spend(episodes["spend"].to_numpy())
        self.lowest, self.highest = _supported_shifts(window, episodes)
        self._margin = float(ndtri(confidence)) * (latest["conversion_ratio_error"] or math.nan)

    def rows(self, term: Term, values: Sequence[float] | None) -> list[dict[str, Any]]:
        present = {name: self._latest[name] for name in _DAILY_TERMS}
        (now,) = self.with_changes([self._row(present)])
        if values is None:
            centre = present[term] or now[term.removesuffix("_target")]
            factors = _BUDGET_FACTORS if term == "budget" else _TARGET_FACTORS
            power = -1 if term == "roas_target" else 1
            values = [centre * factor**power for factor in factors]
        others = [v for v in set(values) if not math.isclose(v, present[term] or 0)]
        rows = self.with_changes([now, *(self._row(present | {term: value}) for value in others)])
        no_target = 0 if term == "roas_target" else math.inf
        return sorted(rows, key=lambda row: row[term] or no_target)

    def at_budget(self, budget: float) -> dict[str, Any]:
        return self._row({name: self._latest[name] for name in _DAILY_TERMS} | {"budget": budget})

    @staticmethod
    def with_changes(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The first row is for the present terms."""
        if not (now := rows[0]["expected_conversions"]):
            raise NotEnoughDataError("The campaign's latest budget and targets buy nothing.")
        return [
            row | {"change": row["expected_conversions"] / now - 1, "present": row is rows[0]}
            for row in rows
        ]

    def _row(self, terms: dict[str, Any]) -> dict[str, Any]:
        frontier, latest = self._frontier, self._latest
        ratio, revenue = latest["conversion_ratio"], latest["revenue_per_conversion"]
        tried = Terms.of_row(latest | terms)
        limits = {"auctions": frontier.saturation, "budget": frontier.at_spend(terms["budget"])}
        rates = MeasuredRates._make(latest[name] for name in MeasuredRates._fields)
        if max_cost := float(tried.max_cost_per_value(rates)):
            limits["target"] = frontier.at_cost(max_cost)
        positions = np.array(list(limits.values()))
        position = positions.min(axis=0)

        def mean_day(log_factor: float = 0.0) -> tuple[float, float]:
            spend, value = frontier.outcome(frontier.moved(position, log_factor))
            return float(spend.mean()), float(value.mean() * ratio)

        spend, conversions = mean_day()
        more_spend, more = np.subtract(mean_day(_MARGINAL_SPAN), mean_day(-_MARGINAL_SPAN))
        shift = np.median(frontier.log_multiplier(position) - frontier.log_multiplier(self._logged))
        low, high = (conversions * math.exp(sign * self._margin) for sign in (-1, 1))
        return terms | {
            "spend": spend,
            "expected_conversions": conversions,
            "expected_conversions_low": None if math.isnan(low) else low,
            "expected_conversions_high": None if math.isnan(high) else high,
            "change": None,
            "cpa": spend / conversions if conversions else None,
            "marginal_cpa": float(more_spend / more) if more > 0 else None,
            "roas": conversions * revenue / spend if spend and latest["has_revenue"] else None,
            "limited_by": list(limits)[np.bincount(positions.argmin(axis=0)).argmax()],
            "bids_over_logged": math.exp(shift),
            "supported": bool(self.lowest <= shift <= self.highest),
        }


def _supported_shifts(window: Window, episodes: pl.DataFrame) -> tuple[float, float]:
    """How far below and above the logged multipliers, in logs, the replay rests on evidence."""
    if episodes.select(WINS_ONLY.mean()).item() > 0.5:
        priced_wins = episodes["unpriced_wins"].sum() <= episodes["wins"].sum() / 2
        return -REACH if priced_wins else -_SAME_BIDS, _SAME_BIDS
    campaign, prices, span = episodes["campaign_id"][0], window.prices, REACH
    if prices and episodes.select(UNCERTAIN.any()).item():
        basis = basis_of(prices.curves_of(campaign)) if prices.knows(campaign) else "assumed"
        span = {"prices": REACH, "assumed": _SAME_BIDS}.get(basis, _EXPLORED_SPAN)
    if span < REACH and episodes["unpriced_wins"].sum() == 0:
        return -REACH, span
    return -span, span


def _notes(
    window: Window, lowest: float, highest: float, tracked: bool, is_shared: bool
) -> list[str]:
    notes = [
        f"The logs support bids from {math.exp(lowest):.2f} to {math.exp(highest):.2f} times the "
        "logged ones. A row that needs others is a guess, and is marked as not supported."
    ]
    if not (window.response.measured or window.response.no_first_stage):
        notes.append(
            "No exploration has yet measured what higher bids gain by being let into more "
            "auctions. More money may buy more than this, and less money less."
        )
    if is_shared:
        notes.append(
            "Your campaigns share auctions. The others are taken to answer this one's bids, so as "
            "to keep to their own budgets and targets."
        )
    if not tracked:
        notes.append("Too few conversions are logged, so conversions and CPA are as predicted.")
    return notes
