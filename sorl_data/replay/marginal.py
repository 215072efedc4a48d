"""What one more conversion costs in each segment of the traffic, such as an exchange."""

import numpy as np
import polars as pl

from sorl_data.datasets.builder import build, lake_days
from sorl_data.datasets.catalog import batch_tables, context_columns, read_auctions, read_catalog
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.prices.sample import prices_if_needed
from sorl_data.estimate.targets import with_real_targets
from sorl_data.records.outcomes import latest_prices
from sorl_data.replay.drawn_prices import load_auctions
from sorl_data.workspace import Workspace

_SEGMENT = ["campaign_id", "segment", "entry"]
MARGINAL_COSTS = pl.Schema(
    dict.fromkeys(_SEGMENT, pl.String())
    | dict.fromkeys(("spend", "expected_conversions", "cpa", "marginal_cpa"), pl.Float64())
)
# Chosen by hand. The bids move this far either way, in logs, and a campaign's own conversion ratio
# counts as so many conversions in each of its segments.
_DAYS, _SPAN, _PRIOR_CONVERSIONS = 14, 0.15, 30
_MOVES = {"lower": -_SPAN, "higher": _SPAN}


def marginal_costs(workspace: Workspace) -> pl.DataFrame:
    """A row for each campaign and each entry of an `x_…` column, over the latest days.

    Rows without a campaign are the totals. Every other bid is held as it was logged.
    """
    if not (builds := build(workspace, lake_days(workspace)[-_DAYS:])):
        return MARGINAL_COSTS.to_frame()
    catalog, steps = with_real_targets(read_catalog(builds)), workspace.settings.steps_per_day
    if not (segments := context_columns(catalog)):
        return MARGINAL_COSTS.to_frame()
    prices = latest_prices(workspace) or prices_if_needed(catalog, steps)
    sums = pl.concat(_sums(table, segments, steps, prices) for table in batch_tables(catalog))
    sums = sums.group_by(_SEGMENT).sum()
    ratio = (pl.col("conversions") + _PRIOR_CONVERSIONS) / (pl.col("due") + _PRIOR_CONVERSIONS)
    campaigns = sums.with_columns(pl.col("expected", "lower_expected", "higher_expected") * ratio)
    totals = campaigns.drop("campaign_id").group_by(_SEGMENT[1:]).sum()
    more, dearer = (
        pl.col(f"higher_{name}") - pl.col(f"lower_{name}") for name in ("expected", "spend")
    )
    found = pl.concat([totals, campaigns], how="diagonal").with_columns(
        expected_conversions="expected",
        cpa=pl.when(pl.col("expected") > 0).then(pl.col("spend") / pl.col("expected")),
        marginal_cpa=pl.when(more > 0).then(dearer / more),
    )
    return found.select(list(MARGINAL_COSTS)).sort(_SEGMENT)


def _sums(
    table: pl.DataFrame, segments: list[str], steps: int, prices: PriceModel | None
) -> pl.DataFrame:
    auctions = load_auctions(table, steps, prices)
    logged = read_auctions(table, ["bid", "won", *segments])
    episode = np.repeat(np.arange(len(table)), table["auctions"].to_numpy())
    rates = table.select("campaign_id", "conversion_ratio", "completeness", "tracked", "max_bid")[
        episode
    ]
    worth = auctions.value * auctions.shown * rates["conversion_ratio"].to_numpy()
    bid, cap = logged["bid"].fill_null(0).to_numpy(), rates["max_bid"].fill_null(np.inf).to_numpy()

    def outcome(bids: np.ndarray, won: np.ndarray, prefix: str = "") -> dict[str, np.ndarray]:
        cost = np.where(auctions.first_price, bids * auctions.shown, auctions.cost)
        return {f"{prefix}spend": np.where(won, cost, 0.0), f"{prefix}expected": worth * won}

    columns = outcome(bid, logged["won"].to_numpy())
    for name, shift in _MOVES.items():
        moved = np.minimum(bid * np.exp(shift), cap)
        wins = (moved >= auctions.price) & (moved > 0) & np.isfinite(auctions.multiplier_to_win)
        columns |= outcome(moved, wins, f"{name}_")
    rows = logged.select(segments).with_columns(
        rates["campaign_id"],
        **columns,
        conversions=auctions.conversions * rates["tracked"].to_numpy(),
        due=columns["expected"] * (rates["completeness"] * rates["tracked"]).to_numpy(),
    )
    summed = pl.col(*columns, "conversions", "due").sum()
    return pl.concat(
        rows.group_by("campaign_id", segment=pl.lit(name), entry=name).agg(summed)
        for name in segments
    )
