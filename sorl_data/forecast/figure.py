"""Plots a forecast: spend, conversions and CPA against the term that was varied."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from sorl_data.errors import SorlError
from sorl_data.report.charts import CANDIDATE, CHAMPION, label, styled
from sorl_data.storage.files import new_file
from sorl_data.storage.locations import local_path
from sorl_data.support.amounts import amount

_TERMS = {
    "budget": "Daily budget",
    "cpa_target": "CPA target",
    "roas_target": "ROAS target",
    "flight_budget": "The flight's budget",
}


def draw_forecast(
    campaign_id: str, term: str, rows: Sequence[dict[str, Any]], path: str | Path
) -> None:
    """Draws what the logs support as a full line, and the rest as a dotted one."""
    target, figure = local_path(path, "The figure"), Figure((10.5, 3.6), layout="constrained")
    kind = target.suffix.removeprefix(".").lower()
    if kind not in ("png", "svg", "pdf"):
        raise SorlError(f"The figure's name must end in .png, .svg or .pdf, and is {target.name}.")

    def column(name: str) -> Any:
        return np.array([row[name] for row in rows], dtype=np.float64)

    places, supported, present = column(term), column("supported") > 0, column("present") > 0
    panels = {"spend": "Spend a day", "expected_conversions": "Conversions a day"}
    panels |= {"roas": "ROAS"} if term == "roas_target" else {"cpa": "CPA"}
    with styled(), new_file(target) as staged:
        for axes, (name, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            heights = column(name)
            within = np.where(supported, heights, np.nan)
            axes.plot(places, within, ".-", color=CANDIDATE, label="Supported by the logs")
            axes.plot(places, heights, ":x", color="grey", zorder=1, ms=3, label="Beyond the logs")
            axes.plot(places[present], heights[present], "o", color=CHAMPION, label="Now")
            if name == "expected_conversions":
                bounds = column(f"{name}_low"), column(f"{name}_high")
                axes.fill_between(places, *bounds, color=CANDIDATE, alpha=0.12, linewidth=0)
            axes.set(title=title, xlabel=_TERMS[term], xlim=(0, None), ylim=(0, None))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(FuncFormatter(lambda number, _: _tick(number)))
            axes.locator_params(nbins=5)
        figure.suptitle(f"Forecast for {label(campaign_id)}", x=0.01, ha="left")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.savefig(staged, format=kind, dpi=110)


def _tick(number: float) -> str:
    text = amount(number)
    return text.rstrip("0").rstrip(".") if "." in text else text
