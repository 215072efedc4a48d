"""Whether a refitted model should replace the current one, by held-out likelihood."""

import math
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.impact_parameters import Parameters
from sorl_data.impact.fitting import NO_EFFECT, FittedModel, shows_an_effect
from sorl_data.impact.intervals import Z_95
from sorl_data.impact.journeys import Journeys, batches
from sorl_data.impact.prices import auctions, log_likelihoods
from sorl_data.support.arrays import Floats

_MIN_CUSTOMERS = 30
# A tie goes to the candidate, which carries today's settings.
_TIE = 1e-9


class Contender(NamedTuple):
    parameters: Parameters
    columns: tuple[str, ...]


class Candidate(NamedTuple):
    """What is kept of a fit. Its journeys can be let go before the held-out ones are read."""

    model: Contender
    summary: dict[str, Any]
    flaw: str | None
    highest_bid: float

    @classmethod
    def of(cls, journeys: Journeys) -> "Candidate":
        fitted = FittedModel(journeys)
        model = Contender(fitted.parameters(), journeys.columns)
        return cls(model, fitted.summary, _flaw(fitted), float(journeys.rows.bid.max()))


class Verdict(NamedTuple):
    promote: bool
    reason: str
    evidence: dict[str, Any] | None = None


def judge(candidate: Candidate, current: Contender | None, held_out: Journeys | None) -> Verdict:
    """With no current model, the candidate must beat one conversion rate for every round."""
    if candidate.flaw:
        return Verdict(False, candidate.flaw)
    # A model of no effect may correct a current one, but is no reason to start bidding by it.
    if current is None and not shows_an_effect(candidate.summary):
        return Verdict(False, NO_EFFECT)
    if held_out is None or held_out.customers < _MIN_CUSTOMERS:
        return Verdict(False, f"Fewer than {_MIN_CUSTOMERS} customers are held out to judge by.")
    rival = current or _one_rate(candidate)
    name = "the current model" if current else "a constant conversion rate"
    gains = _scores(candidate.model, held_out) - _scores(rival, held_out)
    if not np.isfinite(gains).all():
        return Verdict(False, "The held-out likelihood is not finite.")
    parts = {"conversions": _total(gains[0]), "prices": _total(gains[1])}
    evidence = {"against": name, "customers": held_out.customers, "log_likelihood_gain": parts}
    for part, gain in parts.items():
        if gain["high"] < -_TIE:
            return Verdict(False, f"It predicts held-out {part} worse than {name}.", evidence)
    if gains.sum() < -_TIE:
        return Verdict(False, f"It predicts held-out customers no better than {name}.", evidence)
    return Verdict(True, f"It predicts held-out customers at least as well as {name}.", evidence)


def _flaw(fitted: FittedModel) -> str | None:
    first_ad, carry_over = fitted.summary["lift"][0], fitted.summary["carry_over"]
    if not fitted.converged:
        return "The fit did not converge."
    if fitted.credits_only_ads:
        return "No round without an ad has a conversion, so the log shows credit and not effect."
    if not fitted.summary["conversions"]:
        return "The journeys hold no conversion."
    if not first_ad["identified"]:
        return f"The lift of a first ad is not identified: {first_ad['reason']}."
    if carry_over and not any(lag["identified"] for lag in carry_over):
        return f"The carry-over is not identified: {carry_over[0]['reason']}."
    if not fitted.prices.usable:
        return "Too few prices are seen to fit them."
    return None


def _one_rate(candidate: Candidate) -> Contender:
    parameters, columns = candidate.model
    horizon = parameters.horizon
    effects = np.zeros((horizon + 1, parameters.price_beta.shape[1]))
    effects[:, 0] = math.log(candidate.summary["conversions"] / candidate.summary["rounds"])
    flat = np.r_[effects.ravel(), np.zeros(horizon - 1)]
    return Contender(parameters._replace(coefficients=flat), columns)


def _scores(model: Contender, journeys: Journeys) -> Floats:
    """Each customer's log likelihood of conversions and of prices, as the model would serve."""
    rows = journeys.rows.within(model.parameters.horizon)
    scores = np.zeros((2, journeys.customers))
    for batch in batches(len(journeys.contexts)):
        logged = dict(zip(journeys.columns, journeys.contexts[batch].T, strict=True))
        contexts = np.full((len(journeys.customer[batch]), len(model.columns)), np.nan)
        for index, name in enumerate(model.columns):
            contexts[:, index] = logged.get(name, np.nan)
        outlook = model.parameters.outlook(contexts)
        own = np.arange(*np.searchsorted(rows.context, [batch.start, batch.stop]))
        rate = outlook.rates[rows.context[own] - batch.start, rows.effect[own]]
        rate *= outlook.carry_over[0, rows.lag[own]]
        poisson = rows.conversions[own] * np.log(rate) - rate
        np.add.at(scores[0], journeys.customer[rows.context[own]], poisson)
        for round_index, sd in enumerate(outlook.log_price_sd[0]):
            prices = auctions(rows, own[rows.round[own] == round_index])
            mean = outlook.log_price_mean[prices.context - batch.start, round_index]
            censored = log_likelihoods((prices.log_amount - mean) / sd, prices.side, sd)
            np.add.at(scores[1], journeys.customer[prices.context], censored)
    return scores


def _total(by_customer: Floats) -> dict[str, float]:
    total = float(by_customer.sum())
    margin = Z_95 * float(by_customer.std(ddof=1)) * math.sqrt(len(by_customer))
    return {"estimate": total, "low": total - margin, "high": total + margin}
