"""Promotes a candidate that passed the gate, or whatever a person insists on."""

from datetime import date

from sorl_data.errors import SorlError
from sorl_data.registry import Registry, publish
from sorl_data.registry.catalog import day_of
from sorl_data.registry.history import Event
from sorl_data.rollout.evidence import objection_to_promotion
from sorl_data.rollout.trials import canary_in_the_way, needs_trial, obstacle_to_trial, trial_share
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace


def promote(
    workspace: Workspace,
    reference: str,
    reason: str | None = None,
    force: bool = False,
    canary_share: float | None = None,
    shadow: bool = False,
) -> Event | None:
    """Makes a policy the champion, the canary or the shadow, by hand.

    Args:
        workspace: The workspace whose registry holds it.
        reference: An id or its start, `canary`, `shadow` or `latest`.
        reason: Why, for the history.
        force: Go against the evidence. It needs a `reason`.
        canary_share: Give it only this share of the campaigns, as a canary.
        shadow: Only record its decisions, while the incumbent bids. That needs no evidence.

    Returns:
        The event that was recorded, or None if nothing had to change.

    Raises:
        SorlError: The evidence is against it, it is damaged, or publishing failed.
    """
    if shadow and canary_share is not None:
        raise SorlError("A policy runs as a canary or in shadow, not both.")
    registry = Registry(workspace)
    reason = (reason or "").strip()
    with workspace.lock(Lock.REGISTRY):
        policy_id = registry.resolve(reference)
        objection = None if shadow else objection_to_promotion(workspace, policy_id)
        if objection and not (force and reason):
            raise SorlError(
                f"{policy_id} is refused, because {objection}. To promote it anyway, give --force "
                "and a --reason."
            )
        reason = f"{reason} (forced: {objection})" if objection else reason or "chosen by hand"
        if shadow:
            if registry.shadow() != policy_id:
                return registry.start_shadow(policy_id, reason, by="hand")
        elif canary_share is None:
            if registry.champion() != policy_id:
                return registry.promote(policy_id, reason, by="hand")
        elif registry.live()[1:] != (policy_id, canary_share):
            after_day = last_logged_day(workspace, policy_id)
            return registry.start_canary(policy_id, canary_share, after_day, reason, by="hand")
        publish(workspace)  # An earlier attempt may have stopped short of the serving folder.
        return None


def advance(workspace: Workspace, candidate: str, reason: str, trained_from: str | None) -> str:
    """Promotes a candidate that beat the champion, or makes it the canary, unless that is barred.

    Returns `reason`, with what barred it. Calling it again changes nothing, whatever came between.
    """
    registry = Registry(workspace)
    with workspace.lock(Lock.REGISTRY):
        if candidate in registry.live()[:2]:
            return reason
        obstacle = (
            _outdated(registry, candidate, trained_from)
            or canary_in_the_way(workspace)
            or obstacle_to(registry, candidate)
            or obstacle_to_trial(workspace, candidate)
        )
        if obstacle:
            return f"{reason}, but {obstacle}"
        if workspace.settings.rollout.canary_share or needs_trial(workspace):
            share = trial_share(workspace, candidate)
            registry.start_canary(candidate, share, last_logged_day(workspace, candidate), reason)
        else:
            registry.promote(candidate, reason)
    return reason


def obstacle_to(registry: Registry, policy_id: str) -> str | None:
    """Why no night may put this policy in service: doing so would undo a decision."""
    statuses = registry.standing().statuses  # A rollback still counts once its files are gone.
    if statuses[policy_id] not in ("candidate", "shadow"):
        return f"it has since been {statuses[policy_id].replace('_', ' ')}"
    # One late file is enough to retrain what was just withdrawn, under a new id.
    for other, status in statuses.items():
        if status == "rolled_back" and day_of(other) >= day_of(policy_id):
            return f"{other} was rolled back, and no newer day has been logged since it was built"
    return None


def last_logged_day(workspace: Workspace, policy_id: str) -> date:
    """The day after which a canary's logs count as evidence."""
    from sorl_data.datasets.builder import lake_days, real_days

    return max([day_of(policy_id), *real_days(workspace, lake_days(workspace))])


def _outdated(registry: Registry, candidate: str, trained_from: str | None) -> str | None:
    """Why the gate's evidence for a candidate no longer holds."""
    standing = registry.standing()
    if standing.statuses[candidate] != "candidate":
        return obstacle_to(registry, candidate)
    rival = registry.manifest(candidate)["parent"]
    if standing.networks_of(rival) != standing.networks_of(standing.champion):
        champion = standing.champion or "the incumbent"
        return f"that was against {rival}, and it has not met the champion, {champion}"
    if trained_from and standing.statuses[trained_from] == "rolled_back":
        return f"it was trained from {trained_from}, which has since been rolled back"
    return None
