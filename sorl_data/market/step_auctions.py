"""The auctions of one step, one by one."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from sorl_data.market.auction import Floats, Integers


class StepAuctions(NamedTuple):
    """Each array has an entry for each auction that a campaign reached, by campaign and time."""

    row: Integers
    value: Floats
    price: Floats
    """The least winning bid."""
    floor: Floats
    first_price: NDArray[np.bool_]
    exchange: NDArray[np.str_]
    lost_downstream: NDArray[np.bool_]
    reported: NDArray[np.bool_]
    """Whether the price is told, in columns: after a loss, and after a win."""
    won: NDArray[np.bool_]
    cost: Floats


@runtime_checkable
class ListsAuctions(Protocol):
    def last_step(self) -> StepAuctions:
        """Of the latest `run_step`."""
