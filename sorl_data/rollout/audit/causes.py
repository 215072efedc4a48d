"""Names the cause of a campaign-day's shortfall, where the logs show one."""

from collections.abc import Mapping

import polars as pl

from sorl_data.rollout.audit.table import CHANCE, USUAL_VARIANCE, Cause
from sorl_data.serving.model import Model

# All are chosen by hand. A shortfall is this share, and twice the standard deviation of chance.
_SHORTFALL = 0.02
# A mean error of this share of the budget, in the spend that decisions knew of.
_UNKNOWN_SPEND = 0.01
_OVERBID_STEPS = 0.2
_THIN_WINS = 200
OVERSPENT = pl.col("spend") > pl.col("budget") * (1.05 + 3 / pl.col("wins_due").clip(lower_bound=1))
"""Beyond the few wins that are open when the money runs out."""


def is_outage(episodes: pl.DataFrame, lacks_logs: bool) -> bool:
    """Whether the day's logs have a gap that came to all campaigns at once.

    Campaigns that fall silent one by one are stopped by their bidder.
    """
    stops = episodes.filter("log_stops")["last_step"]
    one_by_one = 2 * len(stops) > len(episodes) and stops.quantile(0.25) < stops.max() - 1  # type: ignore[operator]
    return lacks_logs and not one_by_one


def with_causes(rows: pl.DataFrame, ours: Mapping[str, Model]) -> pl.DataFrame:
    """`rows` have the audit's figures, and the columns of sql/rollout/followed.sql."""
    margin = _SHORTFALL + 2 * (USUAL_VARIANCE * CHANCE).sqrt()
    unlike_replay = pl.col("live_share") < pl.col("replayed_share") - margin
    underspent = pl.col("spend") < (1 - 2 * margin) * pl.col("budget")
    limited = underspent & (pl.col("spendable") < (1 - margin) * pl.col("budget"))
    poor = pl.col("live_share") < 1 - margin
    is_ours, decided = pl.col("policy_id").is_in(list(ours)), pl.col("decided_steps").fill_null(0)
    shades = pl.col("first_price") & pl.Series(
        [
            bool(tag in ours and (shading := ours[tag].shading) and campaign in shading.rows)
            for tag, campaign in rows.select("policy_id", "campaign_id").iter_rows()
        ]
    )
    lowered = pl.col("bids_shaded") & pl.col("max_bid").is_null() & unlike_replay
    causes = {
        Cause.OUTAGE: pl.col("in_outage") & (poor | underspent),
        Cause.NO_AUCTIONS: pl.col("auctions") == 0,
        Cause.STOPPED: pl.col("stopped") & poor & ~limited,
        Cause.UNSHADED: shades & (decided > 0) & ~pl.col("bids_shaded"),
        Cause.UNFOLLOWED: is_ours
        & ((pl.col("overbid_steps") > _OVERBID_STEPS * decided) | (lowered & ~shades)),
        Cause.NO_DECISIONS: unlike_replay & (decided == 0),
        Cause.LATE: (unlike_replay | OVERSPENT) & (pl.col("unknown_share") > _UNKNOWN_SPEND),
        Cause.OVERSPEND: OVERSPENT,
        Cause.UNEXPLAINED: unlike_replay,
        Cause.TARGET: limited & pl.col("max_cost_per_value").is_not_null(),
        Cause.CAP: limited & pl.col("max_bid").is_not_null(),
        Cause.FEW_AUCTIONS: limited | ((poor | underspent) & (pl.col("wins_due") < _THIN_WINS)),
        Cause.UNUSUAL: is_ours & (poor | underspent),
    }
    named = (pl.when(holds).then(pl.lit(str(cause))) for cause, holds in causes.items())
    return rows.with_columns(cause=pl.coalesce(named))
