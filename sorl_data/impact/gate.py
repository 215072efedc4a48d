"""Whether a refitted model should replace the current one, by held-out likelihood."""

import math
from typing import Any, NamedTuple

import numpy as np

from sorl_data.core.arrays import Floats
from sorl_data.core.impact_parameters import Parameters
from sorl_data.impact.fitting import FittedModel
from sorl_data.impact.intervals import Z_95
from sorl_data.impact.journeys import Journeys, batches
from sorl_data.impact.prices import auctions, log_likelihoods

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
    if held_out is None or held_out.customers < _MIN_CUSTOMERS:
        return Verdict(False, f"Fewer than {_MIN_CUSTOMERS} customers are held out to judge by.")
    rival = current or _one_rate(candidate)
    name = "the current model" if current else "a constant conversion rate"
    horizon = min(candidate.model.parameters.horizon, rival.parameters.horizon)
    gains = _scores(candidate.model, held_out, horizon) - _scores(rival, held_out, horizon)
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
    first_ad = fitted.summary["lift"][0]
    if not fitted.converged:
        return "The fit did not converge."
    if not first_ad["identified"]:
        return f"The lift of a first ad is not identified: {first_ad['reason']}."
    if not fitted.summary["conversions"]:
        return "The journeys hold no conversion."
    if fitted.credits_only_ads:
        return "No round without an ad has a conversion, so the log shows credit and not effect."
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


def _scores(model: Contender, journeys: Journeys, horizon: int) -> Floats:
    """Each customer's log likelihood of conversions and of prices, over the first rounds."""
    rows = journeys.rows
    scores = np.zeros((2, journeys.customers))
    for batch in batches(len(journeys.contexts)):
        logged = dict(zip(journeys.columns, journeys.contexts[batch].T, strict=True))
        contexts = np.full((len(journeys.customer[batch]), len(model.columns)), np.nan)
        for index, name in enumerate(model.columns):
            contexts[:, index] = logged.get(name, np.nan)
        outlook = model.parameters.outlook(contexts)
        own = np.arange(*np.searchsorted(rows.journey, [batch.start, batch.stop]))
        own = own[rows.round[own] < horizon]
        rate = outlook.rates[rows.journey[own] - batch.start, rows.effect[own]]
        rate *= outlook.carry_over[0, rows.lag[own]]
        poisson = rows.conversions[own] * np.log(rate) - rate
        np.add.at(scores[0], journeys.customer[rows.journey[own]], poisson)
        for round_index, sd in enumerate(outlook.log_price_sd[0, :horizon]):
            prices = auctions(rows, own[rows.round[own] == round_index])
            mean = outlook.log_price_mean[prices.journey - batch.start, round_index]
            censored = log_likelihoods((prices.log_amount - mean) / sd, prices.seen, sd)
            np.add.at(scores[1], journeys.customer[prices.journey], censored)
    return scores


def _total(by_customer: Floats) -> dict[str, float]:
    total = float(by_customer.sum())
    margin = Z_95 * float(by_customer.std(ddof=1)) * math.sqrt(len(by_customer))
    return {"estimate": total, "low": total - margin, "high": total + margin}
