"""Logged auctions, bid on again: the paper's virtual advertising system."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sorl_data.replay.seats import DayTerms
    from sorl_data.replay.totals import replay, replay_by_campaign
    from sorl_data.replay.transitions_file import export_transitions

__all__ = ["DayTerms", "export_transitions", "replay", "replay_by_campaign"]


def __getattr__(name: str) -> Any:
    """Loads the public functions on first use, so that a query does not wait for numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"export_transitions": "transitions_file", "DayTerms": "seats"}.get(name, "totals")
    return getattr(import_module(f"{__name__}.{module}"), name)
