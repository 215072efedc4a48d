"""`sorl impact`."""

import textwrap
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, day_option, open_workspace
from sorl_data.cli.printing import print_note, print_object, print_rows
from sorl_data.storage.locations import local_path

impact_app = typer.Typer(
    help="Learn what one more ad is worth to a customer.", no_args_is_help=True
)
app.add_typer(impact_app, name="impact")

ThroughOption = Annotated[date | None, day_option("Leave out the rounds of later days.")]
_CURVES = {
    "carry_over": "Carry-over: the share of an ad's conversion rate that is left, by rounds since",
    "lift": "Lift: conversions an ad adds in its round, by rounds since the last (0: first ad)",
    "fatigue": "Fatigue: an ad's conversion rate over a first ad's, by rounds since the last",
}


class Reference(StrEnum):
    A = "A"
    B = "B"
    C = "C"
    D = "D"


@impact_app.command()
def fit(
    campaign: Annotated[str | None, typer.Option(help="Default: all, pooled.")] = None,
    through: ThroughOption = None,
    source: Annotated[
        Literal["journeys", "impressions"] | None,
        typer.Option(help="Default: impact.source in sorl.toml."),
    ] = None,
    round_hours: Annotated[
        float | None,
        typer.Option(min=0.01, max=8784, help="Build journeys from impressions, in such rounds."),
    ] = None,
    workspace: WorkspaceOption = None,
    output: OutputOption = Output.table,
) -> None:
    """Estimate carry-over, lift and prices from the journeys, with 95% intervals."""
    from sorl_data import impact

    changes: dict[str, Any] = {"source": source} if source else {}
    if round_hours is not None:
        if source == "journeys" or not round_hours > 0:
            raise typer.BadParameter("--round-hours is a number of hours, for impressions only.")
        changes = {"source": "impressions", "round_hours": round_hours}
    opened = open_workspace(workspace).with_settings(impact=changes)
    summary = impact.fit(opened, through, campaign)
    if output is Output.json:
        print_object(summary, output)
    elif output is Output.csv:
        columns = ["curve", "lag", "gap", *summary["base_rate"]]
        rows = ({"curve": curve} | row for curve in _CURVES for row in summary[curve])
        print_rows(rows, output, columns)
        print_note(summary["assumption"])
    else:
        _print_fit_tables(summary)
    _warn(summary)


@impact_app.command()
def refresh(
    through: ThroughOption = None,
    workspace: WorkspaceOption = None,
    output: OutputOption = Output.table,
) -> None:
    """Refit, gate on held-out customers and register the model, as the nightly flow does."""
    from sorl_data.impact import api

    opened = open_workspace(workspace)
    result = api.refresh(opened, through)
    if result is None:
        raise api.no_journeys(opened, through)
    brief = ("model_id", "verdict", "reason", "current_id", "evidence")
    print_object(result if output is Output.json else {key: result[key] for key in brief}, output)
    _warn(result)


@impact_app.command("list")
def list_models(workspace: WorkspaceOption = None, output: OutputOption = Output.table) -> None:
    """List the registered impact models."""
    from sorl_data import impact

    columns = ["model_id", "status", "created_at", "last_day", "customers", "reason"]
    print_rows(impact.models(open_workspace(workspace)), output, columns)


@impact_app.command()
def promote(model_id: str, workspace: WorkspaceOption = None) -> None:
    """Make a registered model the current one, such as to undo a promotion."""
    from sorl_data import impact

    impact.promote(open_workspace(workspace), model_id)
    print_note(f"{model_id} is the current impact model. Export it to serve it.")


@impact_app.command()
def export(
    to: Annotated[str, typer.Option(help="The folder or URL to write.")],
    model_id: Annotated[str | None, typer.Argument(help="Default: the current model.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a self-contained model for sorl_data.serving.load_impact."""
    from sorl_data import impact

    print_note(f"Exported {impact.export(open_workspace(workspace), to, model_id)} to {to}.")


@impact_app.command()
def simulate(
    to: Annotated[Path, typer.Option(help="A new .csv or .parquet file.")],
    environment: Annotated[
        Reference, typer.Option(help="A, B and C have 3 rounds; D has 14, at real rates.")
    ] = Reference.B,
    customers: Annotated[int, typer.Option(min=1, max=1_000_000)] = 5000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write simulated journeys whose true carry-over is known."""
    from sorl_data.research.impact.simulation import write_journeys

    truth = write_journeys(local_path(to, "The journeys' file"), environment.value, customers, seed)
    print_note(
        f"Wrote {to}. True carry-over by lag: {', '.join(f'{d:.3g}' for d in truth.carry_over)}."
    )


def _print_fit_tables(summary: dict[str, Any]) -> None:
    counts = {name: summary[name] for name in ("customers", "rounds", "conversions", "horizon")}
    base = summary["base_rate"]
    no_ad = base["estimate"] if base["identified"] else f"not identified: {base['reason']}"
    print_object(counts | {"rate with no ad": no_ad}, Output.table)
    prices = summary["prices"]
    tables = {title: summary[curve] for curve, title in _CURVES.items()}
    tables["Prices: lognormal, for the average customer"] = prices["rounds"]
    for title, rows in tables.items():
        if rows:
            print(f"\n{title}")
            print_rows(map(_readable_row, rows), Output.table)
    if prices["lognormal_fit"]:
        print(
            f"\nThe lognormal's fit is {prices['lognormal_fit']}: its chance of winning is off by "
            f"up to {prices['largest_gap']:.1%}."
        )
    print(f"\n{textwrap.fill(summary['assumption'], 100)}")


def _readable_row(row: dict[str, Any]) -> dict[str, Any]:
    hidden = ("identified", "reason", "slopes")
    shown = {name: value for name, value in row.items() if name not in hidden}
    for name in shown.keys() & {"estimate", "low", "high", "median", "sigma"}:
        shown[name] = shown[name] and float(f"{shown[name]:.4g}")
    return shown | {"note": row["reason"] and f"not identified: {row['reason']}"}


def _warn(summary: dict[str, Any]) -> None:
    for warning in summary["warnings"]:
        print_note(f"Warning: {warning}")
