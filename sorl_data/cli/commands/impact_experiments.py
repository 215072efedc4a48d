"""The experiments on delayed ad impact."""

from typing import Annotated

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, experiment_app
from sorl_data.cli.commands.impact import Reference
from sorl_data.cli.commands.simulate import FigureOption
from sorl_data.cli.printing import print_note, print_object, print_rows


@experiment_app.command()
def regret(
    environment: Annotated[
        list[Reference] | None, typer.Option(help="A, B or C; may be repeated. Default: A and B.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 20,
    customers: Annotated[int, typer.Option(min=2)] = 20_000,
    theory: Annotated[
        bool, typer.Option("--theory", help="Add the two-stage learner with the theory's widths.")
    ] = False,
    block: Annotated[int, typer.Option(min=0, help="Customers per exploration block.")] = 600,
    theta_radius: Annotated[float, typer.Option(min=0, help="Of theta's confidence set.")] = 2.0,
    carry_over_width: Annotated[float, typer.Option(min=0, help="Of the carry-over's.")] = 1.0,
    truncation: Annotated[float, typer.Option(min=0, help="Larger counts become 0.")] = 1e5,
    figure: FigureOption = None,
    workspace: WorkspaceOption = None,
    output: OutputOption = Output.table,
) -> None:
    """Regret of the delayed-impact learners, beside the table of Cheng, Zhao and Xu (2025)."""
    from sorl_data.research.impact.estimators import Widths
    from sorl_data.research.impact.regret import CALIBRATION_NOTE, study_regret
    from sorl_data.workspace import Workspace

    names = tuple(dict.fromkeys(choice.value for choice in environment or ())) or ("A", "B")
    if "D" in names:
        raise typer.BadParameter("D is for fitting logs. Choose A, B or C.")
    if figure is None:
        opened = Workspace.open(workspace)
        opened.require_folder("An experiment")
        figure = opened.reports / "regret.png"
    widths = Widths(theta_radius, carry_over_width, truncation, block)
    study = study_regret(names, seeds, customers, widths, theory)
    print_rows(study.rows(), output)
    study.draw(figure)
    print_note(f"{CALIBRATION_NOTE}\nThe figure is {figure}.")


@experiment_app.command()
def incremental(
    seeds: Annotated[int, typer.Option(min=2)] = 10,
    budget_per_auction: Annotated[
        float, typer.Option(min=0.01, max=2, help="The default buys about a fifth of them.")
    ] = 0.3,
    output: OutputOption = Output.table,
) -> None:
    """One campaign policy on incremental against last-touch values, on the same budget."""
    from sorl_data.research.impact.values import Design, compare_values

    print_object(compare_values(Design(seeds, budget_per_auction=budget_per_auction)), output)
