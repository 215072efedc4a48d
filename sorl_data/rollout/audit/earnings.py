"""What our policies have won since the handover, over what the incumbent would have.

It rests on one assumption: the incumbent would have gone on winning the same share of hindsight in
each campaign, and spending the same share of what could be spent. Hindsight is measured on each
day's own auctions, so a change in the market or the budgets is no gain and no loss.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from sorl_data.records.details import EarningsRecord
from sorl_data.rollout.audit.table import IS_TELLING
from sorl_data.support.amounts import amount

_BOUNDED = [f"{name}{end}" for name in ("gain", "money") for end in ("", "_low", "_high")]
EARNINGS = pl.Schema(
    {"campaign_id": pl.String(), "since": pl.Date(), "days": pl.UInt32()}
    | dict.fromkeys((*_BOUNDED, "conversions", "incumbent_conversions", "spend"), pl.Float64())
)
ASSUMPTION = "your own bidder would have kept the share of hindsight that it had before"
_MIN_DAYS = 3
# Hindsight is itself a replay. In the simulated markets it is off by about this share.
_HINDSIGHT_ERROR = 0.002


def earnings(
    audits: pl.DataFrame, ours: Collection[str], rates: pl.DataFrame, confidence: float
) -> tuple[EarningsRecord | None, pl.DataFrame]:
    """The total, and the SQL table `earnings`. `rates` is the table `conversion_rates`."""
    from scipy.special import stdtrit  # Every query loads this module, and few need SciPy.

    is_ours = pl.col("policy_id").is_in(list(ours)).fill_null(False)
    rows = audits.filter(pl.col("hindsight") > 0, IS_TELLING)
    # Our bids also move what the incumbent wins in the auctions that we share with it.
    is_moved = pl.col("shared") & (is_ours & pl.col("shared")).any().over("day")
    live, before = rows.filter(is_ours | is_moved), rows.filter(~is_ours, ~is_moved)
    if live.is_empty() or before["day"].n_unique() < _MIN_DAYS:
        return None, EARNINGS.to_frame()
    before = before.with_columns(
        won=pl.col("value") / pl.col("hindsight"), spent=pl.col("spend") / pl.col("spendable")
    )
    table = _by_campaign(live, before, rates)
    if table.is_empty():
        return None, EARNINGS.to_frame()

    # The errors of one day are summed over the campaigns first, since they share its luck.
    past = before.join(table, on="campaign_id").with_columns(
        gain_error=(pl.col("won") - pl.col("usual_won")) * pl.col("daily_hindsight"),
        overspent=(pl.col("spent") - pl.col("usual_spent")) * pl.col("daily_spendable"),
    )
    past = past.with_columns(
        money_error=pl.col("gain_error") * pl.col("price") - pl.col("overspent")
    )
    errors = pl.col("gain_error", "money_error")
    own = past.group_by("campaign_id").agg(errors.std(), known=pl.len())
    campaigns = table.join(own, on="campaign_id")
    spread = past.with_columns(errors * (pl.col("days") / pl.col("days").max()).sqrt())
    spread = spread.group_by("day").agg(errors.sum()).select(errors.std(), known=pl.len())
    total = table.select(
        pl.col("gain", "money", "conversions", "incumbent_conversions", "spend").sum(),
        pl.col("since").min(),
        days=pl.col("days").max(),
        rate_error=(pl.col("rate_error") ** 2).sum().sqrt(),
    ).hstack(spread)

    def bounded(rows: pl.DataFrame) -> pl.DataFrame:
        days, known = pl.col("days"), pl.col("known")
        quantile = pl.Series(stdtrit(np.maximum(rows["known"].to_numpy() - 1, 1), confidence))
        of_gain = pl.col("rate_error") ** 2 + (_HINDSIGHT_ERROR * pl.col("conversions")) ** 2
        for name, more in (("gain", of_gain), ("money", (_HINDSIGHT_ERROR * pl.col("spend")) ** 2)):
            variance = pl.col(f"{name}_error") ** 2 * (days + days**2 / known) + more
            ends = {f"{name}_low": -1, f"{name}_high": 1}
            rows = rows.with_columns(
                (pl.col(name) + sign * quantile * variance.sqrt()).alias(end)
                for end, sign in ends.items()
            )
        return rows

    found = bounded(campaigns).select(list(EARNINGS)).sort("spend", "campaign_id", descending=True)
    return _record(bounded(total).row(0, named=True), len(found)), found


def _by_campaign(live: pl.DataFrame, before: pl.DataFrame, rates: pl.DataFrame) -> pl.DataFrame:
    """Those that the incumbent has bid for. Value is in expected conversions from here on."""
    usual = before.group_by("campaign_id").agg(
        usual_won=pl.col("won").mean(), usual_spent=pl.col("spent").mean(), seen=pl.len()
    )
    totals = live.group_by("campaign_id").agg(
        pl.col("value", "hindsight", "spend", "spendable").sum(),
        since=pl.col("day").min(),
        days=pl.len(),
    )
    rates = rates.select("campaign_id", "conversion_ratio", "conversion_ratio_error")
    ratio, theirs = pl.col("conversion_ratio").fill_null(1), pl.col("incumbent_conversions")
    their_spend = pl.col("usual_spent") * pl.col("spendable")
    return (
        totals.join(usual.filter(pl.col("seen") > 1, pl.col("usual_won") > 0), on="campaign_id")
        .join(rates, on="campaign_id", how="left")
        .with_columns(
            conversions=pl.col("value") * ratio,
            incumbent_conversions=pl.col("usual_won") * pl.col("hindsight") * ratio,
            daily_hindsight=pl.col("hindsight") * ratio / pl.col("days"),
            daily_spendable=pl.col("spendable") / pl.col("days"),
        )
        .with_columns(gain=pl.col("conversions") - theirs, price=their_spend / theirs)
        .with_columns(
            money=pl.col("conversions") * pl.col("price") - pl.col("spend"),
            rate_error=pl.col("gain") * pl.col("conversion_ratio_error").fill_null(0),
        )
    )


def _record(total: dict[str, float], campaigns: int) -> EarningsRecord:
    def bounds(name: str) -> dict[str, float]:
        return {"mean": total[name], "low": total[f"{name}_low"], "high": total[f"{name}_high"]}

    gain, share = total["gain"], total["gain"] / total["incumbent_conversions"]
    return EarningsRecord(
        since=str(total["since"]),
        campaigns=campaigns,
        gain=bounds("gain"),
        money=bounds("money"),
        share=share,
        finding=(
            f"Since {total['since']}, our policies have won {amount(abs(gain))} "
            f"{'fewer' if gain < 0 else 'more'} conversions ({share:+.1%}; "
            f"{amount(total['gain_low'])} to {amount(total['gain_high'])}), worth "
            f"{amount(total['money'])} in money, assuming that {ASSUMPTION}"
        ),
    )
