"""Audits logged days, unless that is done and their logs are as they were."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path

import polars as pl

from sorl_data import lake
from sorl_data.bidding.profiles import SATURDAY
from sorl_data.datasets.builder import build, input_snapshots, real_days
from sorl_data.datasets.catalog import read_catalog
from sorl_data.datasets.flights import plan_day
from sorl_data.datasets.gaps import incomplete_days, view_builds
from sorl_data.datasets.schedules import is_due
from sorl_data.errors import RetryableError, SorlError
from sorl_data.estimate.conversions.rates import learn_rates
from sorl_data.estimate.targets import conversion_counts, with_rates
from sorl_data.records.outcomes import latest_prices
from sorl_data.registry import Registry
from sorl_data.registry.history import Standing
from sorl_data.rollout.audit.causes import is_outage, with_causes
from sorl_data.rollout.audit.figures import with_figures
from sorl_data.rollout.audit.table import AUDIT, Cause, audit_path, read_audits, stored
from sorl_data.serving import Policy
from sorl_data.serving.model import Model
from sorl_data.storage.frames import write_frame
from sorl_data.support.progress import track
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

BASELINE_DAYS = 14
"""So many days from before our first bid are audited too, to show what the incumbent made of it."""
# Chance alone does not leave a campaign that usually has so many wins without an auction.
_WINS_OF_A_SILENT_DAY = 10
# Late conversions build a day again for a week or more, and change none of these.
_INPUTS = (
    *("campaign_id", "policy_id", "auctions", "wins", "spend", "value", "explored_steps"),
    *("planned", "last_budget", "cpa_target", "roas_target", "max_bid"),
)


def audit(
    workspace: Workspace, through: date | None = None, trial_after: date | None = None
) -> pl.DataFrame:
    """Brings the audit of the latest `history_days` up to date, and returns their rows.

    There are none until one of our policies has bid, or should have, in a trial that began
    after the day `trial_after`.
    """
    registry, settings = Registry(workspace), workspace.settings
    usable = set(real_days(workspace)) - set(settings.health.skip_days)
    days = sorted(day for day in usable if day <= (through or day))[-settings.learn.history_days :]
    if not (days and (served := registry.standing().served)):
        return AUDIT.to_frame()
    builds = build(workspace, days)
    inputs = (_episodes(day, builds[day]).select("day", "folder", *_INPUTS) for day in days)
    catalog = _retagged(workspace, pl.concat(inputs))
    ours = set(catalog.filter(pl.col("policy_id").is_in(list(served)))["day"])
    if not (live := [day for day in days if day in ours or day > (trial_after or day)]):
        return AUDIT.to_frame()
    wanted = days[max(days.index(live[0]) - BASELINE_DAYS, 0) :]
    digests = {day: _digest(workspace, catalog.filter(day=day)) for day in wanted}
    if due := [day for day in wanted if not _is_done(audit_path(workspace, day), digests[day])]:
        load = cache(lambda policy_id: _policy(registry, policy_id))
        if (usual := next(filter(None, map(load, _latest_first(registry))), None)) is None:
            return read_audits(workspace, wanted)
        rates = learn_rates(conversion_counts(catalog))
        incomplete = incomplete_days(workspace, builds)
        for day in track(due, "Auditing"):
            tags, usual_wins = catalog.filter(day=day)["policy_id"], _usual_wins(catalog, day)
            episodes = with_rates(_episodes(day, builds[day]).with_columns(tags), rates)
            policies = filter(None, map(load, set(episodes["policy_id"]) & served))
            models = {policy.policy_id: policy.model for policy in policies}
            rows = _audit_day(workspace, episodes, usual_wins, usual, models, day in incomplete)
            write_frame(audit_path(workspace, day), rows.with_columns(inputs=pl.lit(digests[day])))
        workspace.commit()
    return read_audits(workspace, wanted)


def _episodes(day: date, folder: Path) -> pl.DataFrame:
    return read_catalog({day: folder}).filter(~pl.col("partly_logged"))


def _retagged(workspace: Workspace, catalog: pl.DataFrame) -> pl.DataFrame:
    """Where the impressions bear no tag, the day's decisions say who bid. A shadow never does."""
    if (untagged := catalog.filter(policy_id="untagged")).is_empty():
        return catalog
    history = Registry(workspace).history()
    bidding = [e["policy_id"] for e in history if e["event"] == "canary_started"]
    bidding += Standing.after(history).crowned
    with lake.connect(workspace) as connection:
        lake.create_view(
            connection, lake.snapshot(workspace, "decisions"), days=set(untagged["day"])
        )
        decided = connection.sql(sql_text("rollout/deciders"), params={"bidding": bidding}).pl()
    key = ["day", "campaign_id"]
    return catalog.update(decided.join(untagged, on=key, how="semi"), on=key)


def mark_health(
    workspace: Workspace,
    rows: pl.DataFrame,
    healthy: Mapping[date, bool],
    left_out: Mapping[date, Sequence[str]],
) -> pl.DataFrame:
    """Stores and returns `rows`, with `healthy` as the night's checks have it.

    A day whose campaigns stopped one by one fails those, but its logs are true.
    """
    days = []
    for own in rows.partition_by("day"):
        day, stops = own["day"][0], pl.col("cause").eq_missing(Cause.STOPPED).mean() > 0.5
        passed = stops | healthy[day] if day in healthy else pl.col("healthy")
        is_left_out = pl.col("campaign_id").is_in(list(left_out.get(day, [])))
        days.append(marked := own.with_columns(healthy=passed & ~is_left_out))
        path = audit_path(workspace, day)
        if not marked["healthy"].equals(own["healthy"]) and (old := stored(path)) is not None:
            write_frame(path, old.with_columns(marked["healthy"]))
    return pl.concat([rows.clear(), *days])


def _audit_day(
    workspace: Workspace,
    episodes: pl.DataFrame,
    usual_wins: pl.DataFrame,
    usual: Policy,
    models: dict[str, Model],
    lacks_logs: bool,
) -> pl.DataFrame:
    followed, budgets = _served(workspace, episodes["day"][0], Path(episodes["folder"][0]))
    episodes, budgets = (rows.join(usual_wins, on="campaign_id") for rows in (episodes, budgets))
    rows = with_figures(episodes, usual, models, latest_prices(workspace))
    rows = rows.join(followed, on="campaign_id", how="left")
    in_outage = is_outage(rows, lacks_logs)
    silent = _silent(budgets, episodes["campaign_id"], episodes["day"][0])
    rows = pl.concat(
        [rows, silent.join(followed, on="campaign_id", how="left")], how="diagonal_relaxed"
    )
    rows = with_causes(rows.with_columns(in_outage=in_outage), models)
    tagged = rows.with_columns(pl.coalesce("policy_id", "decided_by"), healthy=True)
    return tagged.select(list(AUDIT)).cast(AUDIT).sort("campaign_id")


def _served(workspace: Workspace, day: date, folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows of sql/rollout/followed.sql, and every `budget` that is known for the day."""
    snapshots = input_snapshots(workspace)
    with lake.connect(workspace) as connection:
        for table in ("decisions", "campaigns"):
            lake.create_view(connection, snapshots[table], days=[day])
        view_builds(connection, {day: folder})
        followed = connection.sql(sql_text("rollout/followed")).pl()
        daily = connection.sql("SELECT campaign_id, budget FROM campaigns").pl()
    decided = followed.select("campaign_id", budget="first_decided_budget").drop_nulls()
    flights = plan_day(workspace, snapshots, day).select("campaign_id", "budget")
    budgets = pl.concat([daily, decided, flights]).unique("campaign_id", keep="first")
    return followed, budgets.filter(is_due(workspace, snapshots, day, budgets["campaign_id"]))


def _silent(budgets: pl.DataFrame, logged: Collection[str], day: date) -> pl.DataFrame:
    """The campaigns that had a budget, and usually win on such a day, but have no log at all."""
    silent = budgets.filter(~pl.col("campaign_id").is_in(list(logged)), pl.col("budget") > 0)
    nothing = dict.fromkeys(("spend", "value", "live_share", "share_of_hindsight"), 0.0)
    return silent.with_columns(
        **nothing,
        day=day,
        planned="budget",
        spendable="budget",
        due_spend="budget",
        auctions=0,
        over_target=0.0,
        wins_due="usual_wins",
    ).filter(pl.col("wins_due") > _WINS_OF_A_SILENT_DAY)


def _usual_wins(catalog: pl.DataFrame, day: date) -> pl.DataFrame:
    """Each campaign's on its better days of this kind, a weekday or a weekend."""
    alike = catalog.filter((pl.col("day").dt.weekday() > SATURDAY) == (day.weekday() >= SATURDAY))
    return alike.group_by("campaign_id").agg(usual_wins=pl.col("wins").quantile(0.75))


def _latest_first(registry: Registry) -> list[str]:
    standing = registry.standing()
    return [policy_id for policy_id in reversed(standing.statuses) if policy_id in standing.served]


def _policy(registry: Registry, policy_id: str) -> Policy | None:
    """None if it is damaged or deleted, which must not hide what it did."""
    try:
        return registry.policy(policy_id)
    except RetryableError:
        raise
    except SorlError as error:
        logger.info(f"{policy_id} is not replayed. {error}")
        return None


def _digest(workspace: Workspace, episodes: pl.DataFrame) -> str:
    rows = episodes.select(_INPUTS).with_columns(pl.col(pl.Float64).round_sig_figs(9)).rows()
    decisions = lake.snapshot(workspace, "decisions").inputs(episodes["day"][0])
    return hashlib.sha256(repr([list(AUDIT), sorted(rows), decisions]).encode()).hexdigest()


def _is_done(path: Path, digest: str) -> bool:
    rows = stored(path)
    return rows is not None and rows["inputs"].first() == digest
