"""What a policy keeps on odd days, with late wins, under binding targets and in thin traffic."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import reduce
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.profiles import Profiles
from sorl_data.errors import SorlError
from sorl_data.market import PRESETS, Market
from sorl_data.market.bidders import MinPacer
from sorl_data.market.by_auction import play_by_auction
from sorl_data.market.by_step import play_by_step
from sorl_data.market.hard_day import THIN_EXCHANGE, HardDay, Outcome, Trouble, budgets_of
from sorl_data.market.lateness import Lateness, write_streams
from sorl_data.nightly import run_night
from sorl_data.registry import Registry
from sorl_data.research.hard_day_rows import EXTRA_ROWS, ROWS, Row
from sorl_data.research.lab import Lab
from sorl_data.research.study import TRUE_SHARE, Finding, Study
from sorl_data.serving import Bidder, Policy
from sorl_data.serving.clock import Clock
from sorl_data.simulation import Scenario, choose_scenario
from sorl_data.simulation.isolation import sealed
from sorl_data.storage.files import write_atomically
from sorl_data.support.arrays import TINY, Floats
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

MARKETS = {
    "second-price": replace(PRESETS["exchange"], first_price_share=0.0, reported_prices=1.0),
    "first-price": replace(PRESETS["exchange"], first_price_share=1.0),
    "exchange": PRESETS["exchange"],
    "two-stage": PRESETS["default"],
    "thin": THIN_EXCHANGE,
}
# Without a choice of markets or rows, these two get every row, and the next two the odd days.
_IN_FULL, _ODD_DAYS_ONLY = ("second-price", "first-price"), ("exchange", "two-stage")
_BRIEF_ROWS = [row for row in ROWS if row.group == "odd days" and not row.replicas]
_MISS = 1.05
# Nothing that such a night trains is played, so it trains as little as it can.
_PLANNER_ALONE = {
    "algorithm": "resolver",
    "rounds": 1,
    "updates_per_round": 1,
    "replayed_days": 12,
    "max_episodes": 12,
}


class Design(NamedTuple):
    warm_days: int = 14
    fresh_days: int = 7
    late_days: int = 2
    """The first fresh days, on which the late rows and those of `Bidder` are played."""
    trains: bool = False
    """Otherwise the planner bids alone, with the night's profiles."""
    logged_delay: float = 0.0
    """In minutes. Above 0, the night learns from event streams whose wins are so late."""


def study_hard_days(
    workspace: Workspace,
    markets: Sequence[str],
    rows: Sequence[str],
    seeds: Iterable[int],
    design: Design,
) -> Study:
    """Each market's night is run once and kept. The rows are played anew each time."""
    chosen, findings = choose_rows(rows), []
    scenarios = {
        name: choose_scenario(workspace, MARKETS.get(name, name), 0, *design[:2])
        for name in markets or (*_IN_FULL, *_ODD_DAYS_ONLY)
    }
    for seed in seeds:
        for name, base in scenarios.items():
            is_brief = not (markets or rows) and name in _ODD_DAYS_ONLY
            logger.info(f"{name}, seed {seed}")
            scenario = base.model_copy(update={"seed": seed})
            policy, market = _policy(workspace, scenario, design), Market(scenario.market, seed)
            bench = Bench(policy, market, scenario.unlogged_days(), design.late_days)
            for row in _BRIEF_ROWS if is_brief else chosen:
                for found in bench.findings(row):
                    logger.info(f"  {found.measure}: {row.name}: {found.value:.4g}")
                    findings.append(found._replace(measure=f"{name}: {found.measure}"))
    return Study(findings)


def choose_rows(texts: Sequence[str]) -> list[Row]:
    labels = {f"{row.group}: {row.name}": row for row in (*ROWS, *EXTRA_ROWS)}
    if unknown := [text for text in texts if not any(text in label for label in labels)]:
        raise SorlError(f"No row has {unknown[0]!r} in it. They are:\n" + "\n".join(labels))
    return [row for label, row in labels.items() if any(text in label for text in texts)] or ROWS


class Bench:
    """Plays rows with one policy in one market, and remembers what several of them share."""

    def __init__(self, policy: Policy, market: Market, days: list[date], late_days: int) -> None:
        self._policy, self._days, self._late_days = policy, days, late_days
        self._base, self._markets = market, {market.config: market}
        self._outcomes: dict[Row, Outcome] = {}

    def findings(self, row: Row) -> list[Finding]:
        outcome, group = self.outcome(row), row.group

        def finding(measure: str, value: float, out_of: int | None = None) -> Finding:
            return Finding(f"{group}: {measure}", "", row.name, float(value), out_of)

        found = [finding(TRUE_SHARE.lower(), self.shares(row).mean())]
        if row.is_late:
            lost = 1 - self.shares(row).mean() / self.shares(row.on_time).mean()
            found.append(finding("score lost, against notices on time", lost))
        if row.has_targets:
            missed = outcome.spend > _MISS * outcome.max_cpa * outcome.value
            found.append(finding("campaign-days over 5% above target", missed.sum(), len(missed)))
        if row.replicas:
            worst = (outcome.overspend / outcome.budget).max()
            found.append(finding("worst overspend, were there no stop but the bidder's", worst))
        return found

    def shares(self, row: Row) -> Floats:
        """Each campaign-day's score over the best single multiplier's."""
        market, trouble = self._market(row), _trouble(row)
        best = [
            market.best_single_multiplier(day, budgets_of(market, day, trouble)).score
            for day in self._days_of(row)
        ]
        return np.asarray((self.outcome(row).score + TINY) / (np.concatenate(best) + TINY))

    def outcome(self, row: Row) -> Outcome:
        if row not in self._outcomes:
            market, policy = self._market(row), self._policy
            days = [HardDay(market, day, _trouble(row)) for day in self._days_of(row)]
            if row.policy == "min-pacer":
                policy = MinPacer(policy.model, policy.manifest)
            elif row.policy == "true rates":
                policy = _trusting_predictions(policy)
            elif row.policy == "new campaigns":
                policy = _knowing_only_the_others(policy)
            bidders = [Bidder(policy, replicas=row.replicas) for _ in range(row.replicas)]
            self._outcomes[row] = (
                play_by_auction(bidders, days, Clock.of(policy).zone)
                if bidders
                else play_by_step(policy, days, row.habits)
            )
        return self._outcomes[row]

    def _days_of(self, row: Row) -> list[date]:
        return self._days[: self._late_days] if row.is_late or row.replicas else self._days

    def _market(self, row: Row) -> Market:
        """Giving it targets changes nothing else about a market."""
        config = self._base.config
        config = replace(
            config,
            impressions_per_step=max(config.impressions_per_step * row.traffic, 1),
            cpa_campaigns=1.0 if row.has_targets else config.cpa_campaigns,
        )
        if config not in self._markets:
            self._markets[config] = Market(config, self._base.seed)
        return self._markets[config]


def _trouble(row: Row) -> Trouble:
    """A market with fewer auctions has dearer ones, which a smaller unit of money undoes."""
    return replace(row.trouble, price_scale=row.trouble.price_scale * row.traffic)


def _trusting_predictions(policy: Policy) -> Policy:
    """As the min-pacer does. A night's estimate from two weeks of conversions is some way off."""
    usual = policy.model.profiles
    profiles = usual._replace(conversion_ratio=np.ones_like(usual.conversion_ratio))
    return Policy(replace(policy.model, profiles=profiles), policy.manifest)


def _knowing_only_the_others(policy: Policy) -> Policy:
    """Each campaign gets the cold start that the other campaigns' profiles give."""
    model, known = policy.model, np.arange(len(policy.model.campaigns))
    cold = (model.profiles.take(known[known != row]).with_cold_start() for row in (*known, -1))
    profiles = reduce(Profiles.join, (one.take(slice(-1, None)) for one in cold))
    return Policy(replace(model, profiles=profiles, shading=None), policy.manifest)


def _policy(parent: Workspace, scenario: Scenario, design: Design) -> Policy:
    """The candidate of a first night on the even pacer's logs."""
    if not design.trains:
        parent = parent.with_settings(learn=_PLANNER_ALONE, exploration={"max_loss": 0.0})
    logged = scenario.model_copy(update={"fresh_days": 1})
    lab = Lab(parent, logged, 1, label=f"hard days, wins {design.logged_delay:g} minutes late")
    chosen, market = lab.workspace.reports / "policy.txt", lab.fresh.market
    if chosen.exists():
        logger.info(f"  Reusing its night. To run that again, delete {lab.workspace.root}.")
    else:
        with sealed(lab.workspace) as workspace:
            for day in map(scenario.logged_day, range(scenario.warm_days)):
                result = market.run_day(day, market.even_pacer())
                if design.logged_delay:
                    write_streams(result, workspace.inbox, Lateness(design.logged_delay))
                else:
                    result.write(workspace.inbox)
            night = run_night(workspace, day)
        if not (policy_id := night.candidate or night.champion):
            raise SorlError(f"The night of {day} ended without a policy: {night.reason}.")
        write_atomically(chosen, policy_id)
    return Registry(lab.workspace).policy(chosen.read_text())
