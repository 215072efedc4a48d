"""Scores a night's policies on its test days, and registers them with that evidence."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.network import Network
from sorl_data.bidding.profiles import Profiles
from sorl_data.estimate.response import Response
from sorl_data.estimate.steering import with_steering
from sorl_data.learn.exploration import fit_exploration, no_exploration
from sorl_data.learn.fqe import second_opinion
from sorl_data.learn.q_curves import q_curves
from sorl_data.nightly.plan import RECORDED_SETTINGS, NightPlan
from sorl_data.nightly.trials import Trial, learning_window
from sorl_data.records.details import IncumbentRecord
from sorl_data.registry import Registry
from sorl_data.replay.scores import Stored, score_policies
from sorl_data.replay.window import Window
from sorl_data.rollout.gate import Evidence, SecondLook, judge
from sorl_data.rollout.incumbent import LoggedBidder, lead_over_incumbent
from sorl_data.rollout.intervals import mean_share, pair
from sorl_data.serving.model import Model
from sorl_data.support.allocators import release_unused_memory
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# Chosen by hand: enough to measure what exploring loses, and few enough to replay quickly.
_EXPLORATION_EPISODES = 300


class Scored(NamedTuple):
    """One policy's results on the test days."""

    policy: Actor | Stored
    scores: pl.DataFrame
    incumbent: IncumbentRecord | None
    """Without exploring, whose cost `against_incumbent` adds. None if it is not to bid."""


def with_statistics(
    model: Model, workspace: Workspace, window: Window, response: Response
) -> Model:
    """`model` with all that is estimated from the window's days, and not trained."""
    campaigns, profiles = window.latest_profiles(response)
    profiles = with_steering(workspace, window.catalog, campaigns, profiles)
    return replace(model, campaigns=campaigns, profiles=profiles, shading=window.shading)


class Evaluation:
    """Gathers the night's evidence. What follows from it is for `rollout` to decide."""

    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self._plan = plan = NightPlan.read(folder)
        self._workspace, self._night, self._registry = workspace, folder.name, Registry(workspace)
        self.window = plan.window(workspace, list(plan.builds))
        self._recent = self.window.curves(plan.validation + plan.test, _EXPLORATION_EPISODES)
        self._trained_with = learning_window(workspace, plan).response
        self._recent_profiles = self.window.profiles(
            self._recent.episodes.table, self._trained_with
        )
        ours, incumbent = self._registry.standing().statuses, plan.settings.incumbent
        self.logged = LoggedBidder(self.window, plan.test, lambda tag: incumbent.owns(tag, ours))
        self.scores: dict[str, pl.DataFrame] = {}
        """The test days' scores, by policy id."""

    def score(
        self, policies: Mapping[str, Actor | Stored], outdone: Collection[str] = ()
    ) -> dict[str, Scored]:
        """Replays the test days with their budgets, and again with what was really spent.

        Those that are already `outdone` by another skip the second.
        """
        plan, confidence = self._plan, self._plan.settings.gate.confidence
        twins = {name: f"{name} at equal spend" for name in policies if name not in outdone}
        everyone = {**policies, **{twin: policies[name] for name, twin in twins.items()}}
        scores = score_policies(
            self.window, plan.test, everyone, self._trained_with, at_logged_spend=twins.values()
        )
        release_unused_memory()
        against = {name: self.logged.compare(scores[twins[name]], confidence) for name in twins}
        return {name: Scored(policies[name], scores[name], against.get(name)) for name in policies}

    def judge(self, candidate: Scored, rival: Scored) -> Evidence:
        """Puts the candidate through the gate."""
        settings = self._plan.settings.gate
        own, other = (self._on_recent_days(each.policy) for each in (candidate, rival))
        opinion = second_opinion(own, other, self._recent, settings.confidence)
        second_look = SecondLook(self._plan.split, partial(self._pair_on, candidate, rival))
        evidence = judge(candidate.scores, rival.scores, settings, second_look)
        return replace(evidence, second_opinion=opinion)

    def register_trial(
        self,
        trial: Trial,
        scored: Scored,
        parent: str | None = None,
        evidence: Evidence | None = None,
    ) -> str:
        """Fits a trained policy's exploration, and stores it. `parent` is its rival at the gate."""
        plan = self._plan
        settings = plan.settings.exploration
        actor, critic = trial.fitted
        bare = Model(actor, critic, actor, no_exploration(settings), (), self._recent_profiles)
        model = with_statistics(bare, self._workspace, self.window, self._trained_with)
        if settings.centre == "safe" and parent:
            *_, first = self._registry.lineage(parent)
            model = replace(model, centre=self._registry.policy(first["policy_id"]).model.actor)
        measured, lead = self.window.response.measured, lead_over_incumbent(scored.incumbent)
        model, safety = fit_exploration(
            model, self._recent, self._recent_profiles, settings, measured, lead
        )
        about = {
            "gate": evidence and evidence.to_record(),
            "seed": trial.seed,
            "settings": plan.settings.model_dump(include=RECORDED_SETTINGS),
            "response": asdict(self._trained_with),
            "validation_share": trial.validation,
            "safety": safety,
        }
        return self._register(model, trial.algorithm, parent, scored, about)

    def register_refresh(self, champion: str, scored: Scored) -> str | None:
        """Stores the champion's networks with tonight's statistics, unless it has those already."""
        policy = self._registry.policy(champion)
        manifest = policy.manifest
        window = self._window_of(policy.model)
        response = self._response_for(manifest)
        model = with_statistics(policy.model, self._workspace, window, response)
        if model.to_artifact() == policy.model.to_artifact():
            return None
        about = {name: manifest[name] for name in ("seed", "settings", "safety")}
        about |= {"gate": None, "validation_share": None, "response": asdict(response)}
        # The networks keep the settings that trained them, and the shading follows tonight's.
        about["settings"] = about["settings"] | self._plan.settings.model_dump(include={"bidding"})
        about["networks_from"] = self._registry.standing().networks_of(champion)
        return self._register(model, manifest["algorithm"], champion, scored, about)

    def against_incumbent(self, policy_id: str, scored: Scored) -> IncumbentRecord:
        """How a registered policy compares with the logged bidder, exploring as it does."""
        return self._exploring(scored, self._registry.manifest(policy_id))

    def as_served(self, policy_id: str) -> Stored:
        """A policy with the profiles that it holds."""
        return Stored(self._registry.policy(policy_id).model, date.min)

    def as_refreshed(self, policy_id: str) -> Stored:
        """A policy's networks with, on each day, the profiles of the night before."""
        policy = self._registry.policy(policy_id)
        model = replace(policy.model, shading=self._window_of(policy.model).shading)
        return Stored(model, date.max, self._response_for(policy.manifest))

    def q_curves(self, policy_id: str) -> Any:
        """The report's chart of a policy's critic, which decides nothing."""
        model = self._registry.policy(policy_id).model
        return q_curves(model, self._recent, self._recent_profiles)

    def _exploring(self, scored: Scored, manifest: Mapping[str, Any]) -> IncumbentRecord:
        assert scored.incumbent
        return self.logged.when_exploring(scored.incumbent, manifest["safety"]["measured_loss"])

    def _pair_on(self, candidate: Scored, rival: Scored, days: list[date]) -> pl.DataFrame | None:
        if self.window.on(days).is_empty():
            return None
        logger.info(f"The test days cannot tell alone, so {len(days)} earlier days are replayed")
        both = {"candidate": candidate.policy, "rival": rival.policy}
        scores = score_policies(self.window.without_refits(), days, both, self._trained_with)
        return pair(scores["candidate"], scores["rival"])

    def _response_for(self, manifest: Mapping[str, Any]) -> Response:
        """A trained actor misreads profiles made with another correction than it learnt with."""
        if manifest["algorithm"] == "resolver":
            return self._trained_with
        return Response(**manifest["response"])

    def _window_of(self, model: Model) -> Window:
        """Where its refresh comes from: shading starts only with a gated candidate."""
        return self.window if model.shading else self.window.with_shading(None)

    def _on_recent_days(self, policy: Actor | Stored) -> tuple[Network, Profiles]:
        if isinstance(policy, Stored):
            profiles = policy.profiles(self._recent.episodes.table, self.window)
            return policy.model.actor.as_network(), profiles
        return policy.as_network(), self._recent_profiles

    def _register(
        self,
        model: Model,
        algorithm: str,
        parent: str | None,
        scored: Scored,
        about: dict[str, Any],
    ) -> str:
        plan = self._plan
        origin = {
            "parent": parent,
            "night": self._night,
            "days": plan.days_by_use(),
            "lake_versions": plan.lake_versions,
            "test_ratio": mean_share(scored.scores),
            "incumbent": scored.incumbent and self._exploring(scored, about),
        }
        policy_id = self._registry.register(model, algorithm, plan.day, origin | about)
        self.scores[policy_id] = scored.scores
        return policy_id
