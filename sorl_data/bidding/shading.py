"""Bid shading: the first-price bid that maximises (worth − bid) × P(win | bid), as a table.

An auction's worth is multiplier × value. The price model fills the table each night, so a bidder
only looks its bids up.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.support.arrays import TINY, Floats, Ints, NamedArrays, clip
from sorl_data.support.texts import positions_in


class Segments(NamedTuple):
    """Groups of auctions whose prices differ, such as those of one exchange."""

    columns: tuple[str, ...] = ()
    """The `x_…` columns that tell the segments apart."""
    levels: tuple[tuple[str, ...], ...] = ()
    """Each segment's text in those columns. One more segment stands for any other auction."""

    @property
    def names(self) -> list[str]:
        pairs = (zip(self.columns, level, strict=True) for level in self.levels)
        return [*(", ".join(map("=".join, pair)) for pair in pairs), "all"]

    def of(self, context: Mapping[str, NDArray[Any]]) -> Ints:
        """Each auction's segment. Without one of the columns, every auction is in the last."""
        if not self.levels or not context.keys() >= set(self.columns):
            return np.asarray(len(self.levels))
        (texts, segments), cell = self.grid(), np.asarray(0)
        for own, name in zip(texts, self.columns, strict=True):
            cell = cell * (len(own) + 1) + positions_in(own, context[name])
        return np.asarray(segments.take(cell))

    def grid(self) -> tuple[list[tuple[str, ...]], Ints]:
        """Each column's texts, and the segment at each combination of positions among them."""
        texts = [tuple(dict.fromkeys(column)) for column in zip(*self.levels, strict=True)]
        segments = np.full([len(own) + 1 for own in texts], len(self.levels))
        for number, level in enumerate(self.levels):
            segments[tuple(map(tuple.index, texts, level))] = number
        return texts, segments


class ShadingTable(NamedTuple):
    """One campaign's shaded bids. In `Shading`, each field has a first axis of campaigns."""

    value_edges: Floats
    """Rising. An auction's band is the number of these that its value exceeds."""
    log_start: Floats
    log_step: Floats
    """Point j of the table is for a worth from exp(log_start + j × log_step) up to the next."""
    prices: Floats
    """The bids to choose from."""
    choice: NDArray[np.uint8]
    """(segments, bands, points): an index into `prices`. It never falls as the worth rises."""

    def cells(self, values: Floats, segments: Ints) -> Ints:
        """Each auction's row of `choice`, were its segments and bands one axis."""
        bands = sum((values > edge).astype(np.int8) for edge in self.value_edges)
        return np.asarray(segments * self.choice.shape[1] + bands)

    def bids(self, worth: Floats, values: Floats, segments: Ints, floor: Floats) -> Floats:
        """The table's bid, raised to the floor, and never above the worth."""
        points = self.choice.shape[2]
        position = (np.log(np.maximum(worth, TINY)) - self.log_start) / self.log_step
        point = clip(position, 0.0, points - 1.0).astype(np.int64)
        chosen = self.choice.ravel().take(self.cells(values, segments) * points + point)
        return np.asarray(np.minimum(np.maximum(self.prices.take(chosen), floor), worth))


@dataclass(frozen=True, eq=False)
class Shading:
    """The tables of the campaigns whose prices are known well enough. Others bid their worth."""

    segments: Segments
    campaigns: tuple[str, ...]
    tables: ShadingTable

    @cached_property
    def rows(self) -> dict[str, int]:
        return {campaign: row for row, campaign in enumerate(self.campaigns)}

    def table_of(self, campaign_id: str) -> ShadingTable | None:
        row = self.rows.get(campaign_id)
        return None if row is None else ShadingTable._make(part[row] for part in self.tables)

    def to_stored(self) -> tuple[dict[str, Any], NamedArrays]:
        """What goes in a manifest, and the arrays."""
        return {**self.segments._asdict(), "campaigns": self.campaigns}, self.tables._asdict()

    @classmethod
    def from_stored(cls, about: Mapping[str, Any], arrays: NamedArrays) -> "Shading":
        segments = Segments(tuple(about["columns"]), tuple(map(tuple, about["levels"])))
        return cls(segments, tuple(about["campaigns"]), ShadingTable(**arrays))
