"""What a multiplier or a policy would have won in the logged auctions, exactly."""

import logging
from collections.abc import Mapping
from datetime import date
from typing import Any

import polars as pl

from sorl_data.bidding.history import SPEND, VALUE_WON, WINS
from sorl_data.datasets.builder import Snapshots, build, input_snapshots, lake_days
from sorl_data.datasets.catalog import batch_tables, read_catalog
from sorl_data.datasets.flights import plan_day
from sorl_data.errors import NotEnoughDataError, SorlError
from sorl_data.estimate.caveats import caveats
from sorl_data.estimate.conversions.outcomes import outcomes
from sorl_data.estimate.prices.sample import prices_if_needed
from sorl_data.estimate.targets import with_real_targets
from sorl_data.replay.corrected import CorrectedReplay, with_closing_steps
from sorl_data.replay.curves import CurveReplay
from sorl_data.replay.day_summaries import summary_rows
from sorl_data.replay.equilibrium import equilibria, with_equilibria
from sorl_data.replay.exact import CONVERSIONS, ExactReplay, Replay
from sorl_data.replay.hindsight import outdated_optimum, with_optima
from sorl_data.replay.joint import JointReplay
from sorl_data.replay.seats import (
    Seat,
    check_seat,
    first_stage_of_seats,
    play_seats,
    shading_of_seats,
)
from sorl_data.support.progress import track
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_SUMMED = {"wins": WINS, "spend": SPEND, "value": VALUE_WON, "conversions": CONVERSIONS}


def replay(
    workspace: Workspace,
    bidder: Seat | Mapping[str, Seat],
    campaign: str | None = None,
    first_day: date | None = None,
    last_day: date | None = None,
) -> dict[str, float | None]:
    """Bids on the logged auctions again, and totals what would have been won.

    Args:
        workspace: The workspace with the logs.
        bidder: One multiplier to hold all day; a policy, which does not explore; or your own
            bidder, a function from a `DayTerms` and the day's `StepStats` so far to a multiplier.
            A mapping gives one of those to each campaign that it names, and replays only them.
            Where campaigns share auctions, those replayed bid together, against the others'
            logged bids. A policy that was trained for a first auction stage is replayed with one.
        campaign: Only this campaign.
        first_day, last_day: Only these days and those between.

    Returns:
        The fields that docs/reference/method.md lists, and the figures in money beside the
        incumbent's that docs/guides/report.md lists for `outcomes`.

    Raises:
        SorlError: Nothing is logged there, or a multiplier is negative or not finite.
    """
    catalog, played = _replayed(workspace, bidder, campaign, first_day, last_day)
    logged, won = (
        table.select(pl.col(pl.Float64).sum()).row(0, named=True) for table in (catalog, played)
    )
    totals = {
        "episodes": len(catalog),
        "wins": round(won["wins"]),
        **{name: won[name] for name in ("spend", "value", "conversions")},
        "budget": logged["budget"],
        "score": won["score"],
        "optimal_value": logged["optimal_value"],
        "ratio": _share(won["score"], logged["optimal_value"]),
        "coverage": won["covered_spend"] / won["spend"] if won["spend"] else 1.0,
        "fidelity": _share(logged["replayed_spend"], logged["spend"]),
        "value_fidelity": _share(logged["replayed_value"], logged["value"]),
    }
    in_money, _ = outcomes(catalog, played, workspace.settings.gate.confidence)
    return totals | {name: figure for name, figure in in_money.items() if name not in totals}


def replay_by_campaign(
    workspace: Workspace,
    bidder: Seat | Mapping[str, Seat],
    campaign: str | None = None,
    first_day: date | None = None,
    last_day: date | None = None,
) -> list[dict[str, Any]]:
    """Does `replay`, with its arguments and errors, for each campaign.

    Returns:
        A row per campaign, the greatest spend first, with the columns of the SQL table `outcomes`.
    """
    catalog, played = _replayed(workspace, bidder, campaign, first_day, last_day)
    return outcomes(catalog, played, workspace.settings.gate.confidence)[1].to_dicts()


def select_episodes(
    workspace: Workspace, campaign: str | None, first: date, last: date
) -> pl.DataFrame:
    """The catalog of those days, with targets on real conversions. R* is still the stored one."""
    logged = lake_days(workspace)
    if not logged:
        raise NotEnoughDataError("The lake has no impressions. Run `sorl ingest` on your logs.")
    folders = build(workspace, [day for day in logged if first <= day <= last])
    if not folders:
        raise SorlError(
            f"No logged day is in that range. The lake has {logged[0]} to {logged[-1]}."
        )
    catalog = read_catalog(folders)
    if catalog["conversions"].count() or catalog["revenue"].count():
        # A few days have too few conversions to learn the rates from.
        history = [day for day in logged if day <= last][-workspace.settings.learn.history_days :]
        catalog = read_catalog(build(workspace, history) | folders)
    catalog = with_real_targets(catalog).filter(pl.col("day") >= first)
    if campaign is not None:
        catalog = catalog.filter(campaign_id=campaign)
        if catalog.is_empty():
            raise SorlError(f"Campaign {campaign!r} has no impressions on those days.")
    return catalog


def _replayed(
    workspace: Workspace,
    bidder: Seat | Mapping[str, Seat],
    campaign: str | None,
    first_day: date | None,
    last_day: date | None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The episodes with the terms that they were played under, and what the bidder won in each."""
    steps = workspace.settings.steps_per_day
    for seat in bidder.values() if isinstance(bidder, Mapping) else [bidder]:
        check_seat(seat, steps)
    catalog = select_episodes(workspace, campaign, first_day or date.min, last_day or date.max)
    seats = (
        dict(bidder)
        if isinstance(bidder, Mapping)
        else dict.fromkeys(catalog["campaign_id"], bidder)
    )
    if (
        unknown := sorted(map(repr, seats.keys() - set(catalog["campaign_id"])))
        if seats
        else ["None"]
    ):
        raise SorlError(f"Campaign {unknown[0]} has no impressions on those days.")
    catalog, shading = (
        catalog.filter(pl.col("campaign_id").is_in(list(seats))),
        shading_of_seats(seats),
    )
    catalog, prices = with_closing_steps(catalog, steps), prices_if_needed(catalog, steps)
    for caveat in caveats(catalog, prices):
        logger.warning(caveat)

    # A flight's budget depends on what the bidder spent before, so its days are played in turn.
    in_flights = catalog["budget_is_planned"].any()
    parts = catalog.partition_by("day") if in_flights else [catalog]
    tables, snapshots = [], input_snapshots(workspace)
    played: list[pl.DataFrame] = []
    batches = [table for part in parts for table in batch_tables(part, whole_markets=True)]
    for table in track(batches, "Replaying"):
        if in_flights:
            table = _replanned(workspace, snapshots, table, played)
        if table["shared"].any():
            table = with_equilibria(table, equilibria(table, steps, prices))
            auctions: Replay = JointReplay(table, steps, prices, shading)
        else:
            outdated = outdated_optimum(prices) | pl.col("budget_is_planned")
            table = with_optima(table, steps, prices, outdated)
            auctions = exact = ExactReplay.load(table, steps, prices, shading)
            if response := first_stage_of_seats(seats):
                auctions = corrected = CorrectedReplay(exact, response)
                best = summary_rows(CurveReplay.of(corrected))["best_score"]
                table = table.with_columns(optimal_value=pl.max_horizontal("optimal_value", best))
        tables.append(table)
        played.append(_play(auctions, seats))
    return pl.concat(tables), pl.concat(played)


def _replanned(
    workspace: Workspace, snapshots: Snapshots, table: pl.DataFrame, played: list[pl.DataFrame]
) -> pl.DataFrame:
    """A day's episodes, with flights' budgets moved by what the replay has spent before it."""
    if not played:
        return table

    def plan(spent: pl.DataFrame | None) -> pl.Expr:
        found = plan_day(workspace, snapshots, table["day"][0], spent)
        return pl.col("campaign_id").replace_strict(
            found["campaign_id"], found["budget"], default=None, return_dtype=pl.Float64
        )

    logged, replayed = plan(None), plan(pl.concat(played).select("day", "campaign_id", "spend"))
    moved = (pl.col("budget") + replayed - logged).clip(lower_bound=0)
    return table.with_columns(budget=pl.when("budget_is_planned").then(moved).otherwise("budget"))


def _play(auctions: Replay, seats: Mapping[str, Seat]) -> pl.DataFrame:
    table = auctions.episodes.table
    played = play_seats(auctions, [seats[campaign] for campaign in table["campaign_id"]])
    return table.select("day", "campaign_id").with_columns(
        **{name: played.total(column) for name, column in _SUMMED.items()},
        score=played.score,
        covered_spend=played.covered_spend,
    )


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
