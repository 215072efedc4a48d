"""Hands freed memory back to the system."""

import pyarrow as pa


def release_unused_memory() -> None:
    """Arrow and numpy each keep what they have freed, so a later stage could not use it."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # This trims malloc's heap, which numpy uses.
