"""Replays one logged day, for hindsight and for what each of our policies should have won."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from sorl_data.bidding.actor import Planner
from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.datasets.schedules import open_shares
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.response import Response
from sorl_data.estimate.targets import terms_of
from sorl_data.replay.equilibrium import equilibria
from sorl_data.replay.hindsight import with_optima
from sorl_data.replay.logged import logged_scores
from sorl_data.replay.scores import Stored, score_policies
from sorl_data.replay.window import USABLE, Window
from sorl_data.serving import Policy
from sorl_data.serving.model import Model
from sorl_data.serving.requests import epoch_day

# A campaign has stopped if the rest of its usual day would have brought so many wins.
_WINS_MISSED = 10
# Serving moves a flight's plan by at most this factor in a day.
_REPLANNED = 2.0
# So many take about 100 MB, with their profiles and replayed steps.
_EPISODES_AT_ONCE = 2_000
_FIGURES = ("hindsight", "spendable", "replayed_share", "planner_share", "planner_spend")


def with_figures(
    episodes: pl.DataFrame, usual: Policy, ours: Mapping[str, Model], prices: PriceModel | None
) -> pl.DataFrame:
    """Adds the audit's shares to a day's catalog, with real targets and `usual_wins`.

    `usual` is the policy whose profiles and first stage stand for the market on every row.
    """
    steps, response = usual.steps_per_day, Response(**usual.manifest["response"])
    stops = (_with_stops(some, usual.model) for some in episodes.iter_slices(_EPISODES_AT_ONCE))
    episodes = _as_held(pl.concat(stops), steps, prices)
    groups = episodes.group_by(pl.when(pl.col("policy_id").is_in(list(ours))).then("policy_id"))
    parts = [
        _replayed(some, ours.get(str(tag)), steps, response, prices)
        for (tag,), own in groups
        for some in own.iter_slices(_EPISODES_AT_ONCE)
    ]
    episodes = pl.concat(parts).sort("campaign_id")
    score = logged_scores(episodes) * episodes.select(_billable()).to_series()
    episodes = episodes.with_columns(live_share=score / pl.col("hindsight"))
    if not (shared := episodes.filter("shared", USABLE)).is_empty():
        # What a campaign could win alone depends on how our others bid. The equilibrium does not.
        settled = equilibria(shared, steps, prices).filter(pl.col("score") > 0)
        episodes = episodes.update(settled.select("campaign_id", hindsight="score"), "campaign_id")
    excess = pl.col("spend") / (pl.col("max_cost_per_value") * pl.col("value")) - 1
    return episodes.with_columns(
        share_of_hindsight=score / pl.col("hindsight"),
        over_target=excess.fill_nan(0).fill_null(0).clip(0, 1),
        due_spend=pl.min_horizontal(
            "spendable", pl.when(pl.col("max_cost_per_value") > 0).then("planner_spend")
        ),
        wins_due=pl.max_horizontal("wins", "usual_wins"),
    )


def _with_stops(episodes: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Marks those that stopped early. Their missing hours are filled in as if they had run dry."""
    rows = model.rows_of(episodes["campaign_id"].to_list())
    usual = model.profiles_on(rows, episodes["day"][0].weekday())
    usual = usual.within(open_shares(episodes, usual.steps).T)
    left = np.pad(usual.spend_share_left, ((0, 0), (0, 1)))

    def ends_early(last: str) -> pl.Expr:
        rest = pl.Series(left[np.arange(len(left)), episodes[last].fill_null(-1).to_numpy() + 1])
        return (pl.col("end_reason") != "budget_spent") & (
            rest * pl.col("usual_wins") > _WINS_MISSED
        )

    return episodes.with_columns(
        stopped=ends_early("last_paid_step"),
        log_stops=ends_early("last_step"),
    ).with_columns(
        end_reason=pl.when("log_stops").then(pl.lit("budget_spent")).otherwise("end_reason")
    )


def _as_held(episodes: pl.DataFrame, steps: int, prices: PriceModel | None) -> pl.DataFrame:
    """With the budget that each was held to in the end."""
    first, last = pl.col("budget"), pl.col("last_budget")
    held = (
        pl.when("budget_is_planned")
        .then(last.clip(first / _REPLANNED, first * _REPLANNED))
        .when("budget_is_logged_spend")
        .then(first)
        .otherwise(last)
    )
    changed = episodes.with_columns(budget=held, rebudgeted=held != first)
    return with_optima(changed, steps, prices, pl.col("rebudgeted"))


def _replayed(
    episodes: pl.DataFrame,
    model: Model | None,
    steps: int,
    response: Response,
    prices: PriceModel | None,
) -> pl.DataFrame:
    """One bidder's episodes, each against the logged bids of all others."""
    if model:
        episodes = episodes.with_columns(max_cost_per_value=_limits_given(model, episodes))
    window = Window(episodes.with_columns(shared=False), steps, response, prices).without_refits()
    usable = window.catalog
    found = usable.select("campaign_id").with_columns(
        **dict.fromkeys(_FIGURES, pl.lit(None, pl.Float64))
    )
    if len(usable):
        found = found.with_columns(
            hindsight=window.optima(usable)["attainable_value"], spendable=window.best_spend(usable)
        )
    if len(usable) and model:
        players = {"own": model, "planner": replace(model, actor=Planner())}
        stored = {name: Stored(each, date.min) for name, each in players.items()}
        own, planner = score_policies(window, [usable["day"][0]], stored).values()
        found = found.with_columns(
            replayed_share=own["share"],
            planner_share=planner["share"],
            planner_spend=planner["spend"],
        )
    return episodes.join(found, on="campaign_id", how="left")


def _limits_given(model: Model, episodes: pl.DataFrame) -> pl.Series:
    """The cost limits as the policy knew them, by its own rates and steering, if it has any."""
    profiles = model.profiles.take(model.rows_of(episodes["campaign_id"].to_list()))
    limits = profiles.steered_cost(terms_of(episodes), epoch_day(episodes["day"][0]), ARRAYS)
    measured = episodes["max_cost_per_value"].fill_null(0).to_numpy()
    return pl.Series(np.where(profiles.known > 0, limits, measured)).replace(0, None)


def _billable() -> pl.Expr:
    """The share of the spend that was within the budget. Nobody pays for the rest."""
    return (pl.col("budget") / pl.col("spend")).fill_nan(1).clip(upper_bound=1)
