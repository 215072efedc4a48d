"""The gate stage: tests a night's policies, and hands the evidence to `rollout`."""

import logging
from dataclasses import asdict
from datetime import date
from pathlib import Path

import polars as pl

from sorl_data.errors import SorlError
from sorl_data.estimate.caveats import caveats
from sorl_data.nightly.evaluation import Evaluation, Scored
from sorl_data.nightly.plan import NightPlan
from sorl_data.nightly.pricing import prices_record
from sorl_data.nightly.trials import Trial, best_of, read_trials, safe_policy_of, training_set
from sorl_data.records.details import Details
from sorl_data.records.nights import Night
from sorl_data.records.outcomes import store_outcomes
from sorl_data.registry import Registry
from sorl_data.registry.catalog import day_of
from sorl_data.replay.gate_transitions import store_replayed_transitions
from sorl_data.rollout import decision
from sorl_data.rollout.decision import Contender, Outcome
from sorl_data.rollout.intervals import mean_share, paired_gain
from sorl_data.rollout.shadow import compare_shadow
from sorl_data.support.allocators import release_unused_memory
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# Chosen by hand. New profiles are not asked to show a gain, which would select on noise. This only
# catches networks that misread them, as after a change in how they are estimated.
_MAX_REFRESH_LOSS = 0.01


def decide(workspace: Workspace, folder: Path) -> Night:
    """Tests and registers the policies of the night in `folder`, and settles who bids."""
    training_set.cache_clear()
    release_unused_memory()
    return _Gate(workspace, folder).night()


class _Gate:
    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self._workspace, self._folder = workspace, folder
        self._plan = plan = NightPlan.read(folder)
        self._safe = read_trials(folder, plan.safe_trials)
        self._seeds = read_trials(folder, plan.seed_trials)
        self._best = best = best_of(self._seeds)
        self._candidate_actor = {"candidate": best.fitted[0]} if best else {}
        logger.info(
            f"Testing on {plan.test_episodes:,} campaign-days, {plan.test[0]} to {plan.test[-1]}"
        )
        self._evaluation = evaluation = Evaluation(workspace, folder)
        self._details = Details(
            days=plan.days_by_use(),
            response=asdict(evaluation.window.response),
            caveats=caveats(evaluation.window.catalog, evaluation.window.prices),
            logged_ratio=evaluation.logged.share(),
            safe_trials=[trial.summary() for trial in self._safe],
            seeds=[trial.summary() for trial in self._seeds],
        )

    def night(self) -> Night:
        plan, details = self._plan, self._details
        shadow = compare_shadow(self._workspace, self._builds())
        if fittest := self._best or best_of(self._safe):
            actor = fittest.fitted[0]
            details["prices"] = prices_record(self._evaluation.window, plan, actor)
        outcome = self._first_night() if self._safe else self._later_night()
        # The record is timed now. After a rollback between the verdict and that time, later nights
        # would find a champion that the history does not explain, and refuse to run.
        night = Night(plan.day.isoformat(), *outcome.verdict, details)
        details["incumbent"] = outcome.incumbent
        details["test_ratios"] = {
            policy_id: mean_share(scores) for policy_id, scores in self._evaluation.scores.items()
        }
        details["outcomes"] = store_outcomes(
            self._folder,
            self._evaluation.window.catalog,
            self._evaluation.scores,
            plan.settings.gate.confidence,
        )
        details["caveats"][:0] = outcome.warnings
        if outcome.refresh:
            details["refresh"] = outcome.refresh
        if shadow:
            details["shadow"] = shadow
        for caveat in details["caveats"]:
            logger.warning(caveat)
        return night

    def _first_night(self) -> Outcome:
        """There is no champion, so the best safe policy is the candidate's rival."""
        evaluation, best = self._evaluation, safe_policy_of(self._safe)
        if best is None:
            raise SorlError(
                f"No safe policy could be fitted to these logs: {self._safe[0].failure}."
            )
        trials = {trial.algorithm: trial for trial in self._safe if trial.actor}
        actors = {name: trial.fitted[0] for name, trial in trials.items()}
        scored = evaluation.score(actors | self._candidate_actor, actors.keys() - {best.algorithm})
        ids = {name: evaluation.register_trial(trials[name], scored[name]) for name in trials}
        rival_id, rival = ids.pop(best.algorithm), scored[best.algorithm]
        if (share := mean_share(rival.scores)) < (needed := self._plan.settings.gate.min_ratio):
            self._details["caveats"].append(
                f"The safe policy wins {share:.3f} of the best single multiplier's value, and a "
                f"candidate would need {needed:g}. Check the logs and the budgets before you "
                "serve it."
            )
        candidate, reason = self._challenge(scored, rival_id, rival)
        safe = Contender(rival_id, evaluation.against_incumbent(rival_id, rival))
        return decision.settle_first_night(
            self._workspace, safe, list(ids.values()), candidate, reason
        )

    def _later_night(self) -> Outcome:
        """The candidate's rival is what would bid in its place: the champion, refreshed."""
        evaluation, plan = self._evaluation, self._plan
        champion = decision.rival_of(
            Registry(self._workspace), plan.day, self._folder.name, plan.parent
        )
        stored = {
            "served": evaluation.as_served(champion),
            "refreshed": evaluation.as_refreshed(champion),
        }
        scored = evaluation.score({**stored, **self._candidate_actor})
        served, refreshed = scored["served"], scored["refreshed"]
        evaluation.scores[champion] = served.scores
        may_refresh = self._may_refresh(champion, refreshed, served)
        rival = refreshed if may_refresh else served
        candidate, reason = self._challenge(scored, champion, rival)
        return decision.settle_later_night(
            self._workspace,
            plan.day,
            Contender(champion, evaluation.against_incumbent(champion, rival)),
            candidate,
            reason,
            trained_from=plan.parent,
            refresh=lambda: evaluation.register_refresh(champion, rival) if may_refresh else None,
        )

    def _may_refresh(self, champion: str, refreshed: Scored, served: Scored) -> bool:
        """Compares them on the test days that the champion's own profiles have not seen."""
        # Shading is worth more than the limit, so this check would never let it be turned off.
        shades = Registry(self._workspace).policy(champion).model.shading is not None
        if shades and not self._plan.settings.bidding.shading:
            return True
        unseen = pl.col("day") > day_of(champion)
        new, old = refreshed.scores.filter(unseen), served.scores.filter(unseen)
        if new.is_empty():
            return True
        gain = paired_gain(new, old, self._plan.settings.gate.confidence)
        if gain.high >= -_MAX_REFRESH_LOSS:
            return True
        self._details["caveats"].append(
            f"{champion} keeps its profiles, because it would win {-gain.mean:.1%} less with "
            "current ones. Each night tries again."
        )
        return False

    def _challenge(
        self, scored: dict[str, Scored], rival_id: str, rival: Scored
    ) -> tuple[Contender | None, str]:
        """Registers the best seed with the gate's evidence. Returns it and the gate's reason."""
        if self._best is None:
            return None, _why_no_candidate(self._plan, self._seeds)
        evaluation, own = self._evaluation, scored["candidate"]
        evidence = evaluation.judge(own, rival)
        policy_id = evaluation.register_trial(self._best, own, rival_id, evidence)
        store_replayed_transitions(self._workspace, {policy_id: own.scores, rival_id: rival.scores})
        self._details["gate"] = evidence.to_record()
        self._details["q_curves"] = evaluation.q_curves(policy_id)
        against = evaluation.against_incumbent(policy_id, own)
        return Contender(policy_id, against, evidence.passed), evidence.reason

    def _builds(self) -> dict[date, Path]:
        return {day: self._workspace.derived / name for day, name in self._plan.builds.items()}


def _why_no_candidate(plan: NightPlan, seeds: list[Trial]) -> str:
    if seeds:
        return f"every seed failed: {seeds[0].failure}"
    return (
        f"too little data: the gate needs {plan.settings.gate.min_episodes} campaign-days to "
        f"test on, and has {plan.test_episodes}"
    )
