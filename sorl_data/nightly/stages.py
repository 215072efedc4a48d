"""The stages of a night. `run_night` calls them in order, and Prefect runs each as a task."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sorl_data.records.details import IngestRecord
from sorl_data.records.nights import Night
from sorl_data.storage.locations import Url
from sorl_data.workspace import Workspace

if TYPE_CHECKING:
    from sorl_data.nightly.day_selection import CheckedDays, LoggedDays
    from sorl_data.nightly.plan import Planned, Skipped
    from sorl_data.records.details import TrialRecord


class Stages:
    """Each stage finds in the workspace what is already done, so any of them can be repeated.

    The imports are inside the methods, so that a night which trains nothing does not load torch.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def ingest(self) -> list[IngestRecord]:
        """Takes the inbox into the lake."""
        from sorl_data.ingest import ingest_inbox

        return [cast(IngestRecord, asdict(result)) for result in ingest_inbox(self.workspace)]

    def build(self, days: list[date]) -> list[Path]:
        """Builds the derived tables of `days`, and returns their folders."""
        from sorl_data.datasets.builder import input_snapshots
        from sorl_data.nightly.builds import build_checked

        return build_checked(self.workspace, days, input_snapshots(self.workspace))

    def check_health(self, logged: "LoggedDays") -> "CheckedDays":
        """Finds which of the logged days the night may learn from."""
        from sorl_data.nightly.day_selection import check_logged_days

        return check_logged_days(self.workspace, logged)

    def review(self, checked: "CheckedDays") -> dict[str, Any] | None:
        """Promotes the canary, stops it, or lets its trial go on."""
        from sorl_data.rollout import review

        return review(self.workspace, checked.day, checked.healthy, checked.campaigns.left_out)

    def plan(self, checked: "CheckedDays", has_champion: bool) -> "Planned | Skipped":
        """Splits the healthy days and stores the plan, or says why there is nothing to train."""
        from sorl_data.nightly.plan import plan_training

        return plan_training(self.workspace, checked, has_champion)

    def fit_prices(self, folder: Path) -> Path | None:
        """Fits the price model of the plan in `folder`, and returns where it is stored."""
        from sorl_data.nightly.pricing import fit_night_prices

        with _on_many_small_arrays():
            return fit_night_prices(self.workspace, folder)

    def train(self, folder: Path, trials: list[str]) -> "list[TrialRecord]":
        """Runs these trials of the plan in `folder`, in order."""
        from sorl_data.nightly.trials import run_trial

        with _on_many_small_arrays():
            return [run_trial(self.workspace, folder, name).summary() for name in trials]

    def decide(self, folder: Path) -> Night:
        """The gate: tests and registers the trained policies, and settles who bids."""
        from sorl_data.nightly.gating import decide

        with _on_many_small_arrays():
            return decide(self.workspace, folder)

    def refresh_impact(self, through: date | None, broken: list[date]) -> dict[str, Any] | None:
        """Refits the impact model on the days up to `through`, without the `broken` ones."""
        from sorl_data.impact import refresh

        return refresh(self.workspace, through, broken)

    def publish(self) -> Path | Url | None:
        """Brings the serving folder up to date, and returns it if one is set."""
        from sorl_data.registry import publish

        return publish(self.workspace)

    def report(self, night: Night) -> Path:
        """Writes the night's page."""
        from sorl_data.report import write_report

        return write_report(self.workspace, night)

    def announce(self, night: Night) -> None:
        """Is called as every night ends, a failed one included. It does nothing by default."""


@contextmanager
def _on_many_small_arrays() -> Iterator[None]:
    from threadpoolctl import threadpool_limits

    from sorl_data.support.allocators import reusing_memory

    # On arrays of this size, a second thread only spins.
    with threadpool_limits(1, user_api="blas"), reusing_memory():
        yield
