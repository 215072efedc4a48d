"""Puts a catalog's CPA and ROAS targets in units of predicted value, by its real conversions."""

from datetime import date
from pathlib import Path

import polars as pl

from sorl_data.bidding.terms import OPTIONAL, MeasuredRates, Terms
from sorl_data.estimate.conversions.rates import Rates, learn_rates
from sorl_data.storage.cache import fetch
from sorl_data.support.arrays import Floats

_EPISODE = ["day", "campaign_id"]


def conversion_counts(catalog: pl.DataFrame) -> pl.DataFrame:
    """The rows of sql/build/conversion_counts.sql for the catalog's campaign-days."""
    folders = catalog["folder"].unique().sort()
    paths = fetch(Path(folder) / "conversion_counts.parquet" for folder in folders)
    counts = pl.concat(pl.read_parquet(path, glob=False) for path in paths)
    return counts.join(catalog, on=_EPISODE, how="semi")


def with_real_targets(catalog: pl.DataFrame, through: date | None = None) -> pl.DataFrame:
    """Adds each campaign's conversion rates, and sets `max_cost_per_value` by them.

    The rates are learned from the catalog's own campaign-days, and from no conversion that came
    after the day `through`.
    """
    return with_rates(catalog, learn_rates(conversion_counts(catalog), through))


def with_rates(catalog: pl.DataFrame, rates: Rates) -> pl.DataFrame:
    """`with_real_targets`, by rates that have been learned already."""
    added = rates.days.select(*_EPISODE, "completeness").join(
        rates.campaigns.drop("predicted", "conversions", "still_to_come"), on="campaign_id"
    )
    catalog = catalog.drop(set(added.columns) - set(_EPISODE), strict=False).join(
        added, on=_EPISODE, how="left", maintain_order="left"
    )
    limit = pl.Series(cost_limits(catalog))
    return catalog.with_columns(max_cost_per_value=limit.replace(0, None))


def terms_of(rows: pl.DataFrame) -> Terms:
    """The terms in a table. A null or a missing column stands for no such term."""
    given = {
        name: rows[name].fill_null(none).to_numpy()
        for name, none in OPTIONAL.items()
        if name in rows
    }
    return Terms(rows["budget"].to_numpy(), **given)


def cost_limits(rows: pl.DataFrame) -> Floats:
    """`Terms.max_cost_per_value` of rows that have terms and conversion rates."""
    rates = MeasuredRates._make(rows.select(MeasuredRates._fields).fill_null(0).to_numpy().T)
    limits: Floats = terms_of(rows).max_cost_per_value(rates)
    return limits
