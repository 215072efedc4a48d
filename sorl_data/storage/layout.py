"""Names the paths of a workspace. A folder's owner names the files inside one of its entries."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


def _entry(relative: str) -> cached_property[Path]:
    """A path under the root, declared in one line."""
    return cached_property(lambda layout: layout.root / relative)


@dataclass(frozen=True)
class Layout:
    """Where everything is under `root`. Naming a path does not create it."""

    root: Path

    format_file = _entry("workspace.json")
    settings_file = _entry("sorl.toml")
    moved_to = _entry("moved-to.txt")
    """Closes a workspace that has been moved, and says where it is now."""
    locks = _entry("locks")
    prefect_home = _entry("prefect")

    inbox = _entry("inbox")
    decisions_inbox = _entry("inbox/decisions")
    sample_inbox = _entry("inbox/sample")
    simulated_inbox = _entry("inbox/simulated")

    lake = _entry("lake")
    lake_journal = _entry("lake/journal.json")
    """Exists from the moment that a write is decided until every table has it."""
    lake_staging = _entry("lake/_staging")
    lake_timezone = _entry("lake/timezone.json")
    lake_writes = _entry("lake/writes.json")
    """Each table's last write, by which a lost commit is found and made again."""
    inbox_record = _entry("lake/inbox.json")

    derived = _entry("derived")
    derived_days = _entry("derived/days")
    replayed = _entry("derived/replayed")
    ambiguous_wins = _entry("derived/ambiguous-wins.json")
    day_spend = _entry("derived/spend")

    registry = _entry("registry")
    registry_history = _entry("registry/history.jsonl")
    policies = _entry("registry/policies")
    reviews = _entry("registry/reviews")
    impact_models = _entry("registry/impact")
    impact_ledger = _entry("registry/impact/ledger.json")

    nights = _entry("nights")
    audits = _entry("nights/audits")
    running_night = _entry("nights/running")
    reports = _entry("reports")
    latest_report = _entry("reports/latest.html")

    experiments = _entry("experiments")
    simulation_record = _entry("simulation.json")
    later_conversions = _entry("later-conversions")
    """A simulation's conversions that have not happened yet."""
    simulation_export = _entry("exported")

    scratch = _entry("scratch")
    """Temporary files. Safe to delete while nothing is running."""
    reserve = _entry("scratch/reserve")

    def lake_table(self, table: str) -> Path:
        return self.lake / table
