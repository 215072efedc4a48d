"""Fits the whole delayed-impact model to journeys."""

from typing import Any

from sorl_data.core.impact_parameters import Parameters, is_known
from sorl_data.core.impact_planner import BASE
from sorl_data.impact.conversions import ConversionFit
from sorl_data.impact.intervals import curves, differs_within_customers
from sorl_data.impact.journeys import Journeys, batches, whiten
from sorl_data.impact.prices import fit_prices

_MAX_CROWDED = 0.05

ASSUMPTION = (
    "These are causal effects only if, given a customer's context and earlier ads, whether an "
    "auction is won has nothing to do with how likely that customer is to convert. If bids or "
    "rivals' prices follow anything about the customer that the x_ columns miss, the estimates "
    "are biased and their intervals do not show it."
)


class FittedModel:
    def __init__(self, journeys: Journeys) -> None:
        self._journeys = journeys
        self._context, features = whiten(journeys.contexts)
        self._conversions = ConversionFit(journeys, features)
        self.prices = fit_prices(
            journeys.rows, journeys.horizon, features, self._context, journeys.columns
        )
        self.converged = self._conversions.maximum.converged
        found = curves(self._conversions)
        self.summary: dict[str, Any] = {
            "customers": journeys.customers,
            "rounds": len(journeys.rows.round),
            "conversions": float(journeys.rows.conversions.sum()),
            "horizon": journeys.horizon,
            "context_columns": list(journeys.columns),
            **found,
            "prices": self.prices.summary,
            "assumption": ASSUMPTION,
            "warnings": self._warnings(found["carry_over"]),
        }

    def parameters(self) -> Parameters:
        maximum = self._conversions.smoothed()
        return Parameters(
            self._context,
            maximum.point,
            maximum.root,
            self.prices.beta,
            self.prices.sd,
            self._journeys.auction_chance,
        )

    @property
    def credits_only_ads(self) -> bool:
        """Whether the log has conversions, and yet none in any of its rounds without an ad."""
        rounds, conversions = self._conversions.totals()
        with_ad = conversions[BASE + 1 :, 0].sum()
        return bool(with_ad == conversions.sum() > 0 and rounds[BASE + 1 :, 0].sum() < rounds.sum())

    def _warnings(self, carry_over: list[dict[str, Any]]) -> list[str]:
        journeys = self._journeys
        gaps = sum(
            int((~is_known(journeys.contexts[batch], self._context.fences).all(axis=1)).sum())
            for batch in batches(len(journeys.contexts))
        )
        free = int((journeys.rows.price == 0).sum())
        crowded = journeys.crowded_rounds / len(journeys.rows.round)
        possible = [
            (not self.converged, "The fit did not converge, so its figures may be off."),
            (
                self.credits_only_ads,
                "No round without an ad has a conversion. If the log records only conversions "
                "credited to an ad, the lift here is last-touch credit and not an effect.",
            ),
            (
                bool(carry_over) and differs_within_customers(journeys.rows, carry_over[0]),
                "The carry-over at lag 1 differs from the one seen within single customers, so the "
                "causal assumption probably fails: winning follows something that no column shows.",
            ),
            (
                crowded > _MAX_CROWDED,
                f"{crowded:.0%} of rounds hold several auctions. A busy round is likelier both "
                "to be won and to convert, which overstates the lift. Shorter rounds lessen that.",
            ),
            (
                journeys.rounds_left_out,
                f"{journeys.rounds_left_out:,} rounds past impact.max_rounds were left out.",
            ),
            (gaps, f"A mean stands in for an empty or absurd context in {gaps:,} journey(s)."),
            (free, f"{free:,} prices of 0 are left out of the price model."),
        ]
        return [warning for applies, warning in possible if applies]
