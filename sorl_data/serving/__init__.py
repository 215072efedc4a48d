"""Bidding with an exported policy. Imports numpy and the standard library, nothing else."""

from sorl_data.bidding.history import StepStats
from sorl_data.serving.bidder import Bidder
from sorl_data.serving.decisions import Decision, Decisions
from sorl_data.serving.errors import ArtifactError, RequestError
from sorl_data.serving.flight import Flight
from sorl_data.serving.impact import ImpactBid, ImpactBids, ImpactModel, load_impact
from sorl_data.serving.incumbent import Incumbent
from sorl_data.serving.policy import Policy, load
from sorl_data.serving.routing import Rollout, in_canary, load_rollout

__all__ = [
    "ArtifactError",
    "Bidder",
    "Decision",
    "Decisions",
    "Flight",
    "ImpactBid",
    "ImpactBids",
    "ImpactModel",
    "Incumbent",
    "Policy",
    "RequestError",
    "Rollout",
    "StepStats",
    "in_canary",
    "load",
    "load_impact",
    "load_rollout",
]
