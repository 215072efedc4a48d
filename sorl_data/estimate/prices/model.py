"""The fitted curves of every campaign, and their stored form."""

import json
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path

import numpy as np

from sorl_data.bidding.shading import Segments
from sorl_data.estimate.prices.bounds import Bounds, log_of
from sorl_data.estimate.prices.curves import BANDS, KNOTS, WinCurves
from sorl_data.serving.artifact import pack_arrays, read_artifact, unpack_arrays, write_artifact

# A slope that is known to within this share counts as measured. The prior's is 0.47.
MEASURED_SLOPE_SD = 0.2
_CURVES = "curves.npz"


@dataclass(frozen=True, eq=False)
class PriceModel:
    days: tuple[date, ...]
    """The days that it was fitted on."""
    segments: Segments
    campaigns: tuple[str, ...]
    curves: WinCurves
    seed: int = 0
    """Of its draws of unknown prices."""

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {campaign: row for row, campaign in enumerate(self.campaigns)}

    @property
    def measured_campaigns(self) -> list[str]:
        """Those for which prices or exploration show how winning responds to the bid."""
        return list(compress(self.campaigns, self.curves.log_slope_sd <= MEASURED_SLOPE_SD))

    def knows(self, campaign_id: str) -> bool:
        return campaign_id in self._rows

    def curves_of(self, campaign_id: str) -> WinCurves:
        return WinCurves._make(part[self._rows[campaign_id]] for part in self.curves)

    def borrowed_curves(self, bounds: Bounds) -> WinCurves:
        """For a campaign that it was not fitted on: the others' shape, around these bids."""
        typical = WinCurves._make(np.median(part, axis=0) for part in self.curves)
        bids = bounds.log_bid[bounds.log_bid > log_of(np.zeros(1))]
        distance = np.linspace(-4, 4, KNOTS)
        odds = typical.slope / typical.sharpness * distance
        return typical._replace(
            prices=np.exp((np.median(bids) if len(bids) else 0.0) + distance),
            odds=np.broadcast_to(odds, typical.odds.shape).astype(np.float32),
            band_log_value=np.full(BANDS, np.median(log_of(bounds.value))),
        )

    def save(self, folder: Path) -> None:
        about = {"days": self.days, **self.segments._asdict(), "campaigns": self.campaigns}
        write_artifact(
            folder, {"kind": "prices", **about}, {_CURVES: pack_arrays(self.curves._asdict())}
        )

    @classmethod
    def read(cls, folder: Path) -> "PriceModel":
        """Reads a stored model. The same one comes back as the same object, with its draws."""
        about, files = read_artifact(folder)
        return _unpacked(json.dumps(about), files[_CURVES])


@lru_cache(maxsize=1)
def _unpacked(manifest: str, curves: bytes) -> PriceModel:
    about = json.loads(manifest)
    return PriceModel(
        tuple(map(date.fromisoformat, about["days"])),
        Segments(tuple(about["columns"]), tuple(map(tuple, about["levels"]))),
        tuple(about["campaigns"]),
        WinCurves(**unpack_arrays(curves)),
    )
