"""Each campaign's usual day: the scaling that lets one network serve campaigns of any unit."""

from typing import NamedTuple

import numpy as np

from sorl_data.core.arrays import Floats, Ints, NamedArrays

LOG_RANGE = 3.0
"""A policy stays within this distance, in logs, of a known campaign's reference multiplier.

That is twentyfold either way. Like the other constants here, it was chosen by hand.
"""

COLD_LOG_MARGIN = float(np.log(1e4))
"""An unknown campaign stays within this distance of the known ones."""

_COLD_START_DISCOUNT = float(np.log(4))
_RENAMED = {"bend": "elasticity_kink"}


class Profiles(NamedTuple):
    """One row per campaign. The curves have a column per step."""

    known: Floats
    """1, or 0 in the row that stands for every campaign without logs."""
    log_reference: Floats
    """Log of the multiplier that was best on a usual day."""
    log_lowest: Floats
    log_highest: Floats
    usual_spend: Floats
    """A usual day's spend at the reference multiplier."""
    inertia: Floats
    """A usual day counts as this share of a day's evidence about today."""
    elasticity: Floats
    """Slope of log spend in log multiplier."""
    elasticity_kink: Floats
    """What that slope gains above the reference, and loses below it."""
    volume_elasticity: Floats
    """Slope of log auctions in log multiplier: the mark of a first auction stage."""
    cost_ratio: Floats
    """Usual cost per unit of value, over the multiplier: 1 at first price, less at second."""
    cpa_target: Floats
    """The latest target in the logs; 0 for none."""
    spend_share: Floats
    """Curve: the step's share of `usual_spend`."""
    spend_share_left: Floats
    """Curve: the share of this step and the later ones."""
    auction_share: Floats
    """Curve: the step's share of a day's auctions. Zero where the logs hold only wins."""
    per_auction: Floats
    """One over a usual day's auctions; zero likewise."""
    per_price: Floats
    """Curve: one over the usual mean market price."""
    per_value: Floats
    """Curve: one over the usual mean value."""
    roas_target: Floats
    """The latest target in the logs; 0 for none."""
    conversion_ratio: Floats
    """Real conversions per predicted one."""
    revenue_per_conversion: Floats
    weekly_spend: Floats
    """(campaigns, 7), from Monday: what each day spends at one multiplier. The mean is 1."""

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> "Profiles":
        """Profiles of any format. A field that they lack gets a value that changes no decision."""
        fields = {_RENAMED.get(name, name): array for name, array in arrays.items()}
        ones = np.ones(len(fields["known"]))
        neutral = {
            "roas_target": 0 * ones,
            "conversion_ratio": ones,
            "revenue_per_conversion": ones,
            "weekly_spend": np.ones((len(ones), 7)),
        }
        return cls(**neutral | fields)

    @property
    def steps(self) -> int:
        return int(self.spend_share.shape[-1])

    def take(self, rows: Ints | slice) -> "Profiles":
        return Profiles(*(column[rows] for column in self))

    def single(self, row: int) -> "Profiles":
        """One campaign, as plain numbers and one-dimensional curves."""
        return Profiles._make(
            column[row] if column.ndim > 1 else column.item(row) for column in self
        )

    def join(self, other: "Profiles") -> "Profiles":
        return Profiles(*map(np.concatenate, zip(self, other, strict=True)))

    def with_cold_start(self) -> "Profiles":
        """Adds a last row for unknown campaigns, which starts below every known one."""
        lowest, highest = self.log_reference.min(), self.log_reference.max()
        even = np.full((1, self.steps), 1 / self.steps)
        one = np.ones(1)
        return self.join(
            Profiles(
                known=0 * one,
                log_reference=(lowest - _COLD_START_DISCOUNT) * one,
                log_lowest=(lowest - COLD_LOG_MARGIN) * one,
                log_highest=(highest + COLD_LOG_MARGIN) * one,
                usual_spend=one,
                inertia=0.25 * one,
                elasticity=2 * one,
                elasticity_kink=0 * one,
                volume_elasticity=0 * one,
                cost_ratio=np.median(self.cost_ratio) * one,
                cpa_target=0 * one,
                spend_share=even,
                spend_share_left=even.cumsum(axis=1)[:, ::-1],
                auction_share=0 * even,
                per_auction=one,
                per_price=0 * even,
                per_value=0 * even,
                roas_target=0 * one,
                conversion_ratio=np.median(self.conversion_ratio) * one,
                revenue_per_conversion=np.median(self.revenue_per_conversion) * one,
                weekly_spend=self.weekly_spend.mean(axis=0, keepdims=True),
            )
        )


STORED_FIELDS = (*Profiles._fields, *_RENAMED)
"""The names that a field has in this format or had in an earlier one."""
