"""The checks of `sorl doctor` on the lake and on derived data."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from sorl_data import lake
from sorl_data.datasets.stored import CONTENTS, SUMMARIES, damaged_files
from sorl_data.lake.layout import is_intact
from sorl_data.lake.snapshots import open_delta, stored_snapshot
from sorl_data.storage.cache import fetched
from sorl_data.support.progress import track
from sorl_data.upkeep.remarks import RESTORE, Remark, fault_of
from sorl_data.workspace import Workspace

_LAKE_ADVICE = (
    f"{RESTORE} Without one, add its day to skip_days under [health] in sorl.toml, or ingest the "
    "source files into a new workspace."
)


def check_lake(workspace: Workspace) -> Iterator[Remark]:
    if workspace.lake_journal.exists():
        advice = "If none is running, the next `sorl ingest` or `sorl nightly` finishes it."
        yield "warning", "An ingest has not finished its write.", advice
    for table in lake.TABLES:
        folder = workspace.lake_table(table)
        if fault := fault_of(lake.snapshot, workspace, table):
            advice = "If the table's _delta_log is damaged, restore it from a backup."
            yield "problem", fault, advice if fault_of(open_delta, folder) else ""
            continue
        if unlisted := _unlisted_files(workspace, folder):
            finding = (
                f"The table {table} has lost commits from {folder / '_delta_log'}: no commit names "
                f"{len(unlisted):,} of its data files, such as {unlisted[0]}."
            )
            advice = (
                "Their rows are missing. Restore the log from a backup, or delete those files and "
                "ingest their sources again with --force."
            )
            yield "problem", finding, advice
        by_day = stored_snapshot(workspace, table).files_by_day
        for path in track(
            [path for paths in by_day.values() for path in paths], f"Checking {table}"
        ):
            if not is_intact(path):
                fate = "fails its checksum" if path.exists() else "is missing"
                yield "problem", f"{path} {fate}.", _LAKE_ADVICE
            workspace.evict([path])


def check_derived(workspace: Workspace) -> Iterator[Remark]:
    # A folder without that file is unfinished, or an earlier release's, and nothing reads it.
    days = sorted(path.parent for path in workspace.derived_days.glob(f"[0-9]*/{CONTENTS}"))
    damaged = [path for path in workspace.replayed.glob("*.parquet") if fault_of(_scan, path)]
    for folder in track(days, "Checking derived data"):
        damaged += damaged_files(folder, thorough=True)
        damaged += [path for path in folder.glob(f"{SUMMARIES}/*.parquet") if not is_intact(path)]
        workspace.evict(folder.rglob("*.parquet"))
    for path in damaged:
        fate = "is damaged" if path.exists() else "is missing"
        yield "problem", f"{path} {fate}.", "Delete its folder, which is rebuilt."


def logged_actions(table: Path, kind: str) -> Iterator[dict[str, Any]]:
    """Every `add` or `remove` in the log of the Delta table in this folder."""
    for commit in table.glob("_delta_log/*.json"):
        for line in commit.read_bytes().splitlines():
            if action := json.loads(line).get(kind):
                yield action


def _unlisted_files(workspace: Workspace, table: Path) -> list[Path]:
    """Data files that no commit ever added, which is how a lost commit shows in any lake."""
    # In this order, a running ingest's files are either unseen, journalled or committed.
    stored = {*table.glob("*.parquet"), *table.glob("day=*/*.parquet")}
    if workspace.lake_journal.exists():
        return []
    return sorted(stored - {table / action["path"] for action in logged_actions(table, "add")})


def _scan(path: Path) -> None:
    with pq.ParquetFile(fetched(path), page_checksum_verification=True) as file:
        file.scan_contents()
