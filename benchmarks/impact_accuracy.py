"""Interval coverage, the censored price fit and budget pacing, against known truth.

python benchmarks/impact_accuracy.py [coverage] [placebo] [prices] [pacing]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from sorl_data.impact.conversions import ConversionFit
from sorl_data.impact.fitting import shows_an_effect
from sorl_data.impact.intervals import curves
from sorl_data.impact.journeys import whiten
from sorl_data.impact.prices import fit_prices
from sorl_data.research.impact.environments import reference
from sorl_data.research.impact.online import Arrivals
from sorl_data.research.impact.simulation import simulate_journeys

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.impact.budget import expected_outcome, pace, shadow_price_for
from tests.impact.placebo import placebo_journeys

SEEDS = 20


def coverage():
    cases = [
        ("B, 2,000 customers", "B", 1.0, 2000, 1000, {}),
        ("B, hidden differences", "B", 1.0, 2000, 1000, {"hidden_sd": 0.7}),
        ("B at 0.2% to 0.6%, 50,000 customers", "B", 0.001, 50_000, 400, {}),
        ("D, 30,000 customers", "D", 1.0, 30_000, 150, {"median_bid": 1.5}),
        ("D, hidden differences", "D", 1.0, 30_000, 100, {"median_bid": 1.5, "hidden_sd": 0.7}),
        ("D at 0.1% to 0.5%, 10,000 customers", "D", 0.5, 10_000, 150, {"median_bid": 1.5}),
    ]
    for label, name, scale, customers, repeats, options in cases:
        hits = {"carry_over": [], "lift": [], "fatigue": []}
        first_lag, unconverged = [], 0
        for seed in range(repeats):
            world = reference(name, seed)
            world = replace(world, theta=world.theta * scale)
            journeys = simulate_journeys(world, customers, np.random.default_rng(seed), **options)
            fit = ConversionFit(journeys, whiten(journeys.contexts)[1])
            unconverged += not fit.maximum.converged
            found = curves(fit)
            rates = world.theta @ journeys.contexts.mean(axis=0)
            truths = world.carry_over, rates[1:] - rates[0], rates[2:] / rates[1]
            for curve, truth in zip(hits, truths, strict=True):
                hits[curve] += [
                    row["low"] <= value <= row["high"]
                    for row, value in zip(found[curve], truth, strict=True)
                    if row["identified"]
                ]
            row = found["carry_over"][0]
            first_lag.append(row["low"] <= world.carry_over[0] <= row["high"])
        shares = ", ".join(f"{curve} {np.mean(each):.1%}" for curve, each in hits.items())
        print(
            f"{label}, {repeats} logs: {shares}; lag 1 alone {np.mean(first_lag):.1%}; "
            f"{unconverged} unconverged",
            flush=True,
        )


def placebo(repeats=400):
    for customers in (3000, 20_000):
        fits = []
        for seed in range(repeats):
            journeys = placebo_journeys(customers, np.random.default_rng(seed))
            fits.append(curves(ConversionFit(journeys, whiten(journeys.contexts)[1])))
        covered = [
            [row["identified"] and row["low"] <= 0 <= row["high"] for row in fit["lift"]]
            for fit in fits
        ]
        identified = sum(row["identified"] for fit in fits for row in fit["lift"])
        lift = np.mean([fit["lift"][0]["estimate"] / fit["base_rate"]["estimate"] for fit in fits])
        print(
            f"Placebo, {repeats} logs of {customers:,} customers: a first ad's lift is {lift:+.1%} "
            f"and covers zero in {np.mean(covered, axis=0)[0]:.1%}; at any gap "
            f"{np.sum(covered) / identified:.1%}; an effect is claimed in "
            f"{np.mean([shows_an_effect(fit) for fit in fits]):.1%}",
            flush=True,
        )


def prices():
    world = reference("B")
    errors = {"censored likelihood": [], "every price seen": [], "ridge on wins only": []}
    for seed in range(200):
        for label, censored in (("every price seen", False), ("censored likelihood", True)):
            log = simulate_journeys(world, 5000, np.random.default_rng(seed), censored=censored)
            context, features = whiten(log.contexts)
            fitted = fit_prices(log.rows, log.horizon, features, context, log.columns)
            slopes = [list(row["slopes"].values()) for row in fitted.summary["rounds"]]
            errors[label].append(slopes - world.beta)
        for price, beta in zip(log.rows.price.reshape(-1, 3).T, world.beta, strict=True):
            x, y = log.contexts[~np.isnan(price)], np.log(price[~np.isnan(price)])
            errors["ridge on wins only"].append(
                np.linalg.solve(np.eye(2) + x.T @ x, x.T @ y) - beta
            )
    for label, error in errors.items():
        print(f"RMSE of beta, {label}: {np.sqrt(np.mean(np.square(error))):.4f}")


def pacing(days=100, daily_customers=1000):
    world = reference("B")
    arrivals = Arrivals.draw([world] * SEEDS, range(SEEDS), days * daily_customers)
    sample, max_bid = arrivals.truths[0], world.bounds.max_bid
    passive = sample.rates[:, 0].mean() * world.horizon
    unconstrained_spend = expected_outcome(sample, max_bid, 0.0)[1]
    for share in (0.5, 0.25):
        allowance = share * unconstrained_spend
        shadow_price = shadow_price_for(sample, max_bid, allowance)
        conversions, spend = expected_outcome(sample, max_bid, shadow_price)
        offline = conversions - spend - passive
        budget = allowance * daily_customers
        paced = pace(arrivals, budget, daily_customers)
        all_passive = np.mean([truth.rates[:, 0].mean() for truth in arrivals.truths]) * 3
        online = (paced.conversions - paced.spend).mean() / daily_customers - all_passive
        print(
            f"Budget of {share:.0%}: λ = {shadow_price:.2f} earns {offline:.2f} above passive; "
            f"pacing {online:.2f} ({online / offline:.1%}), "
            f"spending {paced.spend.mean() / budget:.1%}; "
            f"{(paced.spend > budget).sum()} of {paced.spend.size} days overspent",
            flush=True,
        )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (coverage, placebo, prices, pacing)}
    for chosen in sys.argv[1:] or studies:
        studies[chosen]()
