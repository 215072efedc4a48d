"""Decides whether a candidate may replace the champion, from their scores on the test days."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from sorl_data.evaluate.bootstrap import Estimate, bootstrap_mean
from sorl_data.settings.gate import GateSettings

_MEANS = ("share", "coverage", "missed", "unspent")
_WORST_CAMPAIGNS = 10
_SD_PER_MAD = 1.4826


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
    """The candidate's value less the champion's, as a share of the optimum."""
    episodes: int
    candidate: dict[str, Any]
    champion: dict[str, Any]
    worst_campaigns: list[dict[str, Any]]
    second_opinion: dict[str, Any] | None = None
    """For the reader: it is too noisy to decide by."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reason(self) -> str:
        telling = [check for check in self.checks if not check.passed] or self.checks[:1]
        return "; ".join(check.finding for check in telling)

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {"gain": self.gain._asdict(), "passed": self.passed}


def judge(candidate: pl.DataFrame, champion: pl.DataFrame, settings: GateSettings) -> Evidence:
    """Both frames come from `score_policies`, and so hold the same episodes in the same order."""
    paired = candidate.select("day", "campaign_id").with_columns(
        gain=candidate["share"] - champion["share"],
        covered_gain=candidate["covered_share"] - champion["covered_share"],
    )
    gain = bootstrap_mean(paired, "gain", settings.confidence)
    covered_gain = float(paired["covered_gain"].to_numpy().mean())
    own = summarise(candidate, settings.confidence)
    others = summarise(champion, settings.confidence)
    # On traffic so thin that no policy paces within a limit, doing no worse has to be enough.
    max_missed = max(settings.max_missed, others["missed"])
    max_unspent = max(settings.max_unspent, others["unspent"])
    campaigns = _by_campaign(paired)
    worst = campaigns.row(0, named=True)
    checks = [
        Check(
            "gain",
            gain.low > settings.min_gain,
            gain.low,
            settings.min_gain,
            f"the gain is {gain.mean:+.2%} of the optimum, with a lower bound of {gain.low:+.2%}",
        ),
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
            f"R/R* is {own['share']:.3f}",
        ),
        Check(
            "early_spend",
            own["missed"] <= max_missed,
            own["missed"],
            max_missed,
            f"{own['missed']:.1%} of auctions come after the money is gone",
        ),
        Check(
            "unspent",
            own["unspent"] <= max_unspent,
            own["unspent"],
            max_unspent,
            f"{own['unspent']:.1%} of the budget is left unspent",
        ),
        Check(
            "worst_campaign",
            worst["gain_at_best"] >= -settings.max_campaign_loss,
            worst["gain_at_best"],
            -settings.max_campaign_loss,
            f"the worst campaign, {worst['campaign_id']}, changes by {worst['gain']:+.1%}",
        ),
    ]
    return Evidence(
        checks,
        gain,
        len(paired),
        own,
        others,
        campaigns.head(_WORST_CAMPAIGNS).to_dicts(),
    )


def summarise(scores: pl.DataFrame, confidence: float) -> dict[str, Any]:
    """One policy's means over its episodes, and how it paces."""
    spent = scores["spent_share"].to_numpy()
    low, median, high = np.quantile(spent, [0.1, 0.5, 0.9], axis=0).round(4).tolist()
    return {
        "ratio": bootstrap_mean(scores, "ratio", confidence)._asdict(),
        **scores.select(pl.col(_MEANS).mean()).row(0, named=True),
        "pacing": {"p10": low, "median": median, "p90": high},
    }


def _by_campaign(paired: pl.DataFrame) -> pl.DataFrame:
    """Worst first. Among thousands of campaigns the worst is unlucky, so chance is allowed for."""
    gains = paired["gain"].to_numpy()
    noise = _SD_PER_MAD * np.median(np.abs(gains - np.median(gains)))
    luck = noise * ndtri(1 - 0.5 / paired["campaign_id"].n_unique())
    return (
        paired.group_by("campaign_id")
        .agg(gain=pl.col("gain").mean(), days=pl.len())
        .with_columns(gain_at_best=pl.col("gain") + luck / pl.col("days").sqrt())
        .sort("gain_at_best", "campaign_id")
    )
