from pathlib import Path
from typing import Annotated

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, open_workspace
from sorl_data.cli.printing import print_note, print_object, print_rows
from sorl_data.storage.locations import local_path


def _checked_figure(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("It should end in .png, .svg or .pdf.")
    return path and local_path(path, "The figure")


MarketOption = Annotated[
    str | None,
    typer.Option(
        help="default, cpa, exchange, platform, paper, paper-iboo, or a TOML file of changes."
    ),
]
WarmDaysOption = Annotated[
    int | None, typer.Option(min=3, help="Days of an even pacer's logs to start from. Default: 10.")
]
FreshDaysOption = Annotated[
    int | None, typer.Option(min=1, help="Days on which true values are measured. Default: 14.")
]
FigureOption = Annotated[
    Path | None,
    typer.Option(
        callback=_checked_figure, dir_okay=False, help="Default: a PNG in the workspace's reports."
    ),
]


@app.command()
def simulate(
    nights: Annotated[
        int, typer.Option(min=1, help="Nights in all, with any that the workspace has had.")
    ] = 5,
    policy: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Run no night: try this policy or exported folder."),
    ] = None,
    market: MarketOption = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The market's. Default: 0.")] = None,
    warm_days: WarmDaysOption = None,
    fresh_days: FreshDaysOption = None,
    tolerance: Annotated[
        float,
        typer.Option(min=0, help="Stop once Q changes by less than this share; 0 never does."),
    ] = 0.02,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Run night after night in a simulated market, and measure what each is truly worth."""
    from sorl_data import simulation

    opened = open_workspace(workspace, create=True)
    scenario = simulation.choose_scenario(opened, market, seed, warm_days, fresh_days)
    if policy is not None:
        print_object(simulation.try_policy(opened, policy, scenario), output)
        return
    result = simulation.simulate(opened, nights, scenario, tolerance)
    rows = result.rows()
    if output is Output.table:
        rows = [{k: round(v, 4) if isinstance(v, float) else v for k, v in r.items()} for r in rows]
    print_rows(rows, output)
    figure = figure or opened.reports / "simulation.png"
    result.draw(figure)
    others = ", ".join(f"{name} {outcome.share:.4f}" for name, outcome in result.references.items())
    print_note(
        f"True values are shares of the best single multiplier in hindsight. Compare: {others}."
    )
    if result.converged(tolerance):
        print_note(
            f"Q has converged: it changed by under {tolerance:.1%}. To go on, add --tolerance 0."
        )
    print_note(f"The figure is {figure}.")
