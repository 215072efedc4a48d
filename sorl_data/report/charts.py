"""The report's pictures. Each fills a matplotlib figure from a part of a night's record."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from sorl_data.records.nights import Night

Record = Mapping[str, Any]

CANDIDATE, CHAMPION, GOOD, BAD = "#2563eb", "#d97706", "#15803d", "#c62828"
_INK, _MUTED, _LINE = "#1c2430", "#5f6b7a", "#d9dee5"
_LIVE_DAYS = 35
_SIDES = (("candidate", CANDIDATE), ("champion", CHAMPION))
_HALF, _WHOLE = 5.2, 10.9
_LONGEST_LABEL = 24
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sorl",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    # A campaign called $5 off$ is not a formula.
    "text.parse_math": False,
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _LINE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eef1f4",
    "xtick.color": _LINE,
    "ytick.color": _LINE,
    "xtick.labelcolor": _MUTED,
    "ytick.labelcolor": _MUTED,
    "legend.frameon": False,
}
_TERMS = {
    "validation": "Share of hindsight, in validation",
    "td": "Bellman error",
    **dict.fromkeys(("logsumexp_q", "push_down"), "CQL penalty: logsumexp Q"),
    **dict.fromkeys(("behaviour_q", "push_up"), "CQL penalty: behaviour Q"),
    **dict.fromkeys(("kl_penalty", "shape"), "V-CQL's KL penalty"),
    "actor": "Actor loss",
}


@contextmanager
def styled() -> Iterator[None]:
    """Gives what is drawn inside the block the report's look."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # In an SVG the browser sets the text, in fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def draw(chart: Callable[..., None], *data: Any) -> str:
    """The chart as a data URL. Inside an img, no text from a log can act on the page."""
    with styled():
        figure, svg = Figure(layout="constrained"), io.BytesIO()
        chart(figure, *data)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def live_days(figure: Figure, days: Sequence[Record]) -> None:
    days = sorted(days, key=lambda day: day["day"])[-_LIVE_DAYS:]
    series = {
        "Spend, of the plan": [day["spend"] / (day["planned"] or np.nan) for day in days],
        "Value, of hindsight's": [day["share_of_hindsight"] for day in days],
    }
    for axes, (title, shares) in zip(_panels(figure, _WHOLE, 2.2, 2), series.items(), strict=True):
        axes.plot([day["day"][5:] for day in days], np.array(shares, float), "o-", color=CANDIDATE)
        axes.axhline(1, color=_INK, linewidth=0.8)
        axes.set_title(title, loc="left")
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def gain(figure: Figure, gate: Record, rival: str) -> None:
    (axes,) = _panels(figure, _HALF, 1.08)
    _intervals(axes, [("Replay", gate["gain"], CANDIDATE)], "+.2%")
    axes.axvline(0, color=_INK, linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel(f"Gain over the {rival}, in share of hindsight")


def shares(figure: Figure, gate: Record, rival: str, logged: float | None) -> None:
    rows = [(_name(side, rival), _share(gate[side]), colour) for side, colour in _SIDES]
    rows += [("As logged", {"mean": logged}, _MUTED)] if logged else []
    (axes,) = _panels(figure, _HALF, 0.7 + 0.38 * len(rows))
    _intervals(axes, rows, ".3f")
    axes.set_xlabel("Share of hindsight: value over the best single multiplier's")


def calibration(figure: Figure, tenths: Sequence[Record]) -> None:
    (axes,) = _panels(figure, _HALF, 2.6)
    predicted, observed = ([tenth[name] for tenth in tenths] for name in ("predicted", "observed"))
    highest = 1.08 * max(*predicted, *observed, 0.01)
    axes.axline((0, 0), slope=1, color=_MUTED, linewidth=0.8)
    axes.plot(predicted, observed, "o", color=CANDIDATE, clip_on=False)
    axes.set(xlim=(0, highest), ylim=(0, highest), xlabel="Predicted win rate", ylabel="True")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def canary(figure: Figure, changes: Sequence[Record]) -> None:
    rows = [(c["metric"].title(), c, CANDIDATE) for c in changes if c["metric"].islower()]
    (axes,) = _panels(figure, _WHOLE, 0.7 + 0.36 * len(rows))
    _intervals(axes, rows, "+.1%")
    axes.axvline(0, color=_INK, linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("The change that the canary makes in its campaigns")


def pacing(figure: Figure, gate: Record, rival: str) -> None:
    (axes,) = _panels(figure, _HALF, 2.8)
    for side, colour in _SIDES:
        low, median, high = ([0, *gate[side]["pacing"][part]] for part in ("p10", "median", "p90"))
        hours = np.linspace(0, 24, len(median))
        axes.fill_between(hours, low, high, color=colour, alpha=0.14, linewidth=0)
        axes.plot(hours, median, color=colour, label=_name(side, rival))
    axes.set(xlim=(0, 24), ylim=(0, 1.03), xticks=range(0, 25, 6), xlabel="Hour of the day")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left")


def worst_campaigns(figure: Figure, gate: Record) -> None:
    (axes,) = _panels(figure, _HALF, 2.8)
    campaigns = sorted(gate["worst_campaigns"], key=lambda campaign: -campaign["gain"])
    gains, places = [campaign["gain"] for campaign in campaigns], range(len(campaigns))
    bars = axes.barh(places, gains, 0.6, color=[BAD if g < 0 else CANDIDATE for g in gains])
    axes.bar_label(bars, [f"{value:+.1%}" for value in gains], padding=3)
    axes.set_yticks(places, [label(campaign["campaign_id"]) for campaign in campaigns])
    axes.axvline(0, color=_INK, linewidth=0.8)
    axes.margins(x=0.18)
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Gain, in the campaign's share of hindsight")


def coverage(figure: Figure, gate: Record) -> None:
    (axes,) = _panels(figure, _HALF, 1.9)
    for place, (side, colour) in enumerate(_SIDES):
        axes.barh(place, 1, 0.5, color=colour, alpha=0.14)
        bar = axes.barh(place, gate[side]["coverage"], 0.5, color=colour)
        axes.bar_label(bar, [f"{gate[side]['coverage']:.0%}"], padding=4)
    axes.set_yticks([0, 1], [side.title() for side, _ in _SIDES])
    axes.set(xlim=(0, 1), ylim=(1.6, -0.6), xlabel="Spend at or below the logged multipliers")
    axes.grid(visible=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def q_values(figure: Figure, curves: Sequence[Record]) -> None:
    panels = _panels(figure, _WHOLE, 2.4, len(curves))
    for axes, curve in zip(panels, curves, strict=True):
        planned, zone = curve["planned_action"], curve["zone"]
        axes.axvspan(*np.exp([planned - zone, planned + zone]), color=GOOD, alpha=0.12, lw=0)
        axes.plot(np.exp(curve["actions"]), curve["q"], color=CANDIDATE)
        height = np.interp(planned, curve["actions"], curve["q"])
        axes.plot(np.exp(planned), height, "o", color=_INK)
        axes.set(title=f"Step {curve['step']}", xlabel="Multiplier, over an even pacer's")
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.locator_params(nbins=5)
    panels[0].set_ylabel("Q, less its peak")


def losses(figure: Figure, seeds: Sequence[Record]) -> None:
    logged = [name for name in seeds[0]["curve"][0] if name != "round"]
    terms = [name for name in _TERMS if name in logged] + [n for n in logged if n not in _TERMS]
    best = max(seeds, key=lambda seed: seed["validation"] or 0)
    rows = math.ceil(len(terms) / 3)
    figure.set_size_inches(_WHOLE, 1.65 * rows)
    for place, term in enumerate(terms, 1):
        axes = figure.add_subplot(rows, 3, place)
        for seed in sorted(seeds, key=lambda seed: seed is best):
            rounds, values = ([point.get(n) for point in seed["curve"]] for n in ("round", term))
            axes.plot(rounds, values, ".-", color=CANDIDATE if seed is best else "#b6bfcb")
        axes.set(title=_TERMS.get(term, term.replace("_", " ").capitalize()), xlabel="Round")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.yaxis.set_major_formatter("{x:.4g}")


def volume(figure: Figure, days: Sequence[Record], split: Mapping[str, list[str]]) -> None:
    (axes,) = _panels(figure, _HALF, 1.9)
    uses = {day: use for use, used in split.items() for day in used}
    colours = {
        "not used": _LINE,
        "training": "#b9cdf7",
        "validation": "#7aa0f2",
        "test": CANDIDATE,
        "reserve": "#16307a",
    }
    for use, colour in colours.items():
        if own := [day for day in days if uses.get(day["day"].isoformat(), "not used") == use]:
            places = [day["day"].toordinal() for day in own]
            axes.bar(places, [day["auctions"] for day in own], color=colour, label=use.capitalize())
    # By the calendar, since logged days may lie in clusters.
    last, span = days[-1]["day"], (days[-1]["day"] - days[0]["day"]).days + 1
    marked = [last - timedelta(back) for back in range(0, span, span // 6 + 1)]
    axes.set_xticks([day.toordinal() for day in marked], [f"{day:%d %b}" for day in marked])
    axes.grid(axis="x", visible=False)
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    if uses:
        figure.legend(loc="outside upper right", ncols=5, handlelength=1, borderpad=0)


def impact(figure: Figure, model: Record) -> None:
    curves = (
        ("carry_over", "lag", "Carry-over: the rate over that in the ad's round", "since the ad"),
        ("fatigue", "gap", "Fatigue: a repeated ad's rate over a first ad's", "between the ads"),
    )
    for axes, (name, key, title, unit) in zip(_panels(figure, _WHOLE, 2.4, 2), curves, strict=True):
        known = [point for point in model[name] if point["estimate"] is not None]
        rounds, middle, low, high = (
            [point[part] for point in known] for part in (key, "estimate", "low", "high")
        )
        axes.vlines(rounds, low, high, color=CANDIDATE, alpha=0.35, linewidth=4)
        axes.plot(rounds, middle, "o:", color=CANDIDATE)
        axes.margins(0.12)
        axes.axhline(1, color=_INK, linewidth=0.8)
        axes.set(title=title, xlabel=f"Rounds {unit}", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if not known:
            axes.text(0.5, 0.5, "Not identified by the logs", ha="center", transform=axes.transAxes)


def nights(figure: Figure, tested: Sequence[Night]) -> None:
    (axes,) = _panels(figure, _WHOLE, 2.1)
    shown = tested[-60:]
    for place, night in enumerate(shown):
        gate = night.details["gate"]
        colour = GOOD if gate["passed"] else _MUTED
        axes.vlines(place, gate["gain"]["low"], gate["gain"]["high"], colour, alpha=0.35, lw=4)
        axes.plot(place, gate["gain"]["mean"], "o", color=colour)
    places = range(len(shown))[:: -(len(shown) // 10 + 1)]
    axes.set_xticks(places, [shown[place].day for place in places])
    axes.axhline(0, color=_INK, linewidth=0.8)
    axes.set_xlim(-0.5, len(shown) - 0.5)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _name(side: str, rival: str) -> str:
    return (rival if side == "champion" else side).title()


def _share(policy: Record) -> Record:
    """An older record's `ratio` is measured against R*, so its interval is not `share`'s."""
    ratio: Record = policy["ratio"]
    return ratio if math.isclose(ratio["mean"], policy["share"]) else {"mean": policy["share"]}


def _panels(figure: Figure, width: float, height: float, count: int = 1) -> list[Axes]:
    figure.set_size_inches(width, height)
    return list(figure.subplots(1, count, squeeze=False)[0])


def _intervals(axes: Axes, rows: Sequence[tuple[str, Record, str]], spec: str) -> None:
    for place, (_, estimate, colour) in enumerate(rows):
        mean, low, high = estimate["mean"], estimate.get("low"), estimate.get("high")
        if low is not None and high is not None:
            axes.plot([low, high], [place, place], color=colour, alpha=0.35, linewidth=5)
        axes.plot(mean, place, "o", color=colour)
        text = axes.annotate(
            format(mean, spec), (mean, place), (0, 7), textcoords="offset points", ha="center"
        )
        text.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 0.5})
    axes.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    axes.set_ylim(len(rows) - 0.5, -0.75)
    axes.margins(x=0.1)
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def label(text: str) -> str:
    """Short, and free of the control characters that XML cannot hold."""
    shown = "".join(letter if letter.isprintable() else "�" for letter in text)
    return shown if len(shown) <= _LONGEST_LABEL else f"{shown[:11]}…{shown[-12:]}"
