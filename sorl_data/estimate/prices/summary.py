"""What a person is told of the price model: the auctions that it found, and how well it fits."""

from typing import Any

import numpy as np
import polars as pl

from sorl_data.estimate.prices.bounds import Bounds
from sorl_data.estimate.prices.curves import WinCurves
from sorl_data.estimate.prices.model import MEASURED_SLOPE_SD, PriceModel
from sorl_data.estimate.prices.sample import sample_auctions
from sorl_data.support.arrays import TINY

_CALIBRATION_BINS = 10
# With this many prices, a campaign's slope is known to about a tenth.
_ENOUGH_PRICES = 100
WIN_RATES = pl.Schema(
    {"campaign_id": pl.String, "segment": pl.String, "bid": pl.Float64, "win_rate": pl.Float64}
    | {"basis": pl.String}
)


def auction_mix(catalog: pl.DataFrame) -> dict[str, float | None]:
    """The shares of these episodes' auctions by type, and of wins and losses without a price."""

    def share(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
        return (part.sum() / whole.sum()).fill_nan(None)

    auctions, losses = pl.col("auctions"), pl.col("losses")
    priced_losses = losses - pl.col("unpriced_losses")
    # Only a loss whose price is reported can be seen to be downstream.
    downstream = (pl.col("downstream_losses") * losses / priced_losses).fill_nan(0)
    return catalog.select(
        first_price=share(pl.col("first_price_share") * auctions, auctions),
        type_inferred=share(pl.col("inferred_type_share") * auctions, auctions),
        unpriced_wins=share(pl.col("unpriced_wins"), pl.col("wins")),
        unpriced_losses=share(pl.col("unpriced_losses"), losses),
        lost_downstream=share(downstream, downstream + pl.col("wins")),
    ).row(0, named=True)


def describe_mix(mix: dict[str, Any]) -> str:
    """`auction_mix` in a sentence."""
    first_price, inferred = mix["first_price"], mix["type_inferred"]
    source = "" if not inferred else f" (inferred from costs for {inferred:.0%} of them)"
    unpriced = " and ".join(
        f"{mix[f'unpriced_{side}']:.0%} of {side}"
        for side in ("wins", "losses")
        if mix[f"unpriced_{side}"] is not None
    )
    return (
        f"The auctions are {first_price:.0%} first price and {1 - first_price:.0%} second "
        f"price{source}; {unpriced or 'none'} have no price"
    )


def basis_of(curves: WinCurves) -> str:
    """What shows how the chance of winning changes with the bid."""
    if curves.wins_only:
        return "wins only"
    if curves.priced_auctions >= _ENOUGH_PRICES:
        return "prices"
    return "exploration or few prices" if curves.log_slope_sd <= MEASURED_SLOPE_SD else "assumed"


def calibration(model: PriceModel, held_out: pl.DataFrame, steps: int) -> list[dict[str, float]]:
    """The predicted and the true win rate of the logged bids, in tenths by the prediction."""
    sample = sample_auctions(held_out.filter(pl.col("losses") > 0), steps)
    if sample.is_empty():
        return []
    absent = (name for name in model.segments.columns if name not in sample)
    sample = sample.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    parts = [
        rows.select("won").with_columns(
            predicted=model.curves_of(name).win_chance(Bounds.of(rows, steps, model.segments))
        )
        for (name,), rows in sample.partition_by("campaign_id", as_dict=True).items()
        if model.knows(name)
    ]
    if not parts:
        return []
    tenth = (pl.col("predicted").rank("ordinal") - 1) * _CALIBRATION_BINS // pl.len()
    return (
        pl.concat(parts)
        .group_by(tenth=tenth)
        .agg(pl.col("predicted").mean(), observed=pl.col("won").mean(), auctions=pl.len())
        .sort("tenth")
        .drop("tenth")
        .to_dicts()
    )


def win_rates(model: PriceModel) -> pl.DataFrame:
    """For each campaign, segment and bid, the share of a usual day's auctions that it wins."""
    frames, names = [WIN_RATES.to_frame()], model.segments.names
    for campaign_id in model.campaigns:
        curves = model.curves_of(campaign_id)
        rates = curves.share_below() * (1 - curves.downstream_loss[:, None])
        # Of two knots on one pile, the upper one is the price itself.
        kept = np.diff(np.log(curves.prices + TINY), append=np.inf) > 1e-6
        columns = {
            "campaign_id": campaign_id,
            "segment": np.repeat(names, kept.sum()),
            "bid": np.tile(curves.prices[kept], len(names)),
            "win_rate": rates[:, kept].ravel(),
            "basis": basis_of(curves),
        }
        frames.append(pl.DataFrame(columns, WIN_RATES))
    return pl.concat(frames)
