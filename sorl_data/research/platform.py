"""A night's claim against the truth, on a platform where every campaign switches at once."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sorl_data.ingest import ingest
from sorl_data.market import DayResult, Market
from sorl_data.nightly import Night, run_night
from sorl_data.registry import Registry
from sorl_data.rollout.intervals import Estimate
from sorl_data.serving import Policy, StepStats
from sorl_data.simulation import Scenario
from sorl_data.storage.files import delete, temporary_folder
from sorl_data.support.arrays import TINY, Floats
from sorl_data.workspace import Workspace


class Change(NamedTuple):
    """From the even pacers' days to the same days with other bids, as shares."""

    gain: float
    """In money: each campaign's score at its usual multiplier."""
    worst_campaign: float
    revenue: float
    """The platform's, which is what the campaigns spend."""


class Claim(NamedTuple):
    policy_id: str
    claimed: Estimate
    truth: Change
    """On the night's test days, with the logged spend as the budget, and exploring."""


@dataclass(frozen=True)
class JudgedNight:
    """`served` and `calm` are the champion on the fresh days, with exploring and without."""

    night: Night
    claim: Claim | None
    """Only for a first night: later ones are no longer tested on the even pacers' logs."""
    served: Change
    calm: Change
    equilibrium: Change


def study_platform(scenario: Scenario, folder: Path, nights: int = 1) -> Iterator[JudgedNight]:
    """Runs nights in a row with default settings, each on a further day of its champion's logs.

    The even pacers' ingested days are kept in `folder` for later runs. A copy of them becomes the
    workspace, which stays there until the next run.
    """
    market, fresh = Market(scenario.market, scenario.seed), scenario.unlogged_days()
    workspace = _workspace(scenario, market, folder)
    paced = [play(market, day, None) for day in fresh]
    best = [market.equilibrium(day) for day in fresh]
    possible = _change(market, paced, [day.score for day in best], [day.spend for day in best])
    champion = None
    for number in range(nights):
        if number:
            day = scenario.logged_day(scenario.warm_days + number - 1)
            _deliver(workspace, [play(market, day, champion, explore=True, log=True)])
        night = run_night(workspace)
        champion = Registry(workspace).policy("champion") if night.champion else None
        served, calm = (
            change(market, paced, [play(market, day, champion, explore) for day in fresh])
            for explore in (True, False)
        )
        claim = None if number else _claim(workspace, market, night)
        yield JudgedNight(night, claim, served, calm, possible)


def play(
    market: Market,
    day: date,
    policy: Policy | None,
    explore: bool = False,
    log: bool = False,
    budgets: Mapping[str, float] | None = None,
) -> DayResult:
    """`Market.run_day` with one `decide_many` a step. Without a policy, the even pacers bid."""
    if policy is None:
        return market.run_day(day, market.even_pacer(), log=log, budgets=budgets)
    live, records = market.start_day(day, log=log, budgets=budgets), []
    histories = np.empty((len(live.budget), market.config.steps_per_day, len(StepStats._fields)))
    while not live.done:
        step = live.steps_done
        decisions = policy.decide_many(
            live.campaign_ids,
            day,
            live.budget,
            histories[:, :step],
            explore,
            np.nan_to_num(live.cpa_target),
            roas_target=np.nan_to_num(live.roas_target),
        )
        bidding = [decisions[row] for row in np.flatnonzero(live.can_bid).tolist()]
        if log:
            records += [decision.to_record() for decision in bidding]
        bids = {decision.campaign_id: partial(policy.bids, decision) for decision in bidding}
        seen = live.step(decisions.multiplier * live.can_bid, policy.policy_id, bids)
        histories[:, step] = np.array(seen, np.float64)
    return live.result(records)


def change(market: Market, before: Sequence[DayResult], after: Sequence[DayResult]) -> Change:
    return _change(market, before, [day.score for day in after], [day.spend for day in after])


def _change(
    market: Market, before: Sequence[DayResult], scores: Sequence[Floats], spends: Sequence[Floats]
) -> Change:
    worth = np.array(list(market.usual_multipliers.values()))
    old, new = np.sum([day.score for day in before], axis=0), np.sum(scores, axis=0)
    return Change(
        gain=float(new @ worth / (old @ worth) - 1),
        worst_campaign=float(((new + TINY) / (old + TINY)).min() - 1),
        revenue=float(np.sum(spends) / np.sum([day.spend for day in before]) - 1),
    )


def _claim(workspace: Workspace, market: Market, night: Night) -> Claim | None:
    found = night.details.get("incumbent")
    if not (found and found["gain"]):
        return None
    policy = Registry(workspace).policy(found["policy_id"])
    logged = [play(market, date.fromisoformat(day), None) for day in night.details["days"]["test"]]
    spent = [dict(zip(day.campaign_ids, day.spend.tolist(), strict=True)) for day in logged]
    switched = [
        play(market, day.day, policy, explore=True, budgets=budgets)
        for day, budgets in zip(logged, spent, strict=True)
    ]
    return Claim(policy.policy_id, Estimate(**found["gain"]), change(market, logged, switched))


def _workspace(scenario: Scenario, market: Market, folder: Path) -> Workspace:
    digest = hashlib.sha256(repr(scenario.market).encode()).hexdigest()[:8]
    home = folder / f"seed-{scenario.seed}-days-{scenario.warm_days}-{digest}"
    kept, own = home / "ingested", home / "workspace"
    delete(own)
    if not kept.exists():
        own.mkdir(parents=True)
        (own / "sorl.toml").write_text(f"steps_per_day = {scenario.market.steps_per_day}\n")
        days = map(scenario.logged_day, range(scenario.warm_days))
        _deliver(Workspace.open(own), (play(market, day, None, log=True) for day in days))
        own.rename(kept)
    return Workspace.open(shutil.copytree(kept, own))


def _deliver(workspace: Workspace, days: Iterable[DayResult]) -> None:
    with temporary_folder(workspace.scratch) as logs:
        written = [day.write(logs) for day in days]
        for table in written[0]:
            ingest(workspace, [paths[table] for paths in written], table)
