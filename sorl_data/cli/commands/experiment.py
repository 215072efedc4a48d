"""`sorl experiment`."""

from importlib import import_module
from inspect import signature
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, open_workspace
from sorl_data.cli.commands.impact import Reference
from sorl_data.cli.commands.simulate import (
    FigureOption,
    FreshDaysOption,
    MarketOption,
    WarmDaysOption,
)
from sorl_data.cli.printing import print_note, print_object, print_rows
from sorl_data.storage.locations import local_path

if TYPE_CHECKING:
    from sorl_data.research.study import Study

experiment_app = typer.Typer(help="Redo a study of the methods.", no_args_is_help=True)
app.add_typer(experiment_app, name="experiment")

SeedsOption = Annotated[int, typer.Option(min=1, help="How many markets, each from its own seed.")]
FirstSeedOption = Annotated[int, typer.Option(min=0, help="The seed of the first.")]
NightsOption = Annotated[int, typer.Option(min=1, help="Simulated nights in each market.")]
ExchangeOption = Annotated[str, typer.Option(help="A TOML file of changes to the exchange.")]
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

        measure = getattr(import_module(f"sorl_data.research.{study_name}"), study_name)
        opened, options = open_workspace(workspace, create=True), {keyword: amount} if size else {}
        scenario = choose_scenario(opened, market, first_seed, warm_days, fresh_days)
        study = run_study(measure, opened, scenario, seeds, nights, "", **options)
        _show(study, output, figure or opened.reports / f"{name}.png")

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
    market: ExchangeOption = "exchange",
    warm_days: Annotated[int, typer.Option(min=3, help="Days of an even pacer's logs.")] = 21,
    fresh_days: Annotated[int, typer.Option(min=1, help="Days on which values are measured.")] = 7,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """First price, unreported prices and shading: our policies beside a pacer and a re-solver."""
    from sorl_data.research.exchange import study_exchange
    from sorl_data.simulation import choose_scenario

    opened = open_workspace(workspace, create=True)
    scenario = choose_scenario(opened, market, first_seed, warm_days, fresh_days)
    files = [local_path(path, "A price file") for path in prices or ()]
    study = study_exchange(opened, scenario, condition or (), seeds, nights, files)
    _show(study, output, figure or opened.reports / "exchange.png")


@experiment_app.command()
def hard_days(
    market: Annotated[
        list[str] | None,
        typer.Option(
            help="second-price, first-price, exchange, two-stage, thin, a preset or a TOML file; "
            "may be repeated. Default: the first four."
        ),
    ] = None,
    row: Annotated[
        list[str] | None,
        typer.Option(help="Only rows whose group or name has this text; may be repeated."),
    ] = None,
    champion: Annotated[
        int, typer.Option(min=0, max=1, help="With 1, play what a night trains, not the planner.")
    ] = 0,
    logged_delay: Annotated[
        float,
        typer.Option(min=0, max=600, help="Log event streams, with wins so many minutes late."),
    ] = 0,
    seeds: SeedsOption = 5,
    first_seed: FirstSeedOption = 0,
    warm_days: Annotated[int, typer.Option(min=3, help="Days of an even pacer's logs.")] = 14,
    fresh_days: Annotated[int, typer.Option(min=1, help="Days on which values are measured.")] = 7,
    late_days: Annotated[
        int, typer.Option(min=1, help="How many of them the late wins and Bidder are played on.")
    ] = 2,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """What a policy keeps on odd days, with late wins, under targets and in thin traffic."""
    from sorl_data.research.hard_days import Design, study_hard_days

    opened = open_workspace(workspace, create=True)
    design = Design(warm_days, fresh_days, late_days, bool(champion), logged_delay)
    chosen = range(first_seed, first_seed + seeds)
    study = study_hard_days(opened, market or (), row or (), chosen, design)
    _show(study, output, figure or opened.reports / "hard-days.png")


@experiment_app.command()
def handover(
    seeds: SeedsOption = 5,
    first_seed: FirstSeedOption = 0,
    market: ExchangeOption = "exchange",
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

    opened = open_workspace(workspace, create=True)
    scenario = choose_scenario(opened, market, first_seed, warm_days, fresh_days)
    study = study_handover(opened, scenario, seeds)
    _show(study, output, figure or opened.reports / "handover.png")


@experiment_app.command()
def terms(
    seeds: SeedsOption = 5,
    first_seed: FirstSeedOption = 0,
    train: Annotated[
        bool, typer.Option("--train", help="Bid with a night's candidate, not the re-solver.")
    ] = False,
    market: ExchangeOption = "exchange",
    warm_days: Annotated[int, typer.Option(min=3, help="Days of an even pacer's logs.")] = 21,
    flight_days: Annotated[int, typer.Option(min=1, help="The length of the flights.")] = 14,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Flights, CPA and ROAS targets under a biased pCVR, and the accuracy of `sorl forecast`."""
    from sorl_data.research.terms import study_terms
    from sorl_data.simulation import choose_scenario

    opened = open_workspace(workspace, create=True)
    scenario = choose_scenario(opened, market, first_seed, warm_days, flight_days)
    study = study_terms(opened, scenario, seeds, train)
    _show(study, output, figure or opened.reports / "terms.png")


@experiment_app.command()
def line_items(
    seeds: SeedsOption = 5,
    first_seed: FirstSeedOption = 0,
    train: Annotated[
        bool, typer.Option("--train", help="Bid with a night's candidate, not the re-solver.")
    ] = False,
    market: ExchangeOption = "exchange",
    warm_days: Annotated[int, typer.Option(min=4, help="Days of an even pacer's logs.")] = 21,
    figure: FigureOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Campaigns in four time zones, with new hours, a top-up and orders of an unknown size."""
    from sorl_data.research.line_items import study_line_items
    from sorl_data.simulation import choose_scenario

    opened = open_workspace(workspace, create=True)
    scenario = choose_scenario(opened, market, first_seed, warm_days)
    study = study_line_items(opened, scenario, seeds, train)
    _show(study, output, figure or opened.reports / "line-items.png")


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

    names = tuple(dict.fromkeys(choice.value for choice in environment or ())) or ("A", "B")
    if "D" in names:
        raise typer.BadParameter("D is for fitting logs. Choose A, B or C.")
    if figure is None:
        opened = open_workspace(workspace, create=True)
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


def _show(study: "Study", output: Output, figure: Path) -> None:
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
