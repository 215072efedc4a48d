"""The token that a bidder hands from one decision to the next, so that no server keeps state.

It holds what was reported, and nothing that a policy made of it, so it outlives a change of policy.
It is its version, a dot, and Base64 of: the day and a check of the campaign (4 bytes each), the
numbers of `Carried` as little-endian doubles, and a CRC-32. It is neither secret nor signed.
"""

import base64
import struct
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple, overload
from zlib import crc32

import numpy as np

from sorl_data.bidding.history import LATE_SPEND, MEAN_PRICE, Reports
from sorl_data.serving.errors import RequestError
from sorl_data.serving.requests import MAX_INPUT
from sorl_data.support.arrays import Floats

_VERSION = "3"
_HEAD = struct.Struct("<IIddd")
_CHECKSUM_BYTES = 4


class Carried(NamedTuple):
    """What a decision passes on."""

    step: int
    multiplier: float
    last_multiplier: float
    """Of the step before, for when the same step is asked again. 0 if it was not known."""
    reports: Floats
    """(reported steps, `Reports`)"""


def write_token(campaign_id: str, day: date, carried: Carried) -> str:
    head = _HEAD.pack(day.toordinal(), _check(campaign_id), *carried[:-1])
    content = head + np.asarray(carried.reports, "<f8").tobytes()
    return f"{_VERSION}.{base64.urlsafe_b64encode(content + _checksum(content)).decode()}"


def read_token(token: str, campaign_id: str, day: date) -> Carried | None:
    """What a token carries, or None if it is from another day or of another version."""
    try:
        version, _, coded = str.rpartition(token, ".")
        whole = base64.urlsafe_b64decode(coded)
        content, checksum = whole[:-_CHECKSUM_BYTES], whole[-_CHECKSUM_BYTES:]
        ordinal, campaign, step, multiplier, last = _HEAD.unpack_from(content)
        if checksum != _checksum(content):
            raise ValueError
        if version != _VERSION:
            return None
        reports = np.frombuffer(content, "<f8", offset=_HEAD.size).reshape(-1, len(Reports._fields))
        if not (_are_amounts(np.array([step, multiplier, last])) and _are_steps(reports, step)):
            raise ValueError
    except (TypeError, ValueError, struct.error):
        raise RequestError(
            f"Campaign {campaign_id!r}: the token is damaged. Pass it unchanged, or pass none."
        ) from None
    if campaign != _check(campaign_id):
        raise RequestError(f"Campaign {campaign_id!r}: the token is another campaign's.")
    return Carried(int(step), multiplier, last, reports) if ordinal == day.toordinal() else None


class Tokens(Sequence[str]):
    """A batch's tokens. Each is written only when it is asked for."""

    def __init__(
        self, campaign_ids: Sequence[str], days: Sequence[date], carried: Sequence[Sequence[object]]
    ) -> None:
        """`carried` has the fields of `Carried`, each with an entry for each campaign."""
        self._campaign_ids, self._days, self._carried = campaign_ids, days, carried

    def __len__(self) -> int:
        return len(self._campaign_ids)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        carried = Carried._make(column[index] for column in self._carried)
        return write_token(self._campaign_ids[index], self._days[index], carried)


def _are_steps(reports: Floats, step: float) -> bool:
    price, late = reports[:, MEAN_PRICE], reports[:, LATE_SPEND]
    columns = reports[:, :MEAN_PRICE], price[~np.isnan(price)], abs(late)
    return len(reports) <= step and all(map(_are_amounts, columns))


def _are_amounts(numbers: Floats) -> bool:
    # Late spend is a difference of sums, which may be above any one input.
    return bool(((numbers >= 0) & (numbers < MAX_INPUT * 1e6)).all())


def _check(name: str) -> int:
    return crc32(name.encode(errors="surrogatepass"))


def _checksum(content: bytes) -> bytes:
    return crc32(content).to_bytes(_CHECKSUM_BYTES)
