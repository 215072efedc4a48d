"""Whether a policy must first bid as a canary, and for what share of the campaigns."""

import math
from datetime import date, timedelta

from sorl_data.records.details import IncumbentRecord
from sorl_data.registry import Registry
from sorl_data.registry.catalog import day_of
from sorl_data.registry.history import Event
from sorl_data.rollout.reviews import last_review
from sorl_data.serving.routing import canary_position
from sorl_data.workspace import Workspace

# Chosen by hand. Fewer campaigns than this say too little of the others.
_USUAL_SHARE, _ENOUGH_CAMPAIGNS = 0.2, 3
_MAX_SHARE = 0.99
# A canary that no log has shown after so many days is not being served.
_UNSERVED_DAYS = 2


def needs_trial(workspace: Workspace, against: IncumbentRecord | None = None) -> bool:
    """Whether the replay's word is not enough. A first policy compares `against` the incumbent."""
    settings = workspace.settings.rollout
    in_doubt = against is not None and against["standing"] != "no_worse"
    is_proven = not in_doubt or settings.if_undecided == "promote"
    return not is_proven or _last_setback(Registry(workspace)) is not None


def trial_share(workspace: Workspace, policy_id: str) -> float:
    """The set share. Else the usual one, raised if its hash would give it too few campaigns."""
    if share := workspace.settings.rollout.canary_share:
        return share
    campaigns = Registry(workspace).manifest(policy_id)["campaigns"]
    wanted = min(_ENOUGH_CAMPAIGNS, math.ceil(len(campaigns) / 2))
    positions = sorted(canary_position(campaign, policy_id) for campaign in campaigns)[:wanted]
    enough = math.floor(100 * max(positions, default=0) + 1) / 100
    return max(_USUAL_SHARE, min(enough, _MAX_SHARE))


def obstacle_to_trial(workspace: Workspace, policy_id: str) -> str | None:
    """Why a trial that no setting asked for must wait. Each harmful one costs money."""
    settings, setback = workspace.settings.rollout, _last_setback(Registry(workspace))
    if settings.canary_share or not setback or not setback.get("audited"):
        return None
    due = date.fromisoformat(setback["audited"]) + timedelta(settings.max_days)
    if day_of(policy_id) >= due:
        return None
    return f"{setback['policy_id']} did harm live, so the next trial waits for the night of {due}"


def canary_in_the_way(workspace: Workspace) -> str | None:
    """A first canary that nobody serves gives way to a later night's policy."""
    champion, canary, _ = Registry(workspace).live()
    if canary is None:
        return None
    look = last_review(workspace, canary) or {}
    is_unserved = look.get("has_bid") is False and look["logged_days"] >= _UNSERVED_DAYS
    return None if is_unserved and not champion else f"the canary {canary} is still on trial"


def _last_setback(registry: Registry) -> Event | None:
    """The last time that live results went against the replay, unless a policy has won since."""
    for event in reversed(registry.history()):
        if event["event"] == "promoted" and event["by"] != "gate":
            break
        is_withdrawal = event["event"] in ("rolled_back", "canary_stopped")
        if is_withdrawal and (event["by"] == "review" or event["champion"] is None):
            return event
    return None
