"""The rules by which a first policy takes campaigns from the incumbent, the user's own bidder."""

from sorl_data.records.details import IncumbentRecord
from sorl_data.registry import Registry
from sorl_data.rollout.evidence import needs_proof, objection_to_handover
from sorl_data.rollout.promotion import last_logged_day, obstacle_to
from sorl_data.rollout.trials import canary_in_the_way, needs_trial, obstacle_to_trial, trial_share
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

_IN_SHADOW = "`shadow` is set under [rollout], so its decisions are only recorded"


def starts_at_once(workspace: Workspace, against: IncumbentRecord) -> bool:
    """Whether a safe policy may take every campaign, with no trial as a canary or a shadow."""
    settings = workspace.settings.rollout
    on_trial = settings.shadow or (settings.canary_share and needs_proof(workspace))
    return not (
        on_trial or needs_trial(workspace, against) or objection_to_handover(workspace, against)
    )


def hand_over(
    workspace: Workspace, policy_id: str, against: IncumbentRecord, reason: str
) -> str | None:
    """Makes a first night's policy the champion, the canary or the shadow, or holds it back.

    `against` compares it with the logged bidder. Returns what keeps it from bidding, if anything.
    """
    registry, settings = Registry(workspace), workspace.settings.rollout
    reason = f"it {against['finding']}; {reason[0].lower()}{reason[1:]}"
    with workspace.lock(Lock.REGISTRY):
        champion, canary, _ = registry.live()
        if policy_id in (champion, canary):
            return None
        if policy_id == registry.shadow():
            return _IN_SHADOW
        objection = objection_to_handover(workspace, against)
        in_doubt = needs_trial(workspace, against)
        if champion and (objection or in_doubt):
            return objection or "the logs cannot show that it is no worse than the incumbent"
        if champion and registry.manifest(policy_id)["parent"] != champion:
            return f"{champion} is the champion"
        if obstacle := obstacle_to(registry, policy_id) or canary_in_the_way(workspace):
            return obstacle
        is_safe = registry.manifest(policy_id)["gate"] is None
        if is_safe and starts_at_once(workspace, against):
            registry.promote(policy_id, reason)
        elif settings.shadow and not champion:
            registry.start_shadow(policy_id, reason)
            return _IN_SHADOW
        # A trial is how a policy that the logs cannot judge gets its evidence.
        elif (settings.canary_share or in_doubt or objection) and against["standing"] != "worse":
            if obstacle := obstacle_to_trial(workspace, policy_id):
                registry.hold_back(policy_id, obstacle)
                return obstacle
            share, after_day = (
                trial_share(workspace, policy_id),
                last_logged_day(workspace, policy_id),
            )
            registry.start_canary(policy_id, share, after_day, reason)
        elif objection:
            registry.hold_back(policy_id, f"{objection}: it {against['finding']}")
            return objection
        else:
            registry.promote(policy_id, reason)
    return None
