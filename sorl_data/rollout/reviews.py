"""The nightly look at a running canary."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.registry.history import now
from sorl_data.storage.files import write_json
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1


def review(
    workspace: Workspace, day: date | None = None, healthy: Mapping[date, bool] | None = None
) -> dict[str, Any] | None:
    """Compares the arms on the logs up to `day`, then promotes the canary, stops it, or waits.

    `healthy` tells which days passed their checks; a day that it omits stays as the last look had
    it. A broken day can stop a canary, and never clears one. None if none was on trial that day.
    """
    registry = Registry(workspace)
    standing = registry.standing()
    canary, champion = standing.canary, standing.champion
    if canary is None or champion is None:
        # A night that was cut short after ending a trial must still report it.
        last = last_review(workspace)
        ended_today = last and last["verdict"] != "waiting" and last["day"] == str(day)
        return last if ended_today else None
    if day is not None and day < canary.after_day:
        return None
    from sorl_data.rollout.arms import read_arms
    from sorl_data.rollout.comparison import compare, harm_in, verdict_on

    settings = workspace.settings.rollout
    broken = _broken_days(workspace, canary.policy_id, healthy or {})
    arms = read_arms(workspace, canary, champion, day, broken)
    comparison = compare(arms.baseline, arms.live, settings)
    verdict, reason = verdict_on(comparison, arms.logged_days, settings, day not in broken)
    # The hash chose the arms, so a fault in the logs strikes both alike. It can hide a gap between
    # them, but a gap that shows through it is the canary's.
    on_broken_days = compare(arms.baseline, arms.broken, settings)
    if harm := harm_in(on_broken_days, "broken"):
        comparison, verdict, reason = on_broken_days, "rolled_back", harm
    record = {
        "format_version": _FORMAT_VERSION,
        "at": now(),
        "day": day and day.isoformat(),
        "canary": canary.policy_id,
        "champion": champion,
        "share": canary.share,
        "verdict": verdict,
        "reason": reason,
        "broken_days": sorted(each.isoformat() for each in broken),
        **comparison.to_record(),
    }
    # The logs were read without the lock, so that a rollback by hand never waits for them.
    with workspace.lock("registry"):
        if registry.standing().canary != canary:
            return None
        write_json(_path(workspace, canary.policy_id), record)
        logger.info(f"Canary {canary.policy_id}: {verdict.replace('_', ' ')}: {reason}")
        if verdict == "promoted":
            registry.promote(canary.policy_id, reason, by="review")
        elif verdict == "rolled_back":
            registry.rollback(reason, by="review")
    return record


def last_review(workspace: Workspace, policy_id: str | None = None) -> dict[str, Any] | None:
    """The latest look at a canary, by default the one started last. None if there was none."""
    if policy_id is None:
        started = [e for e in Registry(workspace).history() if e["event"] == "canary_started"]
        return last_review(workspace, started[-1]["policy_id"]) if started else None
    path = _path(workspace, policy_id)
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise SorlError(f"{path} is damaged. Delete it; it holds only figures.") from None


def _broken_days(workspace: Workspace, canary: str, healthy: Mapping[date, bool]) -> set[date]:
    """A night checks only its latest days, and a trial can reach further back."""
    earlier: list[str] = []
    with suppress(SorlError):  # A damaged record must not keep a harmful canary serving.
        earlier = (last_review(workspace, canary) or {}).get("broken_days", [])
    known = {date.fromisoformat(day): False for day in earlier} | dict(healthy)
    return {day for day, passed in known.items() if not passed}


def _path(workspace: Workspace, policy_id: str) -> Path:
    return workspace.registry / "reviews" / f"{policy_id}.json"
