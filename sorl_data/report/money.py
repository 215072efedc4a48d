"""Gathers the report's figures in money."""

from typing import Any

from sorl_data.bidding.terms import TARGETS
from sorl_data.records.nights import Night
from sorl_data.records.outcomes import read_outcomes
from sorl_data.workspace import Workspace


def money_facts(workspace: Workspace, night: Night) -> dict[str, Any] | None:
    """The totals of the champion and the candidate, and the campaigns of the first of them."""
    if not (record := night.details.get("outcomes")):
        return None
    totals = record["totals"]
    roles = {night.champion: "Champion"}
    # On a first night, the verdict may be about the fallback and not the candidate.
    against = night.details.get("incumbent")
    leader = against.get("policy_id", night.candidate) if against else night.candidate
    roles.setdefault(leader, "Canary" if night.verdict == "canary" else "Candidate")
    roles.setdefault(
        night.candidate, "Other candidate" if roles[leader] == "Candidate" else "Candidate"
    )
    roles.setdefault(night.previous_champion, "Former champion")
    shown = [
        {"role": role, "policy_id": policy_id, "total": totals[policy_id]}
        for policy_id, role in roles.items()
        if policy_id in totals
    ]
    if not shown:
        return None
    table = read_outcomes(workspace, night)
    campaigns = [] if table is None else table.filter(policy_id=shown[0]["policy_id"]).to_dicts()
    return {
        "confidence": record["confidence"],
        "totals": shown[:2],
        "campaigns": campaigns,
        "targets": sum(any(map(row.get, TARGETS)) for row in campaigns),
    }
