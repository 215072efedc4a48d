"""Plays hard days with a bidder that calls `decide_many` at each step, and keeps its own books."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from sorl_data.bidding.history import (
    AUCTIONS,
    MEAN_PRICE,
    MULTIPLIER,
    SPEND,
    VALUE_OFFERED,
    WINS,
    StepStats,
)
from sorl_data.market.auction import Floats
from sorl_data.market.hard_day import DAY_SECONDS, HardDay, Met, Outcome, joined
from sorl_data.serving import Decisions, Policy

Filing = Literal["under its own step", "under the step that heard it", "only in spent"]
_WON = slice(WINS, SPEND + 1)


@dataclass(frozen=True)
class Habits:
    """How a bidder reports its day. Times are hours since midnight."""

    filing: Filing = "under its own step"
    """Where it puts a win that it hears of after its step has ended."""
    sends: Literal["history", "token", "spend"] = "history"
    """With a token, it restates earlier steps in `corrections`."""
    keeps_to_max_spend: bool = False
    """It stops within a step, as if it knew its true spend."""
    restart_at: float | None = None
    """It loses its token."""
    pause: tuple[float, float] = (0.0, 0.0)


def play_by_step(policy: Policy, days: Sequence[HardDay], habits: Habits = Habits()) -> Outcome:
    """Plays the days side by side. The market stops a campaign when its true money is gone."""
    count, steps = len(days[0].campaign_ids), days[0].steps
    ids = [name for day in days for name in day.campaign_ids]
    dates = [day.day for day in days for _ in range(count)]
    books, tokens, was_paused = _Books(len(ids), steps, habits.filing), None, False
    for step in range(steps):
        hour, decisions = days[0].hour, None
        if not habits.pause[0] <= hour < habits.pause[1]:
            restarts = habits.restart_at is not None and 0 <= hour - habits.restart_at < 24 / steps
            sends = "spend" if restarts else habits.sends
            report = books.report(step, sends, tokens, was_paused)
            each = [day.terms() for day in days]
            terms = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
            decisions = policy.decide_many(
                ids,
                dates,
                terms["budget"],
                explore=False,
                cpa_targets=terms["cpa_target"],
                roas_target=terms["roas_target"],
                max_bid=terms["max_bid"],
                **report,
            )
            tokens, books.rows[:, step, MULTIPLIER] = decisions.token, decisions.multiplier
        was_paused = decisions is None
        for number, day in enumerate(days):
            rows = slice(number * count, (number + 1) * count)
            met = _play(policy, day, decisions, rows, habits.keeps_to_max_spend)
            if met and decisions:
                books.take(met, rows, step)
        books.end(step)
    results = [day.live.result() for day in days]
    pairs = zip(days, results, strict=True)
    return joined([day.outcome(own.spend, own.value, np.zeros(count)) for day, own in pairs])


def _play(
    policy: Policy, day: HardDay, decisions: Decisions | None, rows: slice, stops: bool
) -> Met | None:
    if decisions is None:
        return day.play(np.zeros(len(day.campaign_ids)))
    rules = {
        name: partial(policy.bids, decisions[row])
        for row, name in enumerate(day.campaign_ids, rows.start)
        if day.is_exchange and (policy.shades(name) or decisions.max_bid[row] < np.inf)
    }
    return day.play(decisions.multiplier[rows], decisions.max_spend[rows] if stops else None, rules)


class _Books:
    """What the bidder knows of each campaign-day. It learns a step's prices at once."""

    def __init__(self, count: int, steps: int, filing: Filing) -> None:
        self.rows = np.zeros((count, steps, len(StepStats._fields)))
        self.rows[..., MEAN_PRICE] = np.nan
        self._filing, self._spent = filing, np.zeros(count)
        # By the step that hears them, the last being never, then by row and their auctions' step.
        self._wins = np.zeros((steps + 1, count, steps, _WON.stop - _WON.start))
        self._restated = np.zeros((count, steps), np.bool_)

    def take(self, met: Met, rows: slice, step: int) -> None:
        auctions, own, steps = met.auctions, self.rows[rows, step], self.rows.shape[1]

        def summed(each: Floats) -> Floats:
            return np.asarray(np.bincount(auctions.row, each, len(own)), np.float64)

        won = auctions.won
        reported = np.where(won, auctions.reported[:, 1], auctions.reported[:, 0]) * 1.0
        own[:, AUCTIONS], own[:, VALUE_OFFERED] = summed(np.ones(len(won))), summed(auctions.value)
        priced = summed(reported)
        own[:, MEAN_PRICE] = summed(reported * auctions.price) / np.where(priced, priced, np.nan)
        heard_in = np.minimum(met.heard[won] * steps / DAY_SECONDS, steps).astype(np.intp)
        sums = np.column_stack([won[won], auctions.value[won], auctions.cost[won]])
        np.add.at(self._wins[:, rows, step], (heard_in, auctions.row[won]), sums)

    def end(self, step: int) -> None:
        heard = self._wins[step]
        self._spent += heard[..., -1].sum(axis=1)
        if self._filing == "under its own step":
            self.rows[..., _WON] += heard
            self._restated[:, :step] |= heard[:, :step, 0] > 0
        elif self._filing == "under the step that heard it":
            self.rows[:, step, _WON] = heard.sum(axis=1)
        else:
            self.rows[:, step, _WON] = heard[:, step]

    def report(
        self, step: int, sends: str, tokens: Sequence[str] | None, was_paused: bool
    ) -> dict[str, Any]:
        """The arguments of `decide_many` that describe the day before `step`."""
        restated, self._restated = self._restated, np.zeros_like(self._restated)
        if sends == "history":
            total = {"spent": self._spent} if self._filing == "only in spent" else {}
            return {"histories": self.rows[:, :step], **total}
        report: dict[str, Any] = {"step": step, "spent": self._spent}
        if sends == "token":
            report["token"] = tokens
            if step and not was_paused:
                report["last_step"] = list(map(_stats, self.rows[:, step - 1]))
            if restated.any():
                report["corrections"] = [
                    {earlier: _stats(rows[earlier]) for earlier in own.nonzero()[0].tolist()}
                    for rows, own in zip(self.rows, restated, strict=True)
                ]
        return report


def _stats(row: Floats) -> StepStats:
    return StepStats(*row.tolist())
