"""Checks on the policies that bid without meeting the gate: refreshed ones and safe ones."""

import polars as pl

from sorl_data.registry.catalog import day_of
from sorl_data.rollout.intervals import mean_share, paired_gain
from sorl_data.serving import Policy
from sorl_data.settings import Settings
from sorl_data.settings.rollout import GateSettings

# Chosen by hand. New profiles are not asked to show a gain, which would select on noise. This only
# catches networks that misread them, as after a change in how they are estimated.
_MAX_REFRESH_LOSS = 0.01


def objection_to_refresh(
    champion: Policy, refreshed: pl.DataFrame, served: pl.DataFrame, settings: Settings
) -> str | None:
    """Why the champion keeps its profiles, from its scores on test days that are new to it."""
    # Shading is worth more than the limit, so this check would never let it be turned off.
    if champion.model.shading is not None and not settings.bidding.shading:
        return None
    unseen = pl.col("day") > day_of(champion.policy_id)
    new, old = refreshed.filter(unseen), served.filter(unseen)
    if new.is_empty():
        return None
    gain = paired_gain(new, old, settings.gate.confidence)
    if gain.high >= -_MAX_REFRESH_LOSS:
        return None
    return (
        f"{champion.policy_id} keeps its profiles, because it would win {-gain.mean:.1%} less with "
        "current ones. Each night tries again."
    )


def doubt_of_safe_policy(scores: pl.DataFrame, settings: GateSettings) -> str | None:
    """A warning if the safe policy, which no gate stops, scores too low for a candidate."""
    if (share := mean_share(scores)) < settings.min_ratio:
        return (
            f"The first policy wins {share:.3f} of the best single multiplier's value, and a "
            f"candidate would need {settings.min_ratio:g}. Check the logs and the budgets before "
            "you serve it."
        )
    return None
