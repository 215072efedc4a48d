"""Immutable versions of policies and impact models, and the history of which one served."""

from sorl_data.registry.export import export
from sorl_data.registry.lineage import describe, diff
from sorl_data.registry.publishing import publish
from sorl_data.registry.store import Registry

__all__ = ["Registry", "describe", "diff", "export", "publish"]
