"""`serving.progress` and the token, for rows that are each at their own step of a padded day.

A token is (steps + 1, `Reports`): a row with the numbers of `_Head`, and then the steps.
"""

from typing import NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import Value
from sorl_data.bidding.day import late_spend_of
from sorl_data.bidding.history import LATE_SPEND, MEAN_PRICE, MULTIPLIER, SPEND, Reports
from sorl_data.registry.onnx.tracing import GRAPH, Traced, concatenate, where
from sorl_data.serving.requests import MAX_INPUT

_COLUMNS = np.arange(len(Reports._fields))[:, None, None]


class _Head(NamedTuple):
    day: Value
    step: Value
    multiplier: Value
    last_multiplier: Value
    reported: Value


class Heard(NamedTuple):
    valid: Value
    reports: Value
    """(`Reports`, steps, rows)"""
    known_spend: Value
    last_multiplier: Value

    def token(self, day: Value, step: Value, reported: Value, multiplier: Value) -> Traced:
        head = _Head(day * 1.0, step * 1.0, multiplier, self.last_multiplier, reported * 1.0)
        row = GRAPH.table([*head, *[0.0 * day] * (len(_COLUMNS) - len(head))], multiplier)
        steps = np.arange(self.reports.shape[1])[:, None]
        reports = where(steps < reported, self.reports, 0.0)
        return concatenate([row.with_axis(1), reports.T], axis=1)


def heard_of(
    history: Traced, token: Traced, spent: Value, day: Value, step: Value, reported: Value
) -> Heard:
    """A step of `history` whose multiplier is negative is not given, nor is a negative `spent`."""
    count = history.shape[1]
    steps, has_spent = np.arange(count)[:, None], spent >= 0.0
    is_left_out = (steps >= step) | (history.T[MULTIPLIER] < 0.0)
    is_given, stats = where(is_left_out, 0.0, 1.0), where(is_left_out, 0.0, history.T)

    head = _Head._make(map(token.take(0, 1).T.__getitem__, range(len(_Head._fields))))
    has_token = (abs(head.day - day) < 0.5) & (head.day > 0.0)
    in_token = has_token & (steps < np.minimum(head.reported, reported))
    carried = where(in_token, token.take(np.arange(1, count + 1), 1).T, 0.0)
    late = carried[LATE_SPEND]
    reports = concatenate([stats, late.with_axis(0)], axis=0)
    reports = where((is_given > 0) & (steps < reported), reports, carried)

    valid = _are_amounts(concatenate([stats, carried.take(np.arange(LATE_SPEND), 0)], axis=1))
    valid = (
        valid & (abs(late).sum(0) < MAX_INPUT * 1e6) & (where(has_spent, spent, 0.0) < MAX_INPUT)
    )
    valid = valid & (has_spent | (((1 - is_given) * (steps < reported)).sum(0) < 0.5))
    reports, spent = where(valid, reports, 0.0), where(valid & has_spent, spent, 0.0)
    reports = where(_COLUMNS == MEAN_PRICE, np.fmax(reports, 0.0), reports)

    is_missing = where((in_token | (is_given > 0)) & (steps < reported), 0.0, 1.0)
    unbroken = where(is_missing.cumsum(0) > 0, 0.0, 1.0).sum(0)
    guessed = late_spend_of(GRAPH, reports, spent, steps, unbroken, reported, count)
    # The token has the earlier totals, so the rest has been heard of since then.
    surplus = spent - reports[SPEND].sum(0) - reports[LATE_SPEND].sum(0)
    since = abs(steps - np.minimum(unbroken, np.maximum(reported - 1, 0))) < 0.5
    late = where(has_token, reports[LATE_SPEND] + surplus * since, guessed)
    reports = where(has_spent & (_COLUMNS == LATE_SPEND), late, reports)

    latest = (is_given * (steps + 1)).max(0)
    last = (stats[MULTIPLIER] * (abs(steps + 1 - latest) < 0.5)).sum(0)
    by_token = where(abs(head.step - step) < 0.5, head.last_multiplier, head.multiplier)
    last = where(has_token & (latest < np.maximum(step, 1)), by_token, last)
    valid = valid & (last >= 0.0) & (last < MAX_INPUT)
    known_spend = where(has_spent, spent, stats[SPEND].sum(0))
    return Heard(valid, *(where(valid, each, 0.0) for each in (reports, known_spend, last)))


def _are_amounts(stats: Value) -> Value:
    checked = where(_COLUMNS[:LATE_SPEND] == MEAN_PRICE, np.fmax(stats, 0.0), stats)
    return where((checked >= 0.0) & (checked < MAX_INPUT), 0.0, 1.0).sum(0).sum(0) < 0.5
