"""Exposure states, and the exact plan of bids over a customer's journey.

After Cheng, Zhao and Xu (NeurIPS 2025, arXiv 2510.20055). Rounds count from 0 here.

An *effect* numbers a conversion rate: 0 before any ad, 1 for the first ad, and 1 + g for an ad
shown g rounds after the one before. A state is the *lag* since the last ad (0 if there was none)
and that ad's effect. Winning converts at effect 1 + lag; losing converts at the last ad's effect
times the carry-over of the lag. States are numbered by when the last ad was shown and its effect,
so a loss leaves the number as it is.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.support.arrays import TINY, Flags, Floats, clip

Integers = NDArray[np.integer[Any]]

BASE, FIRST = 0, 1
_SCORES = np.linspace(-12, 8, 2001)


class States(NamedTuple):
    """Every state that a round can start in, by number."""

    lag: Integers
    effect: Integers
    after_win: Integers


class Outlook(NamedTuple):
    """What is believed about some customers. One row each, or one row that stands for all."""

    rates: Floats
    """Conversions per round, by effect."""
    carry_over: Floats
    """By lag; the entry for lag 0 is 1."""
    log_price_mean: Floats
    """By round."""
    log_price_sd: Floats
    """By round."""
    auction_chance: float = 1.0
    """The chance that a round holds an auction at all."""
    first_price_share: float = 0.0
    """The chance that an auction charges the bid, and not the second price."""

    @property
    def horizon(self) -> int:
        return int(self.log_price_mean.shape[1])


class JourneyPlan(NamedTuple):
    """Each list has one (customers, states) array for each round planned."""

    values: list[Floats]
    """Conversions that a win adds, now and later, net of the later spend that it causes."""
    bids: list[Floats]
    """At second price."""
    profit: Floats
    """Expected conversions less spend / multiplier, for a customer who has seen no ad."""


@cache
def states(round_index: int) -> States:
    lag, effect = [0], [BASE]
    for shown_in in range(round_index):
        lag += [round_index - shown_in] * (shown_in + 1)
        effect += range(FIRST, FIRST + shown_in + 1)
    return States(np.array(lag), np.array(effect), len(lag) + np.array(lag))


def state_after(shown: Flags) -> Integers:
    """The state numbers that follow a (customers, rounds) history of ads shown."""
    state = np.zeros(len(shown), dtype=np.int64)
    for round_index, won in enumerate(shown.T):
        state = np.where(won, states(round_index).after_win[state], state)
    return state


def normal_cdf(scores: Floats) -> Floats:
    # numpy has no error function, and serving may not import scipy.
    tails = map(math.erfc, (scores * -math.sqrt(0.5)).ravel().tolist())
    return 0.5 * np.fromiter(tails, np.float64, scores.size).reshape(scores.shape)


def auction(bids: Floats, log_price_mean: Floats, log_price_sd: Floats) -> tuple[Floats, Floats]:
    """The chance of winning and the expected spend, at second price against a lognormal."""
    placed = bids > 0
    scores = (np.log(np.where(placed, bids, 1.0)) - log_price_mean) / log_price_sd
    mean_price = np.exp(log_price_mean + log_price_sd**2 / 2)
    return placed * normal_cdf(scores), placed * mean_price * normal_cdf(scores - log_price_sd)


def shaded_bid(worth: Floats, log_price_mean: Floats, log_price_sd: Floats) -> Floats:
    """The first-price bid that maximises (worth − bid) × P(win), against a lognormal.

    At that bid, worth = bid × (1 + σ Φ(z) / φ(z)), where z is the bid's standard score. This is
    tabulated in z and read backwards. `log_price_sd` is a column.
    """
    gap = np.log(np.maximum(worth, TINY)) - log_price_mean
    sds, cut = np.broadcast_to(log_price_sd[:, 0], len(gap)), np.empty(gap.shape)
    for sd in np.unique(sds):
        cuts = np.log1p(sd * _mills_ratios())
        cut[sds == sd] = np.interp(gap[sds == sd], sd * _SCORES + cuts, cuts)
    # Past the table's end every auction is won, and a higher bid buys nothing.
    sure = np.exp(log_price_mean + _SCORES[-1] * log_price_sd)
    return np.asarray(clip(worth * np.exp(-cut), 0.0, sure))


@cache
def _mills_ratios() -> Floats:
    return np.asarray(normal_cdf(_SCORES) * np.exp(_SCORES**2 / 2) * math.sqrt(2 * math.pi))


def win_and_loss_rates(outlook: Outlook, round_index: int) -> tuple[Floats, Floats]:
    lag, effect, _ = states(round_index)
    return outlook.rates[:, FIRST + lag], outlook.carry_over[:, lag] * outlook.rates[:, effect]


def plan(
    outlook: Outlook,
    max_bid: float = math.inf,
    multiplier: float | Floats = 1.0,
    *,
    from_round: int = 0,
    bids: list[Floats] | None = None,
) -> JourneyPlan:
    """The best bids by backward induction or, given `bids`, what those earn.

    `multiplier` is the money worth paying for a conversion: 1 / (1 + λ) under a budget whose
    shadow price is λ. It is one positive number, or a column with a row for each customer.
    """
    values: list[Floats] = []
    chosen: list[Floats] = []
    profit = np.zeros((1, len(states(outlook.horizon).lag)))
    for round_index in reversed(range(from_round, outlook.horizon)):
        after_win = states(round_index).after_win
        win_rate, loss_rate = win_and_loss_rates(outlook, round_index)
        if_lost = loss_rate + profit[:, : len(after_win)]
        value = win_rate + profit[:, after_win] - if_lost
        if bids is None:
            bid = clip(multiplier * value, 0.0, max_bid)
        else:
            bid = bids[round_index - from_round]
        prices = (
            outlook.log_price_mean[:, round_index, None],
            outlook.log_price_sd[:, round_index, None],
        )
        win_chance, spend = auction(bid, *prices)
        gain = win_chance * value - spend / multiplier
        if share := outlook.first_price_share:
            paid = bid if bids else np.minimum(shaded_bid(multiplier * value, *prices), max_bid)
            first_price_gain = auction(paid, *prices)[0] * (value - paid / multiplier)
            gain = (1 - share) * gain + share * first_price_gain
        profit = if_lost + outlook.auction_chance * gain
        values.insert(0, value)
        chosen.insert(0, bid)
    return JourneyPlan(values, chosen, profit[:, 0])
