"""V-CQL against every baseline from the same safe policy: with the replay, and on a fixed log."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from sorl_data.learn.algorithms import LEARNERS
from sorl_data.learn.training import CONTROLLERS, TrainingSet
from sorl_data.research.lab import Lab
from sorl_data.research.study import TRUE_SHARE, Finding
from sorl_data.settings.learn import Algorithm

# USCB, like the controllers, is fitted to what the replay says of actions that were never taken.
_OFFLINE = [name for name in get_args(Algorithm) if name in LEARNERS and name != "uscb"]
# The paper's, for its simulated market. A raw reward needs a horizon that reaches the day's end.
_RAW_DISCOUNT = 0.99


def ablation(lab: Lab, training_seeds: int = 3) -> list[Finding]:
    """On a fixed log nothing is replayed, and one long round leaves the replay none to choose."""
    data, learn = lab.training_set(lab.window), lab.workspace.settings.learn
    fixed = {"logged_share": 1.0, "rounds": 1}
    fixed["updates_per_round"] = learn.rounds * learn.updates_per_round
    conditions: dict[str, tuple[Sequence[str], dict[str, Any]]] = {
        "replay": (get_args(Algorithm), {}),
        "fixed log": (_OFFLINE, fixed),
        "fixed log, raw reward": (
            _OFFLINE,
            fixed | {"shaped_reward": False, "discount": _RAW_DISCOUNT},
        ),
    }
    start = Finding(
        TRUE_SHARE, "start", "safe policy", lab.share(lab.model(lab.safe).actor, lab.window)
    )
    return [start] + [
        finding
        for series, (algorithms, changes) in conditions.items()
        for finding in _compare(lab, data, series, algorithms, changes, training_seeds)
    ]


def _compare(
    lab: Lab,
    data: TrainingSet,
    series: str,
    algorithms: Sequence[str],
    changes: dict[str, Any],
    training_seeds: int,
) -> list[Finding]:
    shares = {}
    for algorithm in algorithms:
        # The controllers' search draws nothing at random.
        seeds = range(1 if algorithm in CONTROLLERS else training_seeds)
        actors = [lab.train(data, seed, algorithm=algorithm, **changes) for seed in seeds]
        shares[algorithm] = np.array([lab.share(actor, lab.window) for actor in actors])
    findings = [Finding(TRUE_SHARE, series, name, own.mean()) for name, own in shares.items()]
    findings += [
        Finding("V-CQL's lead", series, name, shares["vcql"].mean() / own.mean() - 1)
        for name, own in shares.items()
        if name != "vcql"
    ]
    return findings + [
        Finding("Standard deviation between training seeds", series, name, own.std(ddof=1))
        for name, own in shares.items()
        if len(own) > 1
    ]
