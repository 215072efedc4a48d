"""Finds damage to the registry that a night must not work around, and `status` must show."""

from sorl_data.errors import SorlError
from sorl_data.records.nights import readable_nights
from sorl_data.registry.catalog import Catalog
from sorl_data.registry.versions import lost_history
from sorl_data.workspace import Workspace


def require_whole_history(workspace: Workspace) -> None:
    """Raises `SorlError` if the history is lost, or lacks a champion that a night has recorded."""
    known = Catalog(workspace).standing().crowned
    for night in reversed(readable_nights(workspace)):
        if night.champion and night.champion not in known:
            evidence = f"the night of {night.day} ended with {night.champion} as the champion"
            raise lost_history(workspace.registry_history, evidence)


def damaged_live_policies(workspace: Workspace) -> list[str]:
    """Says what is wrong with the champion, the canary, the shadow and a rollback's target."""
    catalog, faults = Catalog(workspace), []
    standing = catalog.standing()
    roles = {
        "The champion": standing.champion,
        "The canary": standing.canary and standing.canary.policy_id,
        "The shadow": standing.shadow,
        "The previous champion": standing.champions[-2] if standing.champions[1:] else None,
    }
    for role, policy_id in roles.items():
        try:
            if policy_id:
                catalog.policy(policy_id)
        except SorlError as error:
            faults.append(f"{role} {policy_id} cannot be loaded: {error} Restore its folder.")
    return faults
