"""Checks the arguments of decisions, and turns them into numbers."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.caps import Caps
from sorl_data.bidding.history import MEAN_PRICE, StepStats
from sorl_data.bidding.hours import EXAMPLES, weekly_spans
from sorl_data.bidding.terms import OPTIONAL, TEXTS, Terms
from sorl_data.serving.errors import RequestError
from sorl_data.support.arrays import Floats, Ints
from sorl_data.support.zones import zone_rules

MAX_INPUT = 1e50

History = Sequence[StepStats] | Floats
Histories = Sequence[History] | Floats

_MAX_STEP = 2**16  # What the seed of a draw has room for.
_FIELDS = len(StepStats._fields)
_EPOCH = date(1970, 1, 1).toordinal()
_MAX_AS_BITS = np.float64(MAX_INPUT).view(np.uint64)
_NOT_NUMBERS = (TypeError, ValueError, OverflowError)
_NOT_A_HISTORY = "history must be a list of StepStats that hold numbers."


def check_campaign(campaign_id: object) -> None:
    if not isinstance(campaign_id, str):
        raise RequestError(f"campaign_id must be text, not {campaign_id!r}.")


def campaign_ids(given: Sequence[str]) -> list[str]:
    if isinstance(given, str):
        raise RequestError("campaign_ids must be a list, with an id for each decision.")
    ids = list(given)
    for one_of_each_type in dict(zip(map(type, ids), ids, strict=True)).values():
        check_campaign(one_of_each_type)
    return ids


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


def is_between(given: Any, low: float, end: float) -> bool:
    """Whether `given` is a number from `low` to under `end`."""
    try:
        # In single precision, `end` could overflow.
        return bool(low <= (float(given) if isinstance(given, np.floating) else given) < end)
    except _NOT_NUMBERS:
        return False


def amount(name: str, given: Any, campaign_id: str, default: Any = None) -> float:
    """A finite number that is not negative. None stands for `default`, if there is one."""
    if given is None and default is not None:
        return float(default)
    if not is_between(given, 0, MAX_INPUT):
        raise _out_of_range(campaign_id, name, given)
    return float(given)


def cap(name: str, given: Any, campaign_id: str, default: float = math.inf) -> float:
    """An `amount`, or infinity for no cap."""
    is_infinite = isinstance(given, float) and given == math.inf
    return math.inf if is_infinite else amount(name, given, campaign_id, default)


def text(name: str, given: Any, campaign_id: str, default: str) -> str:
    """`hours` or `timezone`. None stands for `default`."""
    if given is None:
        return default
    read, example = _TEXTS[name]
    try:
        if str.strip(given):
            read(given)
        return str.strip(given)
    except (TypeError, ValueError):
        raise RequestError(
            f"Campaign {campaign_id!r}: {name} must be like {example}, not {given!r:.80}."
        ) from None


def terms(campaign_id: str, given: Terms, logged: Terms) -> Terms:
    """A request's terms, checked. One that is None is the `logged` one."""
    optional = zip(_CHECKS.items(), given[1:], logged[1:], strict=True)
    return Terms(
        amount("budget", given.budget, campaign_id),
        *[
            default if own is None else check(name, own, campaign_id, default)
            for (name, check), own, default in optional
        ],
    )


def many_terms(ids: Sequence[str], given: Terms, logged: Terms) -> Terms:
    """`terms` for a batch, whose budgets have been checked. Each has an entry for each campaign."""
    optional = zip(_CHECKS.items(), given[1:], logged[1:], strict=True)
    return Terms(
        given.budget,
        *[optional_amounts(name, own, ids, known, check) for (name, check), own, known in optional],
    )


_TEXTS: dict[str, tuple[Callable[[str], object], str]] = {
    "hours": (weekly_spans, EXAMPLES),
    "timezone": (zone_rules, "Europe/Paris"),
}
_CHECKS: dict[str, Callable[..., Any]] = {
    name: cap if none == math.inf else amount for name, none in OPTIONAL.items()
} | dict.fromkeys(TEXTS, text)


def caps(campaign_id: str, max_multiplier: Any, max_change: Any) -> Caps:
    """A request's caps on the multiplier."""
    return Caps(
        max_multiplier=cap("max_multiplier", max_multiplier, campaign_id),
        max_change=cap("max_change", max_change, campaign_id),
    )


def many_caps(ids: Sequence[str], max_multiplier: Any, max_change: Any) -> Caps:
    """`caps` for a batch, with an entry for each campaign."""
    none = np.full(len(ids), math.inf)
    return Caps(
        none,
        optional_amounts("max_multiplier", max_multiplier, ids, none, cap),
        optional_amounts("max_change", max_change, ids, none, cap),
    )


def whole_number(name: str, given: Any, campaign_id: str) -> int:
    if not (hasattr(given, "__index__") and is_between(given, 0, _MAX_STEP)):
        raise RequestError(
            f"Campaign {campaign_id!r}: {name} must be a whole number of steps from 0, "
            f"not {given!r}."
        )
    return operator.index(given)


def for_each(name: str, given: Any, count: int) -> Sequence[Any]:
    """An entry for each of `count` campaigns, from one for all or one for each."""
    if isinstance(given, str | StepStats | Mapping) or not isinstance(given, Iterable):
        return [given] * count
    each = list(given)
    if len(each) != count:
        raise RequestError(f"There must be one {name}, or one for each campaign.")
    return each


def amounts(name: str, given: Any, campaign_ids: Sequence[str]) -> Floats:
    """One `amount` for each campaign."""
    try:
        numbers = np.array(given, dtype=np.float64)
    except _NOT_NUMBERS:
        raise RequestError(f"Each {name} must be a number.") from None
    if numbers.shape != (len(campaign_ids),):
        raise RequestError(f"There must be one {name} for each campaign.")
    valid = (numbers >= 0) & (numbers < MAX_INPUT)
    if not valid.all():
        first = int(valid.argmin())
        raise _out_of_range(campaign_ids[first], name, numbers.item(first))
    return numbers


def optional_amounts(
    name: str, given: Any, campaign_ids: Sequence[str], defaults: Floats, check: Any = amount
) -> Floats:
    """An entry for each campaign, from one for all or one for each. None takes its default."""
    if given is None:
        return defaults
    if (
        isinstance(given, np.ndarray)
        and given.dtype.kind == "f" == defaults.dtype.kind
        and np.isfinite(given).all()
    ):
        return amounts(name, given, campaign_ids)
    rows = zip(for_each(name, given, len(defaults)), campaign_ids, defaults.tolist(), strict=True)
    return np.array([check(name, *row) for row in rows], defaults.dtype.type)


def step_array(stats: Any, campaign_id: str, called: str) -> Floats:
    """One step, with NaN for an unknown price."""
    try:
        array = history_array([stats])
    except RequestError:
        raise RequestError(f"{called} must be a StepStats that holds numbers.") from None
    check_histories(array[None], (campaign_id,), (0,), called)
    return np.asarray(array[0])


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
            f"Campaign {campaign_id!r}: {steps_done} steps are done, "
            f"so a day of {steps_per_day} is over."
        )


def check_histories(
    histories: Floats, campaign_ids: Sequence[str], positions: Any, called: str = ""
) -> None:
    # Read as integers, negative numbers and NaN are larger still, so one pass clears most input.
    if not histories.size or histories.view(np.uint64).max() < _MAX_AS_BITS:
        return
    valid = (histories >= 0) & (histories < MAX_INPUT)
    valid[..., MEAN_PRICE] |= np.isnan(histories[..., MEAN_PRICE])
    if not valid.all():
        row, step, column = np.argwhere(~valid)[0]
        name = f"{called or f'history[{step}]'}.{StepStats._fields[column]}"
        raise _out_of_range(campaign_ids[positions[row]], name, histories.item(row, step, column))


def _out_of_range(campaign_id: str, name: str, given: object) -> RequestError:
    return RequestError(
        f"Campaign {str(campaign_id)!r}: {name} must be finite and not negative "
        f"(and under {MAX_INPUT:g}), not {given!r}."
    )
