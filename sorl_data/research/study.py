"""Repeats a measurement in the markets of several seeds, and sums it up."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest, t

from sorl_data.research.lab import Lab
from sorl_data.simulation import Scenario
from sorl_data.storage.files import write_json
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

TRUE_SHARE = "Share of the best single multiplier"
_CONFIDENCE = 0.95


class Finding(NamedTuple):
    """One figure from one market."""

    measure: str
    series: str
    case: str
    value: float
    """A share, or a count if `out_of` is given."""
    out_of: int | None = None


@dataclass(frozen=True)
class Study:
    findings: list[Finding]

    def rows(self) -> list[dict[str, Any]]:
        """Means over the markets, with 95% intervals and the extremes. Counts are pooled."""
        measures = list(dict.fromkeys(finding.measure for finding in self.findings))
        alike = defaultdict(list)
        for finding in sorted(self.findings, key=lambda found: measures.index(found.measure)):
            alike[finding[:3]].append(finding)
        return [
            dict(zip(Finding._fields, key, strict=False)) | _summary(findings)
            for key, findings in alike.items()
        ]

    def draw(self, path: Path) -> None:
        from sorl_data.research.panels import draw_panels

        draw_panels(self.rows(), path)


def run_study(
    measure: Callable[..., list[Finding]],
    workspace: Workspace,
    scenario: Scenario,
    seeds: int = 5,
    nights: int = 5,
    label: str = "",
    **options: int,
) -> Study:
    """Calls `measure(lab, **options)` for `seeds` markets, from the scenario's seed on.

    Each market's findings are stored, so a study that was cut short goes on where it stopped.
    """
    findings = []
    for number in range(seeds):
        logger.info(f"Market {number + 1} of {seeds}")
        own = scenario.model_copy(update={"seed": scenario.seed + number})
        findings += stored_findings(measure, Lab(workspace, own, nights, label=label), **options)
    return Study(findings)


def stored_findings(
    measure: Callable[..., list[Finding]], lab: Lab, **options: int
) -> list[Finding]:
    """`measure(lab, **options)`, from the lab's workspace if it was measured before."""
    name = "-".join(map(str, [measure.__name__, lab.night_count, *options.values()]))
    stored = lab.workspace.reports / f"{name}.json"
    if stored.exists():
        logger.info(f"  Reusing its findings. To measure again, delete {lab.workspace.root}.")
    else:
        write_json(stored, measure(lab, **options))
    return [Finding(*fields) for fields in json.loads(stored.read_bytes())]


def _summary(findings: list[Finding]) -> dict[str, Any]:
    values = np.array([finding.value for finding in findings])
    count = out_of = low = high = None
    if findings[0].out_of is None:
        mean = values.mean()
        if len(values) > 1:
            error = values.std(ddof=1) / np.sqrt(len(values))
            margin = error * t.ppf((1 + _CONFIDENCE) / 2, len(values) - 1)
            low, high = mean - margin, mean + margin
    else:
        trials = np.array([finding.out_of for finding in findings])
        count, out_of = int(values.sum()), int(trials.sum())
        mean, values = count / out_of, values / trials
        low, high = binomtest(count, out_of).proportion_ci(_CONFIDENCE)
    shares = {"mean": mean, "low": low, "high": high, "least": values.min(), "most": values.max()}
    plain = {name: None if share is None else float(share) for name, share in shares.items()}
    return plain | {"seeds": len(findings), "count": count, "out_of": out_of}
