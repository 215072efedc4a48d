"""Puts a simulated day's logs in the inbox, as far as they are known by its midnight."""

from datetime import date

import polars as pl

from sorl_data.market import DayResult, MarketConfig
from sorl_data.simulation.isolation import simulated_logs
from sorl_data.storage.files import new_file
from sorl_data.workspace import Workspace


def is_delivered(workspace: Workspace, day: date) -> bool:
    # The last file that a day writes.
    return (simulated_logs(workspace) / f"decisions-{day}.parquet").exists()


def deliver(workspace: Workspace, result: DayResult, config: MarketConfig) -> None:
    """Conversions that are still to come wait outside the inbox until their day."""
    inbox, day = simulated_logs(workspace), result.day
    if config.conversion_delay:
        waiting, happens_on = workspace.later_conversions, pl.col("ts").dt.date()
        with new_file(waiting / f"{day}.parquet") as staged:
            result.conversion_events.filter(happens_on > day).write_parquet(staged)
        due = pl.read_parquet(sorted(waiting.glob("2*.parquet")), glob=False).filter(
            happens_on == day
        )
        if not due.is_empty():
            with new_file(inbox / f"conversions-late-{day}.parquet") as staged:
                due.write_parquet(staged)
    result.write(inbox, known_on=day)
