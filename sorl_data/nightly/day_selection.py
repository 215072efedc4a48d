"""Which logged days a night may learn from."""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from sorl_data.errors import NotEnoughDataError
from sorl_data.health import Check, DayHealth, check_days, check_freshness, today
from sorl_data.replay.builder import Snapshots, build, input_snapshots
from sorl_data.replay.episodes import read_catalog
from sorl_data.replay.window import USABLE
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_LONGEST_HISTORY_DAYS = 366

BuildDays = Callable[[list[date]], None]


@dataclass(frozen=True)
class Survey:
    day: date
    """The day of the night, healthy or not."""
    builds: dict[date, Path]
    """The healthy days, oldest first."""
    episodes: dict[date, int]
    """How many can be replayed, on the healthy days that have any."""
    checks: list[Check]
    """Every check of the night's day, and the failed ones of earlier days."""
    lake_versions: dict[str, int | None]

    @property
    def faults(self) -> list[Check]:
        """Why the night's own day cannot be learned from, if it cannot."""
        return [c for c in self.checks if not c.passed and c.day == self.day.isoformat()]

    @property
    def broken_days(self) -> list[str]:
        return sorted({check.day for check in self.checks if not check.passed})

    @property
    def healthy(self) -> dict[date, bool]:
        """Whether each day that was checked passed."""
        broken = map(date.fromisoformat, self.broken_days)
        return dict.fromkeys(self.builds, True) | dict.fromkeys(broken, False)


def survey_days(
    workspace: Workspace, day: date | None, build_days: BuildDays, scheduled: bool = False
) -> Survey:
    """Builds and checks the days up to `day`. Nothing that it finds depends on a later one."""
    snapshots = input_snapshots(workspace)
    days = snapshots["impressions"].files_by_day
    logged = sorted(d for d in days if d and d <= (day or date.max))
    if not logged:
        raise NotEnoughDataError(
            f"The lake has no impressions{f' up to {day}' if day else ''}. "
            f"Run `sorl ingest` on your logs, or put them in {workspace.inbox}."
        )
    if day is None:
        logged = _without_strays(logged, today(workspace.settings))
    wanted, lateness = day or logged[-1], workspace.settings.health.max_age_days - 1
    freshness = check_freshness(logged[-1], wanted, lateness if scheduled else 0)
    window = _Window(workspace, snapshots, build_days)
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
    survey = window.widened(logged, health)
    if not freshness.passed:
        failed = [check for check in survey.checks if not check.passed]
        return replace(survey, day=day or survey.day, checks=[freshness, *failed])
    freshness = replace(freshness, day=survey.day.isoformat())
    return replace(survey, checks=(notes or [freshness]) + survey.checks)


def _without_strays(logged: list[date], now: date) -> list[date]:
    """A wrong clock's row must not make a day years ahead the latest, night after night."""
    past = bisect_right(logged, now)
    if past in (0, len(logged)) or (logged[past] - logged[past - 1]).days == 1:
        return logged
    logger.warning(f"rows dated {logged[past]} or later lie in the future, and are left out.")
    return logged[:past]


class _Window:
    """The latest logged days, built as they are needed."""

    def __init__(self, workspace: Workspace, snapshots: Snapshots, build_days: BuildDays) -> None:
        self._workspace, self._snapshots, self._build_days = workspace, snapshots, build_days
        self._builds: dict[date, Path] = {}

    def check(self, logged: list[date], count: int) -> dict[date, DayHealth]:
        days = logged[-count:]
        skipped = set(days) & set(self._workspace.settings.health.skip_days)
        if missing := sorted(set(days) - skipped - set(self._builds)):
            self._build_days(missing)
            # That built them from the lake as it now is, and an ingest may have come between.
            self._builds |= build(self._workspace, missing, self._snapshots)
        builds = {day: self._builds[day] for day in days if day not in skipped}
        health = check_days(self._workspace, builds) if builds else {}
        for day in skipped:
            check = Check("skip_days", False, day.isoformat(), "sorl.toml says to skip it")
            health[day] = DayHealth([check])
        return dict(sorted(health.items()))

    def widened(self, logged: list[date], health: dict[date, DayHealth]) -> Survey:
        """Adds older days until there are enough healthy campaign-days, or no more days."""
        wanted = self._workspace.settings.learn.min_episodes
        available = min(len(logged), _LONGEST_HISTORY_DAYS)
        while True:
            builds = {day: self._builds[day] for day in health if health[day].passed}
            episodes = _usable_episodes(builds)
            found = sum(episodes.values())
            if found >= wanted or len(health) >= available:
                break
            count = math.ceil(wanted * len(health) / max(found, 1))
            health = self.check(logged, min(count, available))
        earlier = [c for day in list(health)[:-1] for c in health[day].checks if not c.passed]
        versions = {table: snapshot.version for table, snapshot in self._snapshots.items()}
        return Survey(logged[-1], builds, episodes, health[logged[-1]].checks + earlier, versions)


def _usable_episodes(builds: dict[date, Path]) -> dict[date, int]:
    if not builds:
        return {}
    return dict(sorted(read_catalog(builds).filter(USABLE)["day"].value_counts().iter_rows()))
