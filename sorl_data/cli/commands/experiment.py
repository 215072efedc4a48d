from importlib import import_module
from inspect import signature
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, experiment_app
from sorl_data.cli.commands.simulate import (
    FigureOption,
    FreshDaysOption,
    MarketOption,
    WarmDaysOption,
)
from sorl_data.cli.printing import print_note, print_rows
from sorl_data.storage.locations import local_path

if TYPE_CHECKING:
    from sorl_data.research.study import Study

SeedsOption = Annotated[int, typer.Option(min=1, help="How many markets, each from its own seed.")]
FirstSeedOption = Annotated[int, typer.Option(min=0, help="The seed of the first.")]
NightsOption = Annotated[int, typer.Option(min=1, help="Simulated nights in each market.")]
_SHARES = ("mean", "low", "high", "least", "most")


def _register(
    name: str, summary: str, size: tuple[str, int, int, str] | None = None, study_name: str = ""
) -> None:
    """`size` is the one option of the study's own: its name, default, least value and help."""
    study_name = study_name or name.replace("-", "_")
    keyword, default, least, about = size or ("size", 0, 0, "")
    own = typer.Option(f"--{keyword.replace('_', '-')}", min=least, help=about)

    def command(
        seeds: SeedsOption = 5,
        first_seed: FirstSeedOption = 0,
        nights: NightsOption = 5,
        amount: Annotated[int, own] = default,
        market: MarketOption = None,
        warm_days: WarmDaysOption = None,
        fresh_days: FreshDaysOption = None,
        figure: FigureOption = None,
        output: OutputOption = Output.table,
        workspace: WorkspaceOption = None,
    ) -> None:
        from sorl_data.research.study import run_study
        from sorl_data.simulation import choose_scenario
        from sorl_data.workspace import Workspace

        measure = getattr(import_module(f"sorl_data.research.{study_name}"), study_name)
        opened, options = Workspace.open(workspace), {keyword: amount} if size else {}
        scenario = choose_scenario(opened, market, first_seed, warm_days, fresh_days)
        study = run_study(measure, opened, scenario, seeds, nights, **options)
        show_study(study, output, figure or opened.reports / f"{name}.png")

    if size is None:
        whole = signature(command)
        shared = [option for option in whole.parameters.values() if option.name != "amount"]
        vars(command)["__signature__"] = whole.replace(parameters=shared)
    experiment_app.command(name, help=summary)(command)


@experiment_app.command()
def exchange(
    condition: Annotated[
        list[str] | None,
        typer.Option(
            help="first-price, mixed, no-prices, second-price, shading, two-stage or real-prices; "
            "may be repeated. Default: all."
        ),
    ] = None,
    prices: Annotated[
        list[Path] | None,
        typer.Option(help="For real-prices: a campaign's CSV of pctr and price; may be repeated."),
    ] = None,
    seeds: SeedsOption = 5,
    first_seed: FirstSeedOption = 0,
    nights: Annotated[
        int | None, typer.Option(min=1, help="Default: 5 with no prices, and otherwise 1.")
    ] = None,
    market: Annotated[
        str, typer.Option(help="A TOML file of changes to the exchange.")
    ] = "exchange",
    warm_days: Annotated[int, typer.Option(min=3, help="Days of an even pacer's logs.")] = 21,
    fresh_days: Annotated[int, typer.Option(min=1, help="Days on which values are measured.")] = 7,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """First price, unreported prices and shading: our policies beside a pacer and a re-solver."""
    from sorl_data.research.exchange import study_exchange
    from sorl_data.simulation import choose_scenario
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace)
    scenario = choose_scenario(opened, market, first_seed, warm_days, fresh_days)
    files = [local_path(path, "A price file") for path in prices or ()]
    study = study_exchange(opened, scenario, condition or (), seeds, nights, files)
    show_study(study, output, figure or opened.reports / "exchange.png")


@experiment_app.command()
def handover(
    seeds: SeedsOption = 5,
    first_seed: FirstSeedOption = 0,
    market: Annotated[
        str, typer.Option(help="A TOML file of changes to the exchange.")
    ] = "exchange",
    warm_days: Annotated[
        int, typer.Option(min=3, max=35, help="Days of the incumbent's logs.")
    ] = 21,
    fresh_days: Annotated[int, typer.Option(min=1, help="Days on which values are measured.")] = 7,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """What a first night's handover costs against a strong incumbent, on logs with no prices."""
    from sorl_data.research.handover import study_handover
    from sorl_data.simulation import choose_scenario
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace)
    scenario = choose_scenario(opened, market, first_seed, warm_days, fresh_days)
    show_study(
        study_handover(opened, scenario, seeds), output, figure or opened.reports / "handover.png"
    )


def show_study(study: "Study", output: Output, figure: Path) -> None:
    _print(study.rows(), output)
    study.draw(figure)
    print_note("low and high bound a 95% interval; least and most are the extremes over seeds.")
    print_note(f"The figure is {figure}.")


def _print(rows: list[dict[str, Any]], output: Output) -> None:
    if output is not Output.table:
        print_rows(rows, output)
        return
    for measure, part in groupby(rows, lambda row: row["measure"]):
        lines = [
            {"case": ", ".join(filter(None, (row["series"], row["case"])))}
            | ({"count": f"{row['count']} of {row['out_of']}"} if row["out_of"] else {})
            | {name: None if row[name] is None else f"{row[name]:8.2%}" for name in _SHARES}
            for row in part
        ]
        print(measure)
        print_rows(lines, output)
        print()


_register("iterations", "What each night adds: value, BuyCnt, ROI, CPA and ConBdg over USCB's.")
_register(
    "hard-days",
    "What a policy keeps when values jump, after an outage, and on day one.",
    ("champion", 0, 0, "With 1, run the nights and play their champion beside the re-solver."),
)
_register("reporting", "What a restart, late spend, a raised budget and a pause cost a bidder.")
_register(
    "ablation",
    "V-CQL against every baseline on the same data, with the replay and on a fixed log.",
    ("training_seeds", 3, 1, "Trainings of each learner in each market."),
)
_register(
    "iboo",
    "Training in the market, a replay or a fixed log, and how often replays rank wrongly.",
    ("policies", 24, 2, "How many policies are ranked in each market."),
)
_register(
    "ser",
    "What exploring costs over σ and λ, and what it teaches beside Gaussian noise.",
    ("explored_days", 6, 3, "Days that each kind of exploration logs."),
)
_register(
    "gate",
    "How often the gate promotes truly worse candidates, and truly better ones.",
    ("candidates", 20, 3, "Worse candidates for each market's first night, and for its last."),
    "gate_rates",
)
