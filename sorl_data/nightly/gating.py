"""The gate stage: tests a night's policies, and hands the evidence to `rollout`."""

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np

from sorl_data.evaluate.scores import logged_ratio
from sorl_data.nightly.evaluation import Evaluation
from sorl_data.nightly.plan import NightPlan
from sorl_data.nightly.pricing import prices_record
from sorl_data.nightly.trials import Trial, best_of, read_trials
from sorl_data.records.details import Details
from sorl_data.records.nights import Night
from sorl_data.registry import Registry
from sorl_data.rollout.decision import (
    champion_as_of,
    crown_first_policy,
    settle_candidate,
    verdict_after_gate,
)
from sorl_data.rollout.promotion import advance
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def decide(workspace: Workspace, folder: Path) -> Night:
    """Registers the night's policies, and advances the candidate if the gate passes it."""
    plan, registry = NightPlan.read(folder), Registry(workspace)
    before = registry.champion()
    safe, seeds = read_trials(folder, plan.safe_trials), read_trials(folder, plan.seed_trials)
    logger.info(
        f"Testing on {plan.test_episodes:,} campaign-days, {plan.test[0]} to {plan.test[-1]}"
    )
    evaluation = Evaluation(workspace, plan)
    details: Details = {
        "days": plan.split(),
        "response": asdict(evaluation.window.response),
        "caveats": evaluation.caveats,
        "logged_ratio": logged_ratio(evaluation.window, plan.test),
        "safe_trials": [trial.summary() for trial in safe],
        "seeds": [trial.summary() for trial in seeds],
        "test_ratios": evaluation.ratios,
    }
    candidate, best = None, best_of(seeds)
    if fittest := best or best_of(safe):
        details["prices"] = prices_record(evaluation.window, plan, fittest.networks["actor"])
    if safe:
        rival, others = evaluation.register_safe_policies(safe)
        crown_first_policy(workspace, rival, others)
    else:
        rival = _rival(registry, plan, best)
    if best is None:
        reason = _why_no_candidate(plan, seeds)
    else:
        candidate, evidence = evaluation.challenge(best, rival)
        details["gate"] = evidence.to_record()
        details |= evaluation.insight(candidate)
        reason = settle_candidate(
            workspace, candidate, evidence.passed, evidence.reason, plan.parent
        )
    successor = candidate
    if not safe and _may_renew(registry, plan, rival) and (renewed := evaluation.renew(rival)):
        successor, evidence = renewed
        renewal = advance(workspace, successor, evidence.reason, rival)
        reason = f"{renewal}. The networks stay as they were: {reason}"
    verdict = verdict_after_gate(
        workspace,
        plan.day,
        reason,
        before=before,
        rival=rival,
        is_first=bool(safe),
        candidate=candidate,
        successor=successor,
    )
    for caveat in evaluation.caveats:
        logger.warning(caveat)
    return Night(plan.day.isoformat(), *verdict, details)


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


def _why_no_candidate(plan: NightPlan, seeds: list[Trial]) -> str:
    if seeds:
        return f"every seed failed: {seeds[0].failure}"
    return (
        f"too little data: the gate needs {plan.settings.gate.min_episodes} campaign-days to "
        f"test on, and has {plan.test_episodes}"
    )
