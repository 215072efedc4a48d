"""Puts each built day through every check."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from sorl_data.nightly.health import rules
from sorl_data.nightly.health.measures import Measures, Rows, measure_days
from sorl_data.registry import Registry
from sorl_data.settings import Settings
from sorl_data.support.zones import known_zone
from sorl_data.workspace import Workspace

_DAYS_TO_BE_ESTABLISHED = 3
_JUST_BEGUN = 1 / 6


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    day: str
    finding: str


@dataclass(frozen=True)
class DayHealth:
    checks: list[Check]
    stops_early: bool = False
    """Its logs lack their end, and nothing before that."""
    just_begun: bool = False
    """They stop early, and it is today or they cover only its first hours."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def check_days(workspace: Workspace, builds: Mapping[date, Path]) -> dict[date, DayHealth]:
    """Judges each day by the others in `builds`, and by nothing else in the lake."""
    settings = workspace.settings
    limits = settings.health
    by_day = measure_days(workspace, builds)
    unknown = _unknown_tags(workspace, by_day)
    health = {}
    for day, found in by_day.items():
        others = [unknown[pair["other_day"]] for pair in found.pairs]
        prices = {"price": "market prices", "cost": "costs per win"}
        outcomes = {
            "volume": rules.volume(found.pairs, limits),
            "missing_steps": rules.missing_steps(
                found.steps, partial(_clock, settings, day), limits
            ),
            "missing_wins": rules.missing_wins(
                found.wins[0], [by_day[pair["other_day"]].wins[0] for pair in found.pairs], limits
            ),
            "price_drift": rules.drift(found.pairs, prices, limits.max_price_change),
            "value_drift": rules.drift(found.pairs, {"value": "values"}, limits.max_value_change),
            "policy_tags": rules.policy_tags(unknown[day], others),
            "replay_fidelity": rules.fidelity(found.fidelity[0], limits),
        }
        if day in limits.accept_days:
            outcomes = {
                name: (True, finding if passed else f"{finding} (accepted in sorl.toml)")
                for name, (passed, finding) in outcomes.items()
            }
        checks = [Check(name, ok, day.isoformat(), text) for name, (ok, text) in outcomes.items()]
        health[day] = DayHealth(checks)
        if not outcomes["missing_steps"][0] and (stop := rules.early_stop(found.steps)) is not None:
            begun = day == today(settings) or stop <= _JUST_BEGUN * settings.steps_per_day
            health[day] = DayHealth(checks, stops_early=True, just_begun=begun)
    return health


def check_freshness(latest: date, wanted: date, days_allowed: int = 0) -> Check:
    """Whether the logs, which end on `latest`, reach the day being built."""
    if latest == wanted:
        return Check("freshness", True, wanted.isoformat(), "the day has logs")
    finding = f"the day has no logs, and the latest before it are of {latest}"
    return Check("freshness", (wanted - latest).days <= days_allowed, wanted.isoformat(), finding)


def today(settings: Settings) -> date:
    return datetime.now(known_zone(settings.timezone)).date()


def _unknown_tags(workspace: Workspace, by_day: dict[date, Measures]) -> dict[date, Rows]:
    """Known are ours, the listed ones, and outside ones that were there before ours."""
    ours = {event["policy_id"] for event in Registry(workspace).history()}
    took_over = min((day for day in by_day if ours & _tags(by_day[day])), default=date.max)
    before = Counter(tag for day in by_day if day < took_over for tag in _tags(by_day[day]))
    established = {tag for tag, days in before.items() if days >= _DAYS_TO_BE_ESTABLISHED}
    known = ours | established | _tags(by_day[min(by_day)]) | {"untagged"}
    patterns = workspace.settings.health.known_policies + workspace.settings.incumbent.tags
    return {
        day: [
            tag
            for tag in found.tags
            if tag["policy_id"] not in known
            and not any(fnmatchcase(tag["policy_id"], pattern) for pattern in patterns)
        ]
        for day, found in by_day.items()
    }


def _tags(found: Measures) -> set[str]:
    return {tag["policy_id"] for tag in found.tags}


def _clock(settings: Settings, day: date, step: int) -> str:
    """When a step begins. Steps are of equal length on a 23- or 25-hour day too."""
    if step == settings.steps_per_day:
        return "24:00"
    zone = known_zone(settings.timezone)
    start, end = (datetime.combine(d, time(), zone).timestamp() for d in (day, day + timedelta(1)))
    moment = start + (end - start) * step / settings.steps_per_day
    return f"{datetime.fromtimestamp(moment, zone):%H:%M}"
