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
_THIN_WINS, _ENOUGH_TO_COMPARE, _NEW_BUDGET = 200, 3, 0.1
OVERSPENT = pl.col("spend") > pl.col("budget") * (1.05 + 3 / pl.col("wins_due").clip(lower_bound=1))
"""Beyond the few wins that are open when the money runs out."""


def is_outage(episodes: pl.DataFrame, lacks_logs: bool) -> bool:
    """Whether the day's logs have a gap that came to all campaigns at once.

    Campaigns that fall silent one by one are stopped by their bidder. So are those whose bidder
    goes on deciding and spends no more, which tells where there are too few to compare.
    """
    stopped = episodes.filter("log_stops")
    last = pl.col("last_step")
    stalled = (pl.col("last_decided_step") > last + 1) & (
        pl.col("last_known_spend") < 1.1 * pl.col("spend")
    )
    by_bidder = (
        stalled.any()
        if len(episodes) < _ENOUGH_TO_COMPARE
        else last.quantile(0.25) < last.max() - 1
    )
    return lacks_logs and not (
        2 * len(stopped) > len(episodes) and stopped.select(by_bidder).item()
    )


def with_causes(rows: pl.DataFrame, ours: Mapping[str, Model]) -> pl.DataFrame:
    """`rows` have the audit's figures, and the columns of sql/rollout/followed.sql."""
    margin = _SHORTFALL + 2 * (USUAL_VARIANCE * CHANCE).sqrt()
    unlike_replay = pl.col("live_share") < pl.col("replayed_share") - margin
    underspent = pl.col("spend") < (1 - 2 * margin) * pl.col("budget")
    limited = underspent & (pl.col("due_spend") < (1 - margin) * pl.col("budget"))
    poor = pl.col("live_share") < 1 - margin
    is_ours, decided = pl.col("policy_id").is_in(list(ours)), pl.col("decided_steps").fill_null(0)
    shades = pl.col("first_price") & pl.Series(
        [
            bool(tag in ours and (shading := ours[tag].shading) and campaign in shading.rows)
            for tag, campaign in rows.select("policy_id", "campaign_id").iter_rows()
        ]
    )
    is_shaded = pl.col("bids_shaded") | (pl.col("underbid_steps") > decided / 2)
    first, last = pl.col("first_decided_budget"), pl.col("last_decided_budget")
    # A flight's plan moves all day. A budget of 0 is a pause.
    moved = ((last - first).abs() > _NEW_BUDGET * first) & ~pl.col("budget_is_planned")
    lowered = is_shaded & pl.col("max_bid").is_null() & unlike_replay
    causes = {
        Cause.REBUDGETED: moved | (last == 0),
        Cause.OUTAGE: pl.col("in_outage") & (poor | underspent),
        Cause.NO_AUCTIONS: pl.col("auctions") == 0,
        Cause.STOPPED: pl.col("stopped") & poor & ~limited,
        Cause.UNSHADED: shades & (decided > 0) & ~is_shaded,
        Cause.UNFOLLOWED: is_ours
        & ((pl.col("overbid_steps") > _OVERBID_STEPS * decided) | (lowered & ~shades)),
        Cause.NO_DECISIONS: unlike_replay & (decided == 0),
        Cause.LATE: (unlike_replay | OVERSPENT) & (pl.col("unknown_share") > _UNKNOWN_SPEND),
        Cause.OVERSPEND: OVERSPENT,
        Cause.UNEXPLAINED: unlike_replay,
        Cause.TARGET: (limited | poor) & pl.col("max_cost_per_value").is_not_null(),
        Cause.CAP: limited & pl.col("max_bid").is_not_null(),
        Cause.FEW_AUCTIONS: limited | ((poor | underspent) & (pl.col("wins_due") < _THIN_WINS)),
        Cause.UNUSUAL: is_ours & (poor | underspent),
    }
    named = (pl.when(holds).then(pl.lit(str(cause))) for cause, holds in causes.items())
    # Hindsight would know the day's last budget all along, and is no measure of such a day.
    measures = pl.col("share_of_hindsight", "live_share", "hindsight", "spendable", "due_spend")
    return rows.with_columns(cause=pl.coalesce(named)).with_columns(
        pl.when(pl.col("cause").ne_missing(Cause.REBUDGETED)).then(measures).name.keep()
    )
