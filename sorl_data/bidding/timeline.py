"""Lets a running estimate be written once, for a whole history and for one more step.

The belief is made of sums that forget at a rate of their own. Serving has a day's history, and
works out every step's sums at once. A replay has one new step, and carries the sums along. Both
give the same numbers, as long as a sum's rate of forgetting does not depend on that sum.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from sorl_data.bidding.arithmetic import Value
from sorl_data.support.arrays import Floats, Ints, clip

# In logs. Scaling by more could overflow, and it takes about a hundred jumps in a day to get there.
_MAX_SCALE = 450.0


class Fading(Protocol):
    """Sums that keep a share of themselves at each step, before that step is added."""

    def running(self, added: Value, start: Value = 0.0) -> Value:
        """The sum after each step."""

    def total(self, added: Value, start: Value = 0.0) -> Value:
        """The sum after the latest step."""

    def by_age(self, added: Value, ages: int) -> Value:
        """What is left of each of the latest steps in the `total`, the latest first."""


class Timeline(Protocol):
    """The steps that are being folded in. A value has the rows last, and may have axes before."""

    @property
    def step(self) -> Value:
        """Their numbers."""

    def usual(self, curve: Floats) -> Value:
        """A profile's curve at those steps."""

    def fading(self, log_kept: Value = 0.0) -> Fading: ...

    def lagged(self, value: Value, ages: int) -> Value:
        """At each step, that step's value and the earlier ones, on a new first axis."""

    def latest(self, value: Value) -> Value: ...

    def for_every_row(self, vector: Floats) -> Value:
        """A vector, shaped to combine with a `total` into (entries, rows)."""


class OneStep:
    """A step of many rows. `memory` is the `carried` of the step before, or empty at the first.

    The sums are told apart by the order in which they are asked for, so that must never vary.
    """

    def __init__(self, step: int, memory: Sequence[Floats]) -> None:
        self.step = step
        self._memory: Iterator[Floats] = iter(memory)
        self.carried: list[Floats] = []

    def usual(self, curve: Floats) -> Value:
        return curve[:, self.step]

    def fading(self, log_kept: Value = 0.0) -> Fading:
        return _CarriedSums(self, np.exp(log_kept))

    def lagged(self, value: Value, ages: int, kept: Value = 1.0) -> Value:
        lagged, earlier = np.zeros((ages, len(value))), next(self._memory, None)
        lagged[0] = value
        if earlier is not None:
            np.multiply(earlier[:-1], kept, out=lagged[1:])
        self.carried.append(lagged)
        return lagged

    def summed(self, added: Value, start: Value, kept: Value) -> Value:
        self.carried.append(next(self._memory, start) * kept + added)
        return self.carried[-1]

    def latest(self, value: Value) -> Value:
        return value

    def for_every_row(self, vector: Floats) -> Value:
        return vector[:, None]


class _CarriedSums:
    def __init__(self, timeline: OneStep, kept: Value) -> None:
        self._timeline, self._kept = timeline, kept

    def running(self, added: Value, start: Value = 0.0) -> Value:
        return self._timeline.summed(added, start, self._kept)

    total = running

    def by_age(self, added: Value, ages: int) -> Value:
        return self._timeline.lagged(added, ages, self._kept)


class History:
    """The first `steps` of a day: on the last axis for one campaign, or before the rows.

    Where rows have come to different steps, `last` is each one's latest.
    """

    def __init__(self, steps: int, has_rows: bool, last: Value = None) -> None:
        self.axis, self._steps = -1 - has_rows, steps
        self._rows = (None,) * has_rows
        self.step = np.arange(steps)[:, *self._rows]
        self.is_past = self._is_last = None
        self._steady_fadings: dict[float, Fading] = {}
        if last is not None:
            self.is_past = self.step <= last
            self._is_last = self.is_past & (self.step >= last)

    def usual(self, curve: Floats) -> Value:
        return curve.T[: self._steps] if self.is_past is None else curve.T

    def fading(self, log_kept: Value = 0.0) -> Fading:
        if not isinstance(log_kept, float):
            return _SumsOfHistory(self, log_kept.cumsum(self.axis))
        if log_kept not in self._steady_fadings:
            self._steady_fadings[log_kept] = _SumsOfHistory(self, log_kept * (self.step + 1))
        return self._steady_fadings[log_kept]

    def lagged(self, value: Value, ages: int) -> Value:
        index, exists = _lags(self._steps, ages)
        return value.take(index, 0) * exists[..., *self._rows]

    def latest(self, value: Value) -> Value:
        if self._is_last is None:
            return value.take(-1, -2) if self._rows else value.T[-1]
        return (value * self._is_last).sum(self.axis)

    def for_every_row(self, vector: Floats) -> Value:
        return vector[:, *self._rows]


class _SumsOfHistory:
    def __init__(self, history: History, log_kept: Value) -> None:
        """`log_kept` is what each step has kept of the day's start."""
        self._history, self._log_kept = history, log_kept
        self._log_kept_by_now = history.latest(log_kept)

    @cached_property
    def _weights(self) -> Value:
        weights = np.exp(clip(self._log_kept_by_now - self._log_kept, -_MAX_SCALE, 0.0))
        return weights if self._history.is_past is None else weights * self._history.is_past

    @cached_property
    def _scales(self) -> tuple[Value, Value]:
        middle = np.maximum(self._log_kept_by_now / 2, -_MAX_SCALE)
        return np.exp(np.minimum(middle - self._log_kept, _MAX_SCALE)), np.exp(middle)

    def running(self, added: Value, start: Value = 0.0) -> Value:
        scale, at_start = self._scales
        return ((added * scale).cumsum(self._history.axis) + start * at_start) / scale

    def total(self, added: Value, start: Value = 0.0) -> Value:
        weights, axis = self._weights, self._history.axis
        total = added.dot(weights) if axis == -1 else (added * weights).sum(axis)
        if isinstance(start, float) and not start:
            return total
        return total + start * np.exp(self._log_kept_by_now)

    def by_age(self, added: Value, ages: int) -> Value:
        return self._history.latest(self._history.lagged(added * self._weights, ages))


@cache
def _lags(steps: int, ages: int) -> tuple[Ints, Floats]:
    """(ages, steps): the step that is so much earlier, and whether there is one."""
    index = np.arange(steps) - np.arange(ages)[:, None]
    return np.maximum(index, 0), (index >= 0).astype(np.float64)
