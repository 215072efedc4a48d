"""Turns the mean spend by part of the day and multiplier into a profile's tables."""

import numpy as np

from sorl_data.bidding.spend_table import KNOT_SHIFTS
from sorl_data.support.arrays import TINY, Floats

# Each part of the day borrows this much of a mean part's table, in case it has few wins of its own.
_BORROWED = 0.1
# These keep a table finite where nothing is won, and rising where everything is.
_MIN_RESPONSE = 1e-3 * np.exp(2 * np.minimum(KNOT_SHIFTS, 0))
_MIN_SLOPE = 0.01


def responses(mean_tables: Floats) -> tuple[Floats, Floats]:
    """The profiles' `step_response` and `rest_response`, from means of `episode_tables`."""
    spend = mean_tables + _BORROWED * mean_tables.mean(axis=1, keepdims=True)
    from_middle_of_part = spend[:, ::-1].cumsum(axis=1)[:, ::-1] - spend / 2
    return _log_response(spend), _log_response(from_middle_of_part)


def _log_response(spend: Floats) -> Floats:
    response = np.maximum.accumulate(spend, axis=2) / (at_reference(spend) + TINY)
    logs = np.log(response + _MIN_RESPONSE) + _MIN_SLOPE * KNOT_SHIFTS
    return np.asarray(logs - at_reference(logs)).reshape(len(spend), -1)


def at_reference(table: Floats) -> Floats:
    return table[..., KNOT_SHIFTS == 0]
