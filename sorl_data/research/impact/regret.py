"""Regret of the online learners and the baselines, beside the paper's printed figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sorl_data.research.impact.environments import reference
from sorl_data.research.impact.estimators import Widths
from sorl_data.research.impact.learners import Learner, ThompsonLearner, TwoStageLearner
from sorl_data.research.impact.online import (
    BASELINES,
    Arrivals,
    baseline_regret,
    learner_regret,
    regret_order,
)
from sorl_data.storage.files import new_file
from sorl_data.support.arrays import Floats

CALIBRATION_NOTE = (
    "Environment A was calibrated so that its aggressive, random and passive baselines match the "
    "paper's table: that agreement is by construction."
)
_CHECKPOINTS = (500, 5_000, 10_000, 20_000)
# Cheng, Zhao and Xu (NeurIPS 2025, arXiv 2510.20055), in their own environment.
_PAPER: dict[str, dict[int, int]] = {
    "two-stage": {500: 1770, 5_000: 8465, 10_000: 8484, 20_000: 8525},
    "aggressive": {20_000: 9568},
    "random": {20_000: 76945},
    "passive": {20_000: 184873},
}
_PAPER_ORDER = {"two-stage": 0.37}


@dataclass(frozen=True)
class RegretStudy:
    customers: int
    curves: dict[str, dict[str, Floats]]
    """Cumulative regret, (seeds, customers), by environment and policy."""

    def rows(self) -> Iterator[dict[str, Any]]:
        """The paper's table, then ours. `sd` is across seeds, at the last customer."""
        counts = [*(count for count in _CHECKPOINTS if count < self.customers), self.customers]
        for policy, printed in _PAPER.items():
            yield (
                {"environment": "paper", "policy": policy}
                | {f"regret_{count}": printed.get(count) for count in counts}
                | {"sd": None, "order": _PAPER_ORDER.get(policy)}
            )
        for environment, policies in self.curves.items():
            for policy, regret in policies.items():
                mean = regret.mean(axis=0)
                order = regret_order(mean)
                yield (
                    {"environment": environment, "policy": policy}
                    | {f"regret_{count}": round(mean[count - 1]) for count in counts}
                    | {"sd": round(regret[:, -1].std(ddof=1)) if len(regret) > 1 else None}
                    | {"order": order and round(order, 2)}
                )

    def draw(self, path: Path) -> None:
        figure = Figure(figsize=(2 + 4 * len(self.curves), 4), layout="constrained")
        panels = figure.subplots(1, len(self.curves), sharey=True, squeeze=False)[0]
        counts = np.unique(np.geomspace(1, self.customers, 300).round().astype(int))
        for panel, (environment, policies) in zip(panels, self.curves.items(), strict=True):
            for policy, regret in policies.items():
                shown = regret[:, counts - 1]
                style = "--" if policy in BASELINES else "-"
                (line,) = panel.loglog(counts, shown.mean(axis=0), style, label=policy)
                band = np.quantile(shown, [0.1, 0.9], axis=0)
                panel.fill_between(counts, *band, color=line.get_color(), alpha=0.15, linewidth=0)
                if environment == "A" and policy in _PAPER:
                    printed = np.array(list(_PAPER[policy].items()))
                    panel.plot(*printed.T, "o", color=line.get_color(), fillstyle="none")
            title = "A, calibrated to the paper (circles)" if environment == "A" else environment
            panel.set(title=f"Environment {title}", xlabel="Customers")
            panel.set_ylim(bottom=1)
            panel.grid(alpha=0.25)
        panels[0].set_ylabel("Cumulative regret: mean, 10% to 90% of seeds")
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside right center", frameon=False)
        with new_file(path) as staged:
            figure.savefig(staged, dpi=90, format=path.suffix[1:].lower() or "png")


def study_regret(
    environments: tuple[str, ...] = ("A", "B"),
    seeds: int = 20,
    customers: int = 20_000,
    widths: Widths | None = None,
    theory: bool = False,
) -> RegretStudy:
    """`widths` are the two-stage learner's. `theory` adds one that has the theory's widths."""
    return RegretStudy(
        customers,
        {
            name: _policies_in(name, range(seeds), customers, widths or Widths(), theory)
            for name in environments
        },
    )


def _policies_in(
    name: str, seeds: range, customers: int, widths: Widths, theory: bool
) -> dict[str, Floats]:
    worlds = [reference(name, seed) for seed in seeds]
    arrivals = Arrivals.draw(worlds, seeds, customers)
    horizon, size, bounds = worlds[0].horizon, worlds[0].context_size, worlds[0].bounds

    learners: dict[str, Learner] = {
        "thompson": ThompsonLearner(seeds, horizon, size, bounds),
        "two-stage": TwoStageLearner(len(seeds), horizon, size, bounds, widths),
    }
    if theory:
        proven = Widths.from_theory(bounds, horizon, size, customers)
        learners["two-stage, theory"] = TwoStageLearner(len(seeds), horizon, size, bounds, proven)
    return {
        policy: learner_regret(learner, arrivals, f"{name}, {policy}")
        for policy, learner in learners.items()
    } | {policy: baseline_regret(baseline, arrivals) for policy, baseline in BASELINES.items()}
