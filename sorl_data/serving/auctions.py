"""Checks the auctions that a bidder asks about, and works out their bids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sorl_data.bidding.shading import Shading
from sorl_data.serving.decisions import Decision
from sorl_data.serving.errors import RequestError
from sorl_data.serving.requests import MAX_INPUT
from sorl_data.support.arrays import Flags, Floats


class Auctions(NamedTuple):
    """Each array has an entry for each auction, or no axis if one entry stands for all."""

    shape: tuple[int, ...]
    values: Floats
    first_price: Flags
    floor: Floats
    """0 for none."""
    context: dict[str, NDArray[Any]]

    def bids(self, decision: Decision, shading: Shading | None) -> Floats:
        """Each auction's bid, before the cap."""
        bids = worth = decision.multiplier * self.values
        if shading and (table := shading.table_of(decision.campaign_id)):
            shaded = table.bids(worth, self.values, shading.segments.of(self.context), self.floor)
            bids = np.where(self.first_price, shaded, worth)
        return np.broadcast_to(bids, self.shape)


def read_auctions(
    values: ArrayLike,
    auction_type: ArrayLike,
    floor: ArrayLike | None,
    context: Mapping[str, ArrayLike] | None,
) -> Auctions:
    """The arguments of `Policy.bids`, checked."""
    if not isinstance(context, Mapping | None):
        raise RequestError("context must map column names, such as x_exchange, to their entries.")
    worth = _amounts("value", values, optional=False)
    first_price = is_first_price(auction_type)
    floors = _amounts("floor", floor, optional=True)
    columns = {name: _texts(entries) for name, entries in (context or {}).items()}
    named = {"values": worth, "auction_type": first_price, "floor": floors, **columns}
    shapes = {name: array.shape for name, array in named.items() if array.ndim}
    if len(set(shapes.values())) > 1:
        sizes = ", ".join(f"{name} has {'×'.join(map(str, s))}" for name, s in shapes.items())
        raise RequestError(f"Give one entry for each auction, or a single one for all: {sizes}.")
    return Auctions(next(iter(shapes.values()), ()), worth, first_price, floors, columns)


def _amounts(name: str, given: Any, optional: bool) -> Floats:
    try:
        numbers = np.asarray(given, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise RequestError(f"Each {name} must be a number.") from None
    if optional:
        numbers = np.where(np.isnan(numbers), 0.0, numbers)
    if numbers.size and not (numbers.min() >= 0 and numbers.max() < MAX_INPUT):
        wrong = numbers[~((numbers >= 0) & (numbers < MAX_INPUT))].item(0)
        raise RequestError(f"Each {name} must be finite and not negative, not {wrong!r}.")
    return numbers


def _texts(given: ArrayLike) -> NDArray[Any]:
    """A list stays a list of objects, since looking those up is faster than copying them."""
    return np.asarray(given, object if isinstance(given, list | tuple) else None)


def is_first_price(auction_type: ArrayLike) -> Flags:
    types = _texts(auction_type)
    first_price = np.asarray(types == "first_price")
    others = types.take(np.flatnonzero(~first_price))
    if (unknown := others[others != "second_price"]).size:
        raise RequestError(
            f"auction_type must be first_price or second_price, not {unknown.item(0)!r}."
        )
    return first_price
