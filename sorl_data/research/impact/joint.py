"""The joint fit of every theta and carry-over, for a learner that knows the scale of its rates.

Logs, whose scale is not known in advance, are fitted in `conversions`.
"""

import numpy as np

from sorl_data.bidding.impact_planner import Integers
from sorl_data.impact.newton import Likelihood, Maximum, maximise
from sorl_data.support.arrays import Floats

_RATE_FLOOR = 0.1
_THETA_PRIOR_SD = 10.0


def unpack(parameters: Floats, horizon: int) -> tuple[Floats, Floats]:
    """Theta by effect and the carry-over from lag 0, keeping any leading axes."""
    *leading, size = parameters.shape
    split = size - (horizon - 1)
    theta = parameters[..., :split].reshape(*leading, horizon + 1, -1)
    return theta, np.concatenate([np.ones((*leading, 1)), parameters[..., split:]], axis=-1)


def fit_jointly(
    contexts: Floats,
    effect: Integers,
    lag: Integers,
    conversions: Floats,
    start: Floats | None = None,
) -> Maximum:
    """Fisher scoring on (customers, rounds) arrays."""
    horizon, context_size = effect.shape[1], contexts.shape[1]
    thetas = (horizon + 1) * context_size
    prior_mean = np.ones(thetas + horizon - 1)
    prior_precision = np.r_[np.full(thetas, _THETA_PRIOR_SD**-2), np.ones(horizon - 1)]
    cells = []
    for cell in np.unique(effect * horizon + lag).tolist():
        cell_effect, cell_lag = divmod(cell, horizon)
        rows = np.nonzero((effect == cell_effect) & (lag == cell_lag))
        cells.append((cell_effect, cell_lag, contexts[rows[0]], conversions[rows]))

    def likelihood(parameters: Floats) -> Likelihood:
        theta, carry_over = unpack(parameters, horizon)
        offset = parameters - prior_mean
        log_likelihood = -0.5 * offset @ (prior_precision * offset)
        score, information = -prior_precision * offset, np.diag(prior_precision)
        for cell_effect, cell_lag, x, y in cells:
            rate = carry_over[cell_lag] * (x @ theta[cell_effect])
            held = np.maximum(rate, _RATE_FLOOR)
            # Below the floor the objective goes on as a quadratic, so a negative rate is no cliff.
            below = (rate - held) * (y - (rate + held) / 2) / _RATE_FLOOR
            log_likelihood += np.sum(y * np.log(held) - held + below)
            # A row's gradient is its context times this matrix.
            chain = np.zeros((context_size, len(parameters)))
            own = slice(cell_effect * context_size, (cell_effect + 1) * context_size)
            chain[:, own] = carry_over[cell_lag] * np.eye(context_size)
            if cell_lag:
                chain[:, thetas + cell_lag - 1] = theta[cell_effect]
            weighted = x.T / held
            score += weighted @ (y - rate) @ chain
            information += chain.T @ (weighted @ x) @ chain
        return Likelihood(float(log_likelihood), score, information)

    return maximise(likelihood, prior_mean if start is None else start)
