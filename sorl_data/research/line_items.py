"""Terms as advertisers set them, live in the exchange through `Bidder`.

There are zones, hours, a top-up and orders of an unknown size. The logs are cut at midnight in
UTC, and the flights cross a clock change.
"""

import hashlib
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import cycle, product
from typing import Any

import numpy as np
import polars as pl

from sorl_data.bidding.goal import objective
from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.market import Market
from sorl_data.market.local_day import LocalDay
from sorl_data.nightly.servable import with_statistics
from sorl_data.query import query
from sorl_data.research.lab import Lab
from sorl_data.research.study import Finding, Study, run_study
from sorl_data.research.terms import first_model, tonight, value_at
from sorl_data.serving import Bidder, Flight, Policy
from sorl_data.serving.artifact import write_artifact
from sorl_data.serving.model import Model
from sorl_data.simulation import Scenario
from sorl_data.simulation.isolation import throwaway
from sorl_data.storage.frames import write_frame
from sorl_data.support.arrays import TINY, Floats
from sorl_data.workspace import Workspace

_ZONES = ("Asia/Tokyo", "Europe/Berlin", "America/New_York", "America/Los_Angeles")
# Campaigns take these parts in turn. There are five, so each part meets every zone.
_PARTS = ("flight", "topped up", "with conversion_value", "without it", "flight")
_ROAS_PARTS = _PARTS[2:4]
# The clocks in the United States change on the 8th.
_FIRST_DAY, _DAYS, _TOP_UP_DAY, _TOP_UP = date(2026, 3, 2), 14, 8, 1.5
_HOURS, _OPEN = "08:00-18:00", (8 / 24, 18 / 24)
_USUAL_ORDER, _LARGE_ORDER = 60.0, 180.0
_NIGHTS_APART = 5
_GRID = np.exp(np.linspace(-1.5, 1.5, 121))


def study_line_items(workspace: Workspace, scenario: Scenario, seeds: int, train: bool) -> Study:
    """Measures `seeds` markets. With `train` the policy is a night's, and else the re-solver."""
    if not scenario.market.exchanges or scenario.market.campaigns < len(_PARTS):
        raise SorlError(f"This study needs an open exchange with at least {len(_PARTS)} campaigns.")
    return run_study(line_items, workspace, scenario, seeds, int(train), label="line-items")


def line_items(lab: Lab) -> list[Finding]:
    with throwaway(lab.workspace) as empty:
        return _Platform(empty, lab.scenario).measure(train=lab.night_count > 0)


class _Platform:
    def __init__(self, workspace: Workspace, scenario: Scenario) -> None:
        self._workspace, self._warm_days = workspace, scenario.warm_days
        self._market = market = Market(scenario.market, scenario.seed)
        self._names, self._live = market.campaign_ids, workspace.root / "live"
        self._zones = dict(zip(self._names, cycle(_ZONES)))
        self._parts = dict(zip(self._names, cycle(_PARTS)))
        self._days = [_FIRST_DAY + timedelta(number) for number in range(_DAYS)]
        self._flights = {
            name: Flight(_FIRST_DAY, self._days[-1], _DAYS * usual, 0.0, timezone=self._zones[name])
            for name, usual in market.usual_budgets.items()
            if self._parts[name] not in _ROAS_PARTS
        }
        # A ROAS campaign's target is what a conversion costs on a usual day.
        self._limits = {
            name: market.usual_budgets[name] / market.usual_values[name]
            for name in self._names
            if name not in self._flights
        }
        self._waiting = pl.DataFrame()

    def measure(self, train: bool) -> list[Finding]:
        market = self._market
        for back in range(self._warm_days, 0, -1):
            day = _FIRST_DAY - timedelta(back)
            paced, local = (
                market.run_day(day, market.even_pacer()),
                LocalDay(market, day, self._zones),
            )
            self._deliver(day, local.in_own_zones(paced.impressions), paced.campaigns)
        self._sell_flights(_FIRST_DAY)
        window = tonight(self._workspace)
        model = first_model(self._workspace, window, train)
        self._publish(model := with_statistics(model, self._workspace, window, window.response))

        # By campaign and day: the spend and the value, and those of each multiplier held.
        won = np.zeros((len(self._names), _DAYS, 2))
        held, findings = np.zeros((*won.shape, len(_GRID))), self._new_hours(model)
        with Bidder(self._live) as bidder:
            for number, day in enumerate(self._days):
                if number == _TOP_UP_DAY:
                    findings.append(self._top_up(day))
                local, sold = LocalDay(market, day, self._zones), self._set_terms(bidder, day)
                bids = np.array([local.play(bidder, name) for name in self._names])
                won[:, number] = np.transpose(local.outcome(bids))
                held[:, number] = [local.held(name, self._grid(name)) for name in self._names]
                self._deliver(day, local.logs(bids.sum(axis=0)), sold)
                if (number + 1) % _NIGHTS_APART == 0 and day != self._days[-1]:
                    window = tonight(self._workspace)
                    self._publish(with_statistics(model, self._workspace, window, window.response))
                    bidder.refresh()
        return findings + self._of_flights(won, held) + self._of_orders(won, held)

    def _grid(self, name: str) -> Floats:
        return self._market.usual_multipliers[name] * _GRID

    def _daily_terms(self, name: str) -> dict[str, Any]:
        is_told, limit = self._parts[name] == _ROAS_PARTS[0], self._limits.get(name)
        return {
            "timezone": self._zones[name],
            "roas_target": limit and _LARGE_ORDER / limit,
            "conversion_value": _LARGE_ORDER if is_told else None,
        }

    def _set_terms(self, bidder: Bidder, day: date) -> pl.DataFrame:
        """Returns the day's budgets of the campaigns without a flight."""
        budgets = self._market.start_day(day).budget.tolist()
        sold = pl.DataFrame({"day": day, "campaign_id": self._names, "budget": budgets})
        for name, budget in zip(self._names, budgets, strict=True):
            terms = self._daily_terms(name)
            bidder.set_terms(name, self._flights.get(name, budget), explore=False, **terms)
        return sold.filter(pl.col("campaign_id").is_in(list(self._limits)))

    def _deliver(self, day: date, impressions: pl.DataFrame, sold: pl.DataFrame) -> None:
        """The logs until midnight in UTC. Large orders have no revenue until the second week."""
        is_large = pl.col("campaign_id").is_in(list(self._limits))
        order = pl.when(~is_large).then(_USUAL_ORDER).when(day >= self._days[7]).then(_LARGE_ORDER)
        sizes = np.random.default_rng(day.toordinal()).exponential(size=len(impressions))
        rows = impressions.with_columns(revenue=pl.col("conversions") * order * sizes)
        rows = pl.concat([self._waiting, rows]) if len(self._waiting) else rows
        is_due = pl.col("ts") < datetime.combine(day + timedelta(1), time(), UTC)
        self._waiting, inbox = rows.filter(~is_due), self._workspace.inbox
        write_frame(inbox / f"impressions-{day}.parquet", rows.filter(is_due))
        terms = pl.DataFrame([self._daily_terms(name) for name in sold["campaign_id"]])
        write_frame(inbox / f"campaigns-{day}.parquet", sold.hstack(terms))

    def _sell_flights(self, day: date) -> None:
        rows = [
            {"campaign_id": name, "budget": flight.budget, "timezone": flight.timezone}
            | {"start_day": flight.start_day, "end_day": flight.end_day}
            for name, flight in self._flights.items()
        ]
        write_frame(self._workspace.inbox / f"flights-{day}.parquet", pl.DataFrame(rows))

    def _publish(self, model: Model) -> None:
        manifest, files = model.to_artifact()
        name = hashlib.sha256(b"".join(files.values())).hexdigest()[:12]
        write_artifact(self._live, manifest | {"policy_id": name}, files)

    def _top_up(self, day: date) -> Finding:
        def earlier_rows() -> pl.DataFrame:
            ingest_inbox(self._workspace)
            return pl.DataFrame(
                query(self._workspace, f"FROM episodes WHERE day < '{day}' ORDER BY ALL")
            )

        before = earlier_rows()
        for name, flight in self._flights.items():
            if self._parts[name] == "topped up":
                self._flights[name] = replace(flight, budget=_TOP_UP * flight.budget)
        self._sell_flights(day)
        same = int((before.hash_rows() == earlier_rows().hash_rows()).sum())
        return Finding("Earlier rows of episodes", "", "unchanged by a top-up", same, len(before))

    def _new_hours(self, model: Model) -> list[Finding]:
        """Every campaign has its usual budget for the first day, and hours that it never had."""
        local, shares = LocalDay(self._market, _FIRST_DAY, self._zones), []
        is_open = (local.share_of_day >= _OPEN[0]) & (local.share_of_day < _OPEN[1])
        outside = 0
        with Bidder(Policy(model, {"policy_id": "hours"})) as bidder:
            for name, budget in self._market.usual_budgets.items():
                bidder.set_terms(name, budget, hours=_HOURS, roas_target=0, explore=False)
                bids = local.play(bidder, name)
                best = value_at(budget, *local.held(name, self._grid(name), is_open))
                shares.append(local.outcome(bids)[1] / best)
                outside += int(bids[~is_open].any())
        measure = "The first day with hours"
        return [
            Finding(
                measure, "", "value over one multiplier's in hindsight", float(np.mean(shares))
            ),
            Finding(measure, "", "campaigns that bid outside them", outside, len(shares)),
        ]

    def _rows(self, part: str) -> list[tuple[int, str]]:
        return [(row, name) for row, name in enumerate(self._names) if self._parts[name] == part]

    def _of_flights(self, won: Floats, held: Floats) -> list[Finding]:
        findings = []
        for part, measure in {
            "flight": "Flights in four zones",
            "topped up": "Topped up by half",
        }.items():
            spent, shares = [], []
            for row, name in self._rows(part):
                budget, (spend, value) = self._flights[name].budget, won[row].sum(axis=0)
                spent.append(spend / budget)
                shares.append(value / value_at(budget, *held[row].sum(axis=0)))
            on_budget = sum(bool(0.995 <= share <= 1 + 1e-12) for share in spent)
            findings += [
                Finding(
                    measure, "", "value over one multiplier's in hindsight", float(np.mean(shares))
                ),
                Finding(measure, "", "share of the budget spent, lowest", float(min(spent))),
                Finding(measure, "", "99.5% to 100% spent", on_budget, len(spent)),
            ]
        return findings

    def _of_orders(self, won: Floats, held: Floats) -> list[Finding]:
        market, findings = self._market, []
        paced = [market.run_day(day, market.even_pacer(), log=False) for day in self._days]
        budgets, incumbent = (
            np.array([getattr(day, n) for day in paced]).T for n in ("budget", "value")
        )
        for part, (week, days) in product(
            _ROAS_PARTS, {"first": slice(7), "second": slice(7, 14)}.items()
        ):
            of_best, of_incumbent = [], []
            for row, name in self._rows(part):
                spend, value = held[row, days].transpose(1, 0, 2)
                affordable = np.minimum(budgets[row, days, None] / np.maximum(spend, TINY), 1)
                best = (objective(value, spend, self._limits[name]) * affordable).max(axis=1)
                spend, value = won[row, days].T
                of_best.append(objective(value, spend, self._limits[name]).sum() / best.sum())
                of_incumbent.append(value.sum() / incumbent[row, days].sum())
            measure = f"Orders of three times the others', {week} week"
            findings += [
                Finding(measure, part, "score over hindsight", float(np.mean(of_best))),
                Finding(measure, part, "value over the incumbent's", float(np.mean(of_incumbent))),
            ]
        return findings
