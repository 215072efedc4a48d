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


@app.command()
def forecast(
    campaign: Annotated[str, typer.Argument(help="The campaign's id.")],
    budget: Annotated[
        list[float] | None, typer.Option(help="A daily budget to try. Repeat it for more.")
    ] = None,
    cpa_target: Annotated[list[float] | None, typer.Option(help="Or a CPA target.")] = None,
    roas_target: Annotated[list[float] | None, typer.Option(help="Or a ROAS target.")] = None,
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
    terms = {name for name, given in lists.items() if given} | ({vary.name} if vary else set())
    if len(terms) > 1:
        raise typer.BadParameter("Vary one of the budget, the CPA target and the ROAS target.")
    from sorl_data.forecast import forecast

    term: Any = terms.pop() if terms else "budget"
    opened = open_workspace(workspace)
    found = forecast(opened, campaign, term, lists[term] or None, days)
    path = figure or opened.reports / "forecast.png"
    found.draw(path)
    opened.commit()
    if output is Output.table:
        print_figures([_line(row, term) for row in found.rows])
    else:
        print_rows(found.rows, output)
    print_note(f"\nA mean day of the {len(found.days)} from {found.days[0]} to {found.days[-1]}.")
    print_note("\n".join([*found.notes, f"The figure is {path}."]))


def _line(row: dict[str, Any], term: str) -> dict[str, str]:
    return {
        term: amount(row[term]) if row[term] else "none",
        "spend": amount(row["spend"]),
        "conversions": amount(row["expected_conversions"]),
        "change": "now" if row["present"] else f"{row['change']:+.1%}",
        **{name: amount(row[name]) for name in ("cpa", "marginal_cpa", "roas")},
        "limited_by": row["limited_by"],
        "bids": f"×{row['bids_over_logged']:.2f}",
        "supported": "yes" if row["supported"] else "NO",
    }
