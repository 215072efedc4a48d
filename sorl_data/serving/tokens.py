"""The token that a bidder hands from one decision to the next, so that no server keeps state.

It is Base64 of a check of the policy, the day and the campaign (4 bytes each), the numbers of
`Carried` as little-endian doubles, and a CRC-32 of all that. It is neither secret nor signed.
"""

import base64
import struct
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple, overload
from zlib import crc32

import numpy as np

from sorl_data.serving.errors import RequestError
from sorl_data.support.arrays import Floats

_HEAD = struct.Struct("<IIIdddd")
_CHECKSUM_BYTES = 4


class Carried(NamedTuple):
    """What a decision passes on."""

    step: int
    multiplier: float
    last_multiplier: float
    """Of the step before, for when the same step is asked again. 0 if it was not known."""
    reported: int
    """The number of steps that `memory` covers."""
    memory: Floats | None
    """None when the token is another policy's, which scaled its sums in another way."""


def write_token(policy_id: str, campaign_id: str, day: date, carried: Carried) -> str:
    head = _HEAD.pack(_check(policy_id), day.toordinal(), _check(campaign_id), *carried[:-1])
    content = head + np.asarray(carried.memory, "<f8").tobytes()
    return base64.urlsafe_b64encode(content + _checksum(content)).decode()


def read_token(token: str, policy_id: str, campaign_id: str, day: date) -> Carried | None:
    """What a token carries, or None if it is from another day."""
    try:
        whole = base64.urlsafe_b64decode(token)
        content, checksum = whole[:-_CHECKSUM_BYTES], whole[-_CHECKSUM_BYTES:]
        policy, ordinal, campaign, step, multiplier, last, reported = _HEAD.unpack_from(content)
        if checksum != _checksum(content):
            raise ValueError
        memory = np.frombuffer(content, "<f8", offset=_HEAD.size)
    except (TypeError, ValueError, struct.error):
        raise RequestError(
            f"Campaign {campaign_id!r}: the token is damaged. Pass it unchanged, or pass none."
        ) from None
    if campaign != _check(campaign_id):
        raise RequestError(f"Campaign {campaign_id!r}: the token is another campaign's.")
    if ordinal != day.toordinal():
        return None
    own = policy == _check(policy_id)
    return Carried(int(step), multiplier, last, int(reported), memory if own else None)


class Tokens(Sequence[str]):
    """A batch's tokens. Each is written when it is asked for, which costs more than deciding."""

    def __init__(
        self, policy_id: str, campaign_ids: Sequence[str], days: Sequence[date], carried: Carried
    ) -> None:
        """Each field of `carried` has an entry for each campaign."""
        self._policy_id, self._campaign_ids, self._days = policy_id, campaign_ids, days
        self._carried = carried

    def __len__(self) -> int:
        return len(self._campaign_ids)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        carried = Carried._make(np.asarray(column)[index] for column in self._carried)
        return write_token(self._policy_id, self._campaign_ids[index], self._days[index], carried)


def _check(name: str) -> int:
    return crc32(name.encode(errors="surrogatepass"))


def _checksum(content: bytes) -> bytes:
    return crc32(content).to_bytes(_CHECKSUM_BYTES)
