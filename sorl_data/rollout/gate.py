"""Decides whether a candidate may replace the champion, from their scores on held-out days.

Every figure is a `share` of the value that the best single multiplier attains, and every mean
weighs a campaign-day by its money.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from sorl_data.bidding.goal import MISSED_BY
from sorl_data.rollout.intervals import (
    ASSUMED_DAY_SHOCK,
    Estimate,
    pair,
    paired_gain,
    weighted_mean,
)
from sorl_data.rollout.split import Split
from sorl_data.settings.rollout import GateSettings
from sorl_data.support.arrays import TINY

_MEANS = ("share", "coverage", "missed", "unspent", "over_target")
_WORST_CAMPAIGNS = 10
_SD_PER_MAD = 1.4826
# Chosen by hand. Campaigns under this share of the mean one's money cannot veto a candidate.
# However many they are, they hold less than this share of all the money, and count in the gain.
_MIN_SIZE_TO_VETO = 0.05
# Fewer test days cannot show how much days differ, so no gain on them counts as clear.
_ENOUGH_TEST_DAYS = 4
# Alone, they pass a gain at this share of the stated risk, as in Haybittle and Peto's rule for
# stopping a trial early. The whole risk then stays as stated.
_RISK_OF_FIRST_LOOK = 0.1


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    value: float
    limit: float
    finding: str


@dataclass(frozen=True)
class Evidence:
    checks: list[Check]
    gain: Estimate
    """The candidate's share less the champion's."""
    episodes: int
    reserve_days: int
    """How many count in the gain, beside the test days. All else is from the test days alone."""
    candidate: dict[str, Any]
    champion: dict[str, Any]
    worst_campaigns: list[dict[str, Any]]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reason(self) -> str:
        """The findings of the checks that failed or, if none did, the gain."""
        telling = [check for check in self.checks if not check.passed] or self.checks[:1]
        return "; ".join(check.finding for check in telling)

    @property
    def side_effects(self) -> str:
        """Where campaigns share auctions, what else the change does."""
        revenue = self.candidate["spend"] / (self.champion["spend"] + TINY) - 1
        worst = min(self.worst_campaigns, key=lambda campaign: campaign["gain"])
        return (
            f"with it the platform's revenue changes by {revenue:+.1%}, and the value of "
            f"{worst['campaign_id']}, which fares worst, by {worst['gain']:+.1%}"
        )

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {"gain": self.gain._asdict(), "passed": self.passed}


class SecondLook(NamedTuple):
    """The days before the test days. They are replayed only if the verdict may depend on them."""

    split: Split
    pair_on: Callable[[list[date]], pl.DataFrame | None]
    """The two policies' `pair` on some days; None if those have no episodes."""

    def take(self) -> pl.DataFrame | None:
        paired = self.pair_on(self.split.second_look) if self.split.second_look else None
        held_out = pl.col("day").is_in(self.split.reserve)
        return None if paired is None else paired.with_columns(held_out=held_out)


def judge(
    candidate: pl.DataFrame,
    champion: pl.DataFrame,
    settings: GateSettings,
    second_look: SecondLook | None = None,
    validation_lead: float | None = None,
    against_incumbent: Check | None = None,
) -> Evidence:
    """Puts a candidate through every check. Both frames come from one `score_policies`.

    Against a rival that has never served, give its `validation_lead`. It then needs only that lead,
    and to be sound: the proof is asked of it against the incumbent. `against_incumbent` is its
    `check_worst_campaign` against that bidder, which it must pass too.
    """
    paired = pair(candidate, champion)
    covered_gain = _mean(candidate["covered_share"] - champion["covered_share"], paired["money"])
    own = _summarise(candidate, paired["money"], settings.confidence)
    others = _summarise(champion, paired["money"], settings.confidence)
    campaigns = _by_campaign(paired)
    safety = [
        Check(
            "coverage",
            covered_gain > 0,
            covered_gain,
            0.0,
            f"with bids beyond the logs taken at their worst, the gain is {covered_gain:+.2%}",
        ),
        Check(
            "ratio",
            own["share"] >= settings.min_ratio,
            own["share"],
            settings.min_ratio,
            f"it wins {own['share']:.3f} of the best single multiplier's value",
        ),
        *_check_pacing(own, others, settings),
        _check_targets(own["over_target"], others["over_target"]),
        _or_worse(check_worst_campaign(paired, settings), against_incumbent),
    ]
    test_days = paired["day"].n_unique()
    is_first = validation_lead is not None
    is_settled = (
        is_first
        or not all(check.passed for check in safety)
        or (test_days >= _ENOUGH_TEST_DAYS and _is_clear(candidate, champion, settings))
    )
    earlier = second_look.take() if second_look and not is_settled else None
    gain = paired_gain(candidate, champion, settings.confidence, earlier=earlier)
    reserve_days = 0 if earlier is None else earlier.filter("held_out")["day"].n_unique()
    checks = [
        _check_gain(gain, reserve_days, test_days == 1 and earlier is None, settings),
        *safety,
    ]
    if validation_lead is not None:
        sound = [check for check in safety if check.name not in ("coverage", "targets")]
        checks = [*_check_lead(validation_lead, gain), *sound]
    worst = campaigns.head(_WORST_CAMPAIGNS).to_dicts()
    return Evidence(checks, gain, len(paired), reserve_days, own, others, worst)


def _is_clear(candidate: pl.DataFrame, champion: pl.DataFrame, settings: GateSettings) -> bool:
    confidence = 1 - _RISK_OF_FIRST_LOOK * (1 - settings.confidence)
    return paired_gain(candidate, champion, confidence).low > settings.min_gain


def _check_gain(gain: Estimate, reserve_days: int, one_day: bool, settings: GateSettings) -> Check:
    finding = f"the gain is {gain.mean:+.2%} by money, with a lower bound of {gain.low:+.2%}"
    if reserve_days:
        finding += f" (with {reserve_days} reserve day{'s' * (reserve_days > 1)})"
    if one_day:
        finding += f" (from one test day, so days are assumed to differ by {ASSUMED_DAY_SHOCK:.1%})"
    return Check("gain", gain.low > settings.min_gain, gain.low, settings.min_gain, finding)


def _check_lead(lead: float, gain: Estimate) -> tuple[Check, Check]:
    on_test = (
        f"on the test days the gain is {gain.mean:+.2%}, with an upper bound of {gain.high:+.2%}"
    )
    return (
        Check("validation", lead > 0, lead, 0.0, f"on the validation days its lead is {lead:+.2%}"),
        Check("gain", gain.high >= 0, gain.high, 0.0, on_test),
    )


def _check_pacing(
    own: dict[str, Any], others: dict[str, Any], settings: GateSettings
) -> tuple[Check, Check]:
    # On traffic so thin that no policy paces within a limit, doing no worse has to be enough.
    missed, max_missed = own["missed"], max(settings.max_missed, others["missed"])
    unspent, max_unspent = own["unspent"], max(settings.max_unspent, others["unspent"])
    too_late = f"{missed:.1%} of auctions come after the money is gone"
    left = f"{unspent:.1%} of the budget is left unspent"
    return (
        Check("early_spend", missed <= max_missed, missed, max_missed, too_late),
        Check("unspent", unspent <= max_unspent, unspent, max_unspent, left),
    )


def _check_targets(own: float, others: float) -> Check:
    finding = (
        f"{own:.1%} of the money is in days that end over {MISSED_BY:.0%} above their target, "
        f"against {others:.1%}"
    )
    return Check("targets", own <= others, own, others, finding)


def _or_worse(own: Check, against_incumbent: Check | None) -> Check:
    if own.passed and against_incumbent and not against_incumbent.passed:
        return replace(against_incumbent, finding=f"{against_incumbent.finding} from the incumbent")
    return own


def check_worst_campaign(paired: pl.DataFrame, settings: GateSettings) -> Check:
    """Whether no campaign in this `pair` of scores loses too much."""
    campaigns = _by_campaign(paired)
    worst, limit = campaigns.row(0, named=True), -settings.max_campaign_loss
    finding = f"the worst campaign, {worst['campaign_id']}, changes by {worst['gain']:+.1%}"
    if harmed := len(campaigns.filter(~pl.col("can_veto"), pl.col("gain_at_best") < limit)):
        finding += f", leaving aside {harmed:,} that lose more than the limit on very little money"
    best_case = worst["gain_at_best"]
    return Check("worst_campaign", best_case >= limit, best_case, limit, finding)


def _summarise(scores: pl.DataFrame, money: pl.Series, confidence: float) -> dict[str, Any]:
    """One policy's means, and how it paces. `ratio` is its `share` with an interval."""
    spent = scores["spent_share"].to_numpy()
    low, median, high = np.quantile(spent, [0.1, 0.5, 0.9], axis=0).round(4).tolist()
    return {
        "ratio": weighted_mean(scores.with_columns(money=money), "share", confidence)._asdict(),
        **{name: _mean(scores[name], money) for name in _MEANS},
        "spend": float(scores["spend"].sum()),
        "pacing": {"p10": low, "median": median, "p90": high},
    }


def _by_campaign(paired: pl.DataFrame) -> pl.DataFrame:
    """Each campaign's gain, worst first, with those that are too small to veto last.

    Among thousands of campaigns the worst is unlucky, so `gain_at_best` adds back the bad luck
    that is to be expected of the worst of that many. A day's luck is at least one win.
    """
    gains, money = paired["gain"].to_numpy(), pl.col("money")
    usual_noise = float(_SD_PER_MAD * np.median(np.abs(gains - np.median(gains))))
    campaigns = paired.group_by("campaign_id").agg(
        gain=(pl.col("gain") * money).sum() / money.sum(),
        days=pl.len(),
        money=money.sum(),
        noise=pl.max_horizontal(
            pl.col("gain").std(), usual_noise, 1 / pl.col("wins").mean().clip(lower_bound=1)
        ),
    )
    luck = float(ndtri(1 - 0.5 / len(campaigns))) * pl.col("noise") / pl.col("days").sqrt()
    return (
        campaigns.with_columns(
            gain_at_best=pl.col("gain") + luck, can_veto=money >= _MIN_SIZE_TO_VETO * money.mean()
        )
        .drop("noise")
        .sort(~pl.col("can_veto"), "gain_at_best", "campaign_id")
    )


def _mean(values: pl.Series, money: pl.Series) -> float:
    return float(np.average(values.to_numpy(), weights=money.to_numpy()))
