"""Who may be promoted: a candidate that passed the gate, or whatever a person insists on."""

from datetime import date

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.registry.catalog import day_of
from sorl_data.registry.history import Event
from sorl_data.workspace import Workspace


def promote(
    workspace: Workspace,
    reference: str,
    reason: str | None = None,
    force: bool = False,
    canary_share: float | None = None,
) -> Event | None:
    """Promotes by hand, or starts a canary. Returns the event, or None if nothing had to change."""
    registry = Registry(workspace)
    reason = (reason or "").strip()
    with workspace.lock("registry"):
        policy_id = registry.resolve(reference)
        objection = _objection(registry, policy_id)
        if objection and not (force and reason):
            raise SorlError(
                f"{policy_id} {objection}. To promote it anyway, give --force and a --reason."
            )
        reason = f"{reason} (forced: it {objection})" if objection else reason or "chosen by hand"
        if canary_share is None:
            return registry.promote(policy_id, reason, by="hand")
        if registry.live()[1:] == (policy_id, canary_share):
            return None
        after_day = _last_logged_day(workspace, policy_id)
        return registry.start_canary(policy_id, canary_share, after_day, reason, by="hand")


def advance(workspace: Workspace, candidate: str, reason: str, trained_from: str | None) -> str:
    """Promotes a candidate that passed the gate, or makes it the canary, unless something bars it.

    Returns `reason`, with what barred it. Calling it again changes nothing, whatever came between.
    """
    registry, share = Registry(workspace), workspace.settings.rollout.canary_share
    with workspace.lock("registry"):
        if obstacle := _obstacle(registry, candidate, trained_from):
            return f"{reason}, but {obstacle}"
        if registry.statuses()[candidate] != "candidate":
            return reason
        if share:
            registry.start_canary(candidate, share, _last_logged_day(workspace, candidate), reason)
        else:
            registry.promote(candidate, reason)
    return reason


def _obstacle(registry: Registry, candidate: str, trained_from: str | None) -> str | None:
    champion, canary, _ = registry.live()
    statuses, manifest = registry.statuses(), registry.manifest(candidate)
    if candidate in (champion, canary):
        return None
    if statuses[candidate] != "candidate":
        return f"it has since been {statuses[candidate].replace('_', ' ')}"
    if champion != manifest["parent"]:
        return f"that was against {manifest['parent']}, and it has not met the champion, {champion}"
    if trained_from and statuses[trained_from] == "rolled_back":
        return f"it was trained from {trained_from}, which has since been rolled back"
    if canary:
        return f"the canary {canary} is still on trial"
    # One late file is enough to retrain what was just withdrawn, under a new id.
    for policy_id, status in statuses.items():
        if status == "rolled_back" and day_of(policy_id) >= day_of(candidate):
            return (
                f"{policy_id} was rolled back, and no newer day has been logged since it was built"
            )
    return None


def _objection(registry: Registry, policy_id: str) -> str | None:
    """The evidence against promoting it, as the rest of a sentence that starts with its id."""
    standing, manifest = registry.standing(), registry.manifest(policy_id)
    last = [event for event in registry.history() if event["policy_id"] == policy_id][-1]
    if last["event"] == "canary_stopped" and last["by"] == "review":
        return f"was stopped as a canary: {last['reason']}"
    if policy_id in standing.crowned or standing.statuses[policy_id] == "canary":
        return None
    if manifest["gate"] is None:
        return "has not been through the gate"
    if failed := [check["finding"] for check in manifest["gate"]["checks"] if not check["passed"]]:
        return f"failed the gate: {'; '.join(failed)}"
    if manifest["parent"] != standing.champion:
        return f"passed the gate against {manifest['parent']}, which is no longer the champion"
    return None


def _last_logged_day(workspace: Workspace, policy_id: str) -> date:
    from sorl_data.replay.builder import lake_days

    return max([day_of(policy_id), *lake_days(workspace)])
