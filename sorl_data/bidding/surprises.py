"""Notices days that are unlike any that a network was trained on.

Those are a jump in the scale of `value`, an outage, and a day whose first steps the bidder has
lost. The network's say fades out on them, and the planner, which allows for each, bids instead.

The thresholds were chosen by hand on the simulated markets, so that usual days do not pass them.
"""

from typing import NamedTuple

from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.memory import Sums
from sorl_data.bidding.profiles import Profiles
from sorl_data.support.arrays import TINY

# A mean value has jumped if, in logs, it is this far from the usual one and so many standard
# errors more. The jump is followed in full from one ramp further on.
_USUAL_VALUE_SHIFT, _VALUE_ERRORS, _VALUE_RAMP = 0.5, 3.5, 0.2
# The scale is the recent steps', kept within so many standard errors of the last step's. From
# the second number on, the recent steps begin to count as being from before the jump.
_LAST_VALUE_ERRORS, _STALE_ERRORS = 1.5, 2.0
# An outage has silenced this share of a usual day's spend, and so many standard errors more.
_USUAL_SILENCE, _SILENCE_ERRORS, _SILENCE_RAMP = 0.002, 3.0, 0.005


class Surprises(NamedTuple):
    """The first three run from 0, on a usual day, to 1."""

    value_jump: Value
    outage: Value
    restart: Value
    log_value_scale: Value
    """The present mean value over the usual one."""
    awaited: Value
    """The share of a usual day's spend that an outage, still going on, has held back."""

    @classmethod
    def of(cls, ops: Arithmetic, sums: Sums, profiles: Profiles) -> "Surprises":
        day, recent, last = (
            _value_scale(ops, span, profiles) for span in (sums.day, sums.recent, sums.last)
        )
        by_day, by_recent, by_last = (
            abs(scale) - _VALUE_ERRORS * error for scale, error in (day, recent, last)
        )
        beyond = ops.maximum(ops.maximum(by_day, by_recent), by_last) - _USUAL_VALUE_SHIFT
        doubt = ops.clip(2 - abs(recent[0] - last[0]) / (_STALE_ERRORS * last[1] + TINY), 0.0, 1.0)
        margin = _LAST_VALUE_ERRORS * last[1] * doubt

        natural = sums.day["silent_expected"]
        missed = ops.maximum(sums.day["silent_share"] - natural, 0.0)
        chance = _USUAL_SILENCE + _SILENCE_ERRORS * (natural / profiles.steps) ** 0.5
        watched = profiles.guarded * profiles.known
        outage = watched * ops.clip((missed - chance) / _SILENCE_RAMP, 0.0, 1.0)
        return cls(
            value_jump=watched * ops.clip(beyond / _VALUE_RAMP, 0.0, 1.0),
            outage=outage,
            restart=ops.minimum(sums.day["unseen_steps"], 1.0),
            log_value_scale=ops.clip(recent[0], last[0] - margin, last[0] + margin),
            awaited=ops.where(sums.last["silent_share"] > 0, outage * missed, 0.0),
        )

    def greatest(self, ops: Arithmetic) -> Value:
        return ops.maximum(ops.maximum(self.value_jump, self.outage), self.restart)


def _value_scale(
    ops: Arithmetic, span: dict[str, Value], profiles: Profiles
) -> tuple[Value, Value]:
    """The log of the span's mean value over the usual one, and its standard error."""
    volume = ops.maximum(span["valued_volume"], TINY)
    scale = ops.log(ops.maximum(span["relative_value"], TINY) / volume)
    return scale, profiles.value_noise * (ops.maximum(profiles.per_auction, TINY) / volume) ** 0.5
