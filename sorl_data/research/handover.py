"""What a first night's handover costs against a strong incumbent, on logs with no prices."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from sorl_data.errors import SorlError
from sorl_data.market import Bidder, Market
from sorl_data.nightly import run_night
from sorl_data.registry import Registry
from sorl_data.research.lab import Lab
from sorl_data.research.peer_resolver import PeerResolver
from sorl_data.research.study import Finding, Study, run_study
from sorl_data.simulation import Scenario
from sorl_data.storage.files import delete
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_MAX_LOSS = 0.001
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
    """Runs a first night on the incumbent's logs, with no settings."""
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

    night = run_night(workspace.with_settings(ingest={"settle_seconds": 0}))
    logger.info(f"  {night.verdict}: {night.reason}")
    offered, change = night.details["incumbent"], change_with(night.champion)
    bounds = (offered["gain"] or {}).items()
    return [
        Finding(_CHANGE, "", "as the night decided", change),
        Finding(_CHANGE, "", "if always promoted", change_with(offered["policy_id"])),
        *(Finding("the night's estimate of that", "", *bound) for bound in bounds),
        Finding("outcomes", "", "handovers", night.champion is not None, 1),
        Finding("outcomes", "", "canaries", night.verdict == "canary", 1),
        Finding("outcomes", "", f"losses over {_MAX_LOSS:.1%}", change < -_MAX_LOSS, 1),
    ]


def _incumbent(scenario: Scenario) -> PeerResolver:
    """A re-solver that once saw every price of this market, which the night never does."""
    priced = Market(replace(scenario.market, reported_prices=1.0), scenario.seed)
    days = (scenario.logged_day(-1 - back) for back in range(scenario.warm_days))
    logs = pl.concat(priced.run_day(day, priced.even_pacer()).impressions for day in days)
    return PeerResolver(logs, scenario.market.steps_per_day)


def _true_change(lab: Lab, policy: Bidder, incumbent: Bidder) -> float:
    """On fresh days, by money, with the policy exploring as it does in service."""
    market, changes, budgets = lab.fresh.market, [], []
    for day in lab.scenario.unlogged_days():
        new, old = (market.run_day(day, each, True, log=False) for each in (policy, incumbent))
        changes.append(new.score / old.score - 1)
        budgets.append(old.budget)
    return float(np.average(changes, weights=budgets))
