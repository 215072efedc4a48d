"""One campaign's books in a bidder: its terms, the steps of its day, and the decision in force."""

import math
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.history import MULTIPLIER, SPEND, StepStats
from sorl_data.bidding.hours import instant, weekly_spans
from sorl_data.bidding.terms import Terms
from sorl_data.serving.books import Books
from sorl_data.serving.clock import Clock, Step
from sorl_data.serving.decisions import Decision
from sorl_data.serving.errors import RequestError
from sorl_data.serving.flight import Flight, days_of, even_budget
from sorl_data.serving.open_bids import OpenBids, Span
from sorl_data.serving.policy import Policy
from sorl_data.serving.routing import Rollout
from sorl_data.serving.single_bids import SingleBids
from sorl_data.support.arrays import TINY, Floats
from sorl_data.support.zones import zone_rules

# An auction this long before the step in force means that a clock is wrong, now or earlier.
_OUT_OF_ORDER_SECONDS = 3600
# A decision knows the day's curve, so it judges unheard spend better than the open bids do. They
# overrule it only where they put the day over budget by this share. Chosen in the simulated market.
_DOUBT = 0.02


class GivenTerms(NamedTuple):
    budget: float | Flight
    others: dict[str, Any]
    """The further arguments of `decide`."""

    def clock(self, campaign_id: str, rollout: Rollout) -> Clock:
        """The campaign's. Without any policy there is nothing to bid, and the day is one step."""
        policy = rollout.policy_for(campaign_id) or next(iter(rollout.policies), None)
        logged = Clock.of(policy, campaign_id) if policy else Clock()
        zone = (self.others["timezone"] or "").strip()
        return replace(logged, zone=zone_rules(zone)) if zone else logged


class _Told(NamedTuple):
    """Figures from the user's own books."""

    when: date | float
    spent: float
    spent_before: float | None


class _Tally:
    """A step's sums, whenever their notices came."""

    __slots__ = (
        *("auctions", "multiplier", "offered", "priced", "prices"),
        *("spend", "value_won", "wins", "capped_worth"),
    )

    def __init__(self, multiplier: float) -> None:
        self.multiplier = multiplier
        self.auctions = self.offered = self.wins = self.value_won = self.spend = 0.0
        self.priced = self.prices = self.capped_worth = 0.0

    def undo_cap(self) -> None:
        """Takes the multiplier that would have bid as much in all without a cap."""
        if self.offered:
            self.multiplier = min(self.multiplier, self.capped_worth / self.offered)

    def row(self) -> tuple[float, ...]:
        price = self.prices / self.priced if self.priced else math.nan
        sums = self.auctions, self.offered, self.wins, self.value_won, self.spend
        return self.multiplier, *sums, price


class Ledger:
    """Its sums are this replica's own, and it takes each of the others to have the same."""

    def __init__(self, campaign_id: str, terms: GivenTerms, replicas: int) -> None:
        self._campaign_id, self._replicas, self._terms = campaign_id, replicas, terms
        self.decision: Decision | None = None
        """None while the incumbent bids."""
        self.bids: SingleBids | None = None
        self.rollout: Rollout | None = None
        """The one that `decision` came from. None asks for another decision."""
        self.step: Step | None = None
        self._clock: Clock | None = None
        self._open_times: list[tuple[float, float]] = []
        """When today's open spans start and end."""
        self._tallies: list[_Tally] = []
        self._tally, self._open = _Tally(0.0), OpenBids()
        self._max_spend = self._budget = 0.0
        self._max_bid = math.inf
        self._day: date | None = None
        self._spent = 0.0
        self._flight: Flight | None = None
        self._flight_start, self._spent_before = "", 0.0
        """The second is what the flight has spent before today, over all replicas."""
        self._assumed_before = 0.0
        self._told: _Told | None = None
        self._unseen_since: int | None = None

    def books(self) -> Books | None:
        """None until the first auction."""
        if not self.step:
            return None
        others = self._flight_start, self._spent_before, self._unseen_since, self._assumed_before
        return Books(self.step.day, self._spent * self._replicas, *others)

    def inherit(self, books: Books) -> None:
        """Goes on from an earlier bidder's. Call it just before the first auction."""
        self._day, self._unseen_since = books.day, books.unseen_since
        self._spent += books.spent / self._replicas
        if self._flight_start in ("", books.flight_start):
            self._flight_start, self._spent_before = books.flight_start, books.spent_before
            self._assumed_before = books.assumed_before

    def set_terms(self, terms: GivenTerms, spent: float | None, when: date | float | None) -> None:
        """`spent` is as of `when`, which is a day or seconds since 1970."""
        before = None
        if isinstance(flight := terms.budget, Flight):
            before = float(flight.spent_before_today)
            self._flight = replace(flight, spent_before_today=before)
            start = days_of(flight, self._campaign_id, "UTC").start_day.isoformat()
            if start != self._flight_start:
                self._flight_start, self._spent_before, self._assumed_before = start, 0.0, 0.0
        if spent is not None and when is not None:
            self._told = _Told(when, spent, before)
            self._take_told()
        if terms != self._terms or spent is not None:
            self._terms, self.rollout = terms, None

    def update(self, seconds: float, rollout: Rollout) -> Decision | None:
        """Moves on to `seconds`. Returns the decision, if that took a new one."""
        step, minute = self.step, int(seconds // 60)
        if step and seconds < step.start - _OUT_OF_ORDER_SECONDS:
            raise RequestError(
                f"Campaign {self._campaign_id!r} has come to step {step.number} of {step.day}, and "
                "now is over an hour earlier. To go back in time, remove the campaign and set its "
                "terms again."
            )
        if step and seconds < step.end and rollout is self.rollout:
            if minute > self._open.minute:
                self._open.advance(minute)
            return None

        is_due, clock = self.rollout is None, self._terms.clock(self._campaign_id, rollout)
        if self._clock and not rollout.policies:
            clock = self._clock
        if step is None or seconds >= step.end or clock != self._clock:
            # Threads and queues deliver auctions slightly out of order. A step never goes back.
            step, is_due = clock.step_at(max(seconds, step.start if step else 0.0)), True
            self._begin(step, clock)
        self._open.advance(minute)
        policy, decided = rollout.policy_for(self._campaign_id), None
        if policy is None:
            if self._unseen_since is None:
                self._unseen_since = minute if self.decision or self._spent else 0
            self.decision = self.bids = None
        elif is_due or not self.bids or not self.bids.is_of(policy):
            self.rollout = None  # Should deciding fail, the last step's decision must not bid on.
            self._open_times = self._times_open(policy, step.day, clock)
            decided = self._decide(policy, step)
        self.rollout = rollout
        return decided

    def is_open(self, seconds: float) -> bool:
        """Hours and a flight's times are kept to the minute, though that be within a step."""
        if self.step and seconds < self.step.midnight:  # It is bid as if it were today's.
            seconds = self.step.midnight
        for start, end in self._open_times:
            if seconds < end:
                return seconds >= start
        return False

    def place(self, value: float, amount: float, floor: float) -> tuple[float, int] | None:
        """Books a bid, within the money that is left. Returns it with its minute, or None."""
        if (left := self._money_left()) < amount or not left:
            self._open.reconsider()
            if not (left := self._money_left()) or left < min(floor, amount):
                return None
            amount = min(amount, left)
        self._tally.auctions += 1
        self._tally.offered += value
        self._tally.capped_worth += min(self._tally.multiplier * value, self._max_bid)
        self._open.add(amount)
        return amount, self._open.minute

    def close(self, minute: int, amount: float) -> None:
        """Takes a bid's first notice."""
        self._open.close(minute, amount)

    def note_price(self, day: date, step: int, price: float) -> None:
        if tally := self._tally_of(day, step):
            tally.priced += 1
            tally.prices += price

    def win(self, day: date, step: int, minute: int, value: float, cost: float) -> None:
        self._open.charge(minute, cost)
        if tally := self._tally_of(day, step):
            tally.wins += 1
            tally.value_won += value
            tally.spend += cost
        self.charge(cost, day)

    def charge(self, cost: float, day: date | None = None) -> None:
        """Adds to the spend of `day`, by default today, but to none of its steps."""
        if day is None and self._unseen_since is not None:
            self._unseen_since = self._open.minute
        if day is None or not self.step or day >= self.step.day:
            self._spent += cost
        elif self._is_in_flight(day):
            self._spent_before += cost * self._replicas

    def _money_left(self) -> float:
        """The day's, or 0 once the step has spent what it may."""
        if self._tally.spend + self._open.unheard(self._open.step) >= self._max_spend:
            return 0.0
        at_stake = self._open.at_stake_today(_DOUBT * self._budget)
        return max(self._budget - self._spent - at_stake, 0.0)

    def _tally_of(self, day: date, step: int) -> _Tally | None:
        is_today = self.step and day == self.step.day and step < len(self._tallies)
        return self._tallies[step] if is_today else None

    def _is_in_flight(self, day: date) -> bool:
        if not (self._flight and self._clock):
            return bool(self._flight_start)  # It is paused, and known only from earlier books.
        return day >= days_of(self._flight, self._campaign_id, str(self._clock.zone)).start_day

    def _begin(self, step: Step, clock: Clock) -> None:
        last, was_stopped = self.step, not self._money_left()
        is_same_clock, self._clock = clock == self._clock, clock
        # Not a comparison of days, where that can be helped: a promotion can bring another zone.
        if self._day and (step.midnight > self._open.minute * 60 if last else step.day > self._day):
            if self._is_in_flight(self._day):
                self._spent_before += self._spent * self._replicas
                if self._unseen_since is not None and not self._spent:
                    self._assumed_before += self._even_budget(self._day, clock)
            self._spent, self._unseen_since = 0.0, None
        elif last and last.midnight != step.midnight and self._unseen_since is not None:
            self._spent, self._unseen_since = 0.0, 0  # The zone was not known without a policy.
        elif self._day and (self._day - step.day).days > 1:  # Earlier days are being played again.
            self._spent = self._spent_before = self._assumed_before = 0.0
        if not last or last.midnight != step.midnight or not is_same_clock:
            self._tallies, self._open.day = [], Span(int(step.midnight // 60))
        # A step that was ready to bid and met no auctions tells of the market. Others tell nothing.
        if was_stopped and not self._tally.auctions:
            self._tally.multiplier = 0.0
        ready = self._tallies and self._spent < self._budget
        idle = self.decision.multiplier if self.decision and ready else 0.0
        self._tallies += [_Tally(idle) for _ in range(len(self._tallies), step.number)]
        self._tally, self._open.step = _Tally(0.0), Span(int(step.start // 60))
        self._tallies[step.number :] = [self._tally]
        self.step, self._day = step, step.day
        self._take_told()
        # The flight's figure may be of an earlier day, so it can only raise the count. It waits for
        # a step's start, since one that is sent at midnight can overtake the day's last auctions.
        if self._flight and self._flight.spent_before_today > self._spent_before:
            self._spent_before, self._assumed_before = self._flight.spent_before_today, 0.0

    def _budget_so_far(self) -> float | Flight:
        """The terms' budget. A flight's has the best figure for what it spent before today."""
        if not isinstance(flight := self._terms.budget, Flight):
            return flight
        if flight.spent_before_today > self._spent_before:
            return flight
        return replace(flight, spent_before_today=self._spent_before + self._assumed_before)

    def _even_budget(self, day: date, clock: Clock) -> float:
        if not isinstance(flight := self._budget_so_far(), Flight):
            return 0.0
        terms = Terms(0.0, hours=self._terms.others["hours"] or "", timezone=str(clock.zone))
        return even_budget(flight, self._campaign_id, day, terms)

    def _take_told(self) -> None:
        if not (self._told and self.step and self._clock):
            return
        when, spent, before = self._told
        day = when if isinstance(when, date) else self._clock.step_at(when).day
        if day > self.step.day:
            return
        if day == self.step.day:
            self._spent = max(spent, sum(tally.spend for tally in self._tallies)) / self._replicas
            if self._unseen_since is not None:
                self._unseen_since = max(self._open.minute, int(self.step.start // 60))
        elif before is not None:
            self._spent_before = max(self._spent_before, before + spent)
        self._told = None

    def _decide(self, policy: Policy, step: Step) -> Decision:
        budget, tally, replicas = self._budget_so_far(), self._tally, self._replicas
        usual = policy.model.profile_on(policy.model.row_of(self._campaign_id), step.day.weekday())

        def ask() -> Decision:
            spent = max(self._spent - tally.spend, 0.0) * replicas
            given = {"step": step.number, "spent": spent, **self._terms.others}
            return policy.decide(self._campaign_id, step.day, budget, self._history(), **given)

        decision = ask()
        if self._unseen_since is not None and decision.budget:
            unseen = self._usual_share(usual.spend_share, 60 * self._unseen_since, step)
            self._spent += unseen * decision.budget / replicas
            self._unseen_since, decision = None, ask()
        if decision.max_bid > self._max_bid:
            # Steps under the lower cap would pass for a market that high multipliers cannot win.
            for earlier in self._tallies[:-1]:
                earlier.undo_cap()
            decision = ask()
        if not tally.auctions or decision.max_spend:
            tally.multiplier = decision.multiplier
        self.decision, self.bids = decision, SingleBids(policy, decision)
        self._max_bid = decision.max_bid
        self._max_spend, self._budget = decision.max_spend / replicas, decision.budget / replicas
        self._open.assume(1 / max(float(usual.bids_per_spend), 1.0))
        return decision

    def _usual_share(self, by_step: Floats, since: float, step: Step) -> float:
        """Of the day's open times, what a usual day spends from `since` until `step`."""
        edges = step.midnight + (step.end - step.start) * np.arange(len(by_step) + 1)
        spans, by_then = np.reshape(self._open_times, (-1, 2)), np.append(0, by_step.cumsum())
        spans = spans[spans[:, 0] < spans[:, 1]]
        part, whole = (
            np.diff(np.interp(each, edges, by_then)).sum()
            for each in (spans.clip(min(since, step.start), step.start), spans)
        )
        return float(part / (whole + TINY))

    def _times_open(self, policy: Policy, day: date, clock: Clock) -> list[tuple[float, float]]:
        if (hours := self._terms.others["hours"]) is None:
            hours = policy.model.profiles.hours.item(policy.model.row_of(self._campaign_id))
        first, last = -math.inf, math.inf
        if isinstance(flight := self._terms.budget, Flight):
            days = days_of(flight, self._campaign_id, str(clock.zone))
            first, last = instant(*days[:2], clock.zone), instant(*days[2:], clock.zone)
        return [
            (max(instant(day, start, clock.zone), first), min(instant(day, end, clock.zone), last))
            for start, end in weekly_spans(hours)[day.weekday()]
        ]

    def _history(self) -> Floats:
        rows = [tally.row() for tally in self._tallies[:-1]]
        history = np.array(rows, np.float64).reshape(-1, len(StepStats._fields))
        history[:, MULTIPLIER + 1 : SPEND + 1] *= self._replicas
        return history
