"""Scores a night's policies on its test days, and registers them with their exploration."""

from dataclasses import asdict, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from sorl_data.core.network import Network
from sorl_data.errors import SorlError
from sorl_data.evaluate.fqe import second_opinion
from sorl_data.evaluate.gate import Evidence, judge
from sorl_data.evaluate.q_curves import q_curves
from sorl_data.evaluate.renewal import judge_renewal, with_renewed
from sorl_data.evaluate.replayed import store_replayed_transitions
from sorl_data.evaluate.safety import fit_exploration, no_exploration
from sorl_data.evaluate.scores import Stored, score_policies
from sorl_data.nightly.plan import RECORDED_SETTINGS, NightPlan
from sorl_data.nightly.trials import Trial, best_of, learning_window
from sorl_data.records.details import Details
from sorl_data.registry import Registry
from sorl_data.replay.caveats import caveats
from sorl_data.replay.corrected import Response
from sorl_data.serving.model import Model
from sorl_data.workspace import Workspace

_EXPLORATION_EPISODES = 300


class Evaluation:
    """Gathers the night's evidence. What follows from it is for `rollout` to decide."""

    def __init__(self, workspace: Workspace, plan: NightPlan) -> None:
        self._workspace, self._plan, self._registry = workspace, plan, Registry(workspace)
        self.window = plan.window(workspace, list(plan.builds))
        self._recent = self.window.curves(plan.validation + plan.test, _EXPLORATION_EPISODES)
        self._trained_with = learning_window(workspace, plan).response
        self._recent_profiles = self.window.profiles(
            self._recent.episodes.table, self._trained_with
        )
        self._campaigns, self._profiles = self.window.latest_profiles(self._trained_with)
        self.ratios: dict[str, float] = {}
        """R/R* on the test days, by policy."""
        self.caveats = caveats(self.window.catalog, self.window.prices)

    def register_safe_policies(self, trials: list[Trial]) -> tuple[str, list[str]]:
        """Returns the id of the best one on the validation days, and the ids of the others."""
        best = best_of(trials)
        if best is None:
            raise SorlError(f"No safe policy could be fitted to these logs: {trials[0].failure}.")
        finished = {trial.algorithm: trial for trial in trials if trial.networks}
        scores = self._score({name: trial.networks["actor"] for name, trial in finished.items()})
        ids = {name: self._register(finished[name], scores[name]) for name in finished}
        share = float(scores[best.algorithm]["share"].to_numpy().mean())
        if share < (least := self._plan.settings.gate.min_ratio):
            self.caveats.append(
                f"The safe policy's R/R* is {share:.3f}, and a candidate would need {least:g}. "
                "Check the logs and the budgets before you serve it."
            )
        return ids.pop(best.algorithm), list(ids.values())

    def challenge(self, trial: Trial, rival: str) -> tuple[str, Evidence]:
        actor, stored = trial.networks["actor"], self._stored(rival)
        scores = self._score({"candidate": actor, "champion": stored})
        evidence = judge(scores["candidate"], scores["champion"], self._plan.settings.gate)
        opinion = second_opinion(
            (actor, self._recent_profiles),
            (stored.model.actor, stored.profiles(self._recent.episodes.table, self.window)),
            self._recent,
            self._plan.settings.gate.confidence,
        )
        evidence = replace(evidence, second_opinion=opinion)
        self.ratios[rival] = _ratio(scores["champion"])
        candidate = self._register(trial, scores["candidate"], rival, evidence)
        played = {candidate: scores["candidate"], rival: scores["champion"]}
        store_replayed_transitions(self._workspace, played)
        return candidate, evidence

    def renew(self, champion: str) -> tuple[str, Evidence] | None:
        """Registers the champion with current profiles for the campaigns that clearly need them."""
        stored = self._stored(champion)
        current = replace(stored, through=date.max, renewed={})
        scores = self._score({"renewed": current, "champion": stored})
        found = judge_renewal(scores["renewed"], scores["champion"], self._plan.settings.gate)
        if found is None or not found[1].passed:
            return None
        stale, evidence = found
        campaigns, profiles = self.window.latest_profiles(stored.response)
        rows = np.array([campaigns.index(name) for name in stale])
        model = with_renewed(stored.model, stale, profiles.take(rows))
        is_stale = scores["renewed"]["campaign_id"].is_in(stale)
        mixed = pl.concat(
            [scores["renewed"].filter(is_stale), scores["champion"].filter(~is_stale)]
        )
        manifest = self._registry.manifest(champion)
        about = {name: manifest[name] for name in ("seed", "settings", "response", "safety")}
        about |= self._about(mixed, champion, evidence) | {"validation_share": None}
        renewed = {**stored.renewed, **dict.fromkeys(stale, self._plan.day)}
        about["renewal"] = {
            "other_profiles_through": stored.through.isoformat(),
            "profiles_through": {name: day.isoformat() for name, day in renewed.items()},
        }
        policy_id = self._registry.register(model, manifest["algorithm"], self._plan.day, about)
        self.ratios[policy_id] = about["test_ratio"]
        return policy_id, evidence

    def insight(self, candidate: str) -> Details:
        """What the report shows beside the gate's evidence. None of it decides anything."""
        model = self._registry.policy(candidate).model
        return {"q_curves": q_curves(model, self._recent, self._recent_profiles)}

    def _stored(self, policy_id: str) -> Stored:
        policy = self._registry.policy(policy_id)
        renewal = policy.manifest.get("renewal", {})
        through = date.fromisoformat(renewal.get("other_profiles_through", policy.manifest["day"]))
        days = renewal.get("profiles_through", {})
        renewed = {name: date.fromisoformat(day) for name, day in days.items()}
        return Stored(policy.model, through, Response(**policy.manifest["response"]), renewed)

    def _score(self, policies: dict[str, Any]) -> dict[str, pl.DataFrame]:
        return score_policies(self.window, self._plan.test, policies, self._trained_with)

    def _register(
        self,
        trial: Trial,
        scores: pl.DataFrame,
        parent: str | None = None,
        evidence: Evidence | None = None,
    ) -> str:
        plan = self._plan
        settings = plan.settings.exploration
        actor, critic = trial.networks["actor"], trial.networks["critic"]
        model = Model(
            actor,
            critic,
            actor,
            no_exploration(settings),
            self._campaigns,
            self._profiles,
            shading=self.window.shading,
        )
        if settings.centre == "safe" and parent:
            model = replace(model, centre=self._first_actor(parent))
        measured = self.window.response.measured
        model, safety = fit_exploration(
            model, self._recent, self._recent_profiles, settings, measured
        )
        about = self._about(scores, parent, evidence) | {
            "seed": trial.seed,
            "settings": plan.settings.model_dump(include=RECORDED_SETTINGS),
            "response": asdict(self._trained_with),
            "validation_share": trial.validation,
            "safety": safety,
        }
        policy_id = self._registry.register(model, trial.algorithm, plan.day, about)
        self.ratios[policy_id] = _ratio(scores)
        return policy_id

    def _about(
        self, scores: pl.DataFrame, parent: str | None, evidence: Evidence | None
    ) -> dict[str, Any]:
        return {
            "parent": parent,
            "days": self._plan.split(),
            "lake_versions": self._plan.lake_versions,
            "test_ratio": _ratio(scores),
            "gate": evidence and evidence.to_record(),
        }

    def _first_actor(self, policy_id: str) -> Network:
        while parent := self._registry.manifest(policy_id)["parent"]:
            policy_id = parent
        return self._registry.policy(policy_id).model.actor


def _ratio(scores: pl.DataFrame) -> float:
    return float(scores["ratio"].to_numpy().mean())
