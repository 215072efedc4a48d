"""Newton's method with step halving, which every likelihood here is maximised by."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sorl_data.support.arrays import Floats

_TOLERANCE = 1e-4
_MAX_STEPS = 50
_MAX_HALVINGS = 30


class Likelihood(NamedTuple):
    """An objective at one point. `information` is positive definite."""

    log_likelihood: float
    score: Floats
    information: Floats


class Maximum(NamedTuple):
    point: Floats
    likelihood: Likelihood
    converged: bool

    @property
    def root(self) -> Floats:
        """R such that RR' is the covariance: R times standard normal noise is a draw's offset."""
        return np.asarray(
            np.linalg.inv(np.linalg.cholesky(self.likelihood.information)).T, np.float64
        )


def maximise(
    likelihood: Callable[[Floats], Likelihood], start: Floats, tolerance: float = _TOLERANCE
) -> Maximum:
    """Stops once score' information⁻¹ score, a squared distance in standard errors, is small."""
    point, here = start, likelihood(start)
    for _ in range(_MAX_STEPS):
        step = np.linalg.solve(here.information, here.score)
        if step @ here.score < tolerance:
            return Maximum(point, here, True)
        for _ in range(_MAX_HALVINGS):
            # A step that overshoots may overflow to NaN or -inf, and is then halved.
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                there = likelihood(point + step)
            if there.log_likelihood >= here.log_likelihood:
                break
            step = step / 2
        else:
            break
        point, here = point + step, there
    return Maximum(point, here, False)
