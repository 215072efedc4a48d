"""Reads the settings that an earlier release stored in a sorl.toml, a plan or a manifest."""

import json
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

logger = logging.getLogger(__name__)


class Removed(NamedTuple):
    fixed_at: float | bool


RETIRED_KEYS: dict[str, dict[str, str | Removed]] = {
    "health": {
        "most_age_days": "max_age_days",
        "least_volume": "min_volume",
        "most_missing": "max_missing",
        "most_price_change": "max_price_change",
        "most_value_change": "max_value_change",
        "most_replay_error": "max_replay_error",
        "most_unknown": Removed(0.2),
        "max_unknown": Removed(0.2),
        "compared_days": Removed(14),
    },
    "learn": {
        "least_episodes": "min_episodes",
        "most_episodes": "max_episodes",
        "correct_replay": Removed(True),
        "sampled_actions": Removed(10),
    },
    "gate": {
        "least_episodes": "min_episodes",
        "least_gain": "min_gain",
        "least_ratio": "min_ratio",
        "most_missed": "max_missed",
        "most_unspent": "max_unspent",
        "most_campaign_loss": "max_campaign_loss",
        "validation_share": Removed(0.15),
    },
    "rollout": {"least_days": "min_days", "most_days": "max_days"},
    "exploration": {"most_loss": "max_loss", "cells": Removed(32)},
    "serving": {"largest_batch": "max_batch", "largest_body_mb": "max_body_mb"},
}
"""By table, each key that a release had and this one lacks, with its new name or fixed value."""


def as_recorded(stored: Mapping[str, Any]) -> dict[str, Any]:
    """`stored` under today's names. A removed key stays only if it differs from its fixed value.

    Raises:
        ValueError: A key is given under both its names.
    """
    current = dict(stored)
    for table, key, fate in _retired_in(stored):
        keys = current[table] = dict(current[table])
        if isinstance(fate, str):
            if fate in keys:
                raise ValueError(f"{table}.{key} is an earlier name of {fate}: give only one")
            keys[fate] = keys.pop(key)
        elif keys[key] == fate.fixed_at:
            del keys[key]
    return current


def in_force(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What still holds of `stored`, with a warning for each choice that no longer does."""
    current = as_recorded(stored)
    for table, key, fate in _retired_in(current):
        if isinstance(fate, Removed):
            del current[table][key]
            _warn_once(f"{table}.{key}", json.dumps(fate.fixed_at))
    return current


def _retired_in(stored: Mapping[str, Any]) -> list[tuple[str, str, str | Removed]]:
    return [
        (table, key, fate)
        for table, retired in RETIRED_KEYS.items()
        if isinstance(stored.get(table), Mapping)
        for key, fate in retired.items()
        if key in stored[table]
    ]


@cache
def _warn_once(name: str, fixed_at: str) -> None:
    logger.warning(
        f"the setting {name} no longer does anything: its value is always {fixed_at}. "
        "Delete it from sorl.toml."
    )
