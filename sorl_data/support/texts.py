"""Finds many texts among a few known ones, fast enough to do for every bid."""

import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sorl_data.support.arrays import Ints


def positions_in(known: tuple[str, ...], entries: NDArray[Any]) -> Ints:
    """Where the text of each entry is in `known`, or one past its end."""
    if entries.dtype.kind != "U" or not entries.dtype.isnative or not entries.ndim:
        found = map(_Positions(known).__getitem__, entries.ravel().tolist())
        return np.fromiter(found, np.int64, entries.size).reshape(entries.shape)
    # numpy compares numbers many times faster than texts, so each text is read only once.
    # Counting down in the narrowest type is several times faster than a search or a masked write.
    hashes, small = _hashes(entries), np.min_scalar_type(len(known))
    positions = np.full(entries.shape, len(known), small)
    for position, own in enumerate(_known_hashes(known)):
        positions -= (hashes == own) * small.type(len(known) - position)
    return positions.astype(np.int64)


class _Positions(dict[Any, int]):
    def __init__(self, known: Sequence[str]) -> None:
        self._known = {text: position for position, text in enumerate(known)}

    def __missing__(self, entry: Any) -> int:
        return self.setdefault(entry, self._known.get(str(entry), len(self._known)))


def _hashes(texts: NDArray[np.str_]) -> NDArray[np.uint64]:
    """Random sums of the characters. Two texts share one with a chance of at most 2⁻⁴⁴."""
    width = texts.itemsize // 4
    characters = np.ascontiguousarray(texts).view(np.uint32).reshape(*texts.shape, width)
    return np.asarray(characters @ _weights(width))


@lru_cache(maxsize=64)
def _known_hashes(known: tuple[str, ...]) -> NDArray[np.uint64]:
    return _hashes(np.array(known, dtype=str))


@cache
def _weights(width: int) -> NDArray[np.uint64]:
    """A wider array's weights begin with a narrower one's, and its padding adds nothing."""
    return np.frombuffer(hashlib.shake_128(b"texts").digest(8 * width), np.uint64)
