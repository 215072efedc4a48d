"""V-CQL against every baseline, from the same logs, replay and safe policy."""

from typing import get_args

import numpy as np

from sorl_data.learn.training import CONTROLLERS
from sorl_data.research.lab import Lab
from sorl_data.research.study import TRUE_SHARE, Finding
from sorl_data.settings.learn import Algorithm


def ablation(lab: Lab, training_seeds: int = 3) -> list[Finding]:
    data, shares = lab.training_set(lab.window), {}
    for algorithm in get_args(Algorithm):
        # The controllers' search draws nothing at random.
        seeds = range(1 if algorithm in CONTROLLERS else training_seeds)
        actors = [lab.train(data, seed, algorithm=algorithm) for seed in seeds]
        shares[algorithm] = np.array([lab.share(actor, lab.window) for actor in actors])
    findings = [Finding(TRUE_SHARE, "", name, own.mean()) for name, own in shares.items()]
    findings += [
        Finding("V-CQL's lead", "", name, shares["vcql"].mean() / own.mean() - 1)
        for name, own in shares.items()
        if name != "vcql"
    ]
    return findings + [
        Finding("Standard deviation between training seeds", "", name, own.std(ddof=1))
        for name, own in shares.items()
        if len(own) > 1
    ]
