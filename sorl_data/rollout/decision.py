"""Settles who bids after a night, from the evidence that the night gathered.

Every function here can be called again after a crash. It then changes nothing more, and gives the
same verdict.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from sorl_data.records.details import IncumbentRecord, RefreshRecord
from sorl_data.registry import Registry
from sorl_data.registry.store import INCUMBENT
from sorl_data.rollout.handover import hand_over, starts_at_once
from sorl_data.rollout.promotion import advance, obstacle_to
from sorl_data.rollout.reviews import last_review
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

_SAFE_REASON = "it is the safe policy that the validation days chose"


class Contender(NamedTuple):
    """A registered policy, and how it compares with the logged bidder."""

    policy_id: str
    incumbent: IncumbentRecord
    passed: bool = True
    """For a candidate, whether it passed the gate."""


class Verdict(NamedTuple):
    """The fields of a night's record that say who bids, in the record's order."""

    verdict: str
    reason: str
    champion: str | None
    candidate: str | None
    previous_champion: str | None


class Outcome(NamedTuple):
    verdict: Verdict
    incumbent: IncumbentRecord
    """The comparison that the verdict leads with."""
    warnings: list[str]
    refresh: RefreshRecord | None = None


def champion_as_of(registry: Registry, day: date) -> str | None:
    """The champion or, if it was built from later days, its nearest ancestor that was not."""
    lineage = registry.lineage(registry.champion())
    return next((each["policy_id"] for each in lineage if each["day"] <= day.isoformat()), None)


def rival_of(registry: Registry, day: date, night: str, trained_from: str | None) -> str:
    """The champion as of `day`, leaving aside what this `night` promoted before a crash."""
    lineage = registry.lineage(champion_as_of(registry, day) or trained_from)
    earlier = (each for each in lineage if each.get("night") != night or not each["parent"])
    return str(next(earlier)["policy_id"])


def settle_first_night(
    workspace: Workspace,
    safe: Contender,
    weaker: Sequence[str],
    candidate: Contender | None,
    reason: str,
) -> Outcome:
    """Offers the incumbent's place to the candidate if it passed, and else to the `safe` policy.

    `weaker` are the other safe policies, and `reason` is the gate's.
    """
    registry = Registry(workspace)
    chosen = candidate if candidate and candidate.passed else safe
    with workspace.lock(Lock.REGISTRY):
        for policy_id in weaker:
            registry.reject(policy_id, f"{safe.policy_id} did better on the validation days")
        if candidate and not candidate.passed:
            registry.reject(candidate.policy_id, reason)
        # Where it may, the safe policy goes first, so that a rollback has it to return to.
        if starts_at_once(workspace, safe.incumbent):
            hand_over(workspace, safe.policy_id, safe.incumbent, _SAFE_REASON)
        if chosen is safe:
            reason = f"It is the best safe policy. No candidate replaces it: {reason}"
            barred = hand_over(workspace, safe.policy_id, safe.incumbent, _SAFE_REASON)
        else:
            reason = f"Against the safe policy, {reason}"
            barred = hand_over(workspace, chosen.policy_id, chosen.incumbent, reason)
        champion, canary, share = registry.live()

    if champion == safe.policy_id and canary != chosen.policy_id and chosen is not safe:
        waits = f"{chosen.policy_id} passed the gate against it, but {barred}"
        chosen, reason, barred = safe, f"It is the best safe policy. {waits}", None
    verdict = "promoted" if champion == chosen.policy_id else "kept"
    if canary == chosen.policy_id:
        verdict, reason = "canary", f"It takes {share:.0%} of campaigns. {reason}"
    if barred:
        reason = f"It is not promoted, because {barred}. {reason}"
    live = chosen if champion != safe.policy_id else safe
    warnings = []
    if champion == live.policy_id and live.incumbent["standing"] == "unclear":
        warnings.append(
            f"The logs cannot tell whether {champion} is better or worse than your own bidder, and "
            "it is promoted all the same, as `if_undecided` under [rollout] allows."
        )
        reason = f"The logs cannot tell which is better. {reason}"
    previous = None if champion == live.policy_id else champion
    return _outcome(chosen, Verdict(verdict, reason, champion, _id(candidate), previous), warnings)


def settle_later_night(
    workspace: Workspace,
    day: date,
    rival: Contender,
    candidate: Contender | None,
    reason: str,
    trained_from: str | None,
    refresh: Callable[[], str | None],
) -> Outcome:
    """Advances or rejects the candidate, and refreshes a champion that stays.

    `reason` is the gate's. `refresh` registers the rival's networks with new profiles and returns
    that version, or None if there is to be none.
    """
    registry = Registry(workspace)
    if candidate and candidate.passed:
        reason = advance(workspace, candidate.policy_id, reason, trained_from)
    elif candidate:
        registry.reject(candidate.policy_id, reason)
    refreshed = _refresh(workspace, day, rival.policy_id, refresh)
    champion, canary, share = registry.live()
    verdict, previous, leader = "kept", rival.policy_id, rival
    if candidate and champion == candidate.policy_id:
        verdict, reason, leader = "promoted", f"Against the champion, {reason}", candidate
    elif candidate and canary == candidate.policy_id:
        verdict, leader = "canary", candidate
        reason = f"It takes {share:.0%} of campaigns. Against the champion, {reason}"
    else:
        reason = f"No candidate replaces it: {reason}"
        review = last_review(workspace, rival.policy_id)
        if review and (review["verdict"], review["day"]) == ("promoted", day.isoformat()):
            verdict, reason = "promoted", f"It ended its trial as the canary. {reason}"
            previous = review["champion"]
        elif not refreshed:
            previous = champion or INCUMBENT  # A person may have changed it meanwhile.
    if refreshed:
        reason += f". The champion's profiles are refreshed, as {refreshed['policy_id']}"
        if leader is rival:
            leader = rival._replace(policy_id=refreshed["policy_id"])
    warnings = []
    if leader.incumbent["is_incumbent"] and leader.incumbent["standing"] == "worse":
        warnings.append(
            f"{leader.policy_id} is worse than your own bidder in the replay. To hand the "
            "campaigns back, run `sorl policies rollback --to incumbent`."
        )
    before = None if previous == INCUMBENT else previous
    found = Verdict(verdict, reason, champion, _id(candidate), before)
    return _outcome(leader, found, warnings)._replace(refresh=refreshed)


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


def _refresh(
    workspace: Workspace, day: date, champion: str, register: Callable[[], str | None]
) -> RefreshRecord | None:
    registry = Registry(workspace)
    # Either it is still the champion, or this night refreshed it before a crash.
    current = next(registry.lineage(registry.champion()), {})
    is_refresh = "networks_from" in current and current["day"] == day.isoformat()
    if current.get("policy_id") != champion and not (is_refresh and current["parent"] == champion):
        return None
    if (policy_id := register()) is None:
        return None
    reason = f"the same networks, with profiles from the days to {day}"
    with workspace.lock(Lock.REGISTRY):
        if registry.champion() == champion and not obstacle_to(registry, policy_id):
            registry.refresh(policy_id, reason)
        if registry.champion() != policy_id:
            return None
    return RefreshRecord(policy_id=policy_id, previous=champion, reason=reason)


def _outcome(leader: Contender, verdict: Verdict, warnings: list[str]) -> Outcome:
    """Leads the verdict with how its main policy compares with the logged bidder."""
    finding = f"{leader.policy_id} {leader.incumbent['finding']}"
    incumbent = leader.incumbent | {"policy_id": leader.policy_id, "finding": finding}
    if "revenue" in incumbent:
        worst = "".join(
            f", and {c['campaign_id']} loses most: {-c['gain']:.1%}"
            for c in incumbent["losers"][:1]
        )
        finding += f". The platform's revenue changes by {incumbent['revenue']:+.1%}{worst}"
    return Outcome(verdict._replace(reason=f"{finding}. {verdict.reason}"), incumbent, warnings)


def _id(contender: Contender | None) -> str | None:
    return contender.policy_id if contender else None
