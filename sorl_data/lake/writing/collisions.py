"""Finds the hashes that occur more than once in some files of hashes, in bounded memory."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Chosen by hand, so that an ingest of any size stays under 1 GB.
HASHES_SORTED_AT_ONCE = 20_000_000

Hashes = NDArray[np.uint64]


def repeated(files: Sequence[Path]) -> Iterator[Hashes]:
    """The repeated hashes of each pass in turn, sorted. One may be listed several times."""
    passes = _passes(files)
    for number in range(passes):
        hashes = np.concatenate([_share(file, number, passes)[0] for file in files])
        # On AMD processors, Polars sorts these in half of numpy's time.
        ordered = pl.Series(hashes).sort().to_numpy()
        yield ordered[1:][ordered[1:] == ordered[:-1]]


def colliding(files: Sequence[Path]) -> list[NDArray[np.bool_]]:
    """For each file, which of its hashes are repeated."""
    masks = [np.zeros(file.stat().st_size // 8, np.bool_) for file in files]
    passes = _passes(files)
    for number, wanted in enumerate(repeated(files)):
        for mask, file in zip(masks, files, strict=True) if wanted.size else ():
            hashes, where = _share(file, number, passes)
            # Sorted first, the look-ups walk through memory in order.
            order = np.argsort(hashes)
            nearest = np.searchsorted(wanted[:-1], hashes[order])
            found = np.empty(hashes.size, np.bool_)
            found[order] = wanted[nearest] == hashes[order]
            mask[where] = found
    return masks


def _passes(files: Sequence[Path]) -> int:
    return math.ceil(sum(file.stat().st_size // 8 for file in files) / HASHES_SORTED_AT_ONCE)


def _share(file: Path, number: int, passes: int) -> tuple[Hashes, NDArray[np.intp] | slice]:
    """The file's hashes that belong to a pass, and their places."""
    hashes = np.fromfile(file, np.uint64)
    where = np.flatnonzero(hashes % np.uint64(passes) == number) if passes > 1 else slice(None)
    return hashes[where], where
