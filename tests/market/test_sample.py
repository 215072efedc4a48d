import gzip

import polars as pl
import pytest

from sorl_data.market.sample import write_sample
from sorl_data.support.resources import resource

SAMPLE = resource("data/sample")


def text_of(path):
    """Unpacked, because the same text packs to other bytes under another build of zlib."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.slow
def test_the_command_regenerates_the_sample(tmp_path):
    write_sample(tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {path.name for path in SAMPLE.iterdir()} - {"README.md"}
    assert [name for name in names if text_of(tmp_path / name) != text_of(SAMPLE / name)] == []


def test_the_sample_is_small_and_its_rounded_numbers_agree():
    assert sum(path.stat().st_size for path in SAMPLE.iterdir()) < 5_000_000
    types = {"campaign_id": pl.String} | dict.fromkeys(
        ["value", "bid", "market_price", "cost", "revenue", "budget"], pl.Float64
    )

    def read(path):
        text = pl.read_csv(path, infer_schema=False)
        return text.cast({name: kind for name, kind in types.items() if name in text.columns})

    log = pl.concat(read(path) for path in SAMPLE.glob("impressions-*"))
    log = log.with_columns(won=pl.col("won") == "1", day=pl.col("ts").str.head(10))
    assert (log["won"] == (log["bid"] >= log["market_price"])).all()
    assert (log["cost"] == log["market_price"] * log["won"]).all()
    assert log["value"].min() > 0

    days = log.group_by("day", "campaign_id").agg(pl.sum("cost", "won"))
    days = days.join(read(SAMPLE / "campaigns.csv"), on=["day", "campaign_id"])
    assert days.height == 6 * 24
    assert "007" in days["campaign_id"]
    assert (days["cost"] <= days["budget"]).all()
    assert days["won"].min() >= 200
