"""Writes a small table as Parquet."""

import io
from pathlib import Path
from typing import Any

import polars as pl

from sorl_data.storage.files import write_atomically


def write_frame(target: Path, rows: pl.DataFrame, **options: Any) -> None:
    """It goes through memory, since Polars would not raise `OSError` for a full disk."""
    buffer = io.BytesIO()
    rows.write_parquet(buffer, **options)
    write_atomically(target, buffer.getvalue())
