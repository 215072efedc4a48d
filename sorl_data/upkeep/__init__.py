"""Looking after a workspace: checking it, freeing its space, and moving it."""

from sorl_data.upkeep.checkup import Finding, examine
from sorl_data.upkeep.garbage import Garbage, collect_garbage
from sorl_data.upkeep.moving import move

__all__ = ["Finding", "Garbage", "collect_garbage", "examine", "move"]
