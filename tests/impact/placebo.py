"""A log in which ads do nothing, for tests and benchmarks."""

import numpy as np

from sorl_data.impact.journeys import Journeys, Rows
from sorl_data.research.impact.environments import play


def placebo_journeys(
    customers: int, rng: np.random.Generator, horizon: int = 6, mean_rate: float = 0.02
) -> Journeys:
    """Ads do nothing, but each round has its own pCVR, which the bid and conversions follow."""
    noise = 0.4 * rng.standard_normal((customers, 1)) + 0.6 * rng.standard_normal(
        (customers, horizon)
    )
    pcvr = mean_rate * np.exp(noise - (0.4**2 + 0.6**2) / 2)
    rounds = play(list(pcvr.T[..., None] / mean_rate), rng.lognormal(0.3, 0.6, pcvr.shape))
    rows = Rows(
        np.arange(pcvr.size),
        np.tile(np.arange(horizon), customers),
        rounds.effect.ravel(),
        rounds.lag.ravel(),
        rounds.bid.ravel(),
        np.where(rounds.won, rounds.price, np.nan).ravel(),
        rng.poisson(pcvr).ravel().astype(np.float64),
    )
    customer = np.repeat(np.arange(customers), horizon)
    return Journeys(("x_pcvr",), pcvr.reshape(-1, 1), customer, rows, horizon)
