"""How far our own campaigns are each other's rivals, and what that does to a canary's trial."""

from collections.abc import Collection

import polars as pl

from sorl_data.records.details import CanaryRecord, RivalsRecord
from sorl_data.rollout.intervals import pair, paired_gain
from sorl_data.support.arrays import TINY


def describe_rivals(catalog: pl.DataFrame) -> RivalsRecord:
    def share(name: str, weight: str) -> float:
        total = catalog[weight].sum()
        return float(catalog[name].dot(catalog[weight]) or 0) / float(total) if total else 0.0

    meeting = catalog.filter("shared")["campaign_id"].n_unique()
    met, own_prices = share("met_share", "auctions"), share("own_price_share", "wins")
    finding = (
        "The logs' ids do not show that campaigns share auctions, so every figure assumes outside "
        "rivals, who keep their bids"
    )
    if meeting:
        finding = (
            f"{meeting:,} campaigns share auctions, and are replayed together: {met:.0%} of "
            f"bids met another of your own, and those set {own_prices:.0%} of the winners' prices"
        )
    return RivalsRecord(
        campaigns=meeting, met_share=met, own_price_share=own_prices, finding=finding
    )


def judge_canary(
    after: pl.DataFrame, before: pl.DataFrame, campaigns: Collection[str], confidence: float
) -> CanaryRecord:
    """From the scores of all campaigns with a canary on some of them, and without it."""
    gain, paired = paired_gain(after, before, confidence), pair(after, before)
    is_own = pl.col("campaign_id").is_in(list(campaigns))
    own, others = (
        float(arm["gain"].dot(arm["money"]) or 0) / (float(arm["money"].sum()) + TINY)
        for arm in (paired.filter(is_own), paired.filter(~is_own))
    )
    finding = (
        f"as a canary it would change value by {own:+.1%} for its own campaigns, by "
        f"{others:+.1%} for the others, and by {gain.mean:+.1%} in all "
        f"({gain.low:+.1%} to {gain.high:+.1%})"
    )
    return CanaryRecord(gain=gain._asdict(), own_gain=own, others_gain=others, finding=finding)
