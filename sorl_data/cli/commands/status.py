"""What the person on call reads: the status, and a night's report."""

import shutil
import textwrap
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Annotated, Any

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, day_option, open_workspace
from sorl_data.cli.printing import print_object, readable

_LABEL_WIDTH = 13
_WORRIES_SHOWN = 6


@app.command()
def status(output: OutputOption = Output.table, workspace: WorkspaceOption = None) -> None:
    """What ran, what came in, what was quarantined, and who is champion and why."""
    from sorl_data import report
    from sorl_data.report.page import local_time

    opened = open_workspace(workspace)
    facts = report.status(opened)
    if output is not Output.table:
        print_object(facts, output)
        return
    when = partial(local_time, opened)
    blocks = {
        "Results": [facts[name]["finding"] for name in ("live", "earnings") if facts[name]],
        "Incumbent": [facts["incumbent"]["finding"]] if facts["incumbent"] else [],
        "Attention": _attention(facts["attention"]),
        **_serving(facts, when),
        "Nights": _nights(facts["nights"], when),
        **_data(facts),
        "Caveats": facts["caveats"],
        "Report": [facts["report"]] if facts["report"] else [],
    }
    width = max(shutil.get_terminal_size((120, 24)).columns, 60)
    for label, lines in blocks.items():
        for number, line in enumerate(lines):
            wrapper = textwrap.TextWrapper(
                width,
                initial_indent=f"{'' if number else label:<{_LABEL_WIDTH}}",
                subsequent_indent=" " * (_LABEL_WIDTH + 2),
                break_long_words=False,
                break_on_hyphens=False,
            )
            print(wrapper.fill(readable(line)))


def _attention(worries: list[str]) -> list[str]:
    rest = worries[_WORRIES_SHOWN:]
    return worries[:_WORRIES_SHOWN] + (
        [f"And {len(rest)} more: add --output json."] if rest else []
    )


def _serving(facts: dict[str, Any], when: Callable[[str], str]) -> dict[str, list[str]]:
    blocks = {"Champion": ["none: your own bidder bids"]}
    if champion := facts["champion"]:
        blocks["Champion"] = [
            f"{champion['policy_id']}, since {when(champion['since'])}, by {champion['by']}",
            champion["reason"],
        ]
    if canary := facts["canary"]:
        share = f"{canary['share']:.0%} of campaigns"
        blocks["Canary"] = [
            f"{canary['policy_id']}, on {share} since {when(canary['since'])}",
            canary["finding"],
        ]
    if shadow := facts["shadow"]:
        blocks["Shadow"] = [shadow["policy_id"], shadow["finding"]]
    return blocks


def _nights(nights: list[dict[str, Any]], when: Callable[[str], str]) -> list[str]:
    if not nights:
        return ["none yet: put logs in the inbox and run `sorl nightly`, or try `sorl demo`"]
    lines = [f"{n['day'] or 'no day':<10}  {n['verdict']:<8}  {n['reason']}" for n in nights]
    return [f"the last one finished {when(nights[0]['finished_at'])}", *lines]


def _data(facts: dict[str, Any]) -> dict[str, list[str]]:
    if facts["logged_days"] is None:
        return {}
    lake, last = "empty", facts["last_day"]
    if last:
        days = _count(facts["logged_days"], "day")
        lake = f"{days}; the latest, {last['day']}, has {_count(last['auctions'], 'auction')}"
    arrivals = [
        f"{row['table']}: {_count(row['rows_stored'], 'new row')} and "
        f"{_count(row['duplicates'], 'duplicate')} in {_count(row['files'], 'file')}"
        for row in facts["arrivals"]
    ]
    quarantined = [
        f"{_count(row['rows'], 'row')}: {row['reason']} ({row['file']}, line {row['line']})"
        for row in facts["quarantined"]
    ]
    total = sum(row["quarantined"] for row in facts["arrivals"])
    if rest := total - sum(row["rows"] for row in facts["quarantined"]):
        quarantined.append(f'and {rest:,} more: sorl sql "FROM quarantine"')
    return {
        "Lake": [lake],
        "Came in": arrivals or ["nothing"],
        "Quarantined": quarantined or ["nothing"],
        "Unmatched": _unmatched(facts["unmatched_events"]),
    }


def _unmatched(events: dict[str, Any]) -> list[str]:
    kinds = {"wins": "win", "losses": "loss notice", "conversions": "conversion"}
    waiting = [_count(events[table], noun) for table, noun in kinds.items() if events[table]]
    lines = [f"waiting for their bid: {', '.join(waiting)}"] if waiting else []
    if events["wins"]:
        lines.append(f"spend of {readable(events['spend'])} is missing from impressions until then")
    if shared := events["ambiguous_wins"]:
        lines.append(
            f"{_count(shared, 'win')} with no campaign_id where several campaigns bid: "
            "the highest bid is taken for the winner"
        )
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@app.command()
def report(
    day: Annotated[date | None, day_option("The night's day. Default: the last night run.")] = None,
    show: Annotated[bool, typer.Option("--open", help="Also open it in a browser.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Draw a night as one HTML file that works offline, and print its path."""
    import webbrowser

    from sorl_data.report import write_report

    opened = open_workspace(workspace)
    if show:
        opened.require_folder("--open")
    path = write_report(opened, day)
    print(opened.place_of(path))
    if show:
        webbrowser.open(path.as_uri())
