from typing import Annotated

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, experiment_app
from sorl_data.cli.commands.experiment import FirstSeedOption, SeedsOption, show_study
from sorl_data.cli.commands.simulate import FigureOption


@experiment_app.command()
def terms(
    seeds: SeedsOption = 5,
    first_seed: FirstSeedOption = 0,
    train: Annotated[
        bool, typer.Option("--train", help="Bid with a night's candidate, not the re-solver.")
    ] = False,
    market: Annotated[
        str, typer.Option(help="A TOML file of changes to the exchange.")
    ] = "exchange",
    warm_days: Annotated[int, typer.Option(min=3, help="Days of an even pacer's logs.")] = 21,
    flight_days: Annotated[int, typer.Option(min=1, help="The length of the flights.")] = 14,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Flights, CPA and ROAS targets under a biased pCVR, and the accuracy of `sorl forecast`."""
    from sorl_data.research.terms import study_terms
    from sorl_data.simulation import choose_scenario
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace)
    scenario = choose_scenario(opened, market, first_seed, warm_days, flight_days)
    study = study_terms(opened, scenario, seeds, train)
    show_study(study, output, figure or opened.reports / "terms.png")
