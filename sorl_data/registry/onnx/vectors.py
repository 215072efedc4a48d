"""Inputs with the outputs that `sorl_data.serving` gives for them, to test a port against."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from typing import Any

import numpy as np

from sorl_data.bidding.exploration import campaign_seed, seeded_uniform
from sorl_data.bidding.profiles import SATURDAY
from sorl_data.registry.onnx.files import INTERFACE_VERSION
from sorl_data.serving import Policy, StepStats
from sorl_data.serving.requests import epoch_day
from sorl_data.serving.routing import canary_position

_DAY = date(2026, 3, 2)  # A Monday, so that `day_of_week` may be left out.
_UNKNOWN_CAMPAIGN = "a campaign without logs, né ☃"
_ABSENT = -1.0
"""An unknown price or a default target, since JSON has no NaN."""
_AUCTION_KINDS = ((True, 0, 2), (True, 0.95, 2), (True, 1.5, 2), (True, 0, 0.1), (False, 0, 2))
"""Whether it is at first price, then its floor and its cap as shares of its worth."""


def vectors_of(policy: Policy) -> bytes:
    """A JSON document. Each case's `inputs` are one row of an ONNX file's.

    `cases` use only the required inputs of policy.onnx, `optional_cases` its others too, and
    `bid_cases` are for bids.onnx.
    """
    campaigns = [*policy.model.campaigns[:2], _UNKNOWN_CAMPAIGN]
    days = [_MadeUpDay(policy, campaign) for campaign in campaigns]
    document = {
        "format_version": INTERFACE_VERSION,
        "policy_id": policy.policy_id,
        "tolerance": {"relative": 1e-8, "absolute": 1e-9},
        "cases": [case for day in days for case in day.cases()],
        "optional_cases": [case for day in days for case in day.optional_cases()],
        "bid_cases": list(_bid_cases(policy)),
    }
    return json.dumps(document, allow_nan=False).encode() + b"\n"


class _MadeUpDay:
    """A campaign's day in its own units, and cases drawn from it."""

    def __init__(self, policy: Policy, campaign_id: str) -> None:
        self._policy, self._campaign_id = policy, campaign_id
        # A graph that is not given the day steers no flight, whichever day that is.
        plain = replace(policy.model, profiles=policy.model.profiles.unsteered())
        self._unsteered = Policy(plain, policy.manifest)
        self._steps, self._seed = policy.steps_per_day, campaign_seed(policy.policy_id, campaign_id)
        usual = policy.model.profiles.single(policy.model.row_of(campaign_id))
        self._budget, self._reference = float(usual.usual_spend), math.exp(usual.log_reference)
        self._steered_day = int(usual.steered_from) or epoch_day(_DAY)
        random = np.random.default_rng(self._seed)
        self._history = _made_up_steps(self._budget, self._reference, self._steps, random)

    def cases(self) -> list[dict[str, Any]]:
        noon = self._steps // 2
        return [
            self._case(0),
            self._case(1, explore=False),
            self._case(noon, cpa_target=0.0),
            self._case(noon, cpa_target=self._reference / 2),
            self._case(noon, explore=False, cpa_target=0.0, budget_share=0.1),
            self._case(self._steps - 1),
        ]

    def optional_cases(self) -> list[dict[str, Any]]:
        noon = self._steps // 2
        return [
            self._case(noon, max_bid=self._reference / 50, max_multiplier=self._reference),
            self._case(noon, max_change=0.05),
            self._case(noon, roas_target=2 / self._reference),
            self._case(noon, history_steps=0, spent=self._budget / 3),
            self._case(noon, report_lag=1),
            self._case(noon, day_of_week=SATURDAY),
            self._case(noon, days_since_1970=self._steered_day),
        ]

    def _case(
        self,
        step: int,
        explore: bool = True,
        cpa_target: float | None = None,
        budget_share: float = 1.0,
        **optional: Any,
    ) -> dict[str, Any]:
        budget, arguments = self._budget * budget_share, dict(optional)
        history = self._history[: arguments.pop("history_steps", step)]
        day = _DAY + timedelta(arguments.pop("day_of_week", 0))
        if "days_since_1970" in arguments:
            day += timedelta(arguments.pop("days_since_1970") - epoch_day(day))
            optional["day_of_week"] = day.weekday()
        policy = self._policy if "days_since_1970" in optional else self._unsteered
        decision = policy.decide(
            self._campaign_id, day, budget, history, explore, cpa_target, step=step, **arguments
        )
        rows = [[_ABSENT if cell is None else cell for cell in stats] for stats in history]
        return {
            "day": day.isoformat(),
            "campaign_seed": f"{self._seed:016x}",
            "canary_position": canary_position(self._campaign_id, self._policy.policy_id),
            "inputs": {
                "campaign_id": self._campaign_id,
                "step": step,
                "budget": budget,
                "cpa_target": _ABSENT if cpa_target is None else cpa_target,
                "history": rows + [[0] * len(StepStats._fields)] * (self._steps - len(rows)),
                "explore": explore,
                "uniform": seeded_uniform(self._seed, epoch_day(day), step),
                **optional,
            },
            "outputs": {
                "multiplier": decision.multiplier,
                "planned_multiplier": decision.planned_multiplier,
                "density": decision.density or 0.0,
                "money_left": decision.money_left,
                "state": decision.state,
                "valid": True,
                "max_spend": decision.max_spend,
                # JSON has no infinity.
                **({"bid_cap": decision.max_bid} if decision.max_bid < math.inf else {}),
            },
        }


def _bid_cases(policy: Policy) -> Iterator[dict[str, Any]]:
    """Auctions in every segment of two shaded campaigns, and of one that is not shaded."""
    if (shading := policy.model.shading) is None:
        return
    columns, random = shading.segments.columns, np.random.default_rng(0)
    levels = [*shading.segments.levels, ("any other",) * len(columns)]
    for campaign_id in (*shading.campaigns[:2], _UNKNOWN_CAMPAIGN):
        table, first = shading.table_of(campaign_id), policy.decide(campaign_id, _DAY, 1.0)
        typical = float(np.median(table.value_edges)) if table and len(table.value_edges) else 1.0
        multiplier = math.exp(policy.model.profiles.log_reference[policy.model.row_of(campaign_id)])
        for level, (first_price, floor, cap) in product(levels, _AUCTION_KINDS):
            value = typical * random.lognormal()
            worth, context = multiplier * value, dict(zip(columns, level, strict=True))
            decision = replace(first, multiplier=multiplier, max_bid=cap * worth)
            auction_type = "first_price" if first_price else "second_price"
            yield {
                "inputs": {
                    "campaign_id": campaign_id,
                    "multiplier": multiplier,
                    "bid_cap": decision.max_bid,
                    "value": value,
                    "floor": floor * worth,
                    "first_price": first_price,
                    **context,
                },
                "outputs": {
                    "bid": policy.bids(decision, value, auction_type, floor * worth, context),
                    "valid": True,
                },
            }


def _made_up_steps(
    budget: float, multiplier: float, steps: int, random: np.random.Generator
) -> list[StepStats]:
    day = []
    for step, (bid, pace, volume) in enumerate(random.lognormal(0, 0.2, (steps, 3)).tolist()):
        spend = 0.9 * pace * budget / steps
        value = 1.5 * spend / multiplier
        price = None if step % 4 == 3 else spend / 20
        auctions = round(300 * volume)
        day.append(StepStats(bid * multiplier, auctions, 7 * value, 30, value, spend, price))
    return day
