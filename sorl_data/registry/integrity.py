"""Finds damage to the registry that a night must not work around, and `status` must show."""

from sorl_data.errors import SorlError
from sorl_data.records.nights import readable_nights
from sorl_data.registry.catalog import Catalog
from sorl_data.registry.history import Event, Standing
from sorl_data.registry.versions import lost_history
from sorl_data.workspace import Workspace


def require_whole_history(workspace: Workspace) -> None:
    """Raises `SorlError` if the history is lost, or disagrees with what the nights recorded."""
    events, nights = Catalog(workspace).history(), readable_nights(workspace)
    known = Standing.after(events).crowned
    unexplained = [night for night in nights if night.champion and night.champion not in known]
    # A lost rollback leaves every champion known, but the wrong one in place.
    last = next((night for night in reversed(nights) if night.verdict != "failed"), None)
    if last and last.champion not in _champions_since(events, last.finished_at):
        unexplained.append(last)
    if unexplained:
        day, champion = unexplained[-1].day, unexplained[-1].champion or "the incumbent"
        evidence = f"the night of {day} ended with {champion} as the champion"
        raise lost_history(workspace.registry_history, evidence)


def _champions_since(events: list[Event], moment: str) -> set[str | None]:
    # Events are timed to the second, so those of the moment's own second may lie on either side.
    earlier = sum(event["at"][:19] < moment[:19] for event in events)
    return {Standing.after(events[:count]).champion for count in range(earlier, len(events) + 1)}


def damaged_live_policies(workspace: Workspace) -> list[str]:
    """Says what is wrong with the champion, the canary, the shadow and a rollback's target."""
    catalog, faults = Catalog(workspace), []
    standing = catalog.standing()
    roles = {
        "The champion": standing.champion,
        "The canary": standing.canary and standing.canary.policy_id,
        "The shadow": standing.shadow,
        "The previous champion": standing.way_back,
    }
    for role, policy_id in roles.items():
        try:
            if policy_id:
                catalog.policy(policy_id)
        except SorlError as error:
            faults.append(f"{role} {policy_id} cannot be loaded: {error} Restore its folder.")
    return faults
