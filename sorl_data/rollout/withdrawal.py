"""Withdraws a champion that the audit shows to do harm, if going back would mend that."""

from collections.abc import Iterator
from datetime import date

import polars as pl

from sorl_data.datasets.builder import real_days
from sorl_data.registry import Registry
from sorl_data.registry.history import Standing
from sorl_data.rollout.audit.alerts import main_cause
from sorl_data.rollout.audit.table import IS_TELLING, Cause
from sorl_data.rollout.comparison import compare, harm_in
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

# Chosen by hand. One bad day is an incident, which raises an alert. The next one makes a pattern.
_BAD_DAYS = 2
_MIN_BASELINE_DAYS = 2


def review_champion(
    workspace: Workspace,
    rows: pl.DataFrame,
    day: date,
) -> str | None:
    """Says why the champion is withdrawn tonight, if it is. `rows` are the audit's, up to `day`."""
    registry = Registry(workspace)
    standing = registry.standing()

    def withdrawal() -> str | None:
        ours = [event for event in registry.history() if event.get("audited") == day.isoformat()]
        ours = [event for event in ours if event["event"] == "rolled_back"]
        return f"{ours[-1]['policy_id']} is withdrawn: {ours[-1]['reason']}" if ours else None

    # A backfill must not act on harm that is past, nor a rerun undo what a person has done since.
    is_current = (real_days(workspace)[-1] - day).days <= 1 and not withdrawal()
    if is_current and (found := find_harm(workspace, standing, rows, day)):
        with workspace.lock(Lock.REGISTRY):
            if registry.champion() == standing.champion:
                registry.withdraw(*found, day)
    return withdrawal()


def find_harm(
    workspace: Workspace,
    standing: Standing,
    rows: pl.DataFrame,
    day: date,
) -> tuple[str, str | None] | None:
    """The finding, and the latest earlier bidder that did better: a policy, or None for yours."""
    settings, tag = workspace.settings.rollout, pl.col("policy_id")
    rows = rows.filter(IS_TELLING).with_columns(live_share="share_of_hindsight", own="live_share")
    live = rows.filter(tag.is_in(_versions(standing, standing.champion)))
    live = live.filter(pl.col("day").rank("dense", descending=True) <= _BAD_DAYS)
    if live["day"].n_unique() < _BAD_DAYS or live["day"].max() != day:
        return None
    cause = main_cause(live.with_columns(live_share="own"))
    # It is not blamed for what a hard day costs even in the replay, with or without its network.
    excused = (1 - pl.max_horizontal("replayed_share", "planner_share")).clip(0, 1).fill_null(0)
    live = live.with_columns(pl.col("live_share") + excused)
    for earlier, tags in _earlier_bidders(workspace, standing, rows):
        baseline = rows.filter(tag.is_in(tags))
        hears_no_sooner = earlier and cause.endswith(Cause.LATE)
        if baseline["day"].n_unique() < _MIN_BASELINE_DAYS or hears_no_sooner:
            continue
        harms = [
            harm_in(compare(baseline, days, days.clear(), settings), settings, leeway=1)
            for days in (live, *live.partition_by("day"))
        ]
        if all(harms):
            return f"against {earlier or 'your own bidder'}, {harms[0]}{cause}", earlier
    return None


def _earlier_bidders(
    workspace: Workspace, standing: Standing, rows: pl.DataFrame
) -> Iterator[tuple[str | None, list[str]]]:
    """Each with its tags, the latest first."""
    seen = {standing.networks_of(standing.champion)}
    for policy_id in reversed(standing.champions):
        if standing.networks_of(policy_id) not in seen:
            seen.add(standing.networks_of(policy_id))
            yield policy_id, _versions(standing, policy_id)
    tags, incumbent = rows["policy_id"].drop_nulls().unique(), workspace.settings.incumbent
    yield None, [tag for tag in tags if incumbent.owns(tag, standing.statuses)]


def _versions(standing: Standing, policy_id: str | None) -> list[str]:
    networks = standing.networks_of(policy_id)
    return [each for each in standing.served if standing.networks_of(each) == networks]
