"""The joint Poisson fit of every rate and carry-over to a log, whatever the scale of its rates.

The floor and the priors act on shapes, which are 1 for the average customer. So they need no
unit and, unlike a prior on theta itself, cannot pull on a level, which would bias the carry-over.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from sorl_data.bidding.impact_parameters import SHAPE_FLOOR, log_shape, split_coefficients
from sorl_data.bidding.impact_planner import FIRST, Integers
from sorl_data.impact.journeys import Features, Journeys, batches
from sorl_data.impact.newton import Likelihood, Maximum, maximise
from sorl_data.support.arrays import Floats

# The priors are chosen by hand, and benchmarks/impact_accuracy.py checks their coverage.
# Added to each level and carry-over, so that a set with no conversions has a finite estimate.
_PRIOR_CONVERSIONS = 0.5
# How far an effect's shape may stray from the shape that all share; the log picks one.
_SPREADS = (0.2, 0.4, 0.8, 1.6)
# Of the step between the log carry-overs of neighbouring lags, or log levels of neighbouring gaps.
_NEIGHBOUR_SD = 0.3
_ROUGH_TOLERANCE, _TOLERANCE = 10.0, 0.01


class Cell(NamedTuple):
    """The rounds that share an effect and a lag, summed by context."""

    effect: int
    lag: int
    context: Integers
    rounds: Integers
    conversions: Floats


class CellTerms(NamedTuple):
    """Part of a cell, at given coefficients."""

    cell: Cell
    log_expected: Floats
    gradient: Floats
    """Of `log_expected`, in the coefficients at `places`."""
    places: Integers


class ConversionFit:
    """Fits on construction. `maximum` holds the estimate and its information."""

    def __init__(self, journeys: Journeys, features: Features) -> None:
        self.journeys, self.features = journeys, features
        self.horizon = horizon = journeys.horizon
        self.cells = list(_cells(journeys))
        self.size = (horizon + 1) * features.shape[1] + horizon - 1
        effects, lags = split_coefficients(np.arange(self.size, dtype=np.float64), horizon)
        self.effect_places, self.lag_places = effects.astype(int), lags.astype(int)
        self._scales = np.r_[self.effect_places[:, 0], self.lag_places[1:]]
        conversions = journeys.rows.conversions
        self.mean_rate = (conversions.sum() + _PRIOR_CONVERSIONS) / len(conversions)
        self._centre = np.zeros(self.size)
        self._centre[self.effect_places[:, 0]] = np.log(self.mean_rate)

        self._precision = self._shape_precision(_SPREADS[1])
        rough = maximise(self._likelihood, self._start(), _ROUGH_TOLERANCE)
        self._precision = max(
            map(self._shape_precision, _SPREADS), key=lambda prior: self._evidence(rough, prior)
        )
        self.maximum = maximise(self._likelihood, rough.point, _TOLERANCE)

    def smoothed(self) -> Maximum:
        """The fit to bid by: a thinly observed lag or gap leans on its neighbours.

        A planner seeks out whatever is overestimated, so noise there costs more than a little bias.
        """
        identity = np.eye(self.size)
        chains = self.lag_places[1:], self.effect_places[FIRST:, 0]
        steps = np.vstack([np.diff(identity[chain], axis=0) for chain in chains]) / _NEIGHBOUR_SD
        return maximise(
            lambda at: self._likelihood(at, steps.T @ steps), self.maximum.point, _TOLERANCE
        )

    def terms(self, coefficients: Floats) -> Iterator[CellTerms]:
        effects, log_carry_over = split_coefficients(coefficients, self.horizon)
        width = self.features.shape[1]
        for cell in self.cells:
            features = self.features.take(cell.context, axis=0).astype(np.float64)
            linear = features @ np.r_[1.0, effects[cell.effect, 1:]]
            scale = effects[cell.effect, 0] + log_carry_over[cell.lag]
            places = self.effect_places[cell.effect]
            if cell.lag:
                places = np.r_[places, self.lag_places[cell.lag]]
            gradient = np.ones((len(features), len(places)))
            np.divide(
                features[:, 1:], np.maximum(linear, SHAPE_FLOOR)[:, None], out=gradient[:, 1:width]
            )
            yield CellTerms(cell, scale + log_shape(linear) + np.log(cell.rounds), gradient, places)

    def _likelihood(
        self, coefficients: Floats, extra_precision: Floats | float = 0.0
    ) -> Likelihood:
        information = self._precision + extra_precision
        score = -information @ coefficients
        log_likelihood = 0.5 * score @ coefficients
        offset = (coefficients - self._centre)[self._scales]
        log_likelihood += _PRIOR_CONVERSIONS * np.sum(offset - np.exp(offset))
        score[self._scales] += _PRIOR_CONVERSIONS * (1 - np.exp(offset))
        information[self._scales, self._scales] += _PRIOR_CONVERSIONS * np.exp(offset)
        for cell, log_expected, gradient, places in self.terms(coefficients):
            expected = np.exp(log_expected)
            log_likelihood += cell.conversions @ log_expected - expected.sum()
            score[places] += (cell.conversions - expected) @ gradient
            gradient *= np.sqrt(expected)[:, None]
            information[np.ix_(places, places)] += gradient.T @ gradient
        return Likelihood(float(log_likelihood), score, information)

    def _start(self) -> Floats:
        """The levels and carry-overs of a model with no context."""
        rounds, conversions = self.totals()
        prior = _PRIOR_CONVERSIONS
        levels = (conversions[:, 0] + prior) / (rounds[:, 0] + prior / self.mean_rate)
        carry_over = (conversions.sum(axis=0) + prior) / (levels @ rounds + prior)
        start = np.zeros(self.size)
        start[self._scales] = np.log(np.r_[levels, carry_over[1:]])
        return start

    def totals(self) -> tuple[Floats, Floats]:
        """Rounds and conversions, by effect and lag."""
        rounds, conversions = np.zeros((2, self.horizon + 1, self.horizon))
        for cell in self.cells:
            rounds[cell.effect, cell.lag] += cell.rounds.sum()
            conversions[cell.effect, cell.lag] += cell.conversions.sum()
        return rounds, conversions

    def _shape_precision(self, spread: float) -> Floats:
        """Slopes are a shared part, which may vary a shape by as much as 1, plus their own."""
        slopes = self.effect_places[:, 1:]
        effects, directions = slopes.shape
        between = np.linalg.inv(np.ones((effects, effects)) + spread**2 * np.eye(effects))
        precision = np.zeros((self.size, self.size))
        places = slopes.ravel()
        precision[np.ix_(places, places)] = np.kron(between, directions * np.eye(directions))
        return precision

    def _evidence(self, rough: Maximum, precision: Floats) -> float:
        """The log marginal likelihood of a prior, by Laplace's method around the rough fit."""
        information = rough.likelihood.information - self._precision
        pull = rough.likelihood.score + self._precision @ rough.point + information @ rough.point
        factor = cho_factor(information + precision)
        slopes = self.effect_places[:, 1:].ravel()
        prior_volume = np.linalg.slogdet(precision[np.ix_(slopes, slopes)])[1]
        fit = pull @ cho_solve(factor, pull)
        return float((fit + prior_volume) / 2 - np.log(np.diag(factor[0])).sum())


def run_starts(ascending: Integers) -> Integers:
    """Where each run of equal numbers begins."""
    return np.flatnonzero(np.diff(ascending, prepend=-1))


def _cells(journeys: Journeys) -> Iterator[Cell]:
    rows = journeys.rows
    keys = rows.effect.astype(np.int16) * journeys.horizon + rows.lag
    order = np.argsort(keys, kind="stable")
    for members in np.split(order, run_starts(keys[order])[1:]):
        effect, lag = divmod(int(keys[members[0]]), journeys.horizon)
        for batch in batches(len(members)):
            context = rows.context[members[batch]]
            starts = run_starts(context)
            rounds = np.diff(starts, append=len(context)).astype(np.int32)
            conversions = np.add.reduceat(rows.conversions[members[batch]], starts)
            yield Cell(effect, lag, context[starts], rounds, conversions)
