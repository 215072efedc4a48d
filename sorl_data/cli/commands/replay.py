"""Replaying the logs, here or with another library."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from sorl_data.cli.app import (
    FromOption,
    Output,
    OutputOption,
    ToOption,
    WorkspaceOption,
    app,
    open_workspace,
)
from sorl_data.cli.printing import print_figures, print_note, print_object, print_rows
from sorl_data.errors import SorlError
from sorl_data.support.amounts import amount

_METRICS = {
    "spend": "spend",
    "expected_conversions": "expected conversions",
    "cpa": "CPA",
    "roas": "ROAS",
}


@app.command()
def replay(
    multiplier: Annotated[
        float | None, typer.Option(min=0, help="Bid this times each value, all day.")
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            help="A stored policy's id, champion, canary or latest; or a tag in the logs."
        ),
    ] = None,
    campaign: Annotated[str | None, typer.Option(help="Only this campaign.")] = None,
    first_day: FromOption = None,
    last_day: ToOption = None,
    by_campaign: Annotated[
        bool, typer.Option("--by-campaign", help="A row for each campaign, in money.")
    ] = False,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Bid on the logged auctions again, and total what would have been won."""
    if (multiplier is None) == (policy is None):
        raise typer.BadParameter("Give either --multiplier or --policy.")
    from sorl_data.registry import Registry
    from sorl_data.replay import replay, replay_by_campaign
    from sorl_data.replay.logged import logged_totals, warn_of_overspend

    opened, scope = open_workspace(workspace), (campaign, first_day, last_day)
    bidder: Any = multiplier
    if policy is not None:
        registry = Registry(opened)
        # A tag comes before the start of an id: `pacer` may be both.
        is_stored = policy in ("champion", "canary", "shadow", "latest", *registry.statuses())
        by_tag = {} if is_stored else logged_totals(opened, *scope)
        if policy in by_tag:
            if by_campaign:
                raise SorlError(
                    'A tag is not replayed by campaign. Use sorl sql "FROM performance".'
                )
            warn_of_overspend(by_tag[policy])
            print_object(by_tag[policy], output)
            return
        try:
            bidder = registry.policy(policy)
        except SorlError as error:
            tags = f" The logs' tags are {', '.join(sorted(by_tag)[:10])}." if by_tag else ""
            raise SorlError(f"{error}{tags}") from None
    if by_campaign:
        _print_campaigns(replay_by_campaign(opened, bidder, *scope), output)
    else:
        _print_totals(replay(opened, bidder, *scope), output)


def _print_totals(totals: dict[str, Any], output: Output) -> None:
    if output is not Output.table:
        print_object(totals, output)
        return
    names = list(totals)
    print_object({name: totals[name] for name in names[: names.index("days")]}, output)
    print()
    lines = [
        {
            "in money": title,
            "incumbent": amount(totals[f"incumbent_{name}"]),
            "replayed": amount(totals[name]),
            "bounds": _span(totals, name, amount),
            "change": _percent(totals[f"{name}_change"]),
            "its bounds": _span(totals, f"{name}_change", _percent),
        }
        for name, title in _METRICS.items()
    ]
    print_figures(lines, text=["in money"])
    if not totals["tracked"]:
        print_note(
            "Too few conversions are logged, so expected conversions and CPA are as predicted."
        )
    elif totals["incomplete"]:
        print_note(
            "Conversions are still coming in for these days. The expected ones allow for that."
        )


def _print_campaigns(rows: list[dict[str, Any]], output: Output) -> None:
    if output is not Output.table:
        print_rows(rows, output)
        return
    lines = [
        {"campaign": row["campaign_id"]}
        | {
            title: f"{amount(row[name])} ({_percent(row[f'{name}_change'])})" if row[name] else "–"
            for name, title in _METRICS.items()
        }
        for row in rows
    ]
    print_figures(lines, text=["campaign"])
    print_note(
        "In brackets is the change from the incumbent's. --output csv also gives the bounds."
    )


def _span(figures: dict[str, Any], name: str, written: Callable[[float], str]) -> str:
    low, high = figures.get(f"{name}_low"), figures.get(f"{name}_high")
    return "" if low is None or high is None else f"{written(low)} to {written(high)}"


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:+z.1%}"


@app.command()
def dataset(
    file: Annotated[Path, typer.Argument(help="The .npz file to write.")],
    first_day: FromOption = None,
    last_day: ToOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Write the logged transitions as arrays that d3rlpy loads."""
    from sorl_data.replay import export_transitions

    opened = open_workspace(workspace)
    print_object(export_transitions(opened, file, first_day, last_day), output)
