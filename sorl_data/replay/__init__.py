"""Logged auctions, bid on again: the paper's virtual advertising system."""

from sorl_data.replay.totals import replay, replay_by_campaign
from sorl_data.replay.transitions_file import export_transitions

__all__ = ["export_transitions", "replay", "replay_by_campaign"]
