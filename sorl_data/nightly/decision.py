"""The end of a night: the gate meets the test days, and the registry hears the result."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from sorl_data.evaluate.scores import logged_ratio
from sorl_data.nightly.bench import Bench
from sorl_data.nightly.plan import NightPlan, champion_as_of
from sorl_data.nightly.trials import Trial, best_of, read_trials, safe_trials, seed_trials
from sorl_data.records.nights import Night
from sorl_data.registry import Registry
from sorl_data.rollout import last_review
from sorl_data.rollout.promotion import advance
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def decide(workspace: Workspace, folder: Path) -> Night:
    """Registers the night's policies, and advances the candidate if the gate passes it."""
    plan, registry = NightPlan.read(folder), Registry(workspace)
    before = registry.champion()
    safe, seeds = read_trials(folder, safe_trials(folder)), read_trials(folder, seed_trials(folder))
    logger.info(
        f"Testing on {plan.test_episodes:,} campaign-days, {plan.test[0]} to {plan.test[-1]}"
    )
    bench = Bench(workspace, plan)
    details: dict[str, Any] = {
        "days": plan.split(),
        "response": asdict(bench.window.response),
        "caveats": bench.caveats,
        "logged_ratio": logged_ratio(bench.window, plan.test),
        "safe_trials": [trial.summary() for trial in safe],
        "seeds": [trial.summary() for trial in seeds],
        "test_ratios": bench.ratios,
    }
    candidate, best = None, best_of(seeds)
    rival = bench.crown_safe_policy(safe) if safe else _rival(registry, plan, best)
    if best is None:
        reason = _why_no_candidate(plan, seeds)
    else:
        candidate, evidence = bench.challenge(best, rival)
        details["gate"] = evidence.to_record()
        details |= bench.insight(candidate)
        reason = evidence.reason
        if evidence.passed:
            reason = advance(workspace, candidate, reason, plan.parent)
        else:
            registry.reject(candidate, reason)
    successor = candidate
    if not safe and _may_renew(registry, plan, rival) and (renewed := bench.renew(rival)):
        successor, evidence = renewed
        renewal = advance(workspace, successor, evidence.reason, rival)
        reason = f"{renewal}. The networks stay as they were: {reason}"
    champion, canary, share = registry.live()
    verdict = "promoted" if champion == successor else "kept"
    if successor and canary == successor:
        verdict, reason = "canary", f"{canary} takes {share:.0%} of campaigns: {reason}"
    elif safe and champion == rival:
        verdict = "promoted"
        reason = f"{rival} is the first safe policy. No candidate replaces it: {reason}"
    # A night that is resumed finds its own policy to be champion already.
    previous = (None if safe else rival) if before in (successor, rival) else before
    if verdict == "kept" and (beaten := _beaten_by_canary(workspace, champion, plan)):
        verdict, previous = "promoted", beaten
        reason = f"{champion} ended its trial as the canary. No candidate replaces it: {reason}"
    return Night(plan.day.isoformat(), verdict, reason, champion, candidate, previous, details)


def _rival(registry: Registry, plan: NightPlan, best: Trial | None) -> str:
    """The champion, unless this very night made that and promoted it before a crash."""
    rival = champion_as_of(registry, plan.day) or plan.parent
    assert rival is not None
    if rival != plan.parent:
        policy = registry.policy(rival)
        trained = best and all(map(np.array_equal, policy.model.actor, best.networks["actor"]))
        if trained or _is_own_renewal(registry, plan, rival):
            return policy.manifest["parent"] or rival
    return rival


def _may_renew(registry: Registry, plan: NightPlan, rival: str) -> bool:
    """Not once anything has replaced the rival or is on trial, but for this night's own renewal."""
    others = {policy_id for policy_id in registry.live()[:2] if policy_id and policy_id != rival}
    return all(_is_own_renewal(registry, plan, policy_id) for policy_id in others)


def _is_own_renewal(registry: Registry, plan: NightPlan, policy_id: str) -> bool:
    manifest = registry.manifest(policy_id)
    made_from = manifest["days"], manifest["lake_versions"]
    return "renewal" in manifest and made_from == (plan.split(), plan.lake_versions)


def _beaten_by_canary(workspace: Workspace, champion: str | None, plan: NightPlan) -> str | None:
    """The former champion, if this night's review is what promoted the present one."""
    review = last_review(workspace, champion) if champion else None
    if review and (review["verdict"], review["day"]) == ("promoted", plan.day.isoformat()):
        return str(review["champion"])
    return None


def _why_no_candidate(plan: NightPlan, seeds: list[Trial]) -> str:
    if seeds:
        return f"every seed failed: {seeds[0].failure}"
    return (
        f"too little data: the gate needs {plan.settings.gate.min_episodes} campaign-days to "
        f"test on, and has {plan.test_episodes}"
    )
