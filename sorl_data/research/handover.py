"""What a first night's handover costs against a strong incumbent, on logs with no prices."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from sorl_data.errors import SorlError
from sorl_data.market import Bidder, Market
from sorl_data.nightly import Night, run_night
from sorl_data.nightly.gating import decide
from sorl_data.nightly.plan import PLAN
from sorl_data.registry import Registry
from sorl_data.research.lab import Lab
from sorl_data.research.peer_resolver import PeerResolver
from sorl_data.research.study import Finding, Study, run_study
from sorl_data.simulation import Scenario
from sorl_data.storage.files import delete
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_MAX_LOSS = 0.005
_CHANGE = "true change in value"


def study_handover(workspace: Workspace, scenario: Scenario, seeds: int = 5) -> Study:
    """Measures `seeds` first-price markets, from the scenario's seed on."""
    if not scenario.market.exchanges:
        raise SorlError(
            'This study needs an open exchange. Start the file with preset = "exchange".'
        )
    config = replace(scenario.market, first_price_share=1.0, reported_prices=0.0)
    unpriced = scenario.model_copy(update={"market": config})
    return run_study(handover, workspace, unpriced, seeds, nights=1, label="handover")


def handover(lab: Lab) -> list[Finding]:
    """Runs a first night on the incumbent's logs, and its gate once more without the tags."""
    workspace, market, incumbent = lab.workspace, lab.fresh.market, _incumbent(lab.scenario)
    for folder in (workspace.registry, workspace.nights):  # Left by a study that was cut short.
        delete(folder)
    for number in range(lab.scenario.warm_days):
        market.run_day(lab.scenario.logged_day(number), incumbent).write(workspace.inbox)

    def change_with(policy_id: str | None) -> float:
        return (
            _true_change(lab, Registry(workspace).policy(policy_id), incumbent)
            if policy_id
            else 0.0
        )

    def outcome(case: str, night: Night) -> list[Finding]:
        change = change_with(night.champion)
        return [
            Finding(_CHANGE, "", case, change),
            Finding("handovers", "", case, night.champion is not None, 1),
            Finding(f"losses over {_MAX_LOSS:.1%}", "", case, change < -_MAX_LOSS, 1),
        ]

    night = run_night(_with_tags(workspace, incumbent.policy_id))
    logger.info(f"  {night.verdict}: {night.reason}")
    offered = night.details["incumbent"]
    findings = outcome("with tags", night)
    findings.append(Finding(_CHANGE, "", "if always promoted", change_with(offered["policy_id"])))
    for bound, value in (offered["gain"] or {}).items():
        findings.append(Finding("the night's estimate of that", "", bound, value))
    delete(workspace.registry)
    (plan,) = workspace.nights.glob(f"*/{PLAN}")
    return findings + outcome("without tags", decide(_with_tags(workspace), plan.parent))


def _incumbent(scenario: Scenario) -> PeerResolver:
    """A re-solver that once saw every price of this market, which the night never does."""
    priced = Market(replace(scenario.market, reported_prices=1.0), scenario.seed)
    days = (scenario.logged_day(-1 - back) for back in range(scenario.warm_days))
    logs = pl.concat(priced.run_day(day, priced.even_pacer()).impressions for day in days)
    return PeerResolver(logs, scenario.market.steps_per_day)


def _with_tags(workspace: Workspace, *tags: str) -> Workspace:
    return workspace.with_settings(incumbent={"tags": tags}, ingest={"settle_seconds": 0})


def _true_change(lab: Lab, policy: Bidder, incumbent: Bidder) -> float:
    """On fresh days, by money, with the policy exploring as it does in service."""
    market, changes, budgets = lab.fresh.market, [], []
    for day in lab.scenario.unlogged_days():
        new, old = (market.run_day(day, each, True, log=False) for each in (policy, incumbent))
        changes.append(new.score / old.score - 1)
        budgets.append(old.budget)
    return float(np.average(changes, weights=budgets))
