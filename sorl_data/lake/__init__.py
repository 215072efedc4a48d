"""The Delta tables of a workspace. Importing this loads neither Polars nor pandera."""

from sorl_data.contracts import TABLES
from sorl_data.lake.connection import connect
from sorl_data.lake.snapshots import Snapshot, snapshot
from sorl_data.lake.views import UnmatchedEvents, create_view, unmatched_events

__all__ = [
    "TABLES",
    "Snapshot",
    "UnmatchedEvents",
    "connect",
    "create_view",
    "snapshot",
    "unmatched_events",
]
