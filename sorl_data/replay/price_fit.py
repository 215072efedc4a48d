"""Fits the price model to built days, and checks it on others."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from sorl_data.core.arrays import TINY
from sorl_data.prices.fitting import fit_price_model, refitted_models
from sorl_data.prices.model import PriceModel
from sorl_data.replay.auctions import BOUND_COLUMNS, UNCERTAIN, WINS_ONLY
from sorl_data.replay.catalog import batch_tables, context_columns, read_auctions, read_steps

# The fit reads a sample of about this many auctions, shared evenly among the campaigns.
_SAMPLED_AUCTIONS, _MIN_SAMPLED_PER_CAMPAIGN = 400_000, 1_000
# An explored day may be all that shows the slope, so it is sampled this much more densely.
_EXPLORED_DAY_WEIGHT = 5.0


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
    wanted = pl.max_horizontal(
        _SAMPLED_AUCTIONS / pl.col("campaign_id").n_unique(), _MIN_SAMPLED_PER_CAMPAIGN
    )
    weight = pl.when(pl.col("explored_steps") > 0).then(_EXPLORED_DAY_WEIGHT).otherwise(1.0)
    rate = weight * wanted / (weight * pl.col("auctions")).sum().over("campaign_id")
    columns, random = [*BOUND_COLUMNS, *context_columns(catalog)], np.random.default_rng(0)
    parts = []
    for table in batch_tables(catalog.with_columns(rate=rate, wins_only=WINS_ONLY)):
        episode = np.repeat(np.arange(len(table)), table["auctions"].to_numpy())
        kept = random.random(len(episode)) < table["rate"].to_numpy()[episode]
        rows = read_auctions(table, columns).filter(kept)
        about = table.select("campaign_id", "day", "wins_only")[episode[kept]]
        draw = _draws(table, steps)[episode[kept], rows["step"].to_numpy()]
        parts.append(
            rows.with_columns(*about, draw=draw).filter(pl.col("value") > 0, pl.col("bid") > 0)
        )
    return pl.concat(parts).sort("campaign_id", maintain_order=True) if parts else pl.DataFrame()


def _draws(table: pl.DataFrame, steps: int) -> np.ndarray:
    """(episodes, steps): exploration's shift of the log multiplier."""
    rows = read_steps(table, ("step", "action", "behaviour_action", "density")).drop_nulls()
    action, planned = (rows[name].to_numpy() + TINY for name in ("action", "behaviour_action"))
    draws = np.zeros((len(table), steps))
    draws[rows["row"].to_numpy(), rows["step"].to_numpy()] = np.log(action / planned)
    return draws
