"""The nightly look at a running canary."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.registry.history import Standing, now
from sorl_data.registry.store import INCUMBENT
from sorl_data.rollout.evidence import objection_to_handover
from sorl_data.settings.rollout import RolloutSettings
from sorl_data.storage.files import write_json
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1


def review(
    workspace: Workspace,
    day: date | None = None,
    healthy: Mapping[date, bool] | None = None,
    left_out: Mapping[date, Sequence[str]] | None = None,
) -> dict[str, Any] | None:
    """Compares the canary with the champion or the incumbent, then promotes it, stops it, or waits.

    Broken days and campaigns can stop a canary, and never clear one.

    Args:
        workspace: The workspace whose canary is on trial.
        day: The last day of logs to read. Default: all of them.
        healthy: Whether each day passed its checks. A day that it omits stays as it last was.
        left_out: The campaigns that failed their own check on each day.

    Returns:
        The `verdict` (promoted, rolled_back or waiting), its `reason` and the `changes` in each
        metric. None if no canary was on trial that day.

    Raises:
        SorlError: The logs cannot be read, or the change cannot be published.
    """
    registry = Registry(workspace)
    standing = registry.standing()
    canary, champion = standing.canary, standing.champion
    if canary is None:
        # A night that was cut short after ending a trial must still report it.
        last = last_review(workspace)
        ended_today = last and last["verdict"] != "waiting" and last["day"] == str(day)
        return last if ended_today else None
    if day is not None and day < canary.after_day:
        return None
    from sorl_data.rollout.arms import divide, with_conversions
    from sorl_data.rollout.audit.alerts import main_cause
    from sorl_data.rollout.audit.days import audit
    from sorl_data.rollout.comparison import compare_arms, harm_in, verdict_on

    broken = _broken_days(workspace, canary.policy_id, healthy or {})
    rows = with_conversions(workspace, audit(workspace, day, canary.after_day))
    arms = divide(rows, standing, canary, _other_arm(workspace, standing), broken, left_out or {})
    settings = _rules(workspace, canary.policy_id, champion)
    comparison = compare_arms(arms.baseline, arms.live, settings)
    verdict, reason = verdict_on(comparison, arms.logged_days, settings, day not in broken)
    # The hash chose the arms, so a fault in the logs strikes both alike. It can hide a gap between
    # them, but a gap that shows through it is the canary's.
    for own, kind_of_day in ((arms.with_left_out, "live"), (arms.broken, "broken")):
        with_faults = compare_arms(arms.baseline, own, settings)
        if harm := harm_in(with_faults, settings, kind_of_day):
            comparison, verdict, reason = (
                with_faults,
                "rolled_back",
                harm + main_cause(own.filter("in_canary")),
            )
            break
    is_harm = harm_in(comparison, settings) is not None
    record = {
        "format_version": _FORMAT_VERSION,
        "at": now(),
        "day": day and day.isoformat(),
        "canary": canary.policy_id,
        "champion": champion or INCUMBENT,
        "share": canary.share,
        "verdict": verdict,
        "reason": reason,
        "logged_days": arms.logged_days,
        "has_bid": arms.has_bid,
        "broken_days": sorted(each.isoformat() for each in broken),
        **comparison.to_record(),
    }
    # The logs were read without the lock, so that a rollback by hand never waits for them.
    with workspace.lock(Lock.REGISTRY):
        if registry.standing().canary != canary:
            return None
        write_json(_path(workspace, canary.policy_id), record)
        logger.info(f"Canary {canary.policy_id}: {verdict.replace('_', ' ')}: {reason}")
        if verdict == "promoted":
            registry.promote(canary.policy_id, reason, by="review")
        elif verdict == "rolled_back" and is_harm:
            registry.withdraw(reason, registry.champion(), day or max(rows["day"]))
        elif verdict == "rolled_back":
            registry.rollback(reason, by="review", to=registry.champion() or INCUMBENT)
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


def _other_arm(workspace: Workspace, standing: Standing) -> Callable[[str], bool]:
    """Tells the tags of the incumbent, or of the champion, which gets a new one at each refresh."""
    if standing.champion is None:
        return lambda tag: workspace.settings.incumbent.owns(tag, standing.statuses)
    return lambda tag: standing.networks_of(tag) == standing.networks_of(standing.champion)


def _rules(workspace: Workspace, canary: str, champion: str | None) -> RolloutSettings:
    """A first policy that the replay could not clear must show in its trial that it is no worse."""
    settings = workspace.settings.rollout
    against = None
    with suppress(SorlError):  # A damaged canary must still be able to fail its trial.
        against = Registry(workspace).manifest(canary).get("incumbent")
    is_cleared = against and against["standing"] == "no_worse"
    if champion is None and objection_to_handover(workspace, against):
        return settings.model_copy(update={"tolerance": 0.0, "if_undecided": "roll_back"})
    if champion is None and not is_cleared:
        return settings.model_copy(update={"tolerance": 0.0})
    return settings


def _broken_days(workspace: Workspace, canary: str, healthy: Mapping[date, bool]) -> set[date]:
    """Adds the last review's broken days, as a trial can outlast the days that a night checks."""
    earlier: list[str] = []
    with suppress(SorlError):  # A damaged record must not keep a harmful canary serving.
        earlier = (last_review(workspace, canary) or {}).get("broken_days", [])
    known = {date.fromisoformat(day): False for day in earlier} | dict(healthy)
    return {day for day, passed in known.items() if not passed}


def _path(workspace: Workspace, policy_id: str) -> Path:
    return workspace.reviews / f"{policy_id}.json"
