"""Hand-made logs, through the real ingest."""

import uuid
from datetime import datetime, timedelta

import polars as pl

from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.ingest import ingest
from sorl_data.replay.exact import ExactReplay
from sorl_data.workspace import Workspace

MIDNIGHT = datetime(2026, 3, 1)


def workspace_with(folder, settings="steps_per_day = 4"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sorl.toml").write_text(settings)
    return Workspace.open(folder)


def auction(hour, value, price, bid, campaign="a", **more):
    """A second-price auction, unless `more` says otherwise."""
    won = more.get("won", price is not None and bid >= price)
    return {
        "ts": (MIDNIGHT + timedelta(hours=hour)).isoformat(),
        "campaign_id": campaign,
        "value": float(value),
        "bid": float(bid),
        "market_price": None if price is None else float(price),
        "won": won,
        "cost": float(price or 0) if won else 0.0,
    } | more


def budget(amount, campaign="a", day="2026-03-01", **more):
    return {"day": day, "campaign_id": campaign, "budget": float(amount)} | more


def deliver(workspace, table, rows):
    path = workspace.root / f"{table}-{uuid.uuid4().hex}.parquet"
    pl.DataFrame(rows, infer_schema_length=None).write_parquet(path)
    (result,) = ingest(workspace, [path], table)
    assert (result.status, result.quarantined) == ("ingested", 0), result


def catalog_of(workspace):
    return read_catalog(build(workspace))


def exact_replay(workspace, catalog=None):
    catalog = catalog_of(workspace) if catalog is None else catalog
    return ExactReplay.load(catalog, workspace.settings.steps_per_day)
