"""True value, replay value and the cost of exploring, night by night."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sorl_data.simulation.fresh_days import Outcome
from sorl_data.storage.files import new_file

_LINES = (
    ("true_value", "o-", "Champion, true value"),
    ("replay_value", "s--", "Champion, replay value"),
    ("candidate_value", "x", "Candidate, true value"),
)
_REFERENCES = {"pacer": ("Even pacer", ":"), "uscb": ("USCB of the first night", "-.")}


def draw_nights(rows: list[dict[str, Any]], references: Mapping[str, Outcome], path: Path) -> None:
    def column(name: str) -> Any:
        return np.array([row[name] for row in rows], dtype=np.float64)

    figure = Figure(figsize=(9, 4), layout="constrained")
    values, costs = figure.subplots(1, 2, width_ratios=(3, 2))
    for name, style, label in _LINES:
        values.plot(column("night"), column(name), style, label=label)
    for name, outcome in references.items():
        label, style = _REFERENCES[name]
        values.axhline(outcome.share, color="grey", linestyle=style, label=f"{label}, true value")
    values.set_title("Share of the best in hindsight")
    costs.bar(column("night"), column("exploration_cost"), width=0.6)
    costs.set_title("Value lost by exploring")
    costs.yaxis.set_major_formatter(PercentFormatter(1))
    for panel in (values, costs):
        panel.set(xlabel="Night", xlim=(0.5, len(rows) + 0.5), axisbelow=True)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.grid(alpha=0.25, axis="y")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with new_file(path) as staged:
        figure.savefig(staged, dpi=90, format=path.suffix[1:].lower() or "png")
