"""SQL macros that convert between UTC and the workspace's clock, by the rules of `zones`.

DuckDB's own `ts::DATE` and `hour(ts)` go by the rules built into it, which may be of another age.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from sorl_data.support.zones import periods


@cache
def clock_macros(zone: str) -> str:
    """SQL that defines `local_time(ts)`, and its inverse `from_local_time(clock)`."""
    spans = periods(zone)
    offsets = spans.offsets.tolist()
    # A time that is skipped or repeated takes the offset from before the change, as in Python.
    on_the_clock = spans.starts + np.maximum(spans.offsets[:-1], spans.offsets[1:])
    return f"""
        CREATE MACRO local_time(moment) AS
            make_timestamp(epoch_us(moment) + {_search(spans.starts.tolist(), offsets)});
        CREATE MACRO from_local_time(moment) AS
            make_timestamptz(epoch_us(moment) - {_search(on_the_clock.tolist(), offsets)});
    """


def _search(bounds: Sequence[int], offsets: Sequence[int]) -> str:
    """A binary search for the offset in force at `moment`, as nested CASE expressions."""
    if not bounds:
        return f"({offsets[0]})"
    middle = len(bounds) // 2
    before = _search(bounds[:middle], offsets[: middle + 1])
    after = _search(bounds[middle + 1 :], offsets[middle + 1 :])
    return f"CASE WHEN epoch_us(moment) < {bounds[middle]} THEN {before} ELSE {after} END"
