"""Compares policies with the bidder that made the logs.

A policy replays each campaign-day with the money that the logged bidder spent on it, whatever the
budget was, and its result is set against what that bidder really won. Where campaigns share their
auctions, they all switch at once and keep their budgets.
"""

from collections.abc import Callable, Collection
from dataclasses import asdict
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from sorl_data.bidding.goal import Goal
from sorl_data.records.details import IncumbentRecord
from sorl_data.replay.logged import logged_scores
from sorl_data.replay.scores import STAKE
from sorl_data.replay.window import Window
from sorl_data.rollout.gate import check_worst_campaign
from sorl_data.rollout.intervals import Estimate, money_at_stake, pair, paired_gain
from sorl_data.settings.rollout import GateSettings
from sorl_data.support.arrays import TINY

# A bidder that misses its budget by more than this share, or has none, has not had to pace.
_PACED_WITHIN = 0.05
# Its spend is then a budget chosen in hindsight: one constant multiplier is the optimum for
# whatever it happens to spend. So a policy may trail it by what pacing costs without being called
# worse. Chosen by hand, above the 0.5% to 2% that our policies lose to hindsight.
COST_OF_PACING = 0.03
_LOSERS_KEPT = 10


class LoggedBidder:
    """The bidder of a window's `days`: the incumbent if it bid on them, and else any other."""

    def __init__(
        self,
        window: Window,
        days: list[date],
        is_incumbent: Callable[[str], bool],
        ours: Collection[str] = (),
    ) -> None:
        """The logs of `ours`, the registry's policies, are no rival: they would meet themselves."""
        tested = window.on(days).with_columns(stake=STAKE)
        self._window, is_ours = window, pl.col("policy_id").is_in(list(ours))
        self._only_ours = bool(tested.select(is_ours.any()).item())
        self._campaigns = tested["campaign_id"].n_unique()
        spending = tested.filter((pl.col("spend") > 0) | pl.col("shared"), ~is_ours)
        tags = [tag for tag in spending["policy_id"].unique() if is_incumbent(tag)]
        own = spending.filter(pl.col("policy_id").is_in(tags))
        self._is_incumbent = not own.is_empty()
        self._episodes = own if self._is_incumbent else spending

    @property
    def episodes(self) -> pl.DataFrame:
        return self._episodes

    def share(self) -> float | None:
        """Its share of what the best single multiplier wins for the same spend, by money."""
        if (episodes := self._episodes).is_empty():
            return None
        attainable = self._window.attainable_for_logged_spend(episodes)
        return self._by_money(logged_scores(episodes) / attainable)

    def compare(self, scores: pl.DataFrame, settings: GateSettings) -> IncumbentRecord:
        """How much more a policy wins, and whether that is beyond doubt.

        `scores` are its rows from `score_policies` on the same days, `at_logged_spend`.
        """
        if self._episodes.is_empty():
            finding = "cannot be compared with the logged bidder, which spent nothing"
            if self._only_ours:
                finding = (
                    "has no other bidder to be compared with, since our policies made the logs"
                )
            return self._record(None, "unclear", finding)
        own = scores.join(self._episodes, ["day", "campaign_id"], "semi", maintain_order="left")
        logged, confidence = self.scores(), settings.confidence
        misses = paired_gain(own, logged, confidence, "over_target").low > 0
        # What a campaign won beyond hindsight, at the cost of our others, is not its own to keep.
        fair = logged.with_columns(
            pl.col("share").clip(upper_bound=1) - COST_OF_PACING * self._unpaced
        )
        worst = asdict(check_worst_campaign(pair(own, fair), settings))
        found = self._judge(self._gain(own, logged, confidence), misses, worst)
        if self._episodes["shared"].any():
            found["revenue"] = float(own["spend"].sum()) / (float(logged["spend"].sum()) + TINY) - 1
            found["losers"] = _losers(own, logged)
        return found

    def when_exploring(self, found: IncumbentRecord, loss: float) -> IncumbentRecord:
        """What `compare` found, for the policy as it serves: exploring loses it this share."""
        if found["gain"] is None:
            return found
        kept = 1 - max(loss, 0)  # A loss below 0 is noise, and no evidence for the policy.
        bounds = {name: (1 + gain) * kept - 1 for name, gain in found["gain"].items()}
        return found | self._judge(
            Estimate(**bounds), found["misses_targets"], found["worst_campaign"]
        )

    def scores(self) -> pl.DataFrame:
        """What it really did, as `score_policies` would give it."""
        episodes = self._episodes
        attainable = self._window.optima(episodes)["attainable_value"]
        goal = Goal._make(episodes.select(Goal._fields).fill_null(0).to_numpy().T)
        missed = goal.is_missed(episodes["value"].to_numpy(), episodes["spend"].to_numpy())
        return episodes.select(
            *("day", "campaign_id", "spend", "wins", "stake"),
            share=logged_scores(episodes) / attainable,
            over_target=missed * 1.0,
        )

    def _gain(self, own: pl.DataFrame, logged: pl.DataFrame, confidence: float) -> Estimate:
        level = self._by_money(logged["share"]) + TINY
        mean, low, high = (bound / level for bound in paired_gain(own, logged, confidence))
        # A replay that misses what the logged bids won may be as far off for any other bids.
        miss = abs(self._by_money((pl.col("replayed_value") + TINY) / (pl.col("value") + TINY)) - 1)
        at_worst = self._by_money(own["covered_share"]) / level - 1
        return Estimate(mean, min(low, at_worst) - miss, high + miss)

    @property
    def _unpaced(self) -> float:
        missed_budget = (pl.col("spend") / pl.col("budget") - 1).abs() > _PACED_WITHIN
        return self._by_money(missed_budget | pl.col("budget_is_logged_spend"))

    def _judge(
        self, gain: Estimate, misses_targets: bool, worst: dict[str, Any]
    ) -> IncumbentRecord:
        standing = "no_worse" if gain.low >= 0 else "unclear"
        if gain.high < -COST_OF_PACING * self._unpaced or misses_targets or not worst["passed"]:
            standing = "worse"
        whom = "your own bidder" if self._is_incumbent else "the logged bids"
        is_joint = self._episodes["shared"].any()
        finding = (
            f"wins {abs(gain.mean):.1%} {'less' if gain.mean < 0 else 'more'} value than {whom} "
            f"{'when all campaigns switch' if is_joint else 'at equal spend'} "
            f"({gain.low:+.1%} to {gain.high:+.1%})"
        )
        finding += ", assuming outside rivals" * (not is_joint and self._campaigns > 1)
        finding += ", but misses targets more often" * misses_targets
        finding += f", but {worst['finding']}" * (not worst["passed"])
        found = self._record(gain, standing, finding)
        return found | {"misses_targets": misses_targets, "worst_campaign": worst}

    def _by_money(self, values: pl.Series | pl.Expr) -> float:
        money = pl.coalesce("stake", "spend") * pl.col("weight")
        weighed = money * values / money.sum()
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


def _losers(own: pl.DataFrame, logged: pl.DataFrame) -> list[dict[str, Any]]:
    new, old = ((frame["share"] * money_at_stake(own, logged)) for frame in (own, logged))
    totals = own.select("campaign_id", new=new, old=old).group_by("campaign_id").sum()
    losing = totals.filter(pl.col("new") < pl.col("old"))
    gains = losing.select("campaign_id", gain=pl.col("new") / pl.col("old") - 1)
    return gains.sort("gain", "campaign_id").head(_LOSERS_KEPT).to_dicts()


def lead_over_incumbent(found: IncumbentRecord | None) -> float:
    """What exploring may cost: the gain over the user's own bidder, or infinity if it is unknown.

    A policy that is shown to be no worse may spend only its lower bound, and so stays that.
    """
    if not (found and found["gain"] and found["is_incumbent"]):
        return np.inf
    return found["gain"]["low" if found["gain"]["low"] >= 0 else "mean"]
