"""Decides for many campaigns at once, in groups of those that are at the same step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.belief import Belief
from sorl_data.bidding.caps import Caps
from sorl_data.bidding.day import observe_history
from sorl_data.bidding.decision import DaySoFar, Request
from sorl_data.bidding.exploration import seeded_uniform
from sorl_data.bidding.history import MULTIPLIER, SPEND
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.terms import Terms
from sorl_data.serving import requests
from sorl_data.serving.decisions import Decisions
from sorl_data.serving.flight import Flight, budget_today, opening_budget
from sorl_data.serving.model import Model
from sorl_data.serving.progress import Progress
from sorl_data.serving.tokens import Tokens
from sorl_data.support.arrays import Floats, Ints

# A batch is worked in parts whose intermediate arrays stay in the processor's cache.
_ROWS_AT_ONCE = 128
_WEEKDAY_OF_EPOCH = 3  # 1 January 1970 was a Thursday.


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

    def __init__(self, model: Model, campaign_ids: Sequence[str], day: Any) -> None:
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
        budget, flights = self._split(given.budget)
        logged = Terms._make(column[self.rows] for column in model.logged_terms)
        terms = requests.many_terms(self.ids, given._replace(budget=budget), logged)
        step, reports = np.empty(count, np.int64), np.empty(count, object)
        planned, multiplier, density, money_left, max_spend, max_bid, last = np.empty((7, count))
        shown = np.empty((count, len(model.features)))
        for group in groups:
            at, profiles = group.at, self._profiles(group.at)
            own = [(row, one) for row, one in enumerate(at.tolist()) if one in flights]
            for row, one in own:
                budget[one] = opening_budget(*flights[one], profiles.single(row))
            today = observe_history(group.reports, budget[at], profiles)
            for row, one in own:
                belief = Belief._make(field[row] for field in today.belief)
                budget[one] = budget_today(
                    *flights[one], belief, group.reported, profiles.single(row)
                )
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
            )
            choice, state, money_left[at], max_spend[at], max_bid[at] = model.decide(ARRAYS, asked)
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

    def _profiles(self, at: Ints) -> Profiles:
        weekdays = (self._epoch_days[at].astype(np.int64) + _WEEKDAY_OF_EPOCH) % 7
        return self.model.profiles_on(self.rows[at], weekdays)

    def _split(self, budgets: Any) -> tuple[Floats, dict[int, tuple[Flight, str, date]]]:
        """The daily budgets and, by position, the flights, which are still to be planned."""
        if not isinstance(budgets, Sequence) or Flight not in set(map(type, budgets)):
            return requests.amounts("budget", budgets, self.ids), {}
        flights = {
            at: (given, campaign_id, day)
            for at, (given, campaign_id, day) in enumerate(
                zip(budgets, self.ids, self.days, strict=False)
            )
            if isinstance(given, Flight)
        }
        daily = [0.0 if at in flights else given for at, given in enumerate(budgets)]
        return requests.amounts("budget", daily, self.ids), flights
