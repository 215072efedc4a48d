"""Folds the steps of a day into a fixed number of sums, from which the state is read.

Each step adds a few named amounts (see `summands`) to spans that forget at different rates. The
sums are linear, so a whole history is one matrix product and one more step is one addition.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sorl_data.core.arithmetic import Value
from sorl_data.core.arrays import TINY, Floats, clip
from sorl_data.core.history import (
    AUCTIONS,
    MEAN_PRICE,
    MULTIPLIER,
    SPEND,
    VALUE_OFFERED,
    VALUE_WON,
)
from sorl_data.core.profiles import LOG_RANGE, Profiles

# About two hours; chosen by hand on the simulated market.
_RECENT_SHARE_OF_DAY = 0.08

COMPARED = (
    ("spend_share", "even_expected"),
    ("spend_share", "curve_expected"),
    ("volume", "volume_expected"),
    ("relative_price", "priced_volume"),
    ("relative_value", "volume"),
)
"""Pairs of sums: what was seen, and what a usual day would have given. Their ratios are levels."""

_OF_LEVELS = tuple(dict.fromkeys(name for pair in COMPARED for name in pair))


class Sums(NamedTuple):
    """A memory's entries, by span and name."""

    day: dict[str, Value]
    recent: dict[str, Value]
    last: dict[str, Value]
    """Of the latest step alone."""

    @classmethod
    def of(cls, entries: Value) -> "Sums":
        """From a memory with its entries first: a list for one row, or `memory.T`."""
        rest = iter(entries)
        return cls._make([dict(zip(names, rest, strict=False)) for names in _KEPT])


# The names that each span of `Sums` keeps.
_KEPT = (
    (*_OF_LEVELS, "spend", "value_won", "winning_bids"),
    (*_OF_LEVELS, "spend"),
    ("volume", "spend", "log_multiplier"),
)
ENTRIES = tuple((span, name) for span, names in enumerate(_KEPT) for name in names)
MEMORY_SIZE = len(ENTRIES)
_NAMES = tuple(dict.fromkeys(name for _, name in ENTRIES))
_SPAN_OF = np.array([span for span, _ in ENTRIES])
_NAME_OF = np.array([_NAMES.index(name) for _, name in ENTRIES])


def recent_fading(steps_per_day: int) -> float:
    """What the recent span keeps of its sums from one step to the next."""
    return math.exp(-1 / (_RECENT_SHARE_OF_DAY * steps_per_day))


@cache
def _fadings(steps_per_day: int) -> Floats:
    return np.array([1.0, recent_fading(steps_per_day), 0.0])


@cache
def memory_weights(steps_per_day: int) -> Floats:
    """(spans, steps): what each span keeps of a step. The last column is the latest step."""
    age = np.arange(steps_per_day)[::-1]
    return np.stack([fading**age for fading in _fadings(steps_per_day).tolist()])


def empty_memory(rows: int) -> Floats:
    """The memory, (rows, MEMORY_SIZE), at the start of a day."""
    return np.zeros((MEMORY_SIZE, rows)).T


def remember(history: Floats, profiles: Profiles) -> Floats:
    """The memory of a day's first steps, (rows, steps so far, StepStats).

    For a single row, the history, the profiles and the memory may all lack the first axis.
    """
    done = history.shape[-2]
    weights = memory_weights(profiles.steps)[:, profiles.steps - done :]
    added = summands(np.ascontiguousarray(history.T), profiles, lambda curve: curve.T[:done])
    if history.ndim == 2:
        sums = np.array([added[name] for name in _NAMES]).dot(weights.T)
    else:
        sums = np.array([weights @ added[name] for name in _NAMES])
    return np.asarray(sums[_NAME_OF, _SPAN_OF].T)


def advance(memory: Floats, stats: Floats, profiles: Profiles, step: int) -> Floats:
    """`memory` after one more step, (rows, StepStats). It equals `remember` of all the steps.

    For a single row, the memory, the step and the profiles may all lack the first axis.
    """
    added = summands(stats.T, profiles, lambda curve: curve.T[step])
    kept = memory * _fadings(profiles.steps)[_SPAN_OF]
    return np.asarray(kept + np.array([added[name] for _, name in ENTRIES]).T)


def summands(
    stats: Value, profiles: Profiles, usual: Callable[[Floats], Value]
) -> dict[str, Value]:
    """What steps add to each sum. `stats` has StepStats first and the rows last.

    `usual` takes those steps out of one of the profiles' curves.
    """
    multiplier, spend = stats[MULTIPLIER], stats[SPEND]
    price, value_won = stats[MEAN_PRICE], stats[VALUE_WON]
    log_multiplier = np.log(np.maximum(multiplier, TINY))
    shift = clip(log_multiplier - profiles.log_reference, -LOG_RANGE, LOG_RANGE)
    kink = profiles.elasticity_kink * np.maximum(shift, -shift)
    response = np.exp(profiles.elasticity * shift + kink)
    reach = np.exp(profiles.volume_elasticity * shift)
    volume = stats[AUCTIONS] * profiles.per_auction
    return {
        # Spend as a share of a usual day's, and what this multiplier would usually have spent in
        # an average step and in this one.
        "spend_share": spend * (1 / profiles.usual_spend),
        "even_expected": response * (1 / profiles.steps),
        "curve_expected": response * usual(profiles.spend_share),
        # Auctions as a share of a usual day's, and that share times the step's mean price or mean
        # value over the usual one.
        "volume": volume,
        "volume_expected": reach * usual(profiles.auction_share),
        "priced_volume": volume * (price >= 0.0),
        "relative_price": volume * np.fmax(price, 0.0) * usual(profiles.per_price),
        "relative_value": stats[VALUE_OFFERED] * profiles.per_auction * usual(profiles.per_value),
        # In the campaign's own units.
        "spend": spend,
        "value_won": value_won,
        "winning_bids": multiplier * value_won,
        "log_multiplier": log_multiplier,
    }
