"""Inputs with the outputs that `sorl_data.serving` gives for them, to test a port against."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from itertools import product
from typing import Any

import numpy as np

from sorl_data.bidding.exploration import campaign_seed, seeded_uniform
from sorl_data.bidding.history import MEAN_PRICE
from sorl_data.bidding.hours import open_by_weekday
from sorl_data.bidding.profiles import SATURDAY
from sorl_data.registry.onnx.files import INTERFACE_VERSION
from sorl_data.registry.onnx.graph import ABSENT, blank_row
from sorl_data.serving import Decision, Flight, Policy, StepStats
from sorl_data.serving.flight import remaining
from sorl_data.serving.requests import epoch_day
from sorl_data.serving.routing import canary_position
from sorl_data.serving.tokens import read_token
from sorl_data.support.arrays import Floats

_DAY = date(2026, 3, 2)  # A Monday.
_UNKNOWN_CAMPAIGN = "a campaign without logs, né ☃"
_HOURS = "Mon-Fri 00:00-09:00,11:40-19:00; Sat 10:00-14:00"
_STEPS_IN_TURN = 4
_AUCTION_KINDS = ((True, 0, 2), (True, 0.95, 2), (True, 1.5, 2), (True, 0, 0.1), (False, 0, 2))
"""Whether it is at first price, then its floor and its cap as shares of its worth."""


def vectors_of(policy: Policy) -> bytes:
    """A JSON document. Each case's `inputs` are one row of an ONNX file's.

    `cases` are for policy.onnx, `day` is one campaign's first steps in turn, and `bid_cases` are
    for bids.onnx.
    """
    campaigns = [*policy.model.campaigns[:2], _UNKNOWN_CAMPAIGN]
    days = [_MadeUpDay(policy, campaign) for campaign in campaigns]
    cases = [case for day in days for case in day.plain_cases()]
    document = {
        "format_version": INTERFACE_VERSION,
        "policy_id": policy.policy_id,
        "tolerance": {"relative": 1e-8, "absolute": 1e-9},
        "cases": cases + days[0].cases_with_terms(),
        "day": list(days[0].in_turn()),
        "bid_cases": list(_bid_cases(policy)),
    }
    return json.dumps(document, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def inputs_of(
    policy: Policy,
    campaign_id: str,
    day: date,
    budget: float | Flight,
    history: Sequence[StepStats] = (),
    **more: Any,
) -> dict[str, Any]:
    """The row of policy.onnx that stands for these arguments of `Policy.decide`."""
    row, seed = blank_row(policy.steps_per_day), campaign_seed(policy.policy_id, campaign_id)
    more = {"step": len(history)} | {name: each for name, each in more.items() if each is not None}
    steps = dict(enumerate(history))
    if (last_step := more.pop("last_step", None)) and more["step"] > more.get("report_lag", 0):
        steps[more["step"] - more.get("report_lag", 0) - 1] = last_step
    for step, stats in (steps | more.pop("corrections", {})).items():
        row["history"][step] = [ABSENT if cell is None else cell for cell in stats]
    if "token" in more:
        more["token"] = _token(more["token"], campaign_id, day, policy.steps_per_day)
    if "hours" in more:
        more["hours"] = open_by_weekday(more["hours"], policy.steps_per_day)
    if isinstance(flight := budget, Flight):
        start, end, *_ = remaining(flight, campaign_id, policy.timezone(campaign_id))
        cap, budget = ABSENT if flight.daily_cap is None else flight.daily_cap, flight.budget
        more |= {"flight_start": start, "flight_end": end, "daily_cap": cap}
        more["spent_before_today"] = flight.spent_before_today
    more |= {"campaign_id": campaign_id, "days_since_1970": epoch_day(day), "budget": budget}
    more["uniform"] = seeded_uniform(seed, epoch_day(day), more["step"])
    return {name: np.asarray(each, row[name].dtype).tolist() for name, each in (row | more).items()}


def outputs_of(policy: Policy, decision: Decision) -> dict[str, Any]:
    token = _token(decision.token or "", decision.campaign_id, decision.day, policy.steps_per_day)
    return {
        "multiplier": decision.multiplier,
        "planned_multiplier": decision.planned_multiplier,
        "density": decision.density or 0.0,
        "money_left": decision.money_left,
        "state": decision.state,
        "valid": True,
        "max_spend": decision.max_spend,
        # JSON has no infinity.
        **({"bid_cap": decision.max_bid} if decision.max_bid < math.inf else {}),
        "day_budget": decision.budget,
        "next_token": token.tolist(),
    }


def _token(token: str, campaign_id: str, day: date, steps: int) -> Floats:
    numbers = blank_row(steps)["token"]
    if carried := read_token(token, campaign_id, day):
        *head, reports = carried
        numbers[0, :5] = epoch_day(day), *head, len(reports)
        numbers[1 : len(reports) + 1] = reports
        numbers[:, MEAN_PRICE] = np.nan_to_num(numbers[:, MEAN_PRICE])
    return numbers


class _MadeUpDay:
    """A campaign's day in its own units, and cases drawn from it."""

    def __init__(self, policy: Policy, campaign_id: str) -> None:
        self._policy, self._campaign_id = policy, campaign_id
        self._steps, self._seed = policy.steps_per_day, campaign_seed(policy.policy_id, campaign_id)
        usual = policy.model.profiles.single(policy.model.row_of(campaign_id))
        self._budget, self._reference = float(usual.usual_spend), math.exp(usual.log_reference)
        self._steered_day = _DAY + timedelta(
            (int(usual.steered_from) or epoch_day(_DAY)) - epoch_day(_DAY)
        )
        random = np.random.default_rng(self._seed)
        self._history = _made_up_steps(self._budget, self._reference, self._steps, random)
        afternoon = datetime.combine(_DAY + timedelta(9), time(15))
        self._flight = Flight(_DAY - timedelta(4), afternoon, 14 * self._budget, 3 * self._budget)

    def plain_cases(self) -> list[dict[str, Any]]:
        noon = self._steps // 2
        return [
            self._case(0),
            self._case(1, explore=False),
            self._case(noon, cpa_target=0.0),
            self._case(noon, cpa_target=self._reference / 2),
            self._case(noon, explore=False, cpa_target=0.0, budget=self._budget / 10),
            self._case(self._steps - 1),
        ]

    def cases_with_terms(self) -> list[dict[str, Any]]:
        noon, flight, reference = self._steps // 2, self._flight, self._reference
        from_dawn = replace(flight, start_day=datetime.combine(_DAY, time(5)))
        return [
            self._case(noon, max_bid=reference / 50, max_multiplier=reference),
            self._case(noon, max_change=0.05),
            self._case(noon, roas_target=2 / reference),
            self._case(noon, roas_target=4.0, conversion_value=reference),
            self._case(noon, history=(), spent=self._budget / 3),
            self._case(noon, report_lag=1),
            self._case(noon, day=_DAY + timedelta(SATURDAY)),
            self._case(noon, day=self._steered_day),
            self._case(noon, hours=_HOURS),
            self._case(self._steps - 1, hours=_HOURS),
            self._case(noon, budget=flight),
            self._case(noon, budget=replace(from_dawn, daily_cap=1.3 * self._budget), hours=_HOURS),
        ]

    def in_turn(self) -> Iterator[dict[str, Any]]:
        """A flight's first steps, by token, with a tenth of each step's spend heard of late."""
        token, last_step, spent = None, None, 0.0
        for step, stats in enumerate(self._history[:_STEPS_IN_TURN]):
            told = {"budget": self._flight, "spent": spent, "last_step": last_step, "token": token}
            arguments = self._arguments(step, history=(), **told)
            decision = self._policy.decide(**arguments)
            yield self._described(arguments, decision)
            token, last_step, spent = decision.token, stats, spent + 1.1 * stats.spend

    def _arguments(self, step: int, **changes: Any) -> dict[str, Any]:
        usual = {"campaign_id": self._campaign_id, "day": _DAY, "budget": self._budget}
        return usual | {"history": self._history[:step], "step": step} | changes

    def _case(self, step: int, **changes: Any) -> dict[str, Any]:
        arguments = self._arguments(step, **changes)
        return self._described(arguments, self._policy.decide(**arguments))

    def _described(self, arguments: dict[str, Any], decision: Decision) -> dict[str, Any]:
        return {
            "day": decision.day.isoformat(),
            "campaign_seed": f"{self._seed:016x}",
            "canary_position": canary_position(self._campaign_id, self._policy.policy_id),
            "inputs": inputs_of(self._policy, **arguments),
            "outputs": outputs_of(self._policy, decision),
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
