"""Ingest of one day as a file for each server, beside the same rows in one file; and late rows.

    python benchmarks/small_files.py --files 2000 --rows 1000000

Every server's file spans the whole day. Each ingest is a process of its own.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl
from ingest import measure, write_log

from sorl_data.ingest import ingest_rows
from sorl_data.workspace import Workspace

LATE_DELIVERIES, LATE_ROWS = 5, 200


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def deliver_late(workspace: Workspace, rows: pl.DataFrame) -> None:
    """Prints what late conversions add to the lake: as whole rows again, and as events."""
    for table in ("impressions", "conversions"):
        before = megabytes(workspace.lake)
        for number in range(LATE_DELIVERIES):
            late = rows.sample(LATE_ROWS, seed=number).with_columns(conversions=pl.lit("2"))
            ingest_rows(workspace, late, table, source="late", cursor=number)
        grown = megabytes(workspace.lake) - before
        print(f"{LATE_DELIVERIES} × {LATE_ROWS} late {table}: {before:.1f} MB + {grown:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_log(folder / "day.csv", options.rows, days=1)
        rows = pl.read_csv(folder / "day.csv", infer_schema=False)
        (folder / "servers").mkdir()
        for server in range(options.files):
            rows.gather_every(options.files, server).write_csv(folder / f"servers/{server}.csv")
        ingest = ("-m", "sorl_data", "ingest", "--workspace")
        _, one = measure("one file", *ingest, folder / "one", folder / "day.csv")
        _, many = measure(f"{options.files:,} files", *ingest, folder / "many", folder / "servers")
        each = (many - one) / options.files * 1000
        stored = len(list((folder / "many/lake").rglob("*.parquet")))
        print(f"each file adds {each:.1f} ms; the lake has {stored} data files")
        allowed = 3 * one + options.files / 100
        print(f"CPU time over (3 × one file + 10 ms a file): {many / allowed:.2f}")
        deliver_late(Workspace.open(folder / "one"), rows)


if __name__ == "__main__":
    main()
