"""Compares policies with the bidder that made the logs, at equal spend.

A policy replays each campaign-day with the money that the logged bidder spent on it, whatever the
budget was. Its result is set against what that bidder really won.
"""

from collections.abc import Callable
from datetime import date

import numpy as np
import polars as pl

from sorl_data.records.details import IncumbentRecord
from sorl_data.replay.logged import logged_scores
from sorl_data.replay.window import Window
from sorl_data.rollout.intervals import Estimate, paired_gain
from sorl_data.support.arrays import TINY

# A bidder that misses its budget by more than this share, or has none, has not had to pace.
_PACED_WITHIN = 0.05
# Its spend is then a budget chosen in hindsight: one constant multiplier is the optimum for
# whatever it happens to spend. So a policy may trail it by what pacing costs without being called
# worse. Chosen by hand, above the 0.5% to 2% that our policies lose to hindsight.
_COST_OF_PACING = 0.03


class LoggedBidder:
    """The bidder of a window's `days`: the incumbent if it bid on them, and else whoever did."""

    def __init__(
        self, window: Window, days: list[date], is_incumbent: Callable[[str], bool]
    ) -> None:
        self._window, spending = window, window.on(days).filter(pl.col("spend") > 0)
        tags = [tag for tag in spending["policy_id"].unique() if is_incumbent(tag)]
        own = spending.filter(pl.col("policy_id").is_in(tags))
        self._is_incumbent = not own.is_empty()
        self._episodes = own if self._is_incumbent else spending

    def share(self) -> float | None:
        """Its share of what the best single multiplier wins for the same spend, by money."""
        if (episodes := self._episodes).is_empty():
            return None
        attainable = self._window.attainable_for_logged_spend(episodes)
        return self._by_money(logged_scores(episodes) / attainable)

    def compare(self, scores: pl.DataFrame, confidence: float) -> IncumbentRecord:
        """How much more a policy wins, and whether that is beyond doubt.

        `scores` are its rows from `score_policies` on the same days, `at_logged_spend`.
        """
        if self._episodes.is_empty():
            finding = "cannot be compared with the logged bidder, which spent nothing"
            return self._record(None, "unclear", finding)
        own = scores.join(self._episodes, ["day", "campaign_id"], "semi", maintain_order="left")
        return self._judge(self._gain(own, self._logged_scores(), confidence))

    def when_exploring(self, found: IncumbentRecord, loss: float) -> IncumbentRecord:
        """What `compare` found, for the policy as it serves: exploring loses it this share."""
        if found["gain"] is None:
            return found
        kept = 1 - max(loss, 0)  # A loss below 0 is noise, and no evidence for the policy.
        bounds = {name: (1 + gain) * kept - 1 for name, gain in found["gain"].items()}
        return self._judge(Estimate(**bounds))

    def _logged_scores(self) -> pl.DataFrame:
        episodes = self._episodes
        attainable = self._window.optima(episodes)["attainable_value"]
        return episodes.select(
            "day", "campaign_id", "spend", share=logged_scores(episodes) / attainable
        )

    def _gain(self, own: pl.DataFrame, logged: pl.DataFrame, confidence: float) -> Estimate:
        level = self._by_money(logged["share"]) + TINY
        mean, low, high = (bound / level for bound in paired_gain(own, logged, confidence))
        # A replay that misses what the logged bids won may be as far off for any other bids.
        miss = abs(self._by_money(pl.col("replayed_value") / (pl.col("value") + TINY)) - 1)
        at_worst = self._by_money(own["covered_share"]) / level - 1
        return Estimate(mean, min(low, at_worst) - miss, high + miss)

    def _judge(self, gain: Estimate) -> IncumbentRecord:
        missed_budget = (pl.col("spend") / pl.col("budget") - 1).abs() > _PACED_WITHIN
        unpaced = self._by_money(missed_budget | pl.col("budget_is_logged_spend"))
        standing = "no_worse" if gain.low >= 0 else "unclear"
        if gain.high < -_COST_OF_PACING * unpaced:
            standing = "worse"
        whom = "your own bidder" if self._is_incumbent else "the logged bids"
        finding = (
            f"wins {abs(gain.mean):.1%} {'less' if gain.mean < 0 else 'more'} than {whom} at equal "
            f"spend ({gain.low:+.1%} to {gain.high:+.1%})"
        )
        return self._record(gain, standing, finding)

    def _by_money(self, values: pl.Series | pl.Expr) -> float:
        weighed = pl.col("spend") * values / pl.col("spend").sum()
        return float(self._episodes.select(weighed.sum()).item())

    def _record(self, gain: Estimate | None, standing: str, finding: str) -> IncumbentRecord:
        episodes = self._episodes
        return IncumbentRecord(
            gain=gain._asdict() if gain else None,
            standing=standing,
            finding=finding,
            is_incumbent=self._is_incumbent,
            tags=sorted(episodes["policy_id"].unique()),
            episodes=len(episodes),
            budget_spent=float(episodes["spend"].sum()) / (float(episodes["budget"].sum()) + TINY),
        )


def lead_over_incumbent(found: IncumbentRecord | None) -> float:
    """What exploring may cost: the gain over the user's own bidder, or infinity if it is unknown.

    A policy that is shown to be no worse may spend only its lower bound, and so stays that.
    """
    if not (found and found["gain"] and found["is_incumbent"]):
        return np.inf
    return found["gain"]["low" if found["gain"]["low"] >= 0 else "mean"]
