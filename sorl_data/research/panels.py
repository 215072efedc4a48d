"""Draws a study: a panel for each measure, and in it a point and its interval for each row."""

import math
import textwrap
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sorl_data.storage.files import new_file

_LONGEST_UPRIGHT_LABEL = 8
_MAX_UPRIGHT_LABELS = 7


def draw_panels(rows: list[dict[str, Any]], path: Path) -> None:
    measures = {name: list(part) for name, part in groupby(rows, lambda row: row["measure"])}
    columns = 2 if len(measures) in (2, 4) else min(len(measures), 3)
    lines = math.ceil(len(measures) / columns)
    figure = Figure(figsize=(5.5 + 2.6 * columns, 3.6 * lines), layout="constrained")
    for place, (measure, part) in enumerate(measures.items(), 1):
        panel = figure.add_subplot(lines, columns, place)
        panel.set_title(textwrap.fill(measure, 36), fontsize=11)
        _draw(panel, part)
    with new_file(path) as staged:
        figure.savefig(staged, dpi=80, format=path.suffix[1:].lower() or "png")


def _draw(panel: Axes, rows: list[dict[str, Any]]) -> None:
    cases, series = (list(dict.fromkeys(row[key] for row in rows)) for key in ("case", "series"))
    sideways = max(map(len, cases)) > _LONGEST_UPRIGHT_LABEL or len(cases) > _MAX_UPRIGHT_LABELS
    for number, name in enumerate(series):
        own = [row for row in rows if row["series"] == name]
        offset = 0.12 * (number - (len(series) - 1) / 2)
        places = np.array([cases.index(row["case"]) for row in own]) + offset
        mean, low, high = (
            np.array([row[key] for row in own], dtype=np.float64) for key in ("mean", "low", "high")
        )
        errors = np.abs([mean - low, high - mean])
        if sideways:
            panel.errorbar(mean, places, xerr=errors, fmt="o", markersize=4, label=name)
        else:
            panel.errorbar(places, mean, yerr=errors, fmt="o", markersize=4, label=name)
    names, shares = (panel.yaxis, panel.xaxis) if sideways else (panel.xaxis, panel.yaxis)
    names.set_ticks(range(len(cases)), cases)
    names.set_view_interval(-0.5, len(cases) - 0.5, ignore=True)
    names.set_inverted(sideways)
    shares.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    shares.set_major_formatter(PercentFormatter(1))
    shares.grid(alpha=0.25)
    if len(series) > 1:
        panel.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.08),
            ncols=len(series),
            frameon=False,
            fontsize=8,
            columnspacing=0.6,
            handletextpad=0,
        )
