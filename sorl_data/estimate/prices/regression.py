"""A log-logistic regression of the best rival's bid, fitted by interval-censored likelihood.

The log bid's centre is a sum of effects: campaign, value, segment, time of day, day, and stretch
of that day. Each campaign's effects are shrunk toward those of all campaigns.

The slope, by how much the log-odds of winning rise with the log bid, is learnt only from exact
prices and from exploration's draws. A pacer bids more when prices are high, so its own changes of
bid would show a slope that is too flat, or even negative.
"""

from typing import NamedTuple

import numpy as np

from sorl_data.estimate.prices.bounds import BLOCKS, Bounds, Odds, expit, level_score, log_of
from sorl_data.support.arrays import TINY, Flags, Floats, Ints


class Prior(NamedTuple):
    name: str
    mean: float
    sd: float
    """Of the effect that all campaigns share."""
    spread: float
    """The deviation of a campaign's own effect from that."""


# Set by hand, in log prices. A slope of 2 is a deviation of about 0.9, as iPinYou's prices have.
_LOG_SLOPE = Prior("slope", float(np.log(2.0)), 0.4, 0.25)
_VALUE_ELASTICITY = Prior("value", 0.4, 0.5, 0.25)
_SEGMENT = Prior("segment", 0.0, 1.0, 0.3)
_TIME_OF_DAY = Prior("time of day", 0.0, 0.3, 0.2)
_CAMPAIGN_SD, _DAY_SD = 3.0, 0.3
STRETCH_SD = 0.12
# A price this far from the bid, in log-odds, counts as if it were no further.
_MAX_DISTANCE = 6.0
_MAX_VALUE_DISTANCE = 3.0
_MAX_STEP, _MAX_SLOPE_STEP = 0.7, 0.4
# Wins as evidence, before a campaign's own downstream losses count as much as the segment's.
_DOWNSTREAM_PRIOR_WINS, _MAX_DOWNSTREAM_LOSS = 50.0, 0.9

Evidence = dict[str, Floats]
"""For each thing that campaigns share, two sums over some of them. Those of two groups add up."""
_FITTED = (
    *("centre", "value_elasticity", "by_segment", "by_block", "_by_day", "_by_stretch"),
    *("log_slope", "location"),
)


class Sample(NamedTuple):
    """Logged auctions, in order of campaign."""

    bounds: Bounds
    campaign: Ints
    day: Ints
    draw: Floats
    """Exploration's shift of the log multiplier; 0 in a step that was not explored."""
    segments: int

    @property
    def parts(self) -> list[slice]:
        """Each campaign's rows."""
        ends = np.bincount(self.campaign).cumsum().tolist()
        return [slice(*span) for span in zip([0, *ends], ends, strict=False)]


class Regression:
    """Effects are in log prices, with a row for each campaign."""

    def __init__(self, sample: Sample, elsewhere: Evidence | None = None) -> None:
        """`elsewhere` is the evidence of the campaigns that are not in `sample`."""
        self._elsewhere = elsewhere or {}
        self.evidence: Evidence = {}
        self.sample, bounds, parts = sample, sample.bounds, sample.parts
        count, days = len(parts), int(sample.day.max()) + 1
        log_value = log_of(bounds.value)
        self.usual_log_value = np.array([np.median(log_value[part]) for part in parts])
        self._value = relative_value(log_value, self.usual_log_value[sample.campaign])
        self._usual_log_bid = np.array([np.median(bounds.log_bid[part]) for part in parts])
        self.weight = np.ones(len(log_value))

        self.centre = self._usual_log_bid[:, None].copy()
        self.value_elasticity = np.full((count, 1), _VALUE_ELASTICITY.mean)
        self.by_segment = np.zeros((count, sample.segments))
        self.by_block = np.zeros((count, BLOCKS))
        self._by_day, self._by_stretch = np.zeros((count, days)), np.zeros((count, days * BLOCKS))
        self.log_slope = np.full(count, _LOG_SLOPE.mean)
        self.log_slope_sd = np.full(count, np.hypot(_LOG_SLOPE.sd, _LOG_SLOPE.spread))
        self.downstream_loss = self._downstream_loss()
        self.location = self.centre[sample.campaign, 0] + _VALUE_ELASTICITY.mean * self._value
        """Each row's sum of effects."""

    def fitted(self) -> dict[str, Floats]:
        """What `resume` needs to go on from here with the same sample."""
        return {name: getattr(self, name) for name in _FITTED}

    def resume(self, fitted: dict[str, Floats]) -> None:
        vars(self).update({name: fitted[name].copy() for name in _FITTED})

    def sweep(self, fit_slope: bool = True) -> None:
        """One Newton step for each kind of effect in turn, from the coarsest to the finest."""
        sample, bounds = self.sample, self.sample.bounds
        self._step(self.centre, 0, _CAMPAIGN_SD, around=self._usual_log_bid[:, None])
        self._step(self.value_elasticity, 0, _VALUE_ELASTICITY, self._value)
        if sample.segments > 1:
            self._step(self.by_segment, bounds.segment, _SEGMENT)
        self._step(self.by_block, bounds.block, _TIME_OF_DAY)
        self._step(self._by_day, sample.day, _DAY_SD)
        self._step(self._by_stretch, sample.day * BLOCKS + bounds.block, STRETCH_SD)
        if fit_slope:
            log_slope, sd = self._pooled(self.log_slope[:, None], *self._slope_score(), _LOG_SLOPE)
            change = np.clip(log_slope[:, 0] - self.log_slope, -_MAX_SLOPE_STEP, _MAX_SLOPE_STEP)
            self.turn(change)
            self.log_slope_sd = sd[:, 0]

    def turn(self, change: Floats) -> None:
        """Changes each log slope, and keeps the chance of winning at the campaign's mean bid."""
        gap = self.mean(np.clip(self.sample.bounds.log_bid - self.location, -4.0, 4.0))
        moved = gap * -np.expm1(-change)
        self.log_slope = self.log_slope + change
        self.centre += moved[:, None]
        self.location += moved[self.sample.campaign]

    def odds(self) -> Odds:
        bounds, slope = self.sample.bounds, self.slope_by_row
        return Odds._make(
            slope * (price - self.location) for price in (bounds.low, bounds.high, bounds.log_bid)
        )

    def mean(self, values: Floats) -> Floats:
        """By campaign."""
        return np.asarray(self._sums(values) / (self._sums(np.ones(len(values))) + TINY))

    @property
    def slope_by_row(self) -> Floats:
        return np.asarray(np.exp(self.log_slope)[self.sample.campaign])

    @property
    def downstream_loss_by_row(self) -> Floats:
        return self.downstream_loss[self.sample.campaign, self.sample.bounds.segment]

    def _step(
        self,
        effects: Floats,
        column: Ints | int,
        prior: Prior | float,
        covariate: Floats | float = 1.0,
        around: Floats | float = 0.0,
    ) -> None:
        """Updates `effects` in place. A `prior` that is a number is a deviation from `around`."""
        place = self.sample.campaign * effects.shape[1] + column
        by_row = level_score(self.sample.bounds, self.odds(), self.downstream_loss_by_row)
        leverage = self.slope_by_row * covariate
        score, information = (
            _sums_into(effects, place, self.weight * part)
            for part in (by_row[0] * leverage, by_row[1] * leverage**2)
        )
        if isinstance(prior, Prior):
            change = self._pooled(effects, score, information, prior)[0] - effects
        else:
            change = (score - (effects - around) / prior**2) / (information + prior**-2)
        change = np.clip(change, -_MAX_STEP, _MAX_STEP)
        effects += change
        self.location += change.ravel()[place] * covariate

    def _slope_score(self) -> tuple[Floats, Floats]:
        """The score and information for each log slope, with the odds at the bid held still."""
        bounds, odds = self.sample.bounds, self.odds()
        # A known price, given on which side of the bid it fell. At the floor it is only a bound.
        distance = np.clip(odds.high - odds.bid, -_MAX_DISTANCE, _MAX_DISTANCE)
        below, exact = expit(odds.bid + distance), bounds.exact
        counted = bounds.priced & ~bounds.free & (np.abs(odds.bid) < _MAX_DISTANCE)
        score = counted * np.where(exact, 1 + distance * (1 - 2 * below), distance * (1 - below))
        information = counted * (exact + (1 + exact) * below * (1 - below) * distance**2)
        # Whether the bid won, against a draw that knew nothing of the price.
        chance = (1 - self.downstream_loss_by_row) * expit(odds.bid)
        could_lose = (np.exp(bounds.log_bid) >= bounds.floor) & (bounds.unlogged_losses == 0)
        draw = self.sample.draw * self.slope_by_row * could_lose
        score += (bounds.won - chance) * draw
        information += chance * (1 - chance) * draw**2
        return self._sums(score)[:, None], self._sums(information)[:, None]

    def _downstream_loss(self) -> Floats:
        """By campaign and segment, the chance that a bid which beats the price loses anyway."""
        bounds = self.sample.bounds
        place = self.sample.campaign * self.sample.segments + bounds.segment

        def count(rows: Flags) -> Floats:
            return _sums_into(self.by_segment, place, rows.astype(np.float64))

        # Only a loss whose price is reported can be seen to be one, so wins are thinned alike.
        reported = count(~bounds.won & bounds.priced) / (count(~bounds.won) + TINY)
        lost = count(bounds.lost_downstream)
        trials = lost + count(bounds.won) * reported
        all_lost, all_trials = self._over_all("downstream", lost, trials)
        pooled = all_lost / (all_trials + TINY)
        own = (lost + _DOWNSTREAM_PRIOR_WINS * pooled) / (trials + _DOWNSTREAM_PRIOR_WINS)
        return np.asarray(np.minimum(own, _MAX_DOWNSTREAM_LOSS))

    def _pooled(
        self, current: Floats, score: Floats, information: Floats, prior: Prior
    ) -> tuple[Floats, Floats]:
        """A Newton step for (campaigns, effects) that share a mean, and each one's deviation."""
        evidence = information * current + score
        kept = 1 / (1 + information * prior.spread**2)
        total, precision = self._over_all(prior.name, evidence * kept, information * kept)
        precision = precision + prior.sd**-2
        shared = (total + prior.mean / prior.sd**2) / precision
        variance = kept * prior.spread**2 + kept**2 / precision
        return kept * (evidence * prior.spread**2 + shared), np.sqrt(variance)

    def _over_all(self, name: str, *by_campaign: Floats) -> Floats:
        """Sums over all campaigns, those elsewhere included."""
        self.evidence[name] = np.array([each.sum(axis=0) for each in by_campaign])
        return np.asarray(self.evidence[name] + self._elsewhere.get(name, 0.0))

    def _sums(self, values: Floats | Flags) -> Floats:
        return np.asarray(np.bincount(self.sample.campaign, self.weight * values), np.float64)


def relative_value(log_value: Floats, usual: Floats | float) -> Floats:
    return np.asarray(np.clip(log_value - usual, -_MAX_VALUE_DISTANCE, _MAX_VALUE_DISTANCE))


def _sums_into(like: Floats, place: Ints, values: Floats) -> Floats:
    """The sum of `values` at each flat `place` of an array shaped as `like`."""
    return np.asarray(np.bincount(place, values, like.size), np.float64).reshape(like.shape)
