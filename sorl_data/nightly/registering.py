"""Stores a night's policies in the registry, each with its evidence from the test days."""

from sorl_data.nightly.scoring import GateDays, Scored
from sorl_data.nightly.servable import Servable, from_trial
from sorl_data.nightly.trials import Trial
from sorl_data.rollout.decision import Contender
from sorl_data.rollout.gate import Evidence
from sorl_data.rollout.incumbent import lead_over_incumbent
from sorl_data.rollout.intervals import mean_share


def register(
    days: GateDays, servable: Servable, scored: Scored, evidence: Evidence | None = None
) -> str:
    """Returns the policy's id. `evidence` is the gate's, for a candidate."""
    plan, loss = days.plan, servable.about["safety"]["measured_loss"]
    origin = {
        "parent": servable.parent,
        "night": plan.folder(days.workspace).name,
        "days": plan.days_by_use(),
        "lake_versions": plan.lake_versions,
        "test_ratio": mean_share(scored.scores),
        "incumbent": scored.incumbent and days.logged.when_exploring(scored.incumbent, loss),
        "gate": evidence and evidence.to_record(),
    }
    about = origin | servable.about
    return days.registry.register(servable.model, servable.algorithm, plan.day, about)


def register_trial(
    days: GateDays,
    trial: Trial,
    scored: Scored,
    rival_id: str | None = None,
    evidence: Evidence | None = None,
) -> str:
    """Makes a trial servable, and registers it."""
    servable = from_trial(days, trial, lead_over_incumbent(scored.incumbent), rival_id)
    return register(days, servable, scored, evidence)


def contender(days: GateDays, policy_id: str, scored: Scored) -> Contender:
    """A registered policy against the logged bidder, exploring as it will in service."""
    assert scored.incumbent
    loss = days.registry.manifest(policy_id)["safety"]["measured_loss"]
    return Contender(policy_id, days.logged.when_exploring(scored.incumbent, loss))
