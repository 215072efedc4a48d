from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, open_workspace
from sorl_data.cli.printing import print_figures, print_note, print_rows
from sorl_data.support.amounts import amount


class Varied(StrEnum):
    budget = "budget"
    cpa_target = "cpa-target"
    roas_target = "roas-target"
    flight_budget = "flight-budget"


@app.command()
def forecast(
    campaigns: Annotated[list[str], typer.Argument(help="The id of one campaign, or of several.")],
    budget: Annotated[
        list[float] | None, typer.Option(help="A daily budget to try. Repeat it for more.")
    ] = None,
    cpa_target: Annotated[list[float] | None, typer.Option(help="Or a CPA target.")] = None,
    roas_target: Annotated[list[float] | None, typer.Option(help="Or a ROAS target.")] = None,
    flight_budget: Annotated[
        list[float] | None, typer.Option(help="Or a budget for the whole running flight.")
    ] = None,
    vary: Annotated[
        Varied | None, typer.Option(help="Or try a range of this term. Default: the budget.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, help="How many of the latest days to replay.")] = 14,
    figure: Annotated[
        Path | None, typer.Option(help="Where to draw the plot. Default: reports/forecast.png.")
    ] = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """What a campaign would spend and win a day under another budget or target."""
    lists = {"budget": budget, "cpa_target": cpa_target, "roas_target": roas_target}
    lists["flight_budget"] = flight_budget
    terms = {name for name, given in lists.items() if given} | ({vary.name} if vary else set())
    if len(terms) > 1:
        raise typer.BadParameter("Vary one of the budgets, the CPA target and the ROAS target.")
    from sorl_data.forecast import forecast_many

    term: Any = terms.pop() if terms else "budget"
    opened = open_workspace(workspace)
    forecasts = forecast_many(opened, campaigns, term, lists[term] or None, days)
    path, is_one = figure or opened.reports / "forecast.png", len(forecasts) == 1
    # They are numbered, since an id may hold any character.
    paths = [
        path if is_one else path.with_stem(f"{path.stem}-{n + 1}") for n in range(len(forecasts))
    ]
    rows = []
    for found, own in zip(forecasts, paths, strict=True):
        found.draw(own)
        name = {} if is_one else {"campaign_id": found.campaign_id}
        rows += [name | (_line(row, term) if output is Output.table else row) for row in found.rows]
    opened.commit()
    if output is Output.table:
        print_figures(rows)
    else:
        print_rows(rows, output)
    replayed = sorted({day for found in forecasts for day in found.days})
    print_note(f"\nA mean day of the {len(replayed)} from {replayed[0]} to {replayed[-1]}.")
    notes = dict.fromkeys(note for found in forecasts for note in found.notes)
    drawn = (
        f"The figure is {path}." if is_one else f"The figures are {paths[0]} to {paths[-1].name}."
    )
    print_note("\n".join([*notes, drawn]))


def _line(row: dict[str, Any], term: str) -> dict[str, str]:
    return {
        term: amount(row[term]) if row[term] else "none",
        "spend": amount(row["spend"]),
        "conversions": amount(row["expected_conversions"]),
        **{name: amount(row[name]) for name in ("flight_spend",) if name in row},
        "change": "now" if row["present"] else f"{row['change']:+.1%}",
        **{name: amount(row[name]) for name in ("cpa", "marginal_cpa", "roas")},
        "limited_by": row["limited_by"],
        "bids": f"×{row['bids_over_logged']:.2f}",
        "supported": "yes" if row["supported"] else "NO",
    }
