"""Sums up a day's audit, and says what in it needs a person."""

from collections.abc import Iterator

import polars as pl

from sorl_data.records.details import LiveRecord
from sorl_data.rollout.audit.causes import OVERSPENT
from sorl_data.rollout.audit.table import CHANCE, LIMITS, USUAL_VARIANCE, Cause, by_money
from sorl_data.support.amounts import amount

# All are chosen by hand, as shares that must be passed by three standard deviations of chance.
_LOST, _UNSPENT_BY_ALL, _UNSPENT_BY_ONE = 0.03, 0.05, 0.2
# A campaign with under this share of the mean one's money raises no alert of its own.
_MATERIAL = 0.05
_NAMED = 3
# The variance of a day's spend over its plan is this many times that of its share.
_SPEND_VARIANCE = 10 * USUAL_VARIANCE

_IS_LIMITED = pl.col("cause").is_in(LIMITS).fill_null(False)
_DUE = pl.when(~_IS_LIMITED).then("due_spend").otherwise("spend")


def summarise(rows: pl.DataFrame) -> LiveRecord:
    """`rows` are the campaigns that our policies bid for on one day."""
    day, spend = rows["day"][0], float(rows["spend"].sum())
    planned = float(rows.select(pl.coalesce("planned", "budget").sum()).item())
    # The value that broken logs show may be anything.
    shares = pl.col("share_of_hindsight", "live_share")
    rows = rows.with_columns(pl.when("healthy").then(shares).name.keep())
    replayed = rows.with_columns(pl.col("replayed_share").fill_null(1))
    share, gap = by_money(rows, "share_of_hindsight"), _gap(replayed)
    causes = causes_by_loss(rows)
    finding = f"Live on {day}, {_campaigns(len(rows))} spent {amount(spend)}"
    finding += f" of a planned {amount(planned)}"
    if share is not None and gap is not None:
        finding += (
            f" and won {share:.1%} of the value that hindsight could, which is {abs(gap):.1%} "
            f"{'less' if gap < 0 else 'more'} than in the replay of the same auctions"
        )
    return LiveRecord(
        day=day.isoformat(),
        campaigns=len(rows),
        planned=planned,
        spend=spend,
        share_of_hindsight=share,
        against_replay=gap,
        causes=causes.to_dicts(),
        finding=finding,
        alerts=list(_alerts(replayed)),
    )


def causes_by_loss(rows: pl.DataFrame) -> pl.DataFrame:
    """Each `cause`, with its `campaigns` and the value `lost` to it in money, greatest first."""
    lost = pl.col("spendable") * (1 - pl.col("live_share")).clip(lower_bound=0)
    causes = rows.drop_nulls("cause").group_by("cause")
    return causes.agg(campaigns=pl.len(), lost=lost.sum()).sort("lost", "cause", descending=True)


def _alerts(rows: pl.DataFrame) -> Iterator[str]:
    day, money = rows["day"][0], pl.col("spendable")
    material = rows.filter(pl.col("budget") >= _MATERIAL * pl.col("budget").mean())
    chance = float(rows.select(((money / money.sum()) ** 2 * CHANCE).sum()).item() or 0)

    margin = _UNSPENT_BY_ONE + 3 * (_SPEND_VARIANCE * CHANCE).sqrt()
    short = material.filter(pl.col("spend") < (1 - margin).clip(lower_bound=0.05) * _DUE)
    unspent = by_money(rows, (_DUE - pl.col("spend")).clip(lower_bound=0) / money) or 0
    if unspent > _UNSPENT_BY_ALL + 3 * (_SPEND_VARIANCE * chance) ** 0.5:
        short = rows.filter(pl.col("spend") < (1 - _UNSPENT_BY_ALL) * _DUE)
    if len(short):
        yield f"Under-delivery on {day}: {_spent(short)}{main_cause(short)}."
    if len(over := material.filter(OVERSPENT, pl.col("cause").ne_missing(Cause.REBUDGETED))):
        yield f"Overspend on {day}: {_spent(over)}{main_cause(over)}."
    if (gap := _gap(rows) or 0) < -_LOST - 3 * (USUAL_VARIANCE * chance) ** 0.5:
        yield (
            f"On {day} the live bids won {-gap:.1%} less value than the same policies do in the "
            f"replay of the same auctions{main_cause(rows.filter(~_IS_LIMITED))}."
        )
    if len(astray := material.filter(pl.col("cause").is_in([Cause.UNSHADED, Cause.UNFOLLOWED]))):
        yield f"Bids on {day} were not as decided for {_named(astray)}{main_cause(astray)}."


def _gap(rows: pl.DataFrame) -> float | None:
    rows = rows.drop_nulls("live_share")
    live, replayed = (by_money(rows, name) for name in ("live_share", "replayed_share"))
    return live / replayed - 1 if live is not None and replayed else None


def _spent(rows: pl.DataFrame) -> str:
    spend, budget = (amount(float(rows[name].sum())) for name in ("spend", "budget"))
    return f"{_named(rows)} spent {spend} of {budget}"


def _named(rows: pl.DataFrame) -> str:
    largest = rows.sort("budget", "campaign_id", descending=True)["campaign_id"][:_NAMED]
    return f"{_campaigns(len(rows))} ({', '.join(largest)}{', …' * (len(rows) > _NAMED)})"


def main_cause(rows: pl.DataFrame) -> str:
    """A sentence to add to a finding, if the rows have any cause."""
    causes = causes_by_loss(rows)["cause"]
    return f". Main cause: {causes[0]}" if len(causes) else ""


def _campaigns(count: int) -> str:
    return f"{count:,} campaign{'s' * (count != 1)}"
