"""Stores a night's outcomes by campaign, and finds what else is too large for its record."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from sorl_data.estimate.conversions.outcomes import outcomes
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.records.details import OutcomesRecord
from sorl_data.records.nights import Night, readable_nights
from sorl_data.storage.cache import fetched
from sorl_data.storage.frames import write_frame
from sorl_data.workspace import Workspace

PRICES, _FILE = "prices", "outcomes.parquet"


def store_outcomes(
    folder: Path, catalog: pl.DataFrame, played: Mapping[str, pl.DataFrame], confidence: float
) -> OutcomesRecord:
    """Writes each policy's campaigns into the night's `folder`, and returns the totals."""
    totals, tables = {}, []
    for policy_id, episodes in played.items():
        totals[policy_id], campaigns = outcomes(catalog, episodes, confidence)
        tables.append(campaigns.select(pl.lit(policy_id).alias("policy_id"), pl.all()))
    write_frame(folder / _FILE, pl.concat(tables))
    return {"folder": folder.name, "confidence": confidence, "totals": totals}


def read_outcomes(workspace: Workspace, night: Night) -> pl.DataFrame | None:
    """A row per policy and campaign, or None if the night stored none or they cannot be read."""
    if not (record := night.details.get("outcomes")):
        return None
    try:
        return pl.read_parquet(fetched(workspace.nights / record["folder"] / _FILE), glob=False)
    except (FileNotFoundError, pl.exceptions.PolarsError):
        return None


def latest_prices(workspace: Workspace) -> PriceModel | None:
    """The price model of the last night that has one."""
    for night in reversed(readable_nights(workspace)):
        record = night.details.get("outcomes")
        if record and (folder := workspace.nights / record["folder"] / PRICES).exists():
            return PriceModel.read(folder)
    return None
