"""How a campaign's spend responds to its multiplier, as a small table for each part of the day.

An entry is the log of the spend at a knot over the spend at the reference multiplier. Together
with the profile's spend curve, that gives a usual day's spend by step and multiplier. A table is
stored flat, one part of the day after another.
"""

import numpy as np

from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.support.arrays import Floats, clip

PARTS_OF_DAY = 6
_EACH_SIDE = 6
_KNOTS = 2 * _EACH_SIDE + 1
_EVERY_KNOT = np.arange(_KNOTS)


def _shift_at(position: Value) -> Value:
    """From a position among the knots to a log multiplier over the reference, within ±3."""
    from_middle = position - _EACH_SIDE
    return from_middle / (5 - abs(from_middle) / 2)


KNOT_SHIFTS: Floats = _shift_at(_EVERY_KNOT)
"""In logs from the reference multiplier: 25% apart there, and wider further out."""


def part_of_day(step: Value, steps_per_day: int) -> Value:
    return np.floor((step + 0.5) * (PARTS_OF_DAY / steps_per_day))


def response(ops: Arithmetic, table: Floats, part: Value, shift: Value) -> Value:
    """Spend at `shift` from the reference multiplier, over spend at the reference."""
    shift = clip(shift, KNOT_SHIFTS[0], KNOT_SHIFTS[-1])
    position = _EACH_SIDE + 5 * shift / (1 + abs(shift) / 2)
    knot = clip(np.floor(position), 0.0, _KNOTS - 2.0)
    entry = part * _KNOTS + knot
    below, above = ops.look_up(table, entry), ops.look_up(table, entry + 1)
    return np.exp(below + (position - knot) * (above - below))


def slope(ops: Arithmetic, table: Floats, part: Value) -> Value:
    """The elasticity of spend around the reference multiplier."""
    below, above = (ops.look_up(table, part * _KNOTS + _EACH_SIDE + side) for side in (-2, 2))
    return (above - below) / (2 * KNOT_SHIFTS[_EACH_SIDE + 2])


def shift_for(ops: Arithmetic, table: Floats, part: Value, log_response: Value) -> Value:
    """The inverse of `response`, or the first or last knot where no multiplier spends so much."""
    entries = ops.look_up(table, part * _KNOTS + ops.for_every_row(_EVERY_KNOT.astype(float)))
    below, above = entries[_EVERY_KNOT[:-1]], entries[_EVERY_KNOT[1:]]
    return _shift_at(clip((log_response - below) / (above - below), 0.0, 1.0).sum(axis=0))


def power_law_table(elasticity: Floats, kink: Floats) -> Floats:
    """The table of campaigns that are known only by their elasticity below and above."""
    knots = np.outer(elasticity, KNOT_SHIFTS) + np.outer(kink, np.abs(KNOT_SHIFTS))
    return np.tile(knots, PARTS_OF_DAY)
