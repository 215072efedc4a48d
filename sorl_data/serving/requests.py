"""Checks the arguments of decisions, and turns them into numbers."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sorl_data.core.arrays import Floats, Ints
from sorl_data.core.history import MEAN_PRICE, StepStats
from sorl_data.serving.errors import RequestError

MAX_INPUT = 1e50

History = Sequence[StepStats] | Floats
Histories = Sequence[History] | Floats

_FIELDS = len(StepStats._fields)
_EPOCH = date(1970, 1, 1).toordinal()
_MAX_AS_BITS = np.float64(MAX_INPUT).view(np.uint64)
_NOT_NUMBERS = (TypeError, ValueError, OverflowError)
_NOT_A_HISTORY = "history must be a list of StepStats that hold numbers."


def check_campaign(campaign_id: object) -> None:
    if not isinstance(campaign_id, str):
        raise RequestError(f"campaign_id must be text, not {campaign_id!r}.")


def epoch_day(day: object) -> int:
    if not isinstance(day, date):
        raise RequestError(f"day must be a datetime.date, not {day!r}.")
    return day.toordinal() - _EPOCH


def days(given: Any, count: int) -> tuple[list[date], NDArray[np.uint64]]:
    """A day for each request, also as days since 1970."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        one: Any = given
        return [one] * count, np.full(count, epoch_day(one)).astype(np.uint64)
    each = list(given)
    if len(each) != count:
        raise RequestError("There must be one day, or one for each campaign.")
    return each, np.array([epoch_day(day) for day in each], np.int64).astype(np.uint64)


def amount(name: str, given: Any, campaign_id: str) -> float:
    try:
        if 0 <= given < MAX_INPUT:
            return float(given)
    except _NOT_NUMBERS:
        pass
    raise _out_of_range(campaign_id, name, given)


def amounts(
    name: str, given: Any, campaign_ids: Sequence[str], defaults: Floats | None = None
) -> Floats:
    """One number for each campaign. None, but not NaN, stands for its default."""
    try:
        numbers = np.array(given, dtype=np.float64)
    except _NOT_NUMBERS:
        raise RequestError(f"Each {name} must be a number.") from None
    if numbers.shape != (len(campaign_ids),):
        raise RequestError(f"There must be one {name} for each campaign.")
    if defaults is not None and np.isnan(numbers).any():
        numbers = np.where([number is None for number in given], defaults, numbers)
    valid = (numbers >= 0) & (numbers < MAX_INPUT)
    if not valid.all():
        first = int(valid.argmin())
        raise _out_of_range(campaign_ids[first], name, numbers.item(first))
    return numbers


def optional_amounts(name: str, given: Any, campaign_ids: Sequence[str], absent: float) -> Floats:
    """One number for each campaign, from one for all or one for each. None becomes `absent`."""
    count = len(campaign_ids)
    if given is None:
        return np.full(count, absent)
    each = given if isinstance(given, Iterable) else [given] * count
    numbers = amounts(name, each, campaign_ids, np.zeros(count))
    if not isinstance(each, np.ndarray) or each.dtype == object:
        numbers[[number is None for number in each]] = absent
    return numbers


def history_array(history: History) -> Floats:
    """(steps, StepStats), with NaN for an unknown price."""
    try:
        if isinstance(history, np.ndarray):
            return np.asarray(history, np.float64).reshape(len(history), _FIELDS)
        if set(map(len, history)) <= {_FIELDS}:
            flat = np.fromiter(chain.from_iterable(history), np.float64, len(history) * _FIELDS)
            return flat.reshape(-1, _FIELDS)
    except _NOT_NUMBERS:
        pass
    raise RequestError(_NOT_A_HISTORY)


def by_step(histories: Histories) -> Iterator[tuple[Ints, Floats]]:
    """The positions of the requests that are at one step, and their (rows, steps, StepStats)."""
    if isinstance(histories, np.ndarray):
        if histories.shape[2:] != (_FIELDS,) or histories.dtype.kind not in "fiu":
            raise RequestError(f"histories must be numbers, shaped (campaigns, steps, {_FIELDS}).")
        yield np.arange(len(histories)), np.asarray(histories, np.float64)
        return
    arrays = [history_array(history) for history in histories]
    steps = np.array([len(array) for array in arrays])
    for step in np.unique(steps):
        positions = np.flatnonzero(steps == step)
        yield positions, np.array([arrays[position] for position in positions])


def check_length(steps_done: int, steps_per_day: int, campaign_id: str) -> None:
    if steps_done >= steps_per_day:
        raise RequestError(
            f"Campaign {campaign_id!r}: the history has {steps_done} steps, "
            f"so a day of {steps_per_day} is over."
        )


def check_histories(histories: Floats, campaign_ids: Sequence[str], positions: Any) -> None:
    # Read as integers, negative numbers and NaN are larger still, so one pass clears most input.
    if not histories.size or histories.view(np.uint64).max() < _MAX_AS_BITS:
        return
    valid = (histories >= 0) & (histories < MAX_INPUT)
    valid[..., MEAN_PRICE] |= np.isnan(histories[..., MEAN_PRICE])
    if not valid.all():
        row, step, column = np.argwhere(~valid)[0]
        name = f"history[{step}].{StepStats._fields[column]}"
        raise _out_of_range(campaign_ids[positions[row]], name, histories.item(row, step, column))


def _out_of_range(campaign_id: str, name: str, given: object) -> RequestError:
    return RequestError(
        f"Campaign {str(campaign_id)!r}: {name} must be finite and not negative "
        f"(and under {MAX_INPUT:g}), not {given!r}."
    )
