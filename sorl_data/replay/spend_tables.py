"""Tabulates each episode's spend by part of the day and multiplier, and averages the tables."""

import numpy as np

from sorl_data.core.arrays import TINY, Floats
from sorl_data.core.spend_table import KNOT_SHIFTS
from sorl_data.replay import landscapes
from sorl_data.replay.curves import SHIFTS, CurveReplay

# Each part of the day borrows this much of a mean part's table, in case it has few wins of its own.
_BORROWED = 0.1
# These keep a table finite where nothing is won, and rising where everything is.
_MIN_RESPONSE = 1e-3 * np.exp(2 * np.minimum(KNOT_SHIFTS, 0))
_MIN_SLOPE = 0.01


def episode_tables(replay: CurveReplay, log_best: Floats) -> Floats:
    """(episodes, parts, knots): spend at knots around `log_best`, over the day's at that one."""
    by_part = replay.by_part[..., landscapes.SPEND]
    shifts = (log_best - replay.log_centre)[:, None] + KNOT_SHIFTS
    position = np.interp(shifts, SHIFTS, np.arange(len(SHIFTS)))[:, None]
    knot = np.minimum(position.astype(np.int64), len(SHIFTS) - 2)
    low, high = (np.take_along_axis(by_part, at, axis=2) for at in (knot, knot + 1))
    spend = low + (position - knot) * (high - low)
    return np.asarray(spend / (_at_reference(spend).sum(axis=1, keepdims=True) + TINY))


def responses(mean_tables: Floats) -> tuple[Floats, Floats]:
    """The profiles' `step_response` and `rest_response`, from means of `episode_tables`."""
    spend = mean_tables + _BORROWED * mean_tables.mean(axis=1, keepdims=True)
    from_middle_of_part = spend[:, ::-1].cumsum(axis=1)[:, ::-1] - spend / 2
    return _log_response(spend), _log_response(from_middle_of_part)


def _log_response(spend: Floats) -> Floats:
    response = np.maximum.accumulate(spend, axis=2) / (_at_reference(spend) + TINY)
    logs = np.log(response + _MIN_RESPONSE) + _MIN_SLOPE * KNOT_SHIFTS
    return np.asarray(logs - _at_reference(logs)).reshape(len(spend), -1)


def _at_reference(table: Floats) -> Floats:
    return table[..., KNOT_SHIFTS == 0]
