"""Puts a catalog's CPA and ROAS targets in units of predicted value, by its real conversions."""

from datetime import date
from pathlib import Path

import polars as pl

from sorl_data.bidding.targets import max_cost_per_value
from sorl_data.estimate.conversions.rates import learn_rates
from sorl_data.storage.cache import fetch

_EPISODE = ["day", "campaign_id"]


def conversion_counts(catalog: pl.DataFrame) -> pl.DataFrame:
    """The rows of sql/build/conversion_counts.sql for the catalog's campaign-days."""
    folders = catalog["folder"].unique().sort()
    paths = fetch(Path(folder) / "conversion_counts.parquet" for folder in folders)
    counts = pl.concat(pl.read_parquet(path, glob=False) for path in paths)
    return counts.join(catalog, on=_EPISODE, how="semi")


def with_real_targets(catalog: pl.DataFrame, through: date | None = None) -> pl.DataFrame:
    """Adds each campaign's conversion rates, and makes `cpa_target` the limit that they imply.

    The advertiser's own target becomes `stated_cpa_target`. The rates are learned from the
    catalog's own campaign-days, and from no conversion that came after the day `through`.
    """
    rates = learn_rates(conversion_counts(catalog), through)
    added = rates.days.select(*_EPISODE, "completeness").join(
        rates.campaigns.drop("predicted", "conversions", "still_to_come"), on="campaign_id"
    )
    if "stated_cpa_target" not in catalog.columns:
        catalog = catalog.with_columns(stated_cpa_target="cpa_target")
    catalog = catalog.drop(set(added.columns) - set(_EPISODE), strict=False).join(
        added, on=_EPISODE, how="left", maintain_order="left"
    )
    terms = catalog.select(
        "stated_cpa_target", "roas_target", "conversion_ratio", "revenue_per_conversion"
    )
    limit = pl.Series(max_cost_per_value(*terms.fill_null(0).to_numpy().T))
    return catalog.with_columns(cpa_target=limit.replace(0, None))
