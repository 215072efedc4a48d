"""What a bidder's ordinary troubles cost: a restart, late spend, a raised budget and a pause."""

from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np

from sorl_data.errors import SorlError
from sorl_data.market import DayResult, Market
from sorl_data.registry import Registry
from sorl_data.research.lab import Lab
from sorl_data.research.study import Finding
from sorl_data.serving import Policy, StepStats
from sorl_data.support.arrays import Floats

_NOON = 12


class Trouble(NamedTuple):
    """What goes wrong in a day. Times are hours since midnight."""

    restart_at: float | None = None
    sends_tokens: bool = True
    hours_late: float = 0
    declares_lag: bool = True
    raise_at_noon: float = 0
    pause: tuple[float, float] = (0, 0)


_COSTS = {
    "restart at noon": Trouble(restart_at=_NOON),
    "step and spend alone, all day": Trouble(sends_tokens=False),
    "an hour late, with report_lag": Trouble(hours_late=1),
    "an hour late, without report_lag": Trouble(hours_late=1, declares_lag=False),
}
_SPENDS = {
    "budget raised by half at noon": Trouble(raise_at_noon=0.5),
    "paused from 10:00 to 13:00": Trouble(pause=(10, 13)),
}


def reporting(lab: Lab) -> list[Finding]:
    """Plays the last night's policy on the fresh days, undisturbed and with each trouble."""
    registry, night = Registry(lab.workspace), lab.nights[-1]
    policy_id = night.champion if night.champion in registry.statuses() else night.candidate
    if policy_id is None:
        raise SorlError("The simulated nights trained no policy. Give them more --warm-days.")
    return findings_of(registry.policy(policy_id), lab.fresh.market, lab.scenario.unlogged_days())


def findings_of(policy: Policy, market: Market, days: list[date]) -> list[Finding]:
    def play(trouble: Trouble) -> tuple[Floats, Floats]:
        """Each campaign-day's score, and the share of its budget that it spent."""
        results = [play_day(policy, market, day, trouble) for day in days]
        spent = [one.spend / (one.budget * (1 + trouble.raise_at_noon)) for one in results]
        return np.concatenate([one.score for one in results]), np.concatenate(spent)

    score, spent = play(Trouble())
    lost = {
        case: 1 - play(trouble)[0][score > 0] / score[score > 0] for case, trouble in _COSTS.items()
    }
    shares = {"undisturbed": spent} | {case: play(trouble)[1] for case, trouble in _SPENDS.items()}
    return [
        Finding(measure, "", case, float(values.mean()))
        for measure, cases in (("Value lost", lost), ("Share of the budget spent", shares))
        for case, values in cases.items()
    ]


def play_day(policy: Policy, market: Market, day: date, trouble: Trouble) -> DayResult:
    """A day of a bidder that sends the step, the spend so far, the last step and a token."""
    live, steps = market.start_day(day), policy.steps_per_day
    ids, terms = live.campaign_ids, [live.terms(row) for row in range(len(live.campaign_ids))]

    def step_at(hour: float) -> int:
        return round(hour * steps / 24)

    lag, budgets, tokens = step_at(trouble.hours_late), live.budget, None
    for step in range(steps):
        if step == step_at(_NOON):
            budgets = live.budget * (1 + trouble.raise_at_noon)
            live.money_left += budgets - live.budget
        if step_at(trouble.pause[0]) <= step < step_at(trouble.pause[1]):
            live.step(np.zeros(len(ids)))
            continue
        reports = [_reported(history, lag, trouble.declares_lag) for history in live.histories]
        restarts = trouble.restart_at is not None and step == step_at(trouble.restart_at)
        resumes = step == step_at(trouble.pause[1])
        remembers = trouble.sends_tokens and not restarts
        decisions = policy.decide_many(
            ids,
            day,
            budgets,
            explore=False,
            cpa_targets=[own["cpa_target"] for own in terms],
            roas_target=[own.get("roas_target") for own in terms],
            max_bid=[own.get("max_bid") for own in terms],
            step=step,
            spent=[sum(stats.spend for stats in report) for report in reports],
            last_step=[r[-1] if r and remembers and not resumes else None for r in reports],
            token=tokens if remembers else None,
            report_lag=lag if trouble.declares_lag else 0,
        )
        tokens = decisions.token
        bids = {decision.campaign_id: partial(policy.bids, decision) for decision in decisions}
        live.step(decisions.multiplier, bids=None if market.config.two_stage else bids)
    return live.result()


def _reported(history: list[StepStats], lag: int, declared: bool) -> list[StepStats]:
    """The steps as a bidder knows them, when it hears of each win `lag` steps late."""
    if declared or not lag:
        return history[: max(len(history) - lag, 0)]
    heard = [StepStats(0, 0, 0, 0, 0, 0)] * lag + history
    return [
        own._replace(wins=late.wins, value_won=late.value_won, spend=late.spend)
        for own, late in zip(history, heard, strict=False)
    ]
