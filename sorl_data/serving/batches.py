"""Decides for many campaigns at once, in groups of those that are at the same step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.caps import Caps
from sorl_data.bidding.day import observe_history
from sorl_data.bidding.decision import DaySoFar, Request
from sorl_data.bidding.exploration import seeded_uniform
from sorl_data.bidding.flights import Remaining, weekday_of
from sorl_data.bidding.history import MULTIPLIER, SPEND
from sorl_data.bidding.opening import Opening, OpenShares, open_day
from sorl_data.bidding.terms import Terms
from sorl_data.serving import requests
from sorl_data.serving.decisions import Decisions
from sorl_data.serving.flight import OWN_TERMS, Flight, remaining
from sorl_data.serving.model import Model
from sorl_data.serving.progress import Progress
from sorl_data.serving.tokens import Tokens
from sorl_data.support.arrays import Floats, Ints

# A batch is worked in parts whose intermediate arrays stay in the processor's cache.
_ROWS_AT_ONCE = 128


class Group(NamedTuple):
    """Requests that are at one step, with the same number of steps reported."""

    at: Ints
    """Their positions in the batch."""
    step: int
    reported: int
    reports: Floats
    """(requests, steps, `Reports`)"""
    last_multiplier: Floats
    known_spend: Floats


class Batch:
    """The campaigns and days of one call of `Policy.decide_many`."""

    def __init__(self, model: Model, campaign_ids: Sequence[str], day: Any, timezone: str) -> None:
        self._workspace_zone = timezone
        self.model, self.ids = model, requests.campaign_ids(campaign_ids)
        self.days, self._epoch_days = requests.days(day, len(self.ids))
        self.rows = model.rows_of(self.ids)

    def groups_of_histories(self, histories: requests.Histories) -> Iterator[Group]:
        for positions, stats in requests.by_step(histories):
            step = stats.shape[1]
            for start in range(0, len(positions), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                at, part = positions[rows], stats[rows]
                requests.check_length(step, self.model.profiles.steps, self.ids[at[0]])
                requests.check_histories(part, self.ids, at)
                last = part[:, -1, MULTIPLIER] if step else np.zeros(len(at))
                reports = np.concatenate([part, np.zeros((len(at), step, 1))], axis=2)
                yield Group(at, step, step, reports, last, part[..., SPEND].sum(axis=1))

    def groups_of_progress(self, progress: Sequence[Progress]) -> Iterator[Group]:
        alike = defaultdict(list)
        for position, one in enumerate(progress):
            requests.check_length(one.step, self.model.profiles.steps, self.ids[position])
            alike[one.step, one.reported].append(position)
        for (step, reported), positions in alike.items():
            for start in range(0, len(positions), _ROWS_AT_ONCE):
                at = np.array(positions[start : start + _ROWS_AT_ONCE])
                own = [progress[position] for position in at]
                reports = np.array([one.reports(self.model.profiles.steps) for one in own])
                last, known = np.array([(one.last_multiplier, one.known_spend) for one in own]).T
                yield Group(at, step, reported, reports, last, known)

    def decide(
        self,
        policy_id: str,
        groups: Iterator[Group],
        given: Terms,
        caps: Caps,
        seeds: NDArray[np.uint64] | None,
    ) -> Decisions:
        """`given` has the terms as the caller gave them. Without `seeds`, nothing explores."""
        model, count = self.model, len(self.ids)
        terms, flights = self._checked(given)
        budget = np.empty(count)
        step, reports = np.empty(count, np.int64), np.empty(count, object)
        planned, multiplier, density, money_left, max_spend, max_bid, last = np.empty((7, count))
        shown = np.empty((count, len(model.features)))
        for group in groups:
            at = group.at
            profiles, opening, outlook = self._opening(at, terms, flights)
            today = observe_history(group.reports, opening, profiles)
            days = self._epoch_days[at]
            draws = seeds is not None and model.exploration.covers(group.step)
            asked = Request(
                profiles,
                days.astype(np.int64),
                Terms._make(term[at] for term in terms),
                Caps._make(cap[at] for cap in caps),
                DaySoFar(
                    group.step, group.reported, today, group.known_spend, group.last_multiplier
                ),
                draws,
                0.0 if seeds is None else seeded_uniform(seeds[at], days, group.step),
                outlook,
            )
            choice, state, *limits = model.decide(ARRAYS, asked)
            budget[at], money_left[at], max_spend[at], max_bid[at] = limits
            planned[at], multiplier[at], density[at] = choice
            step[at], last[at], shown[at] = (
                group.step,
                group.last_multiplier,
                model.shown(state.features),
            )
            reports[at] = np.fromiter(group.reports[:, : group.reported], object)
        carried: Any = step, multiplier, last, reports
        return Decisions(
            policy_id=policy_id,
            campaign_id=self.ids,
            day=self.days,
            step=step,
            budget=budget,
            money_left=money_left,
            multiplier=multiplier,
            planned_multiplier=planned,
            density=np.where(density > 0, density, np.nan),
            state=shown,
            features=model.features,
            max_bid=max_bid,
            max_spend=max_spend,
            token=Tokens(self.ids, self.days, carried),
        )

    def _checked(self, given: Terms) -> tuple[Terms, dict[int, Flight]]:
        """Each campaign's terms and, by position, the flights, whose budgets are 0 there."""
        budgets, flights = given.budget, {}
        if isinstance(budgets, Sequence) and Flight in set(map(type, budgets)):
            flights = {at: one for at, one in enumerate(budgets) if isinstance(one, Flight)}
            budgets = [0.0 if at in flights else one for at, one in enumerate(budgets)]
        given = given._replace(budget=requests.amounts("budget", budgets, self.ids))
        for name in OWN_TERMS if flights else ():
            each = list(requests.for_each(name, getattr(given, name), len(self.ids)))
            for at, flight in flights.items():
                each[at] = getattr(flight, name) if each[at] is None else each[at]
            given = given._replace(**{name: each})
        logged = Terms._make(column[self.rows] for column in self.model.logged_terms)
        return requests.many_terms(self.ids, given, logged), flights

    def _opening(self, at: Ints, terms: Terms, flights: dict[int, Flight]) -> Opening:
        days, budget = self._epoch_days[at].astype(np.int64), terms.budget[at]
        usual = self.model.profiles_on(self.rows[at], weekday_of(days))
        if not flights and not any(terms.hours[at].tolist()):
            return Opening(usual, budget)
        rows, shares = np.column_stack(Remaining.of_day(days, budget)), []
        for row, one in enumerate(at.tolist()):
            zone = terms.timezone.item(one) or self._workspace_zone
            shares.append(OpenShares.of(terms.hours.item(one), self.days[one], zone, usual.steps))
            if one in flights:
                rows[row] = remaining(flights[one], self.ids[one], zone)
        hours = OpenShares._make(np.stack(part, axis=-1) for part in zip(*shares, strict=True))
        return open_day(ARRAYS, usual, days, Remaining(*rows.T) if flights else budget, hours)
