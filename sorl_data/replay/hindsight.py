"""Finds episodes' optima again, where drawn prices or real conversions change them."""

from functools import partial

import polars as pl

from sorl_data.datasets.auctions import UNCERTAIN
from sorl_data.datasets.catalog import batch_tables, over_batches
from sorl_data.datasets.optimum import (
    optima_of,
)
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.summaries import LOG_TARGET, SummaryStore, price_knowledge
from sorl_data.replay.drawn_prices import load_auctions


def outdated_optimum(prices: PriceModel | None) -> pl.Expr:
    """Selects the episodes whose stored optimum, from the day's log alone, must be found again."""
    retargeted = pl.col("max_cost_per_value").ne_missing(pl.col("cpa_target"))
    return retargeted | UNCERTAIN if prices else retargeted


def with_optima(
    catalog: pl.DataFrame,
    steps: int,
    prices: PriceModel | None = None,
    where: pl.Expr | bool = True,
    store: SummaryStore = SummaryStore(),  # noqa: B008
) -> pl.DataFrame:
    """The catalog with the columns of `Optimum` found anew for the episodes `where` selects."""
    numbered = catalog.with_row_index("episode")
    chosen = numbered.filter(where)
    if chosen.is_empty():
        return catalog
    work = partial(_find_optima, steps=steps, prices=prices)
    optima = store.summarise(
        "optima", chosen, work, log_target=LOG_TARGET, price_knowledge=price_knowledge(prices)
    ).with_columns(chosen["episode"])
    return numbered.update(optima, on="episode", include_nulls=True).drop("episode")


def _find_optima(episodes: pl.DataFrame, steps: int, prices: PriceModel | None) -> pl.DataFrame:
    work = partial(_batch_optima, steps=steps, prices=prices)
    return pl.concat(over_batches(work, batch_tables(episodes), "Finding optima"))


def _batch_optima(table: pl.DataFrame, steps: int, prices: PriceModel | None) -> pl.DataFrame:
    return optima_of(table, load_auctions(table, steps, prices))
