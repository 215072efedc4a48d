"""What a log leaves a replay unable to know, in words for the user."""

import polars as pl

from sorl_data.datasets.auctions import UNCERTAIN, WINS_ONLY
from sorl_data.estimate.prices.model import PriceModel

_NAMES_SHOWN = 3
_ROAS_ON_A_GUESS = (
    pl.col("roas_target").is_not_null()
    & pl.col("conversion_value").is_null()
    & ~pl.col("has_revenue")
)
_CAVEATS = (
    (
        pl.col("budget_is_logged_spend"),
        "have no budget, so their logged spend stands in for it",
    ),
    (
        (pl.col("spend") > 0) & ~(pl.col("spend") / pl.col("budget")).is_between(1e-3, 500),
        "spent a thousandth of their budget or hundreds of times it: check its unit",
    ),
    (
        pl.col("partly_logged"),
        "begin before the logs do, or end after them, so only a part of each is replayed",
    ),
    (
        pl.col("flight_overlaps"),
        "are in a flight that overlaps another. The later one has the days that they share",
    ),
    (
        pl.col("flight_has_gaps") & pl.col("budget_is_planned"),
        "are in a flight with earlier days that have no logs, which are taken to have spent "
        "evenly. Give its spent_before",
    ),
    (
        pl.col("max_cost_per_value").is_not_null() & ~pl.col("tracked") & pl.col("tracked").any(),
        "have a target but no conversions, though other campaigns have some. Their targets are "
        "held on predicted value: check their tracking",
    ),
    (
        _ROAS_ON_A_GUESS & pl.col("has_revenue").any(),
        "have a ROAS target but no revenue, so they pay what their logged wins did. Give their "
        "conversion_value",
    ),
    (
        _ROAS_ON_A_GUESS & ~pl.col("has_revenue").any(),
        "have a ROAS target, and no revenue is logged, so `value` is taken to be predicted revenue",
    ),
    (
        WINS_ONLY,
        "log only their wins, so R* knows only the auctions that were won and R/R* flatters",
    ),
    (
        pl.col("weight") > 1,
        "are a sample that stands for the campaigns with the fewest auctions. Gains allow for the "
        "others, which totals and lists of campaigns leave out",
    ),
    (
        pl.col("slope_is_assumed") & UNCERTAIN,
        "have too few prices and too little exploration to show how winning responds to the bid. "
        "A usual response is assumed, their bids are not shaded, and their figures are rough",
    ),
)


def caveats(catalog: pl.DataFrame, prices: PriceModel | None = None) -> list[str]:
    """A sentence for each gap that these episodes have, given the model that fills in prices."""
    measured = prices.measured_campaigns if prices else []
    catalog = catalog.with_columns(slope_is_assumed=~pl.col("campaign_id").is_in(measured))
    found = []
    for applies, text in _CAVEATS:
        if len(episodes := catalog.filter(applies)):
            names = episodes["campaign_id"].unique().sort()
            shown = ", ".join(name[:40] for name in names.head(_NAMES_SHOWN))
            more = " and more" * (len(names) > _NAMES_SHOWN)
            count = f"{len(episodes):,} of {len(catalog):,} campaign-days"
            found.append(f"{count} ({shown}{more}) {text}.")
    return found
