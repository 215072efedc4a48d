"""Settles who bids after a night, from the evidence that the night gathered.

Every function here can be called again after a crash, and then changes nothing more.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from sorl_data.registry import Registry
from sorl_data.rollout.promotion import advance
from sorl_data.rollout.reviews import last_review
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace


class Verdict(NamedTuple):
    """The fields of a night's record that say who bids, in the record's order."""

    verdict: str
    reason: str
    champion: str | None
    candidate: str | None
    previous_champion: str | None


def champion_as_of(registry: Registry, day: date) -> str | None:
    """The champion or, if it was built from later days, its nearest ancestor that was not."""
    policy_id = registry.champion()
    while policy_id and registry.manifest(policy_id)["day"] > day.isoformat():
        policy_id = registry.manifest(policy_id)["parent"]
    return policy_id


def crown_first_policy(workspace: Workspace, best: str, others: Sequence[str]) -> None:
    """Promotes the best safe policy if there is no champion, and rejects the others."""
    registry = Registry(workspace)
    with workspace.lock(Lock.REGISTRY):
        if registry.champion() is None:
            registry.promote(best, "the better safe policy on the validation days")
    algorithm = registry.manifest(best)["algorithm"]
    for policy_id in others:
        registry.reject(policy_id, f"{algorithm} did better on the validation days")


def settle_candidate(
    workspace: Workspace, candidate: str, passed: bool, reason: str, trained_from: str | None
) -> str:
    """Advances a candidate that `passed` the gate, or rejects it. Returns the reason to record."""
    if passed:
        return advance(workspace, candidate, reason, trained_from)
    Registry(workspace).reject(candidate, reason)
    return reason


def verdict_after_gate(
    workspace: Workspace,
    day: date,
    reason: str,
    *,
    before: str | None,
    rival: str,
    is_first: bool,
    candidate: str | None,
    successor: str | None,
) -> Verdict:
    """Says how a night that trained has ended.

    Args:
        workspace: The night's workspace.
        day: The night's day.
        reason: The gate's reason.
        before: The champion when the gate began.
        rival: The policy that the candidate met.
        is_first: Whether the rival is a safe policy that this night made.
        candidate: The policy that this night trained, if any.
        successor: The policy that was put forward to replace the rival, if any.
    """
    champion, canary, share = Registry(workspace).live()
    verdict = "promoted" if champion == successor else "kept"
    if successor and canary == successor:
        verdict, reason = "canary", f"{canary} takes {share:.0%} of campaigns: {reason}"
    elif is_first and champion == rival:
        verdict = "promoted"
        reason = f"{rival} is the first safe policy. No candidate replaces it: {reason}"
    # A night that is resumed finds its own policy to be champion already.
    previous = (None if is_first else rival) if before in (successor, rival) else before
    if verdict == "kept" and (beaten := _beaten_by_canary(workspace, champion, day)):
        verdict, previous = "promoted", beaten
        reason = f"{champion} ended its trial as the canary. No candidate replaces it: {reason}"
    return Verdict(verdict, reason, champion, candidate, previous)


def verdict_without_training(
    workspace: Workspace,
    verdict: str,
    reason: str,
    before: str | None,
    review: Mapping[str, Any] | None,
) -> Verdict:
    """Says how a night that trained nothing has ended. Its review may have promoted the canary."""
    champion = Registry(workspace).champion()
    # A person may also have changed the champion meanwhile.
    won_trial = review and review["verdict"] == "promoted" and review["canary"] == champion
    if won_trial and champion != before:
        verdict, reason = "promoted", f"{champion} won its trial as the canary; {reason}"
    return Verdict(verdict, reason.removesuffix("."), champion, None, before)


def _beaten_by_canary(workspace: Workspace, champion: str | None, day: date) -> str | None:
    """The former champion, if the review of `day` is what promoted the present one."""
    review = last_review(workspace, champion) if champion else None
    if review and (review["verdict"], review["day"]) == ("promoted", day.isoformat()):
        return str(review["champion"])
    return None
