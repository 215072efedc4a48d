"""Nightly retraining of auto-bidding policies.

Nothing is imported here, so that `sorl_data.serving` loads with numpy alone.
"""

__version__ = "0.2.0"
