"""Whether the logs of a day, and of each campaign, are sound enough to learn from."""

from sorl_data.nightly.health.campaigns import CampaignHealth, check_campaigns, describe_faults
from sorl_data.nightly.health.days import Check, DayHealth, check_days, check_freshness, today

__all__ = [
    "CampaignHealth",
    "Check",
    "DayHealth",
    "check_campaigns",
    "check_days",
    "check_freshness",
    "describe_faults",
    "today",
]
