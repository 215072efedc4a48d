"""The stages of a night, each named as Prefect shows it. `job.py` has their order.

Each finds in the workspace what is already done, so any of them can be repeated.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any, cast

from threadpoolctl import threadpool_limits

from sorl_data import impact, registry, rollout
from sorl_data.datasets.builder import input_snapshots
from sorl_data.nightly.builds import build_checked
from sorl_data.nightly.day_selection import CheckedDays, LoggedDays, check_logged_days
from sorl_data.nightly.gating import decide
from sorl_data.nightly.plan import Planned, Skipped, plan_training
from sorl_data.nightly.pricing import fit_night_prices
from sorl_data.nightly.trials import run_trial, summarise_past_days, training_set
from sorl_data.records.details import AuditRecord, IngestRecord, TrialRecord
from sorl_data.records.nights import Night
from sorl_data.report import write_report
from sorl_data.rollout.live import look_at_live_days
from sorl_data.support.allocators import release_unused_memory, reusing_memory
from sorl_data.support.shards import has_cluster
from sorl_data.workspace import Workspace


def ingest_inbox(workspace: Workspace) -> list[IngestRecord]:
    from sorl_data import ingest  # Slow to import, and `doctor` and `forecast` load this module.

    return [cast(IngestRecord, asdict(result)) for result in ingest.ingest_inbox(workspace)]


def build(workspace: Workspace, days: list[date]) -> list[Path]:
    """Builds the derived tables of `days`, and returns their folders."""
    return build_checked(workspace, days, input_snapshots(workspace))


def health(workspace: Workspace, logged: LoggedDays) -> CheckedDays:
    """Finds which of the logged days the night may learn from."""
    return check_logged_days(workspace, logged)


def audit(workspace: Workspace, checked: CheckedDays) -> AuditRecord | None:
    """Sets what our policies won live beside their replay, and withdraws a harmful champion."""
    with _on_many_small_arrays():
        return look_at_live_days(
            workspace, checked.day, checked.healthy, checked.campaigns.left_out
        )


def review_canary(workspace: Workspace, checked: CheckedDays) -> dict[str, Any] | None:
    """Promotes the canary, stops it, or lets its trial go on."""
    return rollout.review(workspace, checked.day, checked.healthy, checked.campaigns.left_out)


def plan(workspace: Workspace, checked: CheckedDays, has_champion: bool) -> Planned | Skipped:
    """Splits the healthy days and stores the plan, or says why there is nothing to train."""
    return plan_training(workspace, checked, has_champion)


def price_model(workspace: Workspace, planned: Planned) -> Path | None:
    """Fits the price model, and returns where it is stored."""
    with _on_many_small_arrays():
        stored = fit_night_prices(workspace, planned.folder)
    if has_cluster():
        # Here the work is sharded. Each trial would do all of it on one worker.
        summarise_past_days(workspace, planned.folder)
    return stored


def train(workspace: Workspace, planned: Planned, trial: str) -> TrialRecord:
    # In a bucket, a worker keeps the night's folder in a cache of its own.
    folder = workspace.nights / planned.folder.name
    with _on_many_small_arrays():
        return run_trial(workspace, folder, trial).summary()


def gate(workspace: Workspace, planned: Planned) -> Night:
    """Tests and registers the trained policies, and settles who bids."""
    training_set.cache_clear()
    release_unused_memory()
    with _on_many_small_arrays():
        return decide(workspace, planned.folder)


def impact_model(
    workspace: Workspace, asked: date | None, checked: CheckedDays | None
) -> dict[str, Any] | None:
    """Refits the impact model. Journeys made from impressions end with the night's healthy day."""
    through = asked
    if checked and workspace.settings.impact.source == "impressions":
        if checked.faults:
            return None
        through = checked.day
    return impact.refresh(workspace, through, checked.broken_days if checked else [])


def publish(workspace: Workspace) -> None:
    """Brings the serving folder up to date, if one is set."""
    registry.publish(workspace)


def report(workspace: Workspace, night: Night) -> Path:
    return write_report(workspace, night)


@contextmanager
def _on_many_small_arrays() -> Iterator[None]:
    # On arrays of this size, a second thread only spins.
    with threadpool_limits(1, user_api="blas"), reusing_memory():
        yield
