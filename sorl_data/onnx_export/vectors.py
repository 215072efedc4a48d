"""Inputs with the outputs that `sorl_data.serving` gives for them, to test a port against."""

import json
import math
from collections.abc import Iterator
from datetime import date
from typing import Any

import numpy as np

from sorl_data.core.exploration import campaign_seed, seeded_uniform
from sorl_data.onnx_export.graph import INTERFACE_VERSION
from sorl_data.serving import Policy, StepStats
from sorl_data.serving.requests import epoch_day
from sorl_data.serving.routing import canary_position

_DAY = date(2026, 3, 2)
_UNKNOWN_CAMPAIGN = "a campaign without logs, né ☃"
_ABSENT = -1.0
"""An unknown price or a default target, since JSON has no NaN."""


def vectors_of(policy: Policy) -> bytes:
    """A JSON document. Each case's `inputs` are one row of the ONNX file's."""
    campaigns = [*policy.model.campaigns[:2], _UNKNOWN_CAMPAIGN]
    document = {
        "format_version": INTERFACE_VERSION,
        "policy_id": policy.policy_id,
        "tolerance": {"relative": 1e-8, "absolute": 1e-9},
        "cases": [case for campaign in campaigns for case in _cases(policy, campaign)],
    }
    return json.dumps(document, allow_nan=False).encode() + b"\n"


def _cases(policy: Policy, campaign_id: str) -> Iterator[dict[str, Any]]:
    steps, seed = policy.steps_per_day, campaign_seed(policy.policy_id, campaign_id)
    usual = policy.model.profiles.single(policy.model.row_of(campaign_id))
    budget, reference = float(usual.usual_spend), math.exp(usual.log_reference)
    day = _made_up_day(budget, reference, steps, np.random.default_rng(seed))
    for step, explore, target, funds in (
        (0, True, None, budget),
        (1, False, None, budget),
        (steps // 2, True, 0.0, budget),
        (steps // 2, True, reference / 2, budget),
        (steps // 2, False, 0.0, budget / 10),
        (steps - 1, True, None, budget),
    ):
        decision = policy.decide(campaign_id, _DAY, funds, day[:step], explore, target)
        history = [[_ABSENT if cell is None else cell for cell in stats] for stats in day[:step]]
        yield {
            "day": _DAY.isoformat(),
            "campaign_seed": f"{seed:016x}",
            "canary_position": canary_position(campaign_id, policy.policy_id),
            "inputs": {
                "campaign_id": campaign_id,
                "step": step,
                "budget": funds,
                "cpa_target": _ABSENT if target is None else target,
                "history": history + [[0] * len(StepStats._fields)] * (steps - step),
                "explore": explore,
                "uniform": seeded_uniform(seed, epoch_day(_DAY), step),
            },
            "outputs": {
                "multiplier": decision.multiplier,
                "planned_multiplier": decision.planned_multiplier,
                "density": decision.density or 0.0,
                "money_left": decision.money_left,
                "state": decision.state,
                "valid": True,
            },
        }


def _made_up_day(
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
