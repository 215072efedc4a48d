"""A night as one HTML file that needs no network."""

import base64
import hashlib
from datetime import date, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.records.nights import Night, read_nights
from sorl_data.registry import Registry
from sorl_data.report.intake import files_not_taken, intake, intake_start, own_faults
from sorl_data.storage.files import write_atomically
from sorl_data.support.amounts import amount
from sorl_data.support.zones import known_zone
from sorl_data.workspace import Workspace

_EVENTS_SHOWN = 15
_SHOWN_AS_RECORDED = (
    "audit",
    "incumbent",
    "rivals",
    "canary",
    "shadow",
    "gate",
    "prices",
    "health",
    "days",
)


def write_report(workspace: Workspace, night: Night | date | None = None) -> Path:
    """Draws a night, or the last one run for a day, or else the last of all, under reports/."""
    from jinja2 import Environment, PackageLoader

    nights = read_nights(workspace)
    night = _chosen(nights, night)
    earlier = [other for other in nights if other.finished_at < night.finished_at]
    environment = Environment(
        loader=PackageLoader("sorl_data.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "show": lambda value, spec: "–" if value is None else format(value, spec),
        "amount": amount,
        "moment": lambda text: local_time(workspace, text),
    }
    # The page's security policy lets this script run, by its hash, and no other.
    script = files("sorl_data.report").joinpath("templates/campaigns.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("report.html").render(
        _facts(workspace, night, earlier), script=script, script_hash=script_hash
    )
    content, path = page.encode(errors="replace"), report_path(workspace, night)
    write_atomically(path, content)
    if all(other.finished_at <= night.finished_at for other in nights):
        write_atomically(workspace.latest_report, content)
    workspace.commit()
    return path


def report_path(workspace: Workspace, night: Night) -> Path:
    """The verdict is in the name, so that a rerun which fails leaves the day's good page alone."""
    return workspace.reports / f"{night.day or 'undated'}-{night.verdict}.html"


def local_time(workspace: Workspace, moment: str) -> str:
    zone = known_zone(workspace.settings.timezone)
    return f"{datetime.fromisoformat(moment).astimezone(zone):%Y-%m-%d %H:%M %Z}"


def _chosen(nights: list[Night], wanted: Night | date | None) -> Night:
    if isinstance(wanted, Night) and wanted.verdict != "unchanged":
        return wanted
    day = wanted.day if isinstance(wanted, Night) else wanted and wanted.isoformat()
    # A rerun that found nothing new has no evidence of its own.
    found = [n for n in nights if n.verdict != "unchanged" and day in (None, n.day)]
    if found:
        return found[-1]
    if isinstance(wanted, Night):
        return wanted
    raise SorlError(f"No night has run{f' for {day}' if day else ' yet'}. Run `sorl nightly`.")


def _facts(workspace: Workspace, night: Night, earlier: list[Night]) -> dict[str, Any]:
    from sorl_data.report import charts
    from sorl_data.report.money import money_facts

    details = night.details
    gate, seeds = details.get("gate"), [s for s in details.get("seeds") or [] if s["curve"]]
    last_day = date.fromisoformat(night.day) if night.day else None
    data = intake(workspace, intake_start(earlier), night.finished_at, last_day)
    stored = _from_registry(workspace, night)
    tested = [n for n in [*earlier, night] if n.details.get("gate")]
    trial = details.get("rollout")
    headline, tone = _headline(night)
    prices = details.get("prices")
    # Before nights compared with the incumbent, this was a share of R*, and so is not comparable.
    logged_share = details.get("logged_ratio") if "incumbent" in details else None
    # On a first night the candidate meets a simpler policy of ours, which has never bid.
    rival = "fallback" if details.get("safe_trials") else "champion"
    audited = {n.day: audit["live"] for n in [*earlier, night] if (audit := n.details.get("audit"))}
    lead = f"{details['audit']['live']['finding']}. " if "audit" in details else ""
    drawings: dict[str, tuple[Any, ...]] = {
        "live": (charts.live_days, list(audited.values()) if len(audited) > 1 else None),
        "gain": (charts.gain, gate, rival),
        "ratios": (charts.shares, gate, rival, logged_share),
        "pacing": (charts.pacing, gate, rival),
        "campaigns": (charts.worst_campaigns, gate),
        "coverage": (charts.coverage, gate),
        "calibration": (charts.calibration, prices and prices["calibration"]),
        "q": (charts.q_values, details.get("q_curves")),
        "losses": (charts.losses, seeds),
        "volume": (charts.volume, data["volume"], details.get("days") or {}),
        "canary": (charts.canary, trial and trial["changes"]),
        "impact": (charts.impact, stored.get("impact")),
        "nights": (charts.nights, tested if len(tested) > 1 else None),
    }
    return {
        "night": night,
        "workspace": workspace.root.name,
        "data": data,
        "not_taken": files_not_taken(night),
        "headline": headline,
        "tone": tone,
        "reason": night.reason.removeprefix(lead),
        "rival": rival,
        "confidence": workspace.settings.gate.confidence,
        "trial": trial,
        "money": money_facts(workspace, night),
        "charts": {name: charts.draw(*parts) for name, parts in drawings.items() if parts[1]},
        "logged_share": logged_share,
        **{name: details.get(name) for name in _SHOWN_AS_RECORDED},
        **stored,
    }


def _headline(night: Night) -> tuple[str, str]:
    """The most important thing that happened, and the page's colour for it."""
    trial = (night.details.get("rollout") or {}).get("verdict")
    promoted, details = night.verdict == "promoted", night.details
    canary, audit = night.verdict == "canary", details.get("audit")
    headlines = (
        (night.verdict == "failed", "The night failed", "alarm"),
        (audit and audit["withdrawal"], "The champion did harm, and is withdrawn", "alarm"),
        (trial == "rolled_back", "The canary is rolled back", "alarm"),
        (audit and audit["alerts"], "Live results need attention", "alarm"),
        (promoted and night.champion == night.candidate, "A new champion is promoted", "promoted"),
        (trial == "promoted", "The canary is the new champion", "promoted"),
        (canary and not night.champion, "A canary starts beside your own bidder", "canary"),
        (canary, "The candidate starts as a canary", "canary"),
        (promoted and night.previous_champion, "The champion's profiles are renewed", "promoted"),
        (promoted, "A first policy takes over", "promoted"),
        (trial == "waiting" and not own_faults(night), "The canary's trial goes on", "canary"),
        (own_faults(night), "The day's logs are broken, so nothing was trained", "alarm"),
        ("refresh" in details, "The champion is kept, with fresh profiles", "calm"),
        (night.champion, "The champion is kept", "calm"),
        ("shadow" in details, "Your own bidder stays, with a policy in shadow", "calm"),
        ("incumbent" in details, "Your own bidder stays", "calm"),
        (True, "No policy was trained", "calm"),
    )
    return next((text, tone) for applies, text, tone in headlines if applies)


def _from_registry(workspace: Workspace, night: Night) -> dict[str, Any]:
    from sorl_data import impact

    registry = Registry(workspace)
    facts: dict[str, Any] = {}
    try:
        events = [event for event in registry.history() if event["at"] <= night.finished_at]
        changes = [event for event in events if event["event"] not in ("registered", "removed")]
        facts["events"] = changes[::-1][:_EVENTS_SHOWN]
        if night.candidate in registry.statuses():
            facts["candidate"] = registry.manifest(night.candidate)
        facts["impact"] = impact.current(workspace)
    except SorlError as error:
        facts["registry_fault"] = f"{error} Run `sorl doctor`."
    return facts
