"""The Delta tables of a workspace. Importing this loads neither Polars nor pandera."""

from sorl_data.contracts import TABLES
from sorl_data.lake.connection import connect, create_view
from sorl_data.lake.snapshots import Snapshot, snapshot

__all__ = ["TABLES", "Snapshot", "connect", "create_view", "snapshot"]
