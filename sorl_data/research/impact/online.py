"""Runs a policy over a stream of simulated customers, and scores its expected regret."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sorl_data.bidding.impact_planner import Outlook, plan, states, win_and_loss_rates
from sorl_data.research.impact.environments import Environment, draw_prices, play
from sorl_data.research.impact.learners import Learner
from sorl_data.support.arrays import Floats
from sorl_data.support.progress import track

Baseline = Callable[[Outlook, float, np.random.Generator], list[Floats]]


def _aggressive(truth: Outlook, max_bid: float, _: np.random.Generator) -> list[Floats]:
    return [np.full((len(truth.rates), 1), max_bid)] * truth.horizon


def _passive(truth: Outlook, _: float, rng: np.random.Generator) -> list[Floats]:
    return _aggressive(truth, 0.0, rng)


def _random(truth: Outlook, max_bid: float, rng: np.random.Generator) -> list[Floats]:
    return list(max_bid * rng.integers(0, 2, (truth.horizon, len(truth.rates), 1)))


def _myopic(truth: Outlook, max_bid: float, _: np.random.Generator) -> list[Floats]:
    rates = (win_and_loss_rates(truth, index) for index in range(truth.horizon))
    return [np.clip(win - loss, 0, max_bid) for win, loss in rates]


BASELINES: dict[str, Baseline] = {
    "aggressive": _aggressive,
    "random": _random,
    "passive": _passive,
    "myopic": _myopic,
}


@dataclass(frozen=True)
class Arrivals:
    """The customers of several runs. Every policy meets the same ones at the same prices."""

    seeds: Sequence[int]
    max_bid: float
    contexts: Floats
    """(customers, runs, context size)"""
    prices: Floats
    """(customers, runs, rounds)"""
    truths: list[Outlook]
    """One for each run."""
    best_profit: Floats
    """(runs, customers)"""

    @classmethod
    def draw(
        cls, environments: Sequence[Environment], seeds: Sequence[int], customers: int
    ) -> "Arrivals":
        contexts, prices, truths = [], [], []
        for environment, seed in zip(environments, seeds, strict=True):
            rng = np.random.default_rng([seed, 3])
            contexts.append(environment.contexts(customers, rng))
            truths.append(environment.outlook(contexts[-1]))
            prices.append(draw_prices(truths[-1], rng))
        max_bid = environments[0].bounds.max_bid
        best = np.array([plan(truth, max_bid).profit for truth in truths])
        return cls(seeds, max_bid, np.stack(contexts, 1), np.stack(prices, 1), truths, best)

    def truth_by_customer(self) -> list[Outlook]:
        """For each place in the queue, the outlook whose rows are the runs."""
        fields = (np.stack([truth[field] for truth in self.truths], 1) for field in range(4))
        return [Outlook(*row) for row in zip(*fields, strict=True)]


def baseline_regret(baseline: Baseline, arrivals: Arrivals) -> Floats:
    """Cumulative regret, (runs, customers)."""
    bids = [
        baseline(truth, arrivals.max_bid, np.random.default_rng([seed, 4]))
        for truth, seed in zip(arrivals.truths, arrivals.seeds, strict=True)
    ]
    return _regret(bids, arrivals)


def learner_regret(learner: Learner, arrivals: Arrivals, label: str = "Customers") -> Floats:
    """Cumulative regret, (runs, customers)."""
    customers, runs, horizon = arrivals.prices.shape
    rngs = [np.random.default_rng([seed, 5]) for seed in arrivals.seeds]
    placed = [np.empty((runs, customers, len(states(index).lag))) for index in range(horizon)]
    for customer, truth in enumerate(track(arrivals.truth_by_customer(), label)):
        bids = learner.bids(arrivals.contexts[customer])
        rounds = play(bids, arrivals.prices[customer])
        # One number at a time: numpy's checks on a short array cost ten times the draw.
        conversions = [
            list(map(rng.poisson, rates))
            for rng, rates in zip(rngs, rounds.rates(truth).tolist(), strict=True)
        ]
        learner.observe(arrivals.contexts[customer], rounds, np.array(conversions, np.float64))
        for record, table in zip(placed, bids, strict=True):
            record[:, customer] = table
    return _regret([[record[run] for record in placed] for run in range(runs)], arrivals)


def _regret(bids: list[list[Floats]], arrivals: Arrivals) -> Floats:
    earned = [
        plan(truth, bids=own).profit for truth, own in zip(arrivals.truths, bids, strict=True)
    ]
    return np.cumsum(arrivals.best_profit - earned, axis=1)


def regret_order(mean_regret: Floats) -> float | None:
    """The slope of log regret on log customers, over every customer."""
    counts = np.flatnonzero(mean_regret > 0)
    if len(counts) < 2:
        return None
    return float(np.polyfit(np.log(counts + 1), np.log(mean_regret[counts]), 1)[0])
