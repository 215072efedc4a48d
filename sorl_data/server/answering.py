"""Sends each request to whoever decides for its campaign, and words the answer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sorl_data.bidding.terms import NONE
from sorl_data.server.messages import Answer, DecisionRequest
from sorl_data.serving import Decision, Incumbent, Policy, Rollout


def decide_all(rollout: Rollout, requests: Sequence[DecisionRequest]) -> list[Decision | None]:
    """The decision to record for each request. None where the incumbent bids unwatched."""
    decisions: list[Decision | None] = [None] * len(requests)
    groups: dict[tuple[Policy, bool], list[int]] = defaultdict(list)
    for position, request in enumerate(requests):
        if policy := rollout.policy_for(request.campaign_id):
            groups[policy, request.explore].append(position)
        elif incumbent := _exploring_incumbent(request):
            decisions[position] = _explore_around(incumbent, request, rollout.shadow)
        elif rollout.shadow:
            groups[rollout.shadow, False].append(position)
    for (policy, explore), positions in groups.items():
        group = _decide(policy, [requests[position] for position in positions], explore)
        for position, decision in zip(positions, group, strict=True):
            decisions[position] = decision
    return decisions


def answer(rollout: Rollout, request: DecisionRequest, decision: Decision | None) -> Answer:
    policy = rollout.policy_for(request.campaign_id)
    if decision and (policy or _exploring_incumbent(request)):
        shaded = policy is not None and policy.shades(request.campaign_id)
        return Answer.of(decision, mine=policy is not None, shaded=shaded)
    # A shadow's multiplier is withheld, so that no bidder can act on it by mistake.
    return Answer(
        mine=False,
        campaign_id=request.campaign_id,
        day=request.day,
        step=len(request.history) if request.step is None else request.step,
        token=decision.token if decision else None,
    )


def _exploring_incumbent(request: DecisionRequest) -> Incumbent | None:
    return Incumbent(**vars(request.incumbent)) if request.incumbent and request.explore else None


def _explore_around(
    incumbent: Incumbent, request: DecisionRequest, guide: Policy | None
) -> Decision:
    arguments = request.arguments()
    if guide:
        return guide.decide(**arguments, incumbent=incumbent)
    for only_for_policies in (*NONE.keys() - {"max_bid"}, "token", "corrections"):
        del arguments[only_for_policies]
    return incumbent.explore(**arguments)


def _decide(policy: Policy, requests: list[DecisionRequest], explore: bool) -> Iterable[Decision]:
    each = [request.arguments() for request in requests]
    if len(each) == 1:
        return [policy.decide(**each[0], explore=explore)]
    columns = {name: [arguments[name] for arguments in each] for name in each[0]}
    ids, days, budgets, histories, cpa_targets = map(
        columns.pop, ("campaign_id", "day", "budget", "history", "cpa_target")
    )
    given = {name: column for name, column in columns.items() if column.count(None) < len(each)}
    return policy.decide_many(ids, days, budgets, histories, explore, cpa_targets, **given)
