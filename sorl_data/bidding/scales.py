"""Follows a scale that drifts slowly, and now and then jumps, which wipes out earlier evidence."""

from typing import NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import Value
from sorl_data.bidding.timeline import Timeline
from sorl_data.support.arrays import clip

MOMENT = 1 / 48
"""A jump is looked for against the steps of about this share of a day."""
FORGOTTEN = -9.0
"""In logs: what is kept of the evidence from before a clear jump."""
# From this many standard errors on, a surprise is put down to a jump.
_JUMP = 3.4
# The prior variance of a scale whose unit could be anything.
_ANY_UNIT = 1e6


class Tracked(NamedTuple):
    """The log of a scale, after each step."""

    mean: Value
    variance: Value
    log_kept: Value
    """0 unless the step was a jump."""


class Scale(NamedTuple):
    """How a scale varies, in logs."""

    between_days: float
    """Its variance."""
    between_steps: float
    """The variance of a step's observation, however many auctions it has."""
    memory: float
    """The share of a day over which evidence fades."""

    def track(
        self, timeline: Timeline, steps: int, seen: Value, noise: Value, weight: Value, new: Value
    ) -> Tracked:
        """From the log of each step's mean, whose variance is `noise`. If `new`, it has no unit."""
        seen = seen + np.minimum(noise / 2, 0.5)  # The log of a noisy mean is too low.
        precision = weight / (noise + self.between_steps)
        prior = 1 / (self.between_days + new * _ANY_UNIT)
        log_fading = weight * (-1 / (MOMENT * steps))
        moments = timeline.fading(log_fading)
        with_step, total = moments.running(precision, prior), moments.running(precision * seen)
        before = np.maximum(with_step - precision, 1 / _ANY_UNIT)
        log_kept = log_kept_after(
            (seen * with_step - total) ** 2 * precision / (before * with_step)
        )
        evidence = timeline.fading(log_kept - weight / (self.memory * steps))
        known = evidence.running(precision, prior)
        # A jump that no single step had the auctions to show is followed as the steps add up.
        since_jump = timeline.fading(log_kept + log_fading)
        lately = since_jump.running(precision, prior)
        lately, margin = since_jump.running(precision * seen) / lately, _JUMP * lately**-0.5
        mean = clip(evidence.running(precision * seen) / known, lately - margin, lately + margin)
        return Tracked(mean, 1 / known, log_kept)

    def passing(self, tracked: Tracked, swing: Value) -> Value:
        """The part of a scale that is one of the campaign's usual swings, and will not last."""
        variance = swing + self.between_days
        return (
            tracked.mean * (swing / variance) * np.exp(log_kept_after(tracked.mean**2 / variance))
        )


def log_kept_after(squared_errors: Value) -> Value:
    """The log of the chance that so large a surprise is no jump."""
    return clip((_JUMP**2 - squared_errors) / 2, FORGOTTEN, 0.0)
