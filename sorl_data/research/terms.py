"""Flights, targets on real conversions and the forecast, live in the simulated exchange."""

from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.actor import Planner
from sorl_data.errors import SorlError
from sorl_data.forecast.scenarios import forecast_in
from sorl_data.ingest import ingest_inbox
from sorl_data.learn.exploration import no_exploration
from sorl_data.market import DayResult, Market
from sorl_data.nightly import run_night
from sorl_data.nightly.day_selection import healthy_catalog
from sorl_data.nightly.servable import with_statistics
from sorl_data.registry import Registry
from sorl_data.replay.window import Window
from sorl_data.research.lab import Lab
from sorl_data.research.study import Finding, Study, stored_findings
from sorl_data.serving import Decision, Flight, Policy
from sorl_data.serving.model import Model
from sorl_data.simulation import Scenario
from sorl_data.simulation.delivery import deliver
from sorl_data.simulation.isolation import simulated_logs, throwaway
from sorl_data.storage.frames import write_frame
from sorl_data.support.arrays import TINY, Floats
from sorl_data.workspace import Workspace

_BIASES = (0.7, 1.3)
_CHANGES: dict[str, Any] = {"conversion_delay": 2.0, "cpa_campaigns": 0.34, "roas_campaigns": 0.34}
_MIN_CONVERSIONS = (100, 400)
_TOLERANCE = 0.1
_BUDGET_FACTORS = (0.8, 1.2)
_FORECAST_TOLERANCE = 0.02
# In logs from a campaign's usual multiplier. Between these, outcomes are interpolated.
_GRID = np.linspace(-1.5, 1.5, 61)
# No multiplier of the grid spends this many usual budgets in a day.
_ENDLESS = 1e4


class Held(NamedTuple):
    """What each multiplier of the grid spends and wins, as (campaigns, days, multipliers)."""

    spend: Floats
    value: Floats


def study_terms(workspace: Workspace, scenario: Scenario, seeds: int, train: bool) -> Study:
    """Measures `seeds` markets, from the scenario's seed on. pCVR is too low and too high in turn.

    With `train`, the policy is a night's, and without it the re-solver. Each night of the flight
    refreshes its statistics.
    """
    if not scenario.market.exchanges:
        raise SorlError('This study needs an open exchange: preset = "exchange".')
    findings = []
    for seed in range(scenario.seed, scenario.seed + seeds):
        bias = _BIASES[seed % 2]
        config = replace(scenario.market, value_bias=(bias, bias), **_CHANGES)
        own = scenario.model_copy(update={"seed": seed, "market": config})
        findings += stored_findings(terms, Lab(workspace, own, int(train), label="terms"))
    return Study(findings)


def terms(lab: Lab) -> list[Finding]:
    """Logs a pacer's days, and then puts every campaign in a flight over the days that follow."""
    with throwaway(lab.workspace) as empty:
        return _measure(empty, lab.scenario, train=lab.night_count > 0)


def _measure(workspace: Workspace, scenario: Scenario, train: bool) -> list[Finding]:
    market = Market(scenario.market, scenario.seed)
    days = [scenario.logged_day(n) for n in range(scenario.warm_days + scenario.fresh_days)]
    logged, flown = days[: scenario.warm_days], days[scenario.warm_days :]
    for day in logged:
        last = market.run_day(day, market.even_pacer())
        deliver(workspace, last, market.config)
    budgets = np.array(list(market.usual_budgets.values())) * len(flown)
    sold = last.campaigns.drop("day").with_columns(
        start_day=flown[0], end_day=flown[-1], budget=budgets
    )
    write_frame(workspace.inbox / "flights.parquet", sold)
    window, held = tonight(workspace), _hold(market, flown)
    has_target = sold.select("cpa_target", "roas_target").fill_null(0).sum_horizontal() > 0
    free = np.flatnonzero(~has_target.to_numpy())
    forecasts = _forecast_findings(workspace, window, market, held, free)

    model = first_model(workspace, window, train)
    results, unsteered = _fly(workspace, market, model, window, flown, budgets)
    case = f"pCVR ×{scenario.market.value_bias[0]:g}"
    return [
        *_flight_findings(results, held, budgets, free),
        *_target_findings(results, budgets, "steered", case),
        *_target_findings(unsteered, budgets, "not steered", case),
        *_steering_findings(results, unsteered, held, np.flatnonzero(has_target.to_numpy())),
        *forecasts,
    ]


def tonight(workspace: Workspace) -> Window:
    """What a night would now learn from."""
    ingest_inbox(workspace)
    return Window.of(healthy_catalog(workspace), workspace.settings.steps_per_day)


def first_model(workspace: Workspace, window: Window, train: bool) -> Model:
    """A night's candidate, or else the re-solver."""
    if train:
        return Registry(workspace).policy(run_night(workspace).candidate or "latest").model
    actor, exploration = Planner(), no_exploration(workspace.settings.exploration)
    return Model(actor, actor.as_network(), actor, exploration, *window.latest_profiles())


class _InFlights:
    """Gives a policy each campaign's flight in place of the market's daily budget."""

    def __init__(self, policy: Policy, flights: dict[str, Flight]) -> None:
        self._policy, self._flights, self.bids = policy, flights, policy.bids

    def decide(self, campaign_id: str, day: date, budget: float, **more: Any) -> Decision:
        return self._policy.decide(campaign_id, day, self._flights[campaign_id], **more)


def _fly(
    workspace: Workspace,
    market: Market,
    model: Model,
    window: Window,
    days: list[date],
    budgets: Floats,
) -> tuple[list[DayResult], list[DayResult]]:
    """The flights with a refresh each night, and again with the same profiles but no steering."""
    steered: list[DayResult] = []
    unsteered: list[DayResult] = []
    for day in days:
        model = with_statistics(model, workspace, window, window.response)
        plain = replace(model, profiles=model.profiles.unsteered())
        steered.append(_next_day(market, model, days, budgets, steered, log=True))
        unsteered.append(_next_day(market, plain, days, budgets, unsteered, log=False))
        if day != days[-1]:
            deliver(workspace, steered[-1], market.config)
            # A `campaigns` row would override the flight.
            (simulated_logs(workspace) / f"campaigns-{day}.parquet").unlink()
            window = tonight(workspace)
    return steered, unsteered


def _next_day(
    market: Market,
    model: Model,
    days: list[date],
    budgets: Floats,
    earlier: list[DayResult],
    log: bool,
) -> DayResult:
    spent = _total(earlier, "spend") + np.zeros(len(budgets))
    so_far = list(zip(market.campaign_ids, budgets.tolist(), spent.tolist(), strict=True))
    flights = {name: Flight(days[0], days[-1], total, gone) for name, total, gone in so_far}
    left = {name: max(total - gone, 0.0) for name, total, gone in so_far}
    # This policy is not in the registry, so the health checks would refuse a tag of its own.
    bidder: Any = _InFlights(Policy(model, {"policy_id": "untagged"}), flights)
    return market.run_day(days[len(earlier)], bidder, log=log, budgets=left)


def _hold(market: Market, days: list[date]) -> Held:
    multipliers = np.outer(list(market.usual_multipliers.values()), np.exp(_GRID))
    budgets = {name: _ENDLESS * usual for name, usual in market.usual_budgets.items()}
    each_day = [market.hold(day, multipliers, budgets) for day in days]
    return Held(*np.stack(each_day, axis=2))


def value_at(budget: float, spend: Floats, value: Floats) -> float:
    return float(np.exp(np.interp(np.log(budget), np.log(spend + TINY), np.log(value + TINY))))


def _total(results: list[DayResult], name: str) -> Floats:
    return np.asarray(np.sum([getattr(result, name) for result in results], axis=0))


def _flight_findings(
    results: list[DayResult], held: Held, budgets: Floats, free: Any
) -> list[Finding]:
    """Of the campaigns without a target."""
    best = [value_at(budgets[row], *(table[row].sum(axis=0) for table in held)) for row in free]
    share, spent = _total(results, "value")[free] / best, (_total(results, "spend") / budgets)[free]
    on_budget = int(((spent >= 0.995) & (spent <= 1 + 1e-12)).sum())
    return [
        Finding("Flights", "", "value over one multiplier's in hindsight", float(share.mean())),
        Finding("Flights", "", "share of the budget spent, lowest", float(spent.min())),
        Finding("Flights that end on budget", "", "99.5% to 100% spent", on_budget, len(free)),
    ]


def _steering_findings(
    steered: list[DayResult], unsteered: list[DayResult], held: Held, rows: Any
) -> list[Finding]:
    """Of the campaigns with a target. Steering changes the spend, so value is also put to that."""

    def at_equal_spend(results: list[DayResult]) -> Floats:
        spend, whole = _total(results, "spend"), [table.sum(axis=1) for table in held]
        best = [value_at(spend[row], *(table[row] for table in whole)) for row in rows]
        return np.asarray(_total(results, "value")[rows] / best)

    shares = {
        name: _total(steered, name)[rows] / _total(unsteered, name)[rows]
        for name in ("spend", "value")
    }
    shares["value at equal spend"] = at_equal_spend(steered) / at_equal_spend(unsteered)
    return [
        Finding("Steered over not steered", "", name, float(share.mean()))
        for name, share in shares.items()
    ]


def _target_findings(
    results: list[DayResult], budgets: Floats, series: str, case: str
) -> list[Finding]:
    """A target binds where it left money unspent, or was overshot."""
    spend, conversions, revenue, expected = (
        _total(results, name) + TINY
        for name in ("spend", "conversions", "revenue", "expected_conversions")
    )
    cpa_target, roas_target = results[0].totals.select("cpa_target", "roas_target").to_numpy().T
    # Both are 1 on target and higher when it is missed, and the tighter target is the higher.
    real = np.fmax(spend / conversions / cpa_target, roas_target / (revenue / spend))
    without_luck = spend / expected / results[0].max_cpa
    binds = (spend < 0.99 * budgets) | (without_luck > 1)
    binds &= np.isfinite(without_luck)
    outcomes = {
        "as it fell": real,
        "at the true conversion rate": without_luck,
        "as it would fall if that were on target": real / without_luck,
    }
    findings = []
    for at_least in _MIN_CONVERSIONS:
        if (counted := binds & (conversions >= at_least)).any():
            measure = f"Within 10% of a binding target, with {at_least} conversions or more"
            for name, over_target in outcomes.items():
                hits = int((np.abs(over_target[counted] - 1) <= _TOLERANCE).sum())
                findings.append(Finding(measure, series, name, hits, int(counted.sum())))
    if binds.any():
        mean = float(without_luck[binds].mean())
        findings.append(Finding("Cost over a binding target, at the true rate", series, case, mean))
    return findings


def _forecast_findings(
    workspace: Workspace, window: Window, market: Market, held: Held, free: Any
) -> list[Finding]:
    """The truth is each later day's best multiplier, at the budgets that were forecast."""
    errors = []
    for row in free:
        campaign = market.campaign_ids[row]
        now = window.catalog.filter(campaign_id=campaign)["budget"][-1]
        budgets = [now * factor for factor in _BUDGET_FACTORS]
        found = forecast_in(workspace, window, window.catalog, campaign, "budget", budgets)
        days = list(zip(held.spend[row], held.value[row], strict=True))
        truth = {b: sum(value_at(b, *day) for day in days) for b in (now, *budgets)}
        errors += [
            abs(truth[each["budget"]] / truth[now] - 1 - each["change"])
            for each in found.rows
            if not each["present"]
        ]
    close = sum(error <= _FORECAST_TOLERANCE for error in errors)
    return [
        Finding("Forecasts for ±20% of budget", "", "within 2 points", int(close), len(errors)),
        Finding("Error of the forecast change in value", "", "mean", float(np.mean(errors))),
        Finding("Error of the forecast change in value", "", "greatest", float(max(errors))),
    ]
