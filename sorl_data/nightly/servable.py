"""Gives trained weights the rest of what they bid with: profiles, steering and exploration."""

from dataclasses import asdict, replace
from datetime import date
from typing import Any, NamedTuple

from sorl_data.estimate.response import Response
from sorl_data.estimate.steering import with_steering
from sorl_data.learn.exploration import fit_exploration, no_exploration
from sorl_data.nightly.plan import RECORDED_SETTINGS
from sorl_data.nightly.scoring import GateDays
from sorl_data.nightly.trials import Trial
from sorl_data.replay.scores import Stored
from sorl_data.replay.window import Window
from sorl_data.serving import Policy
from sorl_data.serving.model import Model
from sorl_data.workspace import Workspace


class Servable(NamedTuple):
    """A model that is ready for the registry."""

    model: Model
    algorithm: str
    parent: str | None
    about: dict[str, Any]
    """What its manifest says of how it was made."""


def with_statistics(
    model: Model, workspace: Workspace, window: Window, response: Response
) -> Model:
    """`model` with all that is estimated from the window's days, and not trained."""
    campaigns, profiles = window.latest_profiles(response)
    profiles = with_steering(workspace, window.spending(), campaigns, profiles)
    return replace(model, campaigns=campaigns, profiles=profiles, shading=window.shading)


def from_trial(days: GateDays, trial: Trial, lead: float, parent: str | None) -> Servable:
    """Exploring may cost no more than its `lead` over the incumbent. `parent` is its rival."""
    registry, settings = days.registry, days.plan.settings.exploration
    actor, critic = trial.fitted
    bare = Model(actor, critic, actor, no_exploration(settings), (), days.recent_profiles)
    model = with_statistics(bare, days.workspace, days.window, days.trained_with)
    if settings.centre == "safe" and parent:
        *_, first = registry.lineage(parent)
        model = replace(model, centre=registry.policy(first["policy_id"]).model.actor)
    model, safety = fit_exploration(
        model, days.recent, days.recent_profiles, settings, days.window.response.measured, lead
    )
    about = {
        "seed": trial.seed,
        "settings": days.plan.settings.model_dump(include=RECORDED_SETTINGS),
        "response": asdict(days.trained_with),
        "validation_share": trial.validation,
        "safety": safety,
    }
    return Servable(model, trial.algorithm, parent, about)


def from_champion(days: GateDays, champion: Policy) -> Servable | None:
    """The champion's networks with tonight's statistics. None if it has those already."""
    manifest, (window, response) = champion.manifest, _source_of_refresh(days, champion)
    model = with_statistics(champion.model, days.workspace, window, response)
    if model.to_artifact() == champion.model.to_artifact():
        return None
    about = {
        "seed": manifest["seed"],
        # The networks keep the settings that trained them, and the shading follows tonight's.
        "settings": manifest["settings"] | days.plan.settings.model_dump(include={"bidding"}),
        "response": asdict(response),
        "validation_share": None,
        "safety": manifest["safety"],
        "networks_from": days.registry.standing().networks_of(champion.policy_id),
    }
    return Servable(model, manifest["algorithm"], champion.policy_id, about)


def as_refreshed(days: GateDays, champion: Policy) -> Stored:
    """For the replay: the champion's networks with, each day, the profiles of the night before."""
    window, response = _source_of_refresh(days, champion)
    return Stored(replace(champion.model, shading=window.shading), date.max, response)


def _source_of_refresh(days: GateDays, champion: Policy) -> tuple[Window, Response]:
    # Shading starts only with a gated candidate.
    window = days.window if champion.model.shading else days.window.with_shading(None)
    if champion.manifest["algorithm"] == "resolver":
        return window, days.trained_with
    # A trained actor misreads profiles made with another correction than it learnt with.
    return window, Response(**champion.manifest["response"])
