"""What a bidder in the logs really won, in the terms that `totals.replay` gives for a policy."""

import logging
from datetime import date

import polars as pl

from sorl_data.bidding.goal import Goal
from sorl_data.estimate.prices.sample import prices_if_needed
from sorl_data.replay.hindsight import outdated_optimum, with_optima
from sorl_data.replay.totals import select_episodes
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_SUMMED = ("spend", "value", "conversions", "budget")
# Chosen by hand: a live bidder overshoots by about this much with its last few wins.
_MAX_OVERSPEND = 0.01


def logged_totals(
    workspace: Workspace, campaign: str | None, first_day: date | None, last_day: date | None
) -> dict[str, dict[str, float | None]]:
    """Totals by tag, over the campaign-days on which that tag bid in the most steps."""
    steps = workspace.settings.steps_per_day
    catalog = select_episodes(workspace, campaign, first_day or date.min, last_day or date.max)
    prices = prices_if_needed(catalog, steps)
    catalog = with_optima(catalog, steps, prices, outdated_optimum(prices))
    by_tag = catalog.partition_by("policy_id", as_dict=True)
    return {str(tag): _totals(episodes) for (tag,), episodes in by_tag.items()}


def warn_of_overspend(totals: dict[str, float | None]) -> None:
    spend, budget = totals["spend"] or 0, totals["budget"] or 0
    if spend > (1 + _MAX_OVERSPEND) * budget > 0:
        logger.warning(
            f"this bidder spent {spend / budget - 1:.0%} more than its budgets, which R* keeps to, "
            "so `ratio` flatters it. A night compares policies with it at equal spend."
        )


def logged_scores(episodes: pl.DataFrame) -> pl.Series:
    """The objective that the logged bids reached in each episode."""
    goal = Goal._make(episodes.select(Goal._fields).fill_null(0).to_numpy().T)
    return pl.Series(goal.score(episodes["value"].to_numpy(), episodes["spend"].to_numpy()))


def _totals(episodes: pl.DataFrame) -> dict[str, float | None]:
    total = episodes.select(pl.col(pl.Float64, pl.Int64).sum()).row(0, named=True)
    total["score"] = float(logged_scores(episodes).sum())

    def share(part: str, whole: str) -> float | None:
        return total[part] / total[whole] if total[whole] else None

    return {
        "episodes": len(episodes),
        **{name: total[name] for name in ("wins", *_SUMMED, "score", "optimal_value")},
        "ratio": share("score", "optimal_value"),
        "coverage": 1.0,
        "fidelity": share("replayed_spend", "spend"),
        "value_fidelity": share("replayed_value", "value"),
    }
