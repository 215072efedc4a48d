"""What one campaign's bids are still expected to cost, as long as no notice has closed them.

Most exchanges send no loss notices, so an open bid is seldom a win. A life table says how much
of the money bid has turned into cost at each age, and so what an open bid of that age is worth.
The table cannot foresee that notices stop, so a silence counts the bids since the last win at
their usual cost.
"""

import math

import numpy as np

# All chosen by hand. After so many minutes a bid is taken to have lost.
_AGES = 180
# The table remembers this many minutes, or as long as it takes to hear this many wins.
_MEMORY_MINUTES, _MEMORY_WINS = 120, 200
# A silence in which fewer wins were due is put down to chance.
_MISSABLE_WINS = 6


class Span:
    """The bids since a step or a day began."""

    __slots__ = ("first_minute", "older", "open", "since_win")

    def __init__(self, first_minute: int) -> None:
        self.first_minute = first_minute
        self.open = self.since_win = 0.0
        self.older = 0.0
        """The expected cost of the open bids from before this minute."""


class OpenBids:
    """Amounts are money. Minutes count from 1970, and ages are in minutes."""

    def __init__(self) -> None:
        self.minute = 0
        self.step, self.day = Span(0), Span(0)
        self._open, self._open_as_minute_began = np.zeros(_AGES), np.zeros(_AGES)
        # By age: the bids that went through it, those that a notice closed at it, and their cost.
        self._table = np.zeros((3, _AGES))
        self._cost_to_come = np.zeros(_AGES)
        self._wins = self._new_wins = self._cost_per_bid = self._allowance = 0.0
        self._is_stale, self._trusted_from = False, math.inf
        # This minute's bids are kept out of the arrays, which are slow to change one by one.
        self._bid_now = self._closed_now = self._cost_now = 0.0
        self._cost_soon = self._cost_later = 0.0

    def assume(self, cost_per_bid: float) -> None:
        """What a unit of money bid usually costs. It counts only until a win is heard."""
        if not self._wins:
            self._cost_per_bid = cost_per_bid

    def add(self, amount: float) -> None:
        self._bid_now += amount
        for span in (self.step, self.day):
            span.open += amount
            span.since_win += amount

    def close(self, minute: int, amount: float) -> None:
        """Takes the first notice of a bid that was made in `minute`."""
        age, expected = self.minute - minute, 0.0
        if not age:
            self._closed_now += amount
        elif age < _AGES:
            self._open[age] -= amount
            self._table[1, age] += amount
            expected = amount * self._cost_to_come.item(age)
        for span in (self.step, self.day):
            if minute >= span.first_minute:
                span.open -= amount
                span.older -= expected

    def charge(self, minute: int, cost: float) -> None:
        """Takes the cost of a bid that was made in `minute`."""
        if age := self.minute - minute:
            self._table[2, min(age, _AGES - 1)] += cost
        else:
            self._cost_now += cost
        if not self._wins:  # The first wins to be heard are the fastest, so wait for others.
            self._trusted_from = self.minute + age // 4
        self._wins += 1
        self._new_wins += 1
        self._is_stale = True
        self.step.since_win = self.day.since_win = 0.0

    def unheard(self, span: Span) -> float:
        """The cost that is still to be heard of, for the bids of `step` or of `day`."""
        soon = max(self._bid_now * self._cost_soon - self._cost_now, 0.0)
        fresh = min(soon + self._bid_now * self._cost_later, self._bid_now - self._closed_now)
        silence = span.since_win * self._cost_per_bid - self._allowance
        return max(min(max(span.older + fresh, silence), span.open), 0.0)

    def at_stake_today(self, doubt: float) -> float:
        """The day's `unheard`, less `doubt`. Until notices have had time, any bid may have won."""
        if self.minute >= self._trusted_from or self._table.item(0, -1):
            return max(self.unheard(self.day) - doubt, 0.0)
        return max(self.day.open, 0.0)

    def advance(self, minute: int) -> None:
        """Ages the bids. Call it also after replacing a span."""
        if (passed := minute - self.minute) > 0:
            self._table[:, 0] += self._bid_now, self._closed_now, self._cost_now
            self._table[0] += self._open_as_minute_began
            self._open[0] = self._bid_now - self._closed_now
            self._bid_now = self._closed_now = self._cost_now = 0.0
            if self._new_wins:
                kept = math.exp(-min(passed / _MEMORY_MINUTES, self._new_wins / _MEMORY_WINS))
                self._table *= kept
                self._wins, self._new_wins = self._wins * kept, 0.0
            younger, passed = self._open.cumsum() - self._open, min(passed, _AGES)
            # Bids also go through the ages of the minutes in which no auction came.
            younger[passed - 1 :] -= younger[: _AGES - passed + 1].copy()
            self._table[0] += younger
            self._open[passed:] = self._open[: _AGES - passed]
            self._open[:passed] = 0.0
            self.minute, self._open_as_minute_began = minute, self._open.copy()
        self._learn()

    def reconsider(self) -> None:
        """Learns now from this minute's wins, which otherwise wait for the next."""
        if self._is_stale:
            self._learn()

    def _learn(self) -> None:
        table = self._table.copy()
        table[:, 0] += self._bid_now, self._closed_now, self._cost_now
        reached, closed, cost = table
        reached = np.maximum(reached, 1e-300)
        # Kept above 0, so that the share that is left can be divided by.
        stays = np.maximum(1 - np.minimum(closed, reached) / reached, 0.05)
        left = stays.cumprod() / stays
        falls_due = np.minimum(cost, reached) / reached * left
        self._cost_to_come = np.minimum(falls_due[::-1].cumsum()[::-1] / left, 1.0)
        self._cost_soon = falls_due.item(0)
        self._cost_later = self._cost_to_come.item(0) - self._cost_soon
        if self._is_stale:
            self._cost_per_bid = self._cost_to_come.item(0)
            self._allowance = _MISSABLE_WINS * float(cost.sum()) / self._wins
            self._is_stale = False
        for span in (self.step, self.day):
            ages = max(self.minute - span.first_minute + 1, 0)
            span.older = float(self._open[:ages] @ self._cost_to_come[:ages])
