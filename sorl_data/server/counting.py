"""Reads off the policies and their decisions what the metrics show."""

from collections.abc import Sequence

import numpy as np

from sorl_data.server.messages import DecisionRequest
from sorl_data.server.metrics import INCUMBENT, Counted, Share
from sorl_data.serving import Decision, Policy, Rollout

Decided = tuple[DecisionRequest, Decision]


def shares_of(rollout: Rollout) -> list[Share]:
    champion_id = rollout.champion.policy_id if rollout.champion else INCUMBENT
    shares = [Share(champion_id, "champion", 1 - rollout.canary_share)]
    if rollout.canary:
        shares.append(Share(rollout.canary.policy_id, "canary", rollout.canary_share))
    if rollout.shadow:
        shares.append(Share(rollout.shadow.policy_id, "shadow", 0))
    return shares


def count(rollout: Rollout, decided: Sequence[Decided]) -> list[Counted]:
    groups: dict[Policy | None, list[Decided]] = {}
    for pair in decided:
        groups.setdefault(rollout.policy_for(pair[0].campaign_id), []).append(pair)
    return [each for bidder, group in groups.items() for each in _count(rollout, bidder, group)]


def _count(rollout: Rollout, bidder: Policy | None, decided: list[Decided]) -> list[Counted]:
    if (planner := bidder or rollout.shadow) is None:
        return [Counted(INCUMBENT, INCUMBENT, False, 0.0, 0.0)] * len(decided)
    bid_by, counted = bidder.policy_id if bidder else INCUMBENT, []
    for (request, decision), due in zip(decided, _shares_due(planner, decided), strict=True):
        is_own = decision.policy_id == planner.policy_id
        is_new = is_own and not planner.knows(decision.campaign_id)
        spend = sum(s.spend for s in request.history) if request.spent is None else request.spent
        decided_by = planner.policy_id if is_own else INCUMBENT
        counted.append(Counted(decided_by, bid_by, is_new, spend, due * decision.budget))
    return counted


def _shares_due(planner: Policy, decided: list[Decided]) -> list[float]:
    """The share of its budget that a campaign's usual day has spent in the reported steps."""
    rows = planner.model.rows_of([decision.campaign_id for _, decision in decided])
    weekdays = np.array([decision.day.weekday() for _, decision in decided])
    reported = [_reported_steps(*pair) for pair in decided]
    left = planner.model.profiles_on(rows, weekdays).spend_share_left
    due: list[float] = np.maximum(left[:, 0] - left[np.arange(len(rows)), reported], 0).tolist()
    return due


def _reported_steps(request: DecisionRequest, decision: Decision) -> int:
    if request.spent is None:
        return len(request.history)
    return max(decision.step - (request.report_lag or 0), 0)
