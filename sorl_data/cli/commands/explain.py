from datetime import date
from itertools import accumulate
from typing import Annotated, Any

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, day_option, open_workspace
from sorl_data.cli.printing import print_figures, print_rows, readable
from sorl_data.errors import SorlError
from sorl_data.support.amounts import amount

_MEANINGS = {
    "usual": "the best multiplier of the campaign's usual day",
    "pace": "to spend the money left over the rest of a usual day",
    "market_level": "for how today's market has differed from a usual one",
    "target": "to end the day on the CPA or ROAS target",
    "steering": "to end the whole flight on it, after its earlier days",
    "network": "where the trained policy departs from the parts above",
    "cap": "to stay within the campaign's limits and any cap",
    "other": "not explained: the request differed from the lake's logs or terms",
    "draw": "exploration's random draw",
}
# A smaller share of the multiplier is rounding.
_NEGLIGIBLE = 5e-4


@app.command()
def explain(
    campaign: Annotated[str, typer.Argument(help="The campaign's id.")],
    day: Annotated[date | None, day_option("The day. Default: the last logged one.")] = None,
    step: Annotated[
        int | None, typer.Option(min=0, help="The step to take apart. Default: the middle one.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="Explain what this stored policy would have decided.")
    ] = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Show a campaign's day step by step, and why a multiplier was what it was."""
    from sorl_data.explain import explain

    found = explain(open_workspace(workspace), campaign, day, policy)
    if step is not None and step >= len(found.steps):
        raise SorlError(f"That day's logs have the steps 0 to {len(found.steps) - 1}.")
    if output is not Output.table:
        print_rows(found.steps if step is None else [found.steps[step]], output)
        return
    shown = {
        n: term if isinstance(term, str) else amount(term)
        for n, term in found.terms.items()
        if term
    }
    terms = ", ".join(f"{name} {term}" for name, term in shown.items())
    print(f"{readable(campaign)} on {found.day}: {terms or 'no budget'}\n")
    print_figures([_line(row) for row in found.steps])
    print()
    _print_parts(found.steps[len(found.steps) // 2 if step is None else step])


def _line(row: dict[str, Any]) -> dict[str, str]:
    return {
        "step": str(row["step"]),
        "time": row["time"],
        "bidder": row["policy_id"],
        "multiplier": amount(row["multiplier"]),
        **{name: f"{row[name]:,}" for name in ("auctions", "wins")},
        **{name: amount(row[name]) for name in ("value_won", "spend", "money_left")},
    }


def _print_parts(row: dict[str, Any]) -> None:
    policy_id, total = row["explained_policy"], row["explained_multiplier"]
    if policy_id is None:
        print("There is no champion, so no multiplier can be explained. Run `sorl nightly`.")
        return
    when, bidder = f"Step {row['step']}, {row['time']}", readable(row["policy_id"])
    if not row["recorded"]:
        print(f"{when}: {bidder} bid, and no decision of {policy_id} is logged. It would plan:")
    elif row["policy_id"] != policy_id:
        print(f"{when}: {bidder} bid, while {policy_id} decided in shadow:")
    else:
        print(f"{when}: {policy_id} decided:")
    levels = dict(zip(_MEANINGS, accumulate(row[part] for part in _MEANINGS), strict=True))
    decimals = len(amount(total).partition(".")[2]) + 1
    lines = [
        {
            "part": part.replace("_", " "),
            "adds": f"{row[part]:+z,.{decimals}f}",
            "multiplier": f"{levels[part]:,.{decimals}f}",
            "why": meaning,
        }
        for part, meaning in _MEANINGS.items()
        if part not in ("steering", "other") or abs(row[part]) > _NEGLIGIBLE * total
    ]
    print_figures(lines, text=("part", "why"))
