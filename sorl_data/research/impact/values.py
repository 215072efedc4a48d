"""One campaign policy on incremental values against last-touch values, on the same budget.

Each seed is a market with two twin campaigns, one for each kind of value. A plain pacer bids for
their first days; one night of the real pipeline learns a single policy from all those logs; and
that policy then holds every budget.
"""

import math
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.stats import t as student

from sorl_data import serving
from sorl_data.bidding.impact_planner import FIRST
from sorl_data.impact.fitting import FittedModel
from sorl_data.ingest import ingest_rows
from sorl_data.market import Bidder, EvenPacer
from sorl_data.nightly import run_night
from sorl_data.registry import Registry
from sorl_data.research.impact.environments import Environment, at_real_rates
from sorl_data.research.impact.market import CustomerMarket, MarketDay, Valuer
from sorl_data.research.impact.simulation import simulate_journeys
from sorl_data.serving.impact import ImpactModel
from sorl_data.settings import Settings
from sorl_data.settings.learn import LearnSettings
from sorl_data.storage.files import temporary_folder
from sorl_data.support.arrays import Flags, Floats
from sorl_data.support.progress import track
from sorl_data.workspace import Workspace

_HORIZON, _CONTEXT_SIZE = 7, 4
_FIRST_DAY = date(2026, 3, 2)
_FIRST_MULTIPLIER = 150.0


@dataclass(frozen=True)
class Design:
    seeds: int = 10
    daily_customers: int = 500
    budget_per_auction: float = 0.3
    """Buys about a fifth of the auctions."""
    logged_customers: int = 100_000
    """In the randomly bid journeys that each seed's impact model learns from."""
    logged_days: int = 10
    test_days: int = 14
    steps_per_day: int = 48
    learn: LearnSettings = field(default_factory=LearnSettings)

    @property
    def budget(self) -> float:
        return self.budget_per_auction * self.daily_customers * _HORIZON


@dataclass(frozen=True)
class Campaign:
    campaign_id: str
    market: CustomerMarket
    valuer: Valuer

    def run(self, day: int, design: Design, bidder: Bidder) -> MarketDay:
        today = _FIRST_DAY + timedelta(day)
        return self.market.run_day(today, self.campaign_id, design.budget, bidder, self.valuer)


def compare_values(design: Design) -> dict[str, Any]:
    """Figures per campaign-day, and the gain in conversions with a 95% interval over seeds."""
    campaigns = [twin for seed in range(design.seeds) for twin in twin_campaigns(seed, design)]
    with temporary_folder() as folder:
        policy = _learn_policy(folder, campaigns, design)
    test_days = range(design.logged_days, design.logged_days + design.test_days)
    totals = [
        np.mean([_figures(campaign.run(day, design, policy)) for day in test_days], axis=0)
        for campaign in track(campaigns, "Campaigns tested")
    ]
    incremental, last_touch = np.array(totals[0::2]), np.array(totals[1::2])
    gain, added_gain = (incremental[:, :2] / last_touch[:, :2] - 1).T
    names = ("conversions", "conversions_added_by_ads", "wins", "spend")
    return {
        "policy_id": policy.policy_id,
        "seeds": design.seeds,
        "budget": design.budget,
        "incremental": dict(zip(names, incremental.mean(axis=0).tolist(), strict=True)),
        "last_touch": dict(zip(names, last_touch.mean(axis=0).tolist(), strict=True)),
        "gain_in_conversions": _mean_with_interval(gain),
        "gain_in_conversions_added": _mean_with_interval(added_gain),
        "seeds_ahead": int((gain > 0).sum()),
    }


def twin_campaigns(seed: int, design: Design) -> list[Campaign]:
    """The one on incremental values, then the one on last-touch values."""
    rng = np.random.default_rng([seed, 7])
    world = at_real_rates(rng, _HORIZON, _CONTEXT_SIZE)
    log = simulate_journeys(world, design.logged_customers, rng, median_bid=1.3)
    manifest = {"model_id": f"seed-{seed}", "context_columns": log.columns, "max_bid": math.inf}
    model = ImpactModel(FittedModel(log).parameters(), manifest)
    win_share = float(np.isfinite(log.rows.price).mean())
    valuers: dict[str, Valuer] = {
        "incremental": lambda *request: model.decide_batch(*request).value,
        "last-touch": last_touch_values(world, win_share),
    }
    return [
        Campaign(
            f"{kind}-{seed}",
            CustomerMarket(world, seed, design.daily_customers, design.steps_per_day),
            valuer,
        )
        for kind, valuer in valuers.items()
    ]


def last_touch_values(world: Environment, win_share: float) -> Valuer:
    """The conversions credited to an ad: all those from its round until the next ad.

    It is given the true rates, fatigue and carry-over, which no real attribution model has.
    """
    still_last = (1 - win_share) ** np.arange(world.horizon)
    credit_by_round = np.cumsum(np.r_[1.0, world.carry_over] * still_last)[::-1]

    def values(contexts: Floats, histories: list[Flags], _: float) -> Floats:
        gaps = [shown[::-1].argmax() + 1 if shown.any() else 0 for shown in histories]
        rates = np.vecdot(contexts, world.theta[FIRST + np.array(gaps)])
        return np.asarray(rates * credit_by_round[list(map(len, histories))])

    return values


def _learn_policy(folder: Path, campaigns: list[Campaign], design: Design) -> serving.Policy:
    logs, budgets = [], []
    for campaign in track(campaigns, "Campaigns logged"):
        multiplier = _FIRST_MULTIPLIER
        for day in range(design.logged_days):
            pacer = EvenPacer(multiplier, steps_per_day=design.steps_per_day)
            result = campaign.run(day, design, pacer)
            multiplier = float(np.median([step.multiplier for step in result.steps]))
            logs.append(result.impressions)
            key = {"day": _FIRST_DAY + timedelta(day), "campaign_id": campaign.campaign_id}
            budgets.append(key | {"budget": design.budget})
    settings = Settings(steps_per_day=design.steps_per_day, learn=design.learn)
    workspace = replace(Workspace.open(folder), settings=settings)
    tables = {"impressions": pa.concat_tables(logs), "campaigns": pa.Table.from_pylist(budgets)}
    for name, table in tables.items():
        ingest_rows(workspace, table, name, source="simulation", cursor=name)
    night = run_night(workspace)
    # The study compares two kinds of value, whether or not the policy would replace the pacer.
    return Registry(workspace).policy(night.champion or night.details["incumbent"]["policy_id"])


def _figures(day: MarketDay) -> list[float]:
    return [
        day.conversions,
        day.conversions - day.conversions_with_no_ads,
        sum(step.wins for step in day.steps),
        sum(step.spend for step in day.steps),
    ]


def _mean_with_interval(by_seed: Floats) -> dict[str, float]:
    mean, count = float(by_seed.mean()), len(by_seed)
    margin = float(student.ppf(0.975, count - 1) * by_seed.std(ddof=1)) / math.sqrt(count)
    return {"estimate": mean, "low": mean - margin, "high": mean + margin}
