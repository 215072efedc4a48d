"""Lognormal prices by censored likelihood: an unpriced auction only bounds its price."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from sorl_data.bidding.impact_parameters import ContextMap
from sorl_data.bidding.impact_planner import Integers
from sorl_data.impact.journeys import Features, Rows, batches
from sorl_data.impact.newton import Likelihood, maximise
from sorl_data.support.arrays import TINY, Flags, Floats

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Chosen by hand.
MIN_PRICE_SD = 0.05
_RIDGE = 0.01
_TOLERANCE = 0.01
_POOLED_ROWS = 100_000
_QUANTILES = np.linspace(0, 1, 501)
_MIN_AT_RISK, _TURNBULL_ROUNDS = 30, 200
_GOOD_GAP, _ROUGH_GAP = 0.02, 0.15


class Auctions(NamedTuple):
    context: Integers
    log_amount: Floats
    """Of the price where it is seen, and else of the bid."""
    side: Integers
    """Where the price lies: 0 at that amount, 1 above it (a loss), -1 below it (a win)."""

    @property
    def seen(self) -> Flags:
        return np.asarray(self.side == 0)


def auctions(rows: Rows, chosen: Any) -> Auctions:
    """Those of the chosen rows that tell of a price. Nothing at zero does, bid or price."""
    own = Rows._make(column[chosen] for column in rows)
    seen = ~np.isnan(own.price)
    amount, side = np.where(seen, own.price, own.bid), (1 - 2 * own.won.astype(np.int8)) * ~seen
    telling = amount > 0
    return Auctions(own.context[telling], np.log(amount[telling]), side[telling])


def log_likelihoods(scores: Floats, side: Integers, sd: Floats | float) -> Floats:
    """Of each auction, from its standardised log amount."""
    terms, censored = -(scores**2) / 2 - _LOG_ROOT_TWO_PI - np.log(sd), side != 0
    terms[censored] = log_ndtr(-(side * scores)[censored])
    return np.asarray(terms)


@dataclass(frozen=True)
class PriceFit:
    beta: Floats
    """(rounds, features). A round with too few prices has the fit of all rounds together."""
    sd: Floats
    usable: bool
    """Whether there were prices enough for that pooled fit."""
    summary: dict[str, Any]


def fit_prices(
    rows: Rows, horizon: int, features: Features, context: ContextMap, columns: tuple[str, ...]
) -> PriceFit:
    min_seen = 10 + 2 * features.shape[1]
    # A stride that shares a factor with the horizon would meet the same rounds again and again.
    stride = len(rows.round) // (_POOLED_ROWS * horizon) * horizon + 1
    everything = auctions(rows, slice(None, None, stride))
    if everything.seen.sum() < 10 * min_seen:
        everything = auctions(rows, slice(None))
    pooled = _fit(everything, features, None)
    fits, entries = [], []
    counts = np.zeros((3, len(_QUANTILES) - 1))
    for round_index in range(horizon):
        own = auctions(rows, rows.round == round_index)
        seen = int(own.seen.sum())
        identified = seen >= min_seen
        beta, sd = _fit(own, features, pooled) if identified else pooled
        fits.append((beta, sd))
        numbers = {"median": math.exp(beta[0]), "sigma": sd} | _in_columns(beta, context, columns)
        entries.append(
            {"round": round_index + 1, "seen": seen, "censored": len(own.seen) - seen}
            | (numbers if identified else dict.fromkeys(numbers))
            | {"identified": identified, "reason": None if identified else "too few prices seen"}
        )
        counts += _quantile_counts(own, features, beta, sd)
    usable = bool(everything.seen.sum() >= min_seen)
    summary = _lognormal_fit(counts * usable) | {"rounds": entries}
    betas, sds = zip(*fits, strict=True)
    return PriceFit(np.array(betas), np.array(sds), usable, summary)


def _fit(
    data: Auctions, features: Features, near: tuple[Floats, float] | None
) -> tuple[Floats, float]:
    """Newton's method in (beta / sigma, 1 / sigma), where the likelihood is concave."""
    centre = data.log_amount[data.seen].mean() if data.seen.any() else 0.0
    shift = centre * np.eye(features.shape[1])[0]

    def likelihood(point: Floats) -> Likelihood:
        inverse_sd = point[-1]
        # One made-up price, a standard deviation of 1 away, keeps identical prices from diverging.
        information = np.diag(np.r_[np.full(len(shift), _RIDGE), 1.0])
        score = -information @ point
        prices = 1 + data.seen.sum()
        log_likelihood = 0.5 * score @ point + prices * np.log(inverse_sd)
        score[-1] += prices / inverse_sd
        information[-1, -1] += prices / inverse_sd**2
        for batch in batches(len(data.side)):
            side = data.side[batch]
            seen = side == 0
            design = np.empty((len(seen), len(point)))
            design[:, :-1] = -features.take(data.context[batch], axis=0)
            design[:, -1] = data.log_amount[batch] - centre
            scores = design @ point
            terms = log_likelihoods(scores, side, 1.0)
            hazard = np.exp(-(scores**2) / 2 - _LOG_ROOT_TWO_PI - terms)
            log_likelihood += terms.sum()
            score -= np.where(seen, scores, side * hazard) @ design
            curvature = np.where(seen, 1.0, np.clip(hazard * (hazard - side * scores), 0, 1))
            design *= np.sqrt(curvature)[:, None]
            information += design.T @ design
        return Likelihood(float(log_likelihood), score, information)

    start = np.r_[0 * shift, 1.0] if near is None else np.r_[near[0] - shift, 1.0] / near[1]
    point = maximise(likelihood, start, _TOLERANCE).point
    return point[:-1] / point[-1] + shift, max(float(1 / point[-1]), MIN_PRICE_SD)


def _in_columns(beta: Floats, context: ContextMap, columns: tuple[str, ...]) -> dict[str, Any]:
    """Log price per unit of each column; None for one that is constant or made of others."""
    slopes = context.rotation @ beta[1:] / context.unit
    axes = context.rotation / np.linalg.norm(context.rotation, axis=0)
    separate = (axes**2).sum(axis=1) > 1 - 1e-6
    named = zip(columns, slopes.tolist(), separate, strict=True)
    return {"slopes": {name: slope if known else None for name, slope, known in named}}


def _quantile_counts(data: Auctions, features: Features, beta: Floats, sd: float) -> Floats:
    """Unpriced wins, seen prices and unpriced losses, by their quantile in the fitted lognormal."""
    bins = len(_QUANTILES) - 1
    counts = np.zeros(3 * bins)
    for batch in batches(len(data.side)):
        mean = features.take(data.context[batch], axis=0) @ beta
        place = (ndtr((data.log_amount[batch] - mean) / sd) * bins).astype(int).clip(0, bins - 1)
        counts += np.bincount(place + bins * (data.side[batch].astype(int) + 1), minlength=3 * bins)
    return counts.reshape(3, bins)


def _lognormal_fit(counts: Floats) -> dict[str, Any]:
    """How far the fitted win chance is from the Kaplan-Meier one, which assumes no shape."""
    below, seen, censored = counts
    if below.any():
        seen = seen + _spread_below(below, seen, censored)
    at_risk = np.cumsum((seen + censored)[::-1])[::-1] - censored / 2
    checked = at_risk >= _MIN_AT_RISK
    if not checked.any():
        return {"lognormal_fit": None, "largest_gap": None}
    seen, at_risk = seen[checked], at_risk[checked]
    survival = np.cumprod(1 - seen / at_risk)
    gaps = np.abs(1 - survival - _QUANTILES[1:][checked])
    # Greenwood's standard error: a gap counts only as far as chance does not explain it.
    noise = survival * np.sqrt(np.cumsum(seen / (at_risk * np.maximum(at_risk - seen, 1))))
    certain = (gaps - ndtri(0.995) * noise).max()
    verdict = "good" if certain < _GOOD_GAP else "rough" if certain < _ROUGH_GAP else "poor"
    return {"lognormal_fit": verdict, "largest_gap": float(gaps.max())}


def _spread_below(below: Floats, seen: Floats, above: Floats) -> Floats:
    """Where the prices of unpriced wins lie, by Turnbull's self-consistency algorithm."""
    mass = np.full(len(seen), 1 / len(seen))
    for _ in range(_TURNBULL_ROUNDS):
        # A bound lies in the middle of its bin, on average.
        under = mass.cumsum() - mass / 2
        wins, losses = below / np.maximum(under, TINY), above / np.maximum(1 - under, TINY)
        spread = mass * (wins[::-1].cumsum()[::-1] - wins / 2)
        mass = seen + spread + mass * (losses.cumsum() - losses / 2)
        mass /= mass.sum()
    return np.asarray(spread)
