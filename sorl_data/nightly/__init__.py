"""The nightly job: inbox, builds, health checks, training, the gate and the registry."""

from sorl_data.nightly.job import backfill, run_night
from sorl_data.records.nights import Night, read_nights

__all__ = ["Night", "backfill", "read_nights", "run_night"]
