"""Measures how late a platform's win notices usually come."""

from datetime import date

import numpy as np

from sorl_data import lake
from sorl_data.bidding.notices import ages_of
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

_LATEST_DAYS = 3
# Today's notices may come otherwise, so however many were logged, they count as only so many.
_WEIGHT = 8.0


def usual_notice_delay(workspace: Workspace, days: list[date]) -> list[float]:
    """`Profiles.notice_delay`, from the `wins` of the latest of `days`."""
    steps, wins = workspace.settings.steps_per_day, lake.snapshot(workspace, "wins")
    counts = np.zeros(ages_of(steps))
    if timed := [day for day in days[-_LATEST_DAYS:] if wins.files_by_day.get(day)]:
        limits = {"step_us": 86_400_000_000 // steps, "last_age": len(counts) - 1}
        with lake.connect(workspace) as connection:
            lake.create_view(connection, wins, days=timed)
            for age, notices in connection.execute(
                sql_text("estimate/notice_ages"), limits
            ).fetchall():
                counts[age] = notices
    return list((counts * _WEIGHT / max(counts.sum(), _WEIGHT)).round(4).tolist())
