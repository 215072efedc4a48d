"""Simulated live markets, in which a policy's true value can be measured."""

from sorl_data.market.bidders import Bidder, EvenPacer, FixedMultiplier
from sorl_data.market.config import PRESETS, MarketConfig
from sorl_data.market.env import MarketEnv
from sorl_data.market.hindsight import BestSingleMultiplier
from sorl_data.market.live import LiveDay
from sorl_data.market.market import Market
from sorl_data.market.result import DayResult

__all__ = [
    "PRESETS",
    "BestSingleMultiplier",
    "Bidder",
    "DayResult",
    "EvenPacer",
    "FixedMultiplier",
    "LiveDay",
    "Market",
    "MarketConfig",
    "MarketEnv",
]
