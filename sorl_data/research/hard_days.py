"""What a policy keeps on days unlike those in its logs, and on a campaign's first day."""

from dataclasses import dataclass, replace
from datetime import date
from functools import reduce

import numpy as np

from sorl_data.bidding.actor import Planner
from sorl_data.bidding.goal import Goal
from sorl_data.bidding.history import (
    AUCTIONS,
    MEAN_PRICE,
    MULTIPLIER,
    SPEND,
    VALUE_OFFERED,
    VALUE_WON,
    StepStats,
)
from sorl_data.bidding.profiles import Profiles
from sorl_data.errors import SorlError
from sorl_data.learn.exploration import no_exploration
from sorl_data.market import LiveDay, Market
from sorl_data.replay.walk import Walk
from sorl_data.research.lab import Lab
from sorl_data.research.study import TRUE_SHARE, Finding
from sorl_data.serving.model import Model
from sorl_data.simulation.isolation import throwaway
from sorl_data.simulation.profiling import logged_window
from sorl_data.support.arrays import TINY, Floats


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


def hard_days(lab: Lab, champion: int = 0) -> list[Finding]:
    """Plays the re-solver, with profiles from the warm days, on each hard day.

    With `champion`, it runs the lab's nights instead, and plays the last one's champion too.
    """
    market, resolver = lab.fresh.market, Planner()
    if lab.workspace.settings.bidding.shading:
        raise SorlError("This study bids multiplier × value. Turn bidding.shading off for it.")
    if champion:
        trained = lab.model(lab.nights[-1].champion or lab.safe)
        models = {"champion": trained, "re-solver": replace(trained, actor=resolver)}
    else:
        with throwaway(lab.workspace) as empty:
            window = logged_window(empty, lab.scenario, market, market.even_pacer())
            campaigns, profiles = window.latest_profiles()
        calm = no_exploration(lab.workspace.settings.exploration)
        models = {
            "re-solver": Model(resolver, resolver.as_network(), resolver, calm, campaigns, profiles)
        }
    days = lab.scenario.unlogged_days()
    return [
        Finding(TRUE_SHARE, name, case, share)
        for case, hard in HARD_DAYS.items()
        for name, share in zip(models, shares(market, days, [*models.values()], hard), strict=True)
    ]


def shares(market: Market, days: list[date], models: list[Model], hard: HardDay) -> list[float]:
    """Each model's score over the best single multiplier's, as a mean over campaign-days."""

    def budgets(day: date) -> dict[str, float] | None:
        """Dearer prices are played as the usual ones, in a larger unit of money."""
        if hard.price_scale == 1:
            return None
        budget = market.start_day(day).budget / hard.price_scale
        return dict(zip(market.campaign_ids, budget.tolist(), strict=True))

    best = np.concatenate([market.best_single_multiplier(day, budgets(day)).score for day in days])
    scores = [
        _play([market.start_day(day, budgets=budgets(day)) for day in days], model, hard)
        for model in models
    ]
    return [float(np.mean((score + TINY) / (best + TINY))) for score in scores]


def _profiles(model: Model, campaigns: tuple[str, ...], as_new: bool) -> Profiles:
    """A row for each campaign. As a new one, it has what the others show and nothing of its own."""
    rows, known = model.rows_of(campaigns), np.arange(len(model.campaigns))
    if not as_new:
        return model.profiles.take(rows)
    cold = (model.profiles.take(known[known != row]).with_cold_start() for row in rows)
    return reduce(Profiles.join, (one.take(slice(-1, None)) for one in cold))


def _play(days: list[LiveDay], model: Model, hard: HardDay) -> Floats:
    """Each campaign-day's score. The policy sees values and money in the hard day's units."""
    steps, money = model.profiles.steps, hard.price_scale
    profiles = _profiles(model, days[0].campaign_ids, hard.new_campaigns)
    budget = np.concatenate([live.budget for live in days]) * money
    target = np.nan_to_num(np.concatenate([live.cpa_target for live in days])) * money
    by_day = reduce(Profiles.join, (profiles.on(live.day.weekday()) for live in days))
    walk = Walk.start(Goal(budget, target), by_day)
    for step in range(steps):
        scale = hard.value_scale if step >= hard.rescaled_from * steps else 1.0
        walk = replace(walk, goal=walk.goal._replace(max_cost_per_value=target / scale))
        multiplier = np.exp(model.plan(walk.state, walk.profiles))
        stats = np.zeros((len(budget), len(StepStats._fields)))
        stats[:, MEAN_PRICE] = np.nan
        if not hard.outage[0] <= step / steps < hard.outage[1]:
            allowed = walk.state.max_spend if hard.keeps_to_max_spend else walk.state.money_left
            orders = (np.split(each / money, len(days)) for each in (multiplier * scale, allowed))
            stats = np.concatenate(
                [_through(step, *one) for one in zip(days, *orders, strict=True)]
            )
        stats[:, MULTIPLIER] = multiplier
        stats[:, [VALUE_OFFERED, VALUE_WON]] *= scale
        stats[:, [SPEND, MEAN_PRICE]] *= money
        walk = walk.after(stats)
    return np.concatenate([live.score for live in days])


def _through(step: int, live: LiveDay, multiplier: Floats, allowed: Floats) -> Floats:
    """Bids on the market's auctions up to the end of `step`, and reports them as one step."""
    held_back = np.maximum(live.money_left - allowed, 0)
    live.money_left -= held_back
    played = np.array([live.step(multiplier) for _ in range(live.steps_done, step + 1)], np.float64)
    live.money_left += held_back
    stats = played.sum(axis=0)
    priced = played[..., AUCTIONS] * np.isfinite(played[..., MEAN_PRICE])
    prices, count = np.nansum(priced * played[..., MEAN_PRICE], axis=0), priced.sum(axis=0)
    stats[:, MEAN_PRICE] = np.where(count > 0, prices / np.maximum(count, 1), np.nan)
    return np.asarray(stats)
