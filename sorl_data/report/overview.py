"""The state of a workspace, at a glance."""

from datetime import UTC, datetime
from typing import Any

from sorl_data.errors import SorlError, shown
from sorl_data.records.nights import Night, read_nights
from sorl_data.registry import Registry
from sorl_data.registry.integrity import damaged_live_policies, require_whole_history
from sorl_data.registry.publishing import serving_fault
from sorl_data.report.intake import files_not_taken, intake, intake_start, own_faults
from sorl_data.report.page import report_path
from sorl_data.rollout import last_review
from sorl_data.workspace import Workspace

_NIGHTS_SHOWN = 5
# A day, and some slack for a slow night or a clock change.
_OVERDUE_HOURS = 30
_NO_NIGHT = "No night has run in this workspace."


def status(workspace: Workspace) -> dict[str, Any]:
    """Sums up a workspace: who bids and why, what ran, what came in, and what is amiss.

    Args:
        workspace: The workspace to look at. Nothing in it is changed.

    Returns:
        What `sorl status --output json` prints. `live` and `earnings` are from the last night's
        audit, and `incumbent` is the latest comparison with the logged bidder. `attention` lists
        what needs a person, damage to the registry first.

    Raises:
        SorlError: A night's record is damaged.
    """
    nights = read_nights(workspace)
    data = intake(workspace, intake_start(nights[:-1]), None)
    report = report_path(workspace, nights[-1]) if nights else None
    try:
        registry = Registry(workspace)
        live = {
            "champion": _champion(registry),
            "canary": _canary(workspace, registry),
            "shadow": _shadow(registry, nights),
        }
        damage = _damage(workspace)
    except SorlError as error:
        live, damage = dict.fromkeys(("champion", "canary", "shadow")), [str(error)]
    audit = next((n.details.get("audit") for n in nights[::-1] if n.verdict != "failed"), None)
    return {
        "workspace": workspace.location,
        "incumbent": next(
            (n.details["incumbent"] for n in nights[::-1] if "incumbent" in n.details), None
        ),
        "live": audit and audit["live"],
        "earnings": audit and audit["earnings"],
        "attention": [
            *damage,
            *filter(None, [data["fault"]]),
            *(_worries(nights[-1]) if nights else [_NO_NIGHT]),
        ],
        "caveats": next((n.details["caveats"] for n in nights[::-1] if "caveats" in n.details), []),
        **live,
        "nights": [
            {name: getattr(night, name) for name in ("day", "verdict", "reason", "finished_at")}
            for night in reversed(nights[-_NIGHTS_SHOWN:])
        ],
        "logged_days": data["logged_days"],
        "last_day": data["volume"][-1] if data["volume"] else None,
        "arrivals": data["arrivals"],
        "quarantined": data["quarantined"],
        "unmatched_events": data["unmatched_events"],
        "report": shown(report) if report and report.exists() else None,
    }


def _damage(workspace: Workspace) -> list[str]:
    require_whole_history(workspace)
    if damaged := damaged_live_policies(workspace):
        return damaged
    fault = serving_fault(workspace)
    return [f"{fault} Run `sorl policies publish`."] if fault else []


def _champion(registry: Registry) -> dict[str, Any] | None:
    champion = registry.champion()
    if champion is None:
        return None
    event = [
        e for e in registry.history() if e["event"] in ("promoted", "refreshed", "rolled_back")
    ][-1]
    reason = event["reason"]
    if event["event"] == "rolled_back":
        reason = f"{event['policy_id']} was rolled back: {reason}"
    return {"policy_id": champion, "since": event["at"], "by": event["by"], "reason": reason}


def _canary(workspace: Workspace, registry: Registry) -> dict[str, Any] | None:
    _, canary, share = registry.live()
    if canary is None:
        return None
    started = [e for e in registry.history() if e["event"] == "canary_started"][-1]
    looked = last_review(workspace, canary)
    current = looked and looked["at"] >= started["at"]
    finding = looked["reason"] if looked and current else "no night has looked at it yet"
    return {"policy_id": canary, "share": share, "since": started["at"], "finding": finding}


def _shadow(registry: Registry, nights: list[Night]) -> dict[str, Any] | None:
    if (shadow := registry.shadow()) is None:
        return None
    looks = [night.details["shadow"] for night in nights if "shadow" in night.details]
    finding = looks[-1]["finding"] if looks else "no night has looked at it yet"
    return {"policy_id": shadow, "finding": finding}


def _worries(night: Night) -> list[str]:
    worries = list(audit["alerts"]) if (audit := night.details.get("audit")) else []
    hours = (datetime.now(UTC) - datetime.fromisoformat(night.finished_at)).total_seconds() / 3600
    if hours > _OVERDUE_HOURS:
        worries.append(f"No night has been recorded for {hours:.0f} hours.")
    if night.verdict == "failed":
        worries.append(f"The last night failed: {night.reason}")
    worries += [
        f"{check['day']} failed its {check['name']} check: {check['finding']}"
        for check in own_faults(night)
    ]
    worries += [
        f"Campaign {fault['campaign_id']} is left out: its {fault['finding']}"
        for fault in night.broken_campaigns
    ]
    against = night.details.get("incumbent")
    # A trial, or the audit, settles what the replay leaves open.
    is_open = night.verdict == "promoted" and not audit
    doubted = ("worse", "unclear") if is_open else ("worse",)
    if against and against["is_incumbent"] and against["standing"] in doubted:
        doubt = "is worse than" if against["standing"] == "worse" else "may be worse than"
        worries.append(f"{against['policy_id']} {doubt} your own bidder.")
    worries += night.details.get("failures") or []
    if (trial := night.details.get("rollout")) and trial["verdict"] == "rolled_back":
        worries.append(f"The canary {trial['canary']} was rolled back: {trial['reason']}")
    return worries + [
        f"{file['file']} was not taken. {file['message']}" for file in files_not_taken(night)
    ]
