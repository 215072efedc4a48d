"""Running nights: now, on the sample, or on a schedule."""

import shlex
from datetime import date
from typing import Annotated, Any

import typer

from sorl_data.cli.app import (
    FromOption,
    Output,
    OutputOption,
    ToOption,
    WorkspaceOption,
    app,
    day_option,
    open_workspace,
)
from sorl_data.cli.printing import print_object, print_rows, readable


@app.command()
def nightly(
    day: Annotated[date | None, day_option("The last day to use. Default: the latest.")] = None,
    first: FromOption = None,
    last: ToOption = None,
    scheduled: Annotated[
        bool,
        typer.Option(
            "--scheduled", help="For cron and the like: build yesterday, and insist on its logs."
        ),
    ] = False,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Ingest the inbox, train a candidate, and promote it if it passes the gate.

    With --from or --to, run a night for each logged day between them, in order.
    """
    from sorl_data.flows import PartlyFailedError, run_flow

    if (first or last) and (day or scheduled):
        raise typer.BadParameter("--from and --to go with neither --day nor --scheduled.")
    if first and last and first > last:
        raise typer.BadParameter("--from is after --to.")
    opened = open_workspace(workspace, create=True)
    flow, parameters, show = (
        ("backfill", {"first": first, "last": last}, _print_nights)
        if first or last
        else ("nightly", {"day": day, "scheduled": scheduled}, print_night)
    )
    try:
        show(run_flow(flow, opened, **parameters), output)
    except PartlyFailedError as error:
        show(error.result, output)
        raise


def print_night(night: Any, output: Output) -> None:
    if output is not Output.table:
        print_object(night if output is Output.json else _headline(night), output)
        return
    day = f"{night['day']}: " if night["day"] else ""
    print(readable(f"{day}{night['verdict']}: {night['reason']}."))
    print(f"Champion: {night['champion'] or 'none, so your own bidder bids'}")
    details = night["details"]
    for name, part in (("Canary", "rollout"), ("Impact model", "impact")):
        if details[part]:
            print(readable(f"{name}: {details[part]['verdict']}: {details[part]['reason']}"))
    if shadow := details.get("shadow"):
        print(f"Shadow: {shadow['policy_id']}: {shadow['finding']}")
    if ratios := details.get("test_ratios"):
        test = details["days"]["test"]
        print(f"\nShare of the best single multiplier's value, on {test[0]} to {test[-1]}:")
        scores = {"as logged": details["logged_ratio"]} | ratios
        print_rows([{"policy": k, "share": f"{v:.4f}"} for k, v in scores.items() if v], output)


def _print_nights(nights: Any, output: Output) -> None:
    if output is Output.table:
        print_rows(nights, output, ["day", "verdict", "champion", "reason"])
    else:
        print_rows(nights if output is Output.json else map(_headline, nights), output)


def _headline(night: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in night.items() if name != "details"}


@app.command()
def demo(output: OutputOption = Output.table, workspace: WorkspaceOption = None) -> None:
    """Run the nightly job on the bundled sample logs."""
    from sorl_data.demo import run_demo

    opened = open_workspace(workspace, create=True)
    print_night(run_demo(opened), output)
    if output is Output.table:
        sorl = "sorl" if workspace is None else f"sorl -w {shlex.quote(str(workspace))}"
        print(f"\nThe workspace is {opened.location}. Try next:")
        for command in (
            "policies list",
            'sql "FROM by_campaign"',
            "replay --policy champion",
            "export --to exported",
        ):
            print(f"  {sorl} {command}")


@app.command()
def schedule(
    cron: Annotated[str, typer.Option(help="When to run, in cron's five fields.")] = "0 3 * * *",
    timezone: Annotated[
        str | None, typer.Option(help="The zone of those times. Default: the workspace's.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For Prefect's UI. Default: any free one.")
    ] = 0,
    now: Annotated[bool, typer.Option("--now", help="Also run a night at once.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Run the nightly job on a schedule, until stopped.

    Uses the Prefect server at $PREFECT_API_URL, or else starts one on 127.0.0.1.
    """
    from sorl_data import flows

    flows.schedule(open_workspace(workspace, create=True), cron, timezone, port, now)
