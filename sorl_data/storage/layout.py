"""Names the paths of a workspace. A folder's owner names the files inside one of its entries."""

from dataclasses import dataclass
from pathlib import Path
from typing import overload


class _Entry:
    """A path under the root, declared in one line."""

    def __init__(self, relative: str) -> None:
        self._relative = relative

    @overload
    def __get__(self, layout: None, owner: type) -> "_Entry": ...
    @overload
    def __get__(self, layout: "Layout", owner: type) -> Path: ...
    def __get__(self, layout: "Layout | None", owner: type) -> "Path | _Entry":
        return self if layout is None else layout.root / self._relative


@dataclass(frozen=True)
class Layout:
    """Where everything is under `root`. Naming a path does not create it."""

    root: Path

    format_file = _Entry("workspace.json")
    settings_file = _Entry("sorl.toml")
    moved_to = _Entry("moved-to.txt")
    """Closes a workspace that has been moved, and says where it is now."""
    locks = _Entry("locks")
    prefect_home = _Entry("prefect")

    inbox = _Entry("inbox")
    decisions_inbox = _Entry("inbox/decisions")
    sample_inbox = _Entry("inbox/sample")
    simulated_inbox = _Entry("inbox/simulated")

    lake = _Entry("lake")
    lake_journal = _Entry("lake/journal.json")
    """Exists from the moment that a write is decided until every table has it."""
    lake_staging = _Entry("lake/_staging")
    lake_timezone = _Entry("lake/timezone.json")
    lake_writes = _Entry("lake/writes.json")
    """Each table's last write, by which a lost commit is found and made again."""
    inbox_record = _Entry("lake/inbox.json")

    derived = _Entry("derived")
    derived_days = _Entry("derived/days")
    replayed = _Entry("derived/replayed")
    ambiguous_wins = _Entry("derived/ambiguous-wins.json")
    day_spend = _Entry("derived/spend")

    registry = _Entry("registry")
    registry_history = _Entry("registry/history.jsonl")
    policies = _Entry("registry/policies")
    reviews = _Entry("registry/reviews")
    impact_models = _Entry("registry/impact")
    impact_ledger = _Entry("registry/impact/ledger.json")

    nights = _Entry("nights")
    running_night = _Entry("nights/running")
    reports = _Entry("reports")
    latest_report = _Entry("reports/latest.html")

    experiments = _Entry("experiments")
    simulation_record = _Entry("simulation.json")
    later_conversions = _Entry("later-conversions")
    """A simulation's conversions that have not happened yet."""
    simulation_export = _Entry("exported")

    scratch = _Entry("scratch")
    """Temporary files. Safe to delete while nothing is running."""
    reserve = _Entry("scratch/reserve")

    def lake_table(self, table: str) -> Path:
        return self.lake / table
