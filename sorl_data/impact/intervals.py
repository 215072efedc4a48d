"""The carry-over, lift and fatigue curves, with 95% intervals clustered by customer."""

import math
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.impact_parameters import SHAPE_FLOOR, log_shape, split_coefficients
from sorl_data.bidding.impact_planner import BASE, FIRST
from sorl_data.impact.conversions import ConversionFit, run_starts
from sorl_data.impact.journeys import batches
from sorl_data.support.arrays import Floats

Z_95 = 1.96
# All chosen by hand. A set is identified if this many conversions were to be expected
# in it, or if many more came: going by the count alone would keep the lucky sets and drop the
# others. A set with no conversion at all never is, since its estimate would be the prior's.
_MIN_EXPECTED, _MIN_SEEN = 3.0, 10.0
# Together these let a set miss a kind of customer that makes up as much as a tenth of the log.
_MIN_OVERLAP, _OVERLAP_RIDGE = 0.02, 0.002
_MAX_LOG_MARGIN = 50.0
_ALARM_ERRORS = 3.0


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class LogEstimates(NamedTuple):
    """Each effect's log rate averaged over the contexts, then the log carry-overs from lag 1."""

    values: Floats
    clustered: Floats
    poisson: Floats
    """Two covariances: the sandwich, and the one that holds if rounds are independent."""

    def variance(self, weights: Floats) -> float:
        # The sandwich collapses in a set with few conversions, where the Poisson one holds.
        return float(max(weights @ self.clustered @ weights, weights @ self.poisson @ weights))

    def ratio(self, above: int, below: int | None = None) -> Interval:
        weights = self._contrast(above, below)
        centre = weights @ self.values
        margin = min(Z_95 * math.sqrt(self.variance(weights)), _MAX_LOG_MARGIN)
        return Interval(*(math.exp(centre + side * margin) for side in (0, -1, 1)))

    def difference(self, first: int, second: int) -> Interval:
        """Joins two skewed intervals, by the method of variance estimates recovery."""
        a, b = self.ratio(first), self.ratio(second)
        of_a, of_b = self.variance(self._contrast(first)), self.variance(self._contrast(second))
        shared = (of_a + of_b - self.variance(self._contrast(first, second))) / 2
        correlation = min(max(shared / math.sqrt(of_a * of_b), -1), 1)

        def reach(one: float, other: float) -> float:
            return math.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0))

        gap = a.estimate - b.estimate
        return Interval(
            gap,
            gap - reach(a.estimate - a.low, b.high - b.estimate),
            gap + reach(a.high - a.estimate, b.estimate - b.low),
        )

    def _contrast(self, plus: int, minus: int | None = None) -> Floats:
        weights = np.zeros(len(self.values))
        weights[plus] += 1
        if minus is not None:
            weights[minus] -= 1
        return weights


def curves(fit: ConversionFit) -> dict[str, Any]:
    """JSON-ready. Gap 0 is a first ad. What the log cannot identify has a reason and no number."""
    estimates = _log_estimates(fit)
    rounds, conversions = fit.totals()
    effects = range(fit.horizon + 1)
    reasons = [_why_effect_is_unidentified(fit, effect, rounds, conversions) for effect in effects]

    def about_effect(effect: int, interval: Interval, reason: str | None) -> dict[str, Any]:
        return _entry(
            interval, reasons[effect] or reason, rounds[effect, 0], conversions[effect, 0]
        )

    no_base = reasons[BASE] and "the rate with no ad is not identified"
    no_first = reasons[FIRST] and "the first ad's rate is not identified"
    if not no_first and conversions[FIRST, 0] < _MIN_EXPECTED:
        no_first = "too few conversions with a first ad"
    return {
        "base_rate": about_effect(BASE, estimates.ratio(BASE), None),
        "carry_over": [
            {"lag": lag}
            | _entry(
                estimates.ratio(fit.horizon + lag),
                _why_lag_is_unidentified(lag, rounds, conversions),
                rounds[:, lag].sum(),
                conversions[:, lag].sum(),
            )
            for lag in range(1, fit.horizon)
        ],
        "lift": [
            {"gap": effect - FIRST}
            | about_effect(effect, estimates.difference(effect, BASE), no_base)
            for effect in effects[FIRST:]
        ],
        "fatigue": [
            {"gap": effect - FIRST} | about_effect(effect, estimates.ratio(effect, FIRST), no_first)
            for effect in effects[FIRST + 1 :]
        ],
    }


def differs_within_customers(fit: ConversionFit, lag_one: dict[str, Any]) -> bool:
    """Checks the fit against the ratio of a round after an ad to that very ad's round.

    Whatever is fixed about a customer cancels in that ratio, logged or not.
    """
    rows = fit.journeys.rows
    # A row at lag 1 comes straight after the row of its ad, unless a window begins between them.
    same_customer = np.diff(fit.journeys.customer[rows.context]) == 0
    after = 1 + np.flatnonzero((rows.lag[1:] == 1) & rows.won[:-1] & same_customer)
    faded, fresh = rows.conversions[after], rows.conversions[after - 1]
    # The ad's conversions as they would have been in the next round's context.
    moved = np.flatnonzero((fresh > 0) & (rows.context[after] != rows.context[after - 1]))
    slopes = split_coefficients(fit.maximum.point, fit.horizon)[0][rows.effect[after[moved]], 1:]
    then, now = (
        log_shape(1 + np.vecdot(fit.features[rows.context[after[moved] - back], 1:], slopes))
        for back in (1, 0)
    )
    fresh[moved] *= np.exp(now - then)
    if not lag_one["identified"] or min(faded.sum(), fresh.sum()) < _MIN_SEEN:
        return False
    ratio = faded.sum() / fresh.sum()
    own_error = np.linalg.norm(faded - ratio * fresh) / fresh.sum()
    error = math.hypot(own_error, (lag_one["high"] - lag_one["low"]) / (2 * Z_95))
    return bool(abs(ratio - lag_one["estimate"]) > _ALARM_ERRORS * error)


def _entry(
    interval: Interval, reason: str | None, rounds: float, conversions: float
) -> dict[str, Any]:
    numbers = dict.fromkeys(Interval._fields) if reason else interval._asdict()
    counts = {"rounds": int(rounds), "conversions": float(conversions)}
    return numbers | counts | {"identified": not reason, "reason": reason}


def _why_lag_is_unidentified(lag: int, rounds: Floats, conversions: Floats) -> str | None:
    if not rounds[:, lag].any():
        return "no round without an ad at this lag"
    # What these rounds would have converted had the ad before them lost none of its effect.
    unfaded = conversions[:, 0] / np.maximum(rounds[:, 0], 1) @ rounds[:, lag]
    if conversions[rounds[:, lag] > 0, 0].sum() < _MIN_EXPECTED:
        return "too few conversions with the ads before these rounds"
    if unfaded < _MIN_EXPECTED and conversions[:, lag].sum() < _MIN_SEEN:
        return "too few rounds at this lag"
    if not conversions[:, lag].any():
        return "no conversion at this lag"
    return None


def _why_effect_is_unidentified(
    fit: ConversionFit, effect: int, rounds: Floats, conversions: Floats
) -> str | None:
    if not rounds[effect, 0]:
        return "no round before a first ad" if effect == BASE else "no ad at this gap"
    expected, seen = rounds[effect, 0] * fit.mean_rate, conversions[effect, 0]
    if expected < _MIN_EXPECTED and seen < _MIN_SEEN:
        return "too few rounds at this log's conversion rate"
    if not seen:
        return "no conversion in these rounds"
    design = np.zeros((fit.features.shape[1],) * 2)
    for cell in fit.cells:
        if (cell.effect, cell.lag) == (effect, 0):
            features = fit.features[cell.context].astype(np.float64)
            design += features.T * cell.rounds @ features / rounds[effect, 0]
    # 1 if these customers are like the average one; near 0 if reaching it takes extrapolation.
    overlap = 1 / np.linalg.inv(design + _OVERLAP_RIDGE * np.eye(len(design)))[0, 0]
    if overlap < _MIN_OVERLAP:
        return "seen only in customers unlike the average one"
    return None


def _log_estimates(fit: ConversionFit) -> LogEstimates:
    effects, log_carry_over = split_coefficients(fit.maximum.point, fit.horizon)
    shapes, slopes = np.zeros(len(effects)), np.zeros(effects[:, 1:].shape)
    for batch in batches(len(fit.features)):
        features = fit.features[batch, 1:].astype(np.float64)
        linear = 1 + features @ effects[:, 1:].T
        shape = np.exp(log_shape(linear))
        shapes += shape.sum(axis=0)
        slopes += (shape / np.maximum(linear, SHAPE_FLOOR)).T @ features
    values = np.r_[effects[:, 0] + np.log(shapes / len(fit.features)), log_carry_over[1:]]
    gradients = np.eye(fit.size)[:, np.r_[fit.effect_places[:, 0], fit.lag_places[1:]]]
    for effect, places in enumerate(fit.effect_places):
        gradients[places[1:], effect] = slopes[effect] / shapes[effect]

    response = np.linalg.solve(fit.maximum.likelihood.information, gradients)
    influence = np.zeros((fit.journeys.customers, len(values)))
    for cell, log_expected, gradient, places in fit.terms(fit.maximum.point):
        moves = gradient @ response[places] * (cell.conversions - np.exp(log_expected))[:, None]
        customer = fit.journeys.customer[cell.context]
        starts = run_starts(customer)
        influence[customer[starts]] += (
            moves if len(starts) == len(moves) else np.add.reduceat(moves, starts)
        )
    return LogEstimates(values, influence.T @ influence, gradients.T @ response)
