"""The nightly loop on an open exchange, beside the logged pacer and a plain re-solver."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from sorl_data.errors import SorlError
from sorl_data.market import PRESETS, Bidder, Market
from sorl_data.registry import Registry
from sorl_data.research.lab import Lab
from sorl_data.research.peer_resolver import PeerResolver
from sorl_data.research.study import Finding, Study, stored_findings
from sorl_data.simulation import Scenario
from sorl_data.simulation.fresh_days import FreshDays
from sorl_data.simulation.isolation import simulated_logs
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


class Condition(NamedTuple):
    changes: Mapping[str, Any]
    """To the exchange's config."""
    nights: int = 1
    shading: bool = False


_FIRST_PRICE = {"first_price_share": 1.0}
# Real prices are taken as the least winning bids, with a budget of an eighth of their sum.
_REAL = _FIRST_PRICE | {"downstream_loss": 0.0, "budget_share": (0.125, 0.125)}
CONDITIONS = {
    "first-price": Condition(_FIRST_PRICE),
    "mixed": Condition({"log_auction_type": False}),
    "no-prices": Condition(_FIRST_PRICE | {"reported_prices": 0.0}, nights=5),
    "second-price": Condition({"first_price_share": 0.0, "reported_prices": 1.0}),
    "shading": Condition(_FIRST_PRICE, shading=True),
    "two-stage": Condition({}),
    "real-prices": Condition(_REAL, shading=True),
}


def study_exchange(
    workspace: Workspace,
    scenario: Scenario,
    conditions: Sequence[str] = (),
    seeds: int = 5,
    nights: int | None = None,
    price_files: Sequence[Path] = (),
) -> Study:
    """Measures each condition in `seeds` markets, from the scenario's seed on.

    By default it runs every condition that it can, each for its own number of nights. Finished
    nights and findings are stored and reused.
    """
    conditions = conditions or [name for name in CONDITIONS if price_files or name != "real-prices"]
    if unknown := set(conditions) - CONDITIONS.keys():
        raise SorlError(
            f"No condition is called {min(unknown)!r}. Choose: {', '.join(CONDITIONS)}."
        )
    if "real-prices" in conditions and not price_files:
        raise SorlError("The condition real-prices needs a file: give it with --prices.")
    if not scenario.market.exchanges:
        raise SorlError(
            'This study varies an open exchange. Start the file with preset = "exchange".'
        )
    if scenario.market.roas_campaigns or scenario.market.capped_campaigns:
        raise SorlError("The peer re-solver knows neither ROAS targets nor caps. Leave them out.")
    real = _read_prices(price_files)
    findings = []
    for name in dict.fromkeys(conditions):
        for seed in range(scenario.seed, scenario.seed + seeds):
            logger.info(f"{name}, seed {seed}")
            lab = _lab(workspace, scenario.model_copy(update={"seed": seed}), name, nights, real)
            found = stored_findings(real_prices if name == "real-prices" else exchange, lab)
            for finding in found:
                logger.info(f"  {finding.series} {finding.case}: {finding.value:.4f}")
                findings.append(finding._replace(measure=f"{name}: {finding.measure}"))
    return Study(findings)


def exchange(lab: Lab) -> list[Finding]:
    shares = {"pacer": lab.simulation.references["pacer"].share}
    shares |= {name: lab.fresh.serve(peer).share for name, peer in _peers(lab).items()}
    for number, night in enumerate(lab.nights, 1):
        shares[f"champion {number}"] = night.outcome.share
        if night.candidate_value is not None:
            shares[f"V-CQL {number}"] = night.candidate_value
    return _findings(shares, "", lab)


def real_prices(lab: Lab) -> list[Finding]:
    """As `exchange`, for each file's campaign alone."""
    registry, pacer = Registry(lab.workspace), lab.fresh.market.even_pacer()
    bidders: dict[str, Bidder] = {"pacer": pacer, **_peers(lab)}
    for number, night in enumerate(lab.nights, 1):
        kept = night.champion == pacer.policy_id
        bidders[f"champion {number}"] = pacer if kept else registry.policy(night.champion)
        if night.candidate:
            bidders[f"V-CQL {number}"] = registry.policy(night.candidate)
    shares = {name: lab.fresh.campaign_shares(bidder) for name, bidder in bidders.items()}
    return [
        finding
        for campaign in lab.fresh.market.campaign_ids
        for finding in _findings(
            {name: own[campaign] for name, own in shares.items()}, campaign, lab
        )
    ]


def _findings(shares: Mapping[str, float], series: str, lab: Lab) -> list[Finding]:
    champions = [shares[f"champion {number + 1}"] for number in range(len(lab.nights))]
    leads = {"worst champion less pacer": min(champions) - shares["pacer"]}
    peer = "re-solver, shading" if "re-solver, shading" in shares else "re-solver"
    if peer in shares:
        leads["champion less re-solver"] = champions[-1] - shares[peer]
        if (last := shares.get(f"V-CQL {len(lab.nights)}")) is not None:
            leads["V-CQL less re-solver"] = last - shares[peer]
    measures = {"share of the best single multiplier": shares, "differences": leads}
    return [
        Finding(measure, series, case, value)
        for measure, values in measures.items()
        for case, value in values.items()
    ]


def _peers(lab: Lab) -> dict[str, Bidder]:
    """Re-solvers that have seen the same logs as the last night. They need some prices."""
    config, last = lab.scenario.market, f"impressions-{lab.nights[-1].day}.parquet"
    if not config.reported_prices:
        return {}
    files = sorted(simulated_logs(lab.workspace).glob("impressions-*.parquet"))
    logs = pl.read_parquet([file for file in files if file.name <= last], glob=False)
    peers: dict[str, Bidder] = {"re-solver": PeerResolver(logs, config.steps_per_day)}
    if lab.workspace.settings.bidding.shading:
        peers["re-solver, shading"] = PeerResolver(logs, config.steps_per_day, shading=True)
    return peers


def _lab(
    parent: Workspace,
    scenario: Scenario,
    name: str,
    nights: int | None,
    real: Mapping[str, pl.DataFrame],
) -> Lab:
    condition, config = CONDITIONS[name], scenario.market
    nights = nights or condition.nights
    if name == "two-stage":
        config = replace(
            PRESETS["default"], campaigns=config.campaigns, steps_per_day=config.steps_per_day
        )
    scenario = scenario.model_copy(update={"market": replace(config, **condition.changes)})
    parent = parent.with_settings(bidding={"shading": condition.shading})
    if name != "real-prices":
        return Lab(parent, scenario, nights)

    logged = scenario.warm_days + nights - 1
    days = [scenario.logged_day(number) for number in range(logged + scenario.fresh_days)]
    auctions = {campaign: (rows["pctr"], rows["price"]) for campaign, rows in real.items()}
    market = Market.from_auctions(auctions, days[0], len(days), scenario.market, scenario.seed)
    content = "".join(campaign + rows.write_csv() for campaign, rows in real.items())
    label = f"{len(days)} days of {hashlib.sha256(content.encode()).hexdigest()}"
    return Lab(parent, scenario, nights, FreshDays(scenario, market, days[logged:]), label)


def _read_prices(files: Sequence[Path]) -> dict[str, pl.DataFrame]:
    """By campaign, which is the file's name less its endings."""
    frames = {}
    for file in files:
        if (campaign := file.name.split(".")[0]) in frames:
            raise SorlError(f"Two price files are called {campaign}. Rename one.")
        types = {"pctr": pl.Float64, "price": pl.Float64}
        try:
            frames[campaign] = pl.read_csv(
                file, columns=list(types), schema_overrides=types, glob=False
            )
        except (OSError, pl.exceptions.PolarsError) as error:
            problem = str(error).splitlines()[0]
            raise SorlError(f"{file} must be a CSV file with pctr and price: {problem}") from None
    return frames
