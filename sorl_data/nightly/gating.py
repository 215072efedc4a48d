"""The gate's steps in order: score, judge, make servable, register, and settle who bids."""

import logging
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import NamedTuple

import polars as pl

from sorl_data.bidding.actor import Actor
from sorl_data.errors import SorlError
from sorl_data.estimate.caveats import caveats
from sorl_data.learn.q_curves import q_curves
from sorl_data.nightly import servable
from sorl_data.nightly.plan import NightPlan
from sorl_data.nightly.pricing import prices_record
from sorl_data.nightly.registering import contender, register, register_trial
from sorl_data.nightly.scoring import GateDays, Scored, as_canary, score, second_look, validated
from sorl_data.nightly.trials import Trial, best_of, read_trials, safe_policy_of
from sorl_data.records.details import CanaryRecord, Details
from sorl_data.records.nights import Night
from sorl_data.records.outcomes import store_outcomes
from sorl_data.replay.gate_transitions import store_replayed_transitions
from sorl_data.replay.scores import Stored
from sorl_data.rollout.decision import (
    Contender,
    Outcome,
    rival_of,
    settle_first_night,
    settle_later_night,
)
from sorl_data.rollout.gate import Check, judge
from sorl_data.rollout.handover import starts_at_once
from sorl_data.rollout.intervals import mean_share
from sorl_data.rollout.rivals import describe_rivals
from sorl_data.rollout.shadow import compare_shadow
from sorl_data.rollout.ungated import doubt_of_safe_policy, objection_to_refresh
from sorl_data.support.allocators import release_unused_memory
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_Scores = dict[str, pl.DataFrame]
"""The test days' scores, by policy id."""


class _Challenge(NamedTuple):
    """The best seed's result at the gate. There is no candidate if no seed could be trained."""

    candidate: Contender | None
    reason: str
    scores: _Scores
    details: Details


class _Settled(NamedTuple):
    outcome: Outcome
    scores: _Scores
    details: Details
    caveat: str | None


def decide(workspace: Workspace, folder: Path) -> Night:
    """Tests and registers the policies of the night in `folder`, and settles who bids."""
    plan = NightPlan.read(folder)
    safe, seeds = read_trials(folder, plan.safe_trials), read_trials(folder, plan.seed_trials)
    days = GateDays.of(workspace, plan)
    tested = len(days.window.on(plan.test))
    logger.info(f"Testing on {tested:,} campaign-days, {plan.test[0]} to {plan.test[-1]}")
    # This comes before the replays, whose memory it could not use again.
    fittest = best_of(seeds) or best_of(safe)
    prices = fittest and prices_record(days.window, plan, fittest.fitted[0])
    release_unused_memory()
    trials = validated(days, safe + seeds)
    safe, seeds = trials[: len(safe)], trials[len(safe) :]
    described = _describe(days, safe, seeds)
    if prices:
        described["prices"] = prices
    if safe:
        outcome, scores, found, caveat = _first_night(days, safe, seeds)
    else:
        outcome, scores, found, caveat = _later_night(days, seeds)

    details = described | found
    # The record is timed now. After a rollback between the verdict and that time, later nights
    # would find a champion that the history does not explain, and refuse to run.
    night = Night(plan.day.isoformat(), *outcome.verdict, details)
    details["incumbent"] = outcome.incumbent
    details["test_ratios"] = {policy_id: mean_share(own) for policy_id, own in scores.items()}
    confidence = plan.settings.gate.confidence
    # Days that our own policies bid are no part of what the incumbent did.
    logged = days.window.catalog if days.logged.episodes.is_empty() else days.logged.episodes
    details["outcomes"] = store_outcomes(folder, logged, scores, confidence)
    details["caveats"] = outcome.warnings + details["caveats"] + ([caveat] if caveat else [])
    if outcome.refresh:
        details["refresh"] = outcome.refresh
    for each in details["caveats"]:
        logger.warning(each)
    return night


def _first_night(days: GateDays, safe: list[Trial], seeds: list[Trial]) -> _Settled:
    """There is no champion, so the best safe policy is the candidate's rival."""
    if (best := safe_policy_of(safe)) is None:
        raise SorlError(f"No safe policy could be fitted to these logs: {safe[0].failure}.")
    trials = {trial.algorithm: trial for trial in safe if trial.actor}
    actors = {name: trial.fitted[0] for name, trial in trials.items()}
    scored = score(days, actors | _candidate(seeds), outdone=actors.keys() - {best.algorithm})
    ids = {name: register_trial(days, trials[name], scored[name]) for name in trials}
    rival_id, rival = ids[best.algorithm], scored[best.algorithm]
    fallback = contender(days, rival_id, rival)
    at_once = starts_at_once(days.workspace, fallback.incumbent)
    challenge = _challenge(days, seeds, scored, rival_id, rival, best.validation, at_once)
    if not (at_once or (challenge.candidate and challenge.candidate.passed)):
        canary = as_canary(days, rival_id, rival, None)
        challenge.details.update({"canary": canary} if canary else {})
        if canary and _is_harmful(days, canary):
            finding = f"{fallback.incumbent['finding']}, but {canary['finding']}"
            fallback.incumbent.update({"standing": "worse", "finding": finding})
    outcome = settle_first_night(
        days.workspace,
        fallback,
        [policy_id for policy_id in ids.values() if policy_id != rival_id],
        challenge.candidate,
        challenge.reason,
    )
    scores = {ids[name]: scored[name].scores for name in ids} | challenge.scores
    doubt = doubt_of_safe_policy(rival.scores, days.plan.settings.gate)
    return _Settled(outcome, scores, challenge.details, doubt)


def _later_night(days: GateDays, seeds: list[Trial]) -> _Settled:
    """The candidate's rival is what would bid in its place: the champion, refreshed."""
    plan, registry = days.plan, days.registry
    rival_id = rival_of(registry, plan.day, plan.folder(days.workspace).name, plan.parent)
    champion = registry.policy(rival_id)
    stored = {
        "served": Stored(champion.model, date.min),
        "refreshed": servable.as_refreshed(days, champion),
    }
    scored = score(days, {**stored, **_candidate(seeds)})
    served, refreshed = scored["served"], scored["refreshed"]
    objection = objection_to_refresh(champion, refreshed.scores, served.scores, plan.settings)
    rival = served if objection else refreshed
    challenge = _challenge(days, seeds, scored, rival_id, rival)

    def register_refresh() -> str | None:
        new = None if objection else servable.from_champion(days, champion)
        return register(days, new, refreshed) if new else None

    outcome = settle_later_night(
        days.workspace,
        plan.day,
        contender(days, rival_id, rival),
        challenge.candidate,
        challenge.reason,
        trained_from=plan.parent,
        refresh=register_refresh,
    )
    scores = {rival_id: served.scores} | challenge.scores
    if outcome.refresh:
        scores[outcome.refresh["policy_id"]] = refreshed.scores
    return _Settled(outcome, scores, challenge.details, objection)


def _candidate(seeds: list[Trial]) -> dict[str, Actor]:
    best = best_of(seeds)
    return {"candidate": best.fitted[0]} if best else {}


def _challenge(
    days: GateDays,
    seeds: list[Trial],
    scored: dict[str, Scored],
    rival_id: str,
    rival: Scored,
    rival_validation: float | None = None,
    rival_bids: bool = True,
) -> _Challenge:
    """Judges the best seed against its rival, and registers it with that evidence.

    Only a first night's rival has a validation score, and that one may not get to bid.
    """
    if (best := best_of(seeds)) is None:
        return _Challenge(None, _why_no_candidate(days.plan, seeds), {}, {})
    own, settings = scored["candidate"], days.plan.settings.gate
    lead = None if rival_validation is None else (best.validation or 0) - rival_validation
    # Keeping a champion that harms a campaign just as much would mend nothing.
    harm, rivals_harm = (_worst_against_incumbent(each) for each in (own, rival))
    harm = None if lead is None and rivals_harm and not rivals_harm.passed else harm
    evidence = judge(own.scores, rival.scores, settings, second_look(days, own, rival), lead, harm)
    policy_id = register_trial(days, best, own, rival_id, evidence)
    store_replayed_transitions(days.workspace, {policy_id: own.scores, rival_id: rival.scores})
    model = days.registry.policy(policy_id).model
    details = Details(
        gate=evidence.to_record(), q_curves=q_curves(model, days.recent, days.recent_profiles)
    )
    passed, reason = evidence.passed, evidence.reason
    if lead is None and own.scores["stake"].count():
        reason += f"; {evidence.side_effects}"
    if passed and (canary := as_canary(days, policy_id, own, rival if rival_bids else None)):
        details["canary"] = canary
        if _is_harmful(days, canary):
            passed, reason = False, canary["finding"]
    candidate = contender(days, policy_id, own)._replace(passed=passed)
    return _Challenge(candidate, reason, {policy_id: own.scores}, details)


def _worst_against_incumbent(scored: Scored) -> Check | None:
    found = scored.incumbent and scored.incumbent.get("worst_campaign")
    return Check(**found) if found else None


def _is_harmful(days: GateDays, canary: CanaryRecord) -> bool:
    return canary["gain"]["high"] < -days.plan.settings.rollout.tolerance


def _why_no_candidate(plan: NightPlan, seeds: list[Trial]) -> str:
    if seeds:
        return f"every seed failed: {seeds[0].failure}"
    return (
        f"too little data: the gate needs {plan.settings.gate.min_episodes} campaign-days to "
        f"test on, and has {plan.test_episodes}"
    )


def _describe(days: GateDays, safe: list[Trial], seeds: list[Trial]) -> Details:
    """What the record says of the night's logs and trials, none of which decides anything."""
    plan, window = days.plan, days.window
    details = Details(
        days=plan.days_by_use(),
        rivals=describe_rivals(window.catalog),
        response=asdict(window.response),
        caveats=caveats(window.catalog, window.prices),
        logged_ratio=days.logged.share(),
        safe_trials=[trial.summary() for trial in safe],
        seeds=[trial.summary() for trial in seeds],
    )
    logger.info(details["rivals"]["finding"])
    builds = {day: days.workspace.derived / name for day, name in plan.builds.items()}
    if shadow := compare_shadow(days.workspace, builds):
        details["shadow"] = shadow
    return details
