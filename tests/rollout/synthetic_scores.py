"""Puts synthetic scores, whose true gain and noise are known, through the real gate."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from sorl_data.research.gate_rates import judge_scored
from sorl_data.rollout.split import Split
from sorl_data.settings.learn import LearnSettings
from sorl_data.settings.rollout import GateSettings
from sorl_data.support.arrays import Floats

# As in the default market: budgets of $50 to $50,000 that move by 15% from day to day.
_BUDGETS, _BUDGET_SHOCK = (50, 50_000), 0.15
_CHAMPION_SHARE = 0.97
# Real gains have heavier tails than a normal's, so a campaign-day's luck is Student's t.
_TAIL_FREEDOM = 5
_FIRST_DAY = date(1970, 1, 1)


@dataclass(frozen=True)
class Noise:
    """The standard deviations are of a candidate's gain over the champion."""

    campaigns: int
    own: float
    """What is a campaign-day's own."""
    shared: float
    """What all the campaigns of a day share."""
    giant: bool = False
    """Whether one campaign holds half the money."""
    days: int = LearnSettings().history_days
    """How many a night has, to divide as the default settings do."""


def promotion_rate(noise: Noise, gain: float, trials: int, seed: int = 0) -> float:
    """The share of candidates with this true gain that pass the default gate, each on new days."""
    return float(nightly_promotions(noise, gain, 1, trials, seed).mean())


def nightly_promotions(
    noise: Noise, gain: float, nights: int, runs: int, seed: int = 0, same_candidate: bool = False
) -> Floats:
    """(runs, nights): 1 where a night promotes. Each night's test days move on by one day.

    A promoted candidate takes its luck on those days with it as the champion. With
    `same_candidate`, one that was rejected is tried again the next night with the same luck, as if
    retraining changed nothing.
    """
    random, days = np.random.default_rng(seed), noise.days + nights - 1
    splits = [_split(noise, night) for night in range(nights)]
    promoted = np.zeros((runs, nights))
    for run in range(runs):
        money = _money(noise, days, random)
        champion, candidate = _luck(noise, days, random), _luck(noise, days, random)
        for night, split in enumerate(splits):
            own, other = (
                score_frame(_CHAMPION_SHARE + luck, money) for luck in (gain + candidate, champion)
            )
            if judge_scored(own, other, split, GateSettings()).passed:
                promoted[run, night], champion = 1, candidate
            if promoted[run, night] or not same_candidate:
                candidate = _luck(noise, days, random)
    return promoted


def _split(noise: Noise, night: int) -> Split:
    days = (_FIRST_DAY + timedelta(night + day) for day in range(noise.days))
    return Split.of(dict.fromkeys(days, noise.campaigns), GateSettings())


def score_frame(share: Floats, money: Floats) -> pl.DataFrame:
    """The scores of a policy that paces well in an exact replay, from (days, campaigns) arrays."""
    day, campaign = np.indices(share.shape).reshape(2, -1)
    return pl.DataFrame(
        {
            "day": pl.Series(day).cast(pl.Date),
            "campaign_id": pl.Series(campaign).cast(pl.String),
            "spend": money.ravel(),
            "share": share.ravel(),
            "covered_share": share.ravel(),
            "coverage": np.ones(share.size),
            "missed": np.zeros(share.size),
            "unspent": np.zeros(share.size),
            "over_target": np.zeros(share.size),
            "spent_share": np.ones((share.size, 1)),
        }
    )


def _money(noise: Noise, days: int, random: np.random.Generator) -> Floats:
    budgets = np.geomspace(*_BUDGETS, noise.campaigns)
    if noise.giant:
        budgets[-1] = budgets[:-1].sum()
    return np.asarray(budgets * random.lognormal(0, _BUDGET_SHOCK, (days, noise.campaigns)))


def _luck(noise: Noise, days: int, random: np.random.Generator) -> Floats:
    """One policy's luck, which has half the variance of the difference between two."""
    own = random.standard_t(_TAIL_FREEDOM, (days, noise.campaigns)) * np.sqrt(1 - 2 / _TAIL_FREEDOM)
    shared = random.normal(size=(days, 1))
    return np.asarray((noise.own * own + noise.shared * shared) / np.sqrt(2))
