"""The audit's rows, one for each campaign and day, and where they are kept."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from enum import StrEnum
from pathlib import Path

import polars as pl

from sorl_data.storage.cache import fetched
from sorl_data.workspace import Workspace


class Cause(StrEnum):
    """Why a campaign's day fell short of hindsight or of its plan."""

    REBUDGETED = "budget changed"
    OUTAGE = "outage"
    NO_AUCTIONS = "no auctions"
    STOPPED = "stopped with money left"
    UNSHADED = "shading ignored"
    UNFOLLOWED = "bids do not follow the decisions"
    NO_DECISIONS = "no decisions"
    LATE = "late notices"
    OVERSPEND = "overspend"
    UNEXPLAINED = "unexplained"
    TARGET = "target binds"
    CAP = "bid cap binds"
    FEW_AUCTIONS = "too few auctions"
    UNUSUAL = "unusual day"


LIMITS = (Cause.REBUDGETED, Cause.TARGET, Cause.CAP, Cause.FEW_AUCTIONS)
"""The causes that no bidder could mend."""

AUDIT = pl.Schema(
    {
        "day": pl.Date(),
        "campaign_id": pl.String(),
        "policy_id": pl.String(),
        "planned": pl.Float64(),
        "spend": pl.Float64(),
        "share_of_hindsight": pl.Float64(),
        "cause": pl.String(),
        # What it was held to in the end, and what the best single multiplier spends of that.
        "budget": pl.Float64(),
        "spendable": pl.Float64(),
        "value": pl.Float64(),
        "hindsight": pl.Float64(),
        # These three are shares of the best answer to the logged bids of all others, ours included.
        "live_share": pl.Float64(),
        "replayed_share": pl.Float64(),
        "planner_share": pl.Float64(),
        # What a sound bidder spends: less, where hindsight would pass a target to score more.
        "due_spend": pl.Float64(),
        "over_target": pl.Float64(),
        "wins_due": pl.Float64(),
        "shared": pl.Boolean(),
        "budget_is_logged_spend": pl.Boolean(),
        "in_outage": pl.Boolean(),
        "healthy": pl.Boolean(),
    }
)

# Chosen by hand: beyond this many wins, a share no longer steadies.
_STEADY_WINS = 1000
CHANCE = 1 / pl.col("wins_due").clip(lower_bound=1) + 1 / _STEADY_WINS
"""The variance of a campaign-day's share is in proportion to this."""
USUAL_VARIANCE = 0.05
"""That proportion, for our own policies in the simulated markets."""


IS_SILENT = pl.col("cause").eq_missing(Cause.NO_AUCTIONS)
IS_TELLING = pl.col("healthy") & ~pl.col("in_outage") & ~IS_SILENT
"""Whether a row says how well its bidder bids. A silent campaign may only have been paused."""


def audit_path(workspace: Workspace, day: date) -> Path:
    return workspace.audits / f"{day}.parquet"


def read_audits(workspace: Workspace, days: Iterable[date] | None = None) -> pl.DataFrame:
    """What nights have stored for these days, or for all, oldest first."""
    skipped = pl.col("day").is_in(list(workspace.settings.health.skip_days))
    paths = (
        workspace.audits.glob("[0-9]*.parquet")
        if days is None
        else (audit_path(workspace, day) for day in days)
    )
    parts = (
        part.select(list(AUDIT)) for path in sorted(paths) if (part := stored(path)) is not None
    )
    return pl.concat([AUDIT.to_frame(), *parts]).filter(~skipped)


def stored(path: Path) -> pl.DataFrame | None:
    """None if it is missing or damaged. The next night makes it again."""
    with suppress(FileNotFoundError, pl.exceptions.PolarsError):
        return pl.read_parquet(fetched(path), glob=False)
    return None


def by_money(rows: pl.DataFrame, measure: pl.Expr | str) -> float | None:
    """The mean over the rows that have it, each weighed by what it could spend."""
    known = rows.select("spendable", x=measure).drop_nulls()
    total = float(known["spendable"].sum())
    return (
        float(known["spendable"].dot(known["x"].cast(pl.Float64)) or 0) / total if total else None
    )
