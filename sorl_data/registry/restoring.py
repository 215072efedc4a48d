"""Gives an earlier champion the profiles of a later one, so that a rollback is not also stale."""

from dataclasses import replace
from typing import Any

from sorl_data.serving import Policy
from sorl_data.serving.model import Model

_OF_THE_NETWORKS = ("algorithm", "seed", "settings", "response", "safety", "test_ratio")


def with_profiles_of(earlier: Policy, later: Policy) -> tuple[Model, dict[str, Any]] | None:
    """The model, and what its manifest says of it. None if those profiles are no newer, or are for
    multipliers on another scale, as when only one of the two shades."""
    old, new = earlier.model, later.model
    is_alike = bool(old.shading) == bool(new.shading) and old.profiles.steps == new.profiles.steps
    if later.manifest["day"] <= earlier.manifest["day"] or not is_alike:
        return None
    about = {name: earlier.manifest[name] for name in _OF_THE_NETWORKS}
    about |= {name: later.manifest[name] for name in ("days", "lake_versions")}
    about |= {"parent": earlier.policy_id, "validation_share": None, "gate": None}
    return replace(old, campaigns=new.campaigns, profiles=new.profiles, shading=new.shading), about
