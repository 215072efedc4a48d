"""What the evidence has against letting a policy bid."""

from sorl_data.records.details import IncumbentRecord
from sorl_data.registry import Registry
from sorl_data.workspace import Workspace


def needs_proof(workspace: Workspace) -> bool:
    """Whether a first policy must be shown to be no worse than the incumbent.

    It must if the settings name the incumbent, or if a policy has had to hand back to it.
    """
    return bool(workspace.settings.incumbent.tags) or any(
        event["event"] in ("rolled_back", "canary_stopped") and event["champion"] is None
        for event in Registry(workspace).history()
    )


def objection_to_handover(workspace: Workspace, against: IncumbentRecord | None) -> str | None:
    """Why a policy that compares so with the logged bidder may not replace the incumbent.

    A policy from before such comparisons were made has None.
    """
    if against and against.get("misses_targets"):
        return "it misses targets more often than the logged bidder"
    if against and not (worst := against.get("worst_campaign", {"passed": True}))["passed"]:
        return f"it would harm a campaign ({worst['finding']})"
    if against and against["standing"] == "worse":
        return "it is shown to be worse than the logged bidder"
    if not needs_proof(workspace):
        return None
    if against and not against["is_incumbent"]:
        seen = ", ".join(against["tags"][:3]) or "none"
        return f"no test day was bid by the incumbent (the tags there: {seen})"
    if not against or against["standing"] != "no_worse":
        return "the logs cannot show that it is no worse than the incumbent"
    return None


def objection_to_promotion(workspace: Workspace, policy_id: str) -> str | None:
    """Why a person should not promote this policy, if there is a reason."""
    registry = Registry(workspace)
    standing, manifest = registry.standing(), registry.manifest(policy_id)
    last = [event for event in registry.history() if event["policy_id"] == policy_id][-1]
    if last["event"] == "canary_stopped" and last["by"] == "review":
        return f"it was stopped as a canary: {last['reason']}"
    if policy_id in standing.crowned or standing.statuses[policy_id] == "canary":
        return None
    checks = manifest["gate"]["checks"] if manifest["gate"] else []
    if failed := [check["finding"] for check in checks if not check["passed"]]:
        return f"it failed the gate: {'; '.join(failed)}"
    if not checks and (standing.champion or standing.statuses[policy_id] == "rejected"):
        return "it has not been through the gate"
    if standing.champion is None:
        return objection_to_handover(workspace, manifest.get("incumbent"))
    if standing.networks_of(manifest["parent"]) != standing.networks_of(standing.champion):
        return f"it passed the gate against {manifest['parent']}, which is no longer the champion"
    return None
