"""Fits the whole delayed-impact model to journeys."""

from dataclasses import replace
from typing import Any

from sorl_data.bidding.impact_parameters import Parameters, is_known
from sorl_data.bidding.impact_planner import BASE
from sorl_data.impact.conversions import ConversionFit
from sorl_data.impact.intervals import Z_95, curves, differs_within_customers
from sorl_data.impact.journeys import Journeys, batches, whiten
from sorl_data.impact.prices import fit_prices

# Chosen by hand.
_MAX_CROWDED = 0.05
# Two tests are made, and again every night, so each is stricter than the intervals that are shown.
_Z_99 = 2.576

NO_EFFECT = (
    "The log does not show that ads do anything: a first ad's lift may be 0, and the rate in the "
    "next round may be unchanged."
)
ASSUMPTION = (
    "These are causal effects only if, given a round's context and earlier ads, whether an "
    "auction is won has nothing to do with how likely that customer is to convert. If bids or "
    "rivals' prices follow anything about the customer that the x_ columns miss, the estimates "
    "are biased and their intervals do not show it."
)


def shows_an_effect(found: dict[str, Any]) -> bool:
    """Whether a first ad's lift differs from 0, or the first carry-over from 1, at 99%."""
    tests = [(found["lift"][0], 0.0), *((lag, 1.0) for lag in found["carry_over"][:1])]
    return any(
        not row["low"] <= row["estimate"] + (null - row["estimate"]) * Z_95 / _Z_99 <= row["high"]
        for row, null in tests
        if row["identified"]
    )


class FittedModel:
    """Conversions and prices, fitted on construction. `summary` is what a user is told."""

    def __init__(self, journeys: Journeys) -> None:
        self._journeys = journeys = replace(journeys, rows=journeys.rows.within(journeys.horizon))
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
            "prices": self.prices.summary | {"first_price_share": journeys.first_price_share},
            "assumption": ASSUMPTION,
            "warnings": self._warnings(found),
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
            self._journeys.first_price_share,
        )

    @property
    def credits_only_ads(self) -> bool:
        """Whether the log has conversions, and yet none in any of its rounds without an ad."""
        rounds, conversions = self._conversions.totals()
        with_ad = conversions[BASE + 1 :, 0].sum()
        return bool(with_ad == conversions.sum() > 0 and rounds[BASE + 1 :, 0].sum() < rounds.sum())

    def _warnings(self, found: dict[str, Any]) -> list[str]:
        journeys, carry_over = self._journeys, found["carry_over"]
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
                bool(carry_over) and differs_within_customers(self._conversions, carry_over[0]),
                "The carry-over at lag 1 differs from the one seen within single customers, so the "
                "causal assumption probably fails: winning follows something that no column shows.",
            ),
            (found["lift"][0]["identified"] and not shows_an_effect(found), NO_EFFECT),
            (
                journeys.forgets_early,
                f"Nearly every customer has seen an ad, so one counts as forgotten after "
                f"{journeys.horizon} rounds. Lifts are over a customer who has gone that long "
                "without one, and are too small if an ad works for longer.",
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
            (
                gaps,
                f"A mean stands in for an empty or absurd entry in {gaps:,} context(s).",
            ),
            (free, f"{free:,} prices of 0 are left out of the price model."),
        ]
        return [warning for applies, warning in possible if applies]
