"""Fits the price model to built days, and checks it on others."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from sorl_data.datasets.auctions import UNCERTAIN, WINS_ONLY
from sorl_data.datasets.catalog import (
    batch_tables,
    context_columns,
    over_batches,
    read_auctions,
    read_samples,
    read_steps,
)
from sorl_data.datasets.sampling import in_sample, sample_rates
from sorl_data.estimate.prices.bounds import BOUND_COLUMNS
from sorl_data.estimate.prices.fitting import fit_price_model, refitted_models
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.support.arrays import TINY


def fit_prices(catalog: pl.DataFrame, steps: int) -> PriceModel | None:
    """The price model of these episodes; None if no auction in them was bid on."""
    sample = sample_auctions(catalog, steps)
    return fit_price_model(sample, steps) if len(sample) else None


def prices_if_needed(catalog: pl.DataFrame, steps: int) -> PriceModel | None:
    """`fit_prices`, unless the logs give every price."""
    return fit_prices(catalog, steps) if catalog.select(UNCERTAIN.any()).item() else None


def refitted_prices(catalog: pl.DataFrame, steps: int, model: PriceModel) -> Iterator[PriceModel]:
    """Other models that the days of `model`, which `catalog` must hold, support about as well."""
    sample = sample_auctions(catalog.filter(pl.col("day").is_in(model.days)), steps)
    return refitted_models(sample, steps, model.segments)


def sample_auctions(catalog: pl.DataFrame, steps: int) -> pl.DataFrame:
    """A fixed sample of the auctions that were bid on, as `fit_price_model` takes them."""
    if catalog.is_empty():
        return pl.DataFrame()
    columns = [*BOUND_COLUMNS, "arrival", *context_columns(catalog)]
    is_stored = pl.col("rate") <= pl.col("sample_rate")
    episodes = catalog.with_columns(rate=sample_rates(catalog), wins_only=WINS_ONLY).with_columns(
        is_stored=is_stored, to_read=pl.when(is_stored).then("sampled").otherwise("auctions")
    )
    tables = [
        table
        for alike in episodes.partition_by("is_stored")
        for table in batch_tables(alike, "to_read")
    ]
    parts = over_batches(partial(_sample, columns=columns, steps=steps), tables, "Sampling prices")
    return pl.concat(parts).sort("campaign_id", "day", maintain_order=True)


def _sample(table: pl.DataFrame, columns: list[str], steps: int) -> pl.DataFrame:
    rows = (read_samples if table["is_stored"][0] else read_auctions)(table, columns)
    episode = np.repeat(np.arange(len(table)), table["to_read"].to_numpy())
    day, rate = table["day"].to_physical().to_numpy(), table["rate"].to_numpy()
    kept = in_sample(day[episode], rows["arrival"].to_numpy(), rate[episode])
    rows, episode = rows.filter(kept).drop("arrival"), episode[kept]
    rows = rows.with_columns(pl.col("floor").fill_null(0))
    about = table.select("campaign_id", "day", "wins_only")[episode]
    draw = _draws(table, steps)[episode, rows["step"].to_numpy()]
    return rows.with_columns(*about, draw=draw).filter(pl.col("value") > 0, pl.col("bid") > 0)


def _draws(table: pl.DataFrame, steps: int) -> np.ndarray:
    """(episodes, steps): exploration's shift of the log multiplier."""
    rows = read_steps(table, ("step", "action", "behaviour_action", "density")).drop_nulls()
    action, planned = (rows[name].to_numpy() + TINY for name in ("action", "behaviour_action"))
    draws = np.zeros((len(table), steps))
    draws[rows["row"].to_numpy(), rows["step"].to_numpy()] = np.log(action / planned)
    return draws
