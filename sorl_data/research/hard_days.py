"""What a policy keeps on days unlike those in its logs, and on a campaign's first day."""

from dataclasses import dataclass, replace
from datetime import date
from functools import reduce

import numpy as np

from sorl_data.core.arrays import TINY, Floats
from sorl_data.core.history import (
    AUCTIONS,
    MEAN_PRICE,
    MULTIPLIER,
    SPEND,
    VALUE_OFFERED,
    VALUE_WON,
    StepStats,
)
from sorl_data.core.profiles import Profiles
from sorl_data.core.terms import Terms
from sorl_data.errors import SorlError
from sorl_data.learn.controllers import linear_actor
from sorl_data.market import LiveDay, Market
from sorl_data.replay.walk import Walk
from sorl_data.research.lab import Lab
from sorl_data.research.study import TRUE_SHARE, Finding
from sorl_data.serving.model import Model


@dataclass(frozen=True)
class HardDay:
    """Times are shares of the day."""

    value_scale: float = 1.0
    rescaled_from: float = 0.0
    price_scale: float = 1.0
    outage: tuple[float, float] = (0.0, 0.0)
    """No auctions come from the first time to the second. Then they all come in one step."""
    keeps_to_max_spend: bool = False
    """Whether the bidder stops within a step, once it has spent what the decision allows."""
    new_campaigns: bool = False


_TEN_TO_THREE = (10 / 24, 15 / 24)
HARD_DAYS = {
    "a usual day": HardDay(),
    "a usual day, max_spend kept": HardDay(keeps_to_max_spend=True),
    "values ×10": HardDay(value_scale=10),
    "values ×10, max_spend kept": HardDay(value_scale=10, keeps_to_max_spend=True),
    "values ×10 from noon, max_spend kept": HardDay(10, 0.5, keeps_to_max_spend=True),
    "values ÷10": HardDay(value_scale=0.1),
    "values ÷10 from noon": HardDay(0.1, 0.5),
    "prices ×3": HardDay(price_scale=3),
    "outage and backlog": HardDay(outage=_TEN_TO_THREE),
    "outage and backlog, max_spend kept": HardDay(outage=_TEN_TO_THREE, keeps_to_max_spend=True),
    "a new campaign": HardDay(new_campaigns=True),
}


def hard_days(lab: Lab) -> list[Finding]:
    """Plays the last night's champion, and the re-solver with its profiles, on each hard day."""
    champion = lab.model(lab.nights[-1].champion)
    if champion.shading:
        raise SorlError("This study bids multiplier × value. Turn bidding.shading off for it.")
    models = {"champion": champion, "re-solver": replace(champion, actor=linear_actor(resolver=1))}
    days = lab.scenario.unlogged_days()
    return [
        Finding(TRUE_SHARE, name, case, share)
        for case, hard in HARD_DAYS.items()
        for name, share in zip(
            models, shares(lab.fresh.market, days, list(models.values()), hard), strict=True
        )
    ]


def shares(market: Market, days: list[date], models: list[Model], hard: HardDay) -> list[float]:
    """Each model's score over the best single multiplier's, as a mean over campaign-days."""
    found = []
    for day in days:
        budgets = None
        if hard.price_scale != 1:
            # Dearer prices are played as the usual ones in a larger unit of money.
            budget = market.start_day(day).budget / hard.price_scale
            budgets = dict(zip(market.campaign_ids, budget.tolist(), strict=True))
        best = market.best_single_multiplier(day, budgets).score
        scores = [_play(market.start_day(day, budgets=budgets), model, hard) for model in models]
        found.append((np.array(scores) + TINY) / (best + TINY))
    return [float(share) for share in np.hstack(found).mean(axis=1)]


def _play(live: LiveDay, model: Model, hard: HardDay) -> Floats:
    steps, count = model.profiles.steps, len(live.campaign_ids)
    if hard.new_campaigns:
        # Each campaign starts from what the others show, and nothing of its own.
        known = np.arange(len(model.campaigns))
        others = [
            model.profiles.take(known[known != row]) for row in model.rows_of(live.campaign_ids)
        ]
        profiles = reduce(
            Profiles.join, (one.with_cold_start().take(slice(-1, None)) for one in others)
        )
    else:
        profiles = model.profiles.take(model.rows_of(live.campaign_ids))
    target = np.nan_to_num(live.cpa_target) * hard.price_scale
    walk = Walk.start(
        Terms(live.budget * hard.price_scale, target), profiles.on(live.day.weekday())
    )
    for step in range(steps):
        scale = hard.value_scale if step >= hard.rescaled_from * steps else 1.0
        walk = replace(walk, terms=walk.terms._replace(cpa_target=target / scale))
        multiplier = np.exp(model.plan(walk.state, walk.profiles))
        stats = np.zeros((count, len(StepStats._fields)))
        stats[:, MEAN_PRICE] = np.nan
        if not hard.outage[0] <= step / steps < hard.outage[1]:
            allowed = walk.state.max_spend if hard.keeps_to_max_spend else walk.state.money_left
            in_market = multiplier * scale / hard.price_scale
            stats = _through(live, step, in_market, allowed / hard.price_scale)
        stats[:, MULTIPLIER] = multiplier
        stats[:, [VALUE_OFFERED, VALUE_WON]] *= scale
        stats[:, [SPEND, MEAN_PRICE]] *= hard.price_scale
        walk = walk.after(stats)
    return live.score


def _through(live: LiveDay, step: int, multiplier: Floats, allowed: Floats) -> Floats:
    """Bids on the market's auctions up to the end of `step`, and reports them as one step."""
    held_back = np.maximum(live.money_left - allowed, 0)
    live.money_left -= held_back
    played = np.array([live.step(multiplier) for _ in range(live.steps_done, step + 1)], np.float64)
    live.money_left += held_back
    stats = played.sum(axis=0)
    priced = played[..., AUCTIONS] * np.isfinite(played[..., MEAN_PRICE])
    with np.errstate(invalid="ignore"):
        stats[:, MEAN_PRICE] = np.nansum(priced * played[..., MEAN_PRICE], axis=0) / priced.sum(
            axis=0
        )
    return np.asarray(stats)
