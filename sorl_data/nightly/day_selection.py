"""Which logged days a night may learn from."""

import logging
import math
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import polars as pl

from sorl_data.datasets.builder import build, input_snapshots, lake_days, prune, real_days
from sorl_data.datasets.catalog import read_catalog, without
from sorl_data.errors import NotEnoughDataError
from sorl_data.nightly.builds import build_checked
from sorl_data.nightly.health.campaigns import CampaignHealth, check_campaigns
from sorl_data.nightly.health.days import Check, DayHealth, check_days, check_freshness
from sorl_data.records.nights import campaign_faults_before
from sorl_data.replay.window import USABLE
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_LONGEST_HISTORY_DAYS = 366


@dataclass(frozen=True)
class LoggedDays:
    """The days in the lake that a night may read."""

    days: list[date]
    """Oldest first."""
    to_build: list[date]
    """The latest `history_days` of them, without those that the settings skip."""
    asked: date | None
    """The day that the night was asked to end at."""
    scheduled: bool


@dataclass(frozen=True)
class CheckedDays:
    """The result of the health checks."""

    day: date
    """The day of the night, healthy or not."""
    builds: dict[date, Path]
    """The healthy days, oldest first."""
    episodes: dict[date, int]
    """How many can be replayed, on the healthy days that have any."""
    checks: list[Check]
    """Every check of the night's day, and the failed ones of earlier days."""
    lake_versions: dict[str, int | None]
    campaigns: CampaignHealth
    """The campaigns whose own logs are broken on some days. `episodes` does not count those."""

    @property
    def faults(self) -> list[Check]:
        """Why the night's own day cannot be learned from, if it cannot."""
        return [c for c in self.checks if not c.passed and c.day == self.day.isoformat()]

    @property
    def why_broken(self) -> str:
        findings = "; ".join(f"{check.name}: {check.finding}" for check in self.faults)
        return f"{self.day} failed its checks ({findings})"

    @property
    def broken_days(self) -> list[date]:
        return sorted({date.fromisoformat(check.day) for check in self.checks if not check.passed})

    @property
    def healthy(self) -> dict[date, bool]:
        """Whether each day that was checked passed."""
        return dict.fromkeys(self.builds, True) | dict.fromkeys(self.broken_days, False)


def find_logged_days(workspace: Workspace, day: date | None, scheduled: bool) -> LoggedDays:
    """Lists the logged days up to `day`, and deletes derived data that the lake has outdated."""
    prune(workspace)
    logged = [each for each in lake_days(workspace, whole=True) if each <= (day or date.max)]
    # In zones behind the workspace's, the day that was asked for may still be going on.
    if logged and day and (day - logged[-1]).days == 1 and day in lake_days(workspace):
        day = logged[-1]
    if not logged and any(each <= (day or date.max) for each in lake_days(workspace)):
        raise NotEnoughDataError("The logs do not yet cover a whole day in any campaign's zone.")
    if not logged:
        raise NotEnoughDataError(
            f"The lake has no impressions{f' up to {day}' if day else ''}. "
            f"Run `sorl ingest` on your logs, or put them in {workspace.inbox}."
        )
    settings = workspace.settings
    if day is None:
        logged = _without_strays(workspace, logged)
    recent = set(logged[-settings.learn.history_days :]) - set(settings.health.skip_days)
    return LoggedDays(logged, sorted(recent), day, scheduled)


def check_logged_days(workspace: Workspace, found: LoggedDays) -> CheckedDays:
    """Runs the health checks. Nothing that they find depends on a day after the night's own."""
    logged, day, scheduled = list(found.days), found.asked, found.scheduled
    wanted, lateness = day or logged[-1], workspace.settings.health.max_age_days - 1
    freshness = check_freshness(logged[-1], wanted, lateness if scheduled else 0)
    window = _Window(workspace, found.to_build)
    health = window.check(logged, workspace.settings.learn.history_days)
    notes = []
    # A scheduled run builds a day that is over, whose logs may be short only if they may be late.
    last = health[logged[-1]]
    expected = last.just_begun and not scheduled
    allowed = last.stops_early and (wanted - logged[-1]).days < lateness
    if freshness.passed and len(logged) > 1 and (expected or allowed):
        begun = logged.pop()
        finding = f"the logs of {begun} are not all in yet, so the night ends at {logged[-1]}"
        notes.append(Check("freshness", True, logged[-1].isoformat(), finding))
        logger.info(f"Note: {finding}.")
        health = window.check(logged, workspace.settings.learn.history_days)
    checked = window.widened(logged, health)
    if freshness.passed:
        freshness = replace(freshness, day=checked.day.isoformat())
        checked = replace(checked, checks=(notes or [freshness]) + checked.checks)
    else:
        failed = [check for check in checked.checks if not check.passed]
        checked = replace(checked, day=day or checked.day, checks=[freshness, *failed])
    if checked.broken_days:
        logger.warning(f"days left out as broken: {', '.join(map(str, checked.broken_days))}.")
    return checked


def healthy_catalog(workspace: Workspace) -> pl.DataFrame:
    """The campaign-days that a night would now learn from. It may run while a night does."""
    if not (logged := lake_days(workspace, whole=True)):
        raise NotEnoughDataError("The lake has no impressions. Run `sorl ingest` on your logs.")
    days = _without_strays(workspace, logged)
    checked = check_logged_days(workspace, LoggedDays(days, [], None, scheduled=False))
    if not checked.builds:
        raise NotEnoughDataError(f"No recent day is healthy: {checked.why_broken}.")
    return without(read_catalog(checked.builds), checked.campaigns.left_out)


def _without_strays(workspace: Workspace, logged: list[date]) -> list[date]:
    real = real_days(workspace, logged)
    if strays := logged[len(real) :]:
        logger.warning(f"rows dated {strays[0]} or later lie in the future, and are left out.")
    return real


class _Window:
    """The latest logged days. An older day is built here if the night turns out to need it."""

    def __init__(self, workspace: Workspace, built: list[date]) -> None:
        self._workspace, self._snapshots = workspace, input_snapshots(workspace)
        self._built = set(built)
        self._builds: dict[date, Path] = {}

    def check(self, logged: list[date], count: int) -> dict[date, DayHealth]:
        days = logged[-count:]
        skipped = set(days) & set(self._workspace.settings.health.skip_days)
        if missing := sorted(set(days) - skipped - set(self._builds)):
            build_checked(self._workspace, set(missing) - self._built, self._snapshots)
            # This builds a day again only if an ingest has changed it since the build stage.
            self._builds |= build(self._workspace, missing, self._snapshots)
        builds = {day: self._builds[day] for day in days if day not in skipped}
        health = check_days(self._workspace, builds) if builds else {}
        for day in skipped:
            check = Check("skip_days", False, day.isoformat(), "sorl.toml says to skip it")
            health[day] = DayHealth([check])
        return dict(sorted(health.items()))

    def widened(self, logged: list[date], health: dict[date, DayHealth]) -> CheckedDays:
        """Adds older days until there are enough healthy campaign-days, or no more days."""
        wanted = self._workspace.settings.learn.min_episodes
        available = min(len(logged), _LONGEST_HISTORY_DAYS)
        earlier_faults = campaign_faults_before(self._workspace, logged[-1])
        while True:
            built = {day: self._builds[day] for day in health if day in self._builds}
            builds = {day: folder for day, folder in built.items() if health[day].passed}
            broken = built.keys() - builds.keys()
            campaigns = check_campaigns(self._workspace, built, broken, earlier_faults)
            episodes = _usable_episodes(builds, campaigns.left_out)
            found = sum(episodes.values())
            if found >= wanted or len(health) >= available:
                break
            count = math.ceil(wanted * len(health) / max(found, 1))
            health = self.check(logged, min(count, available))
        earlier = [c for day in list(health)[:-1] for c in health[day].checks if not c.passed]
        versions = {table: snapshot.version for table, snapshot in self._snapshots.items()}
        checks = health[logged[-1]].checks + earlier
        return CheckedDays(logged[-1], builds, episodes, checks, versions, campaigns)


def _usable_episodes(builds: dict[date, Path], left_out: dict[date, list[str]]) -> dict[date, int]:
    counts = {
        day: len(without(read_catalog({day: folder}), left_out).filter(USABLE))
        for day, folder in sorted(builds.items())
    }
    return {day: count for day, count in counts.items() if count}
