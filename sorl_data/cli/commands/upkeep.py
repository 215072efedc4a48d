"""Making a workspace, and looking after it."""

from dataclasses import asdict
from typing import Annotated

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, open_workspace
from sorl_data.cli.printing import print_rows, readable


@app.command()
def init(workspace: WorkspaceOption = None) -> None:
    """Create the workspace with a commented sorl.toml. One that is there already is kept."""
    opened = open_workspace(workspace, create=True)
    path = opened.place_of(opened.settings_file)
    print(f"Wrote {path}" if opened.write_settings_template() else f"Kept the existing {path}")


@app.command()
def doctor(output: OutputOption = Output.table, workspace: WorkspaceOption = None) -> None:
    """Verify the lake, derived data, registry and nights. Exits with 1 if there is a problem."""
    from sorl_data.upkeep import examine

    findings = examine(open_workspace(workspace))
    if output is Output.table:
        for each in findings:
            print(f"{each.state:<7}  {each.area:<8}  {readable(each.finding)}")
            if each.advice:
                print(f"{'':<19}{readable(each.advice)}")
    else:
        print_rows(map(asdict, findings), output)
    if any(each.state == "problem" for each in findings):
        raise typer.Exit(1)


@app.command()
def gc(
    keep_days: Annotated[
        float, typer.Option(min=0, help="Keep whatever is more recent than this many days.")
    ] = 7,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Free space. A policy that ever served stays, and so does all that it was built from."""
    from sorl_data.upkeep import collect_garbage

    found = collect_garbage(open_workspace(workspace), keep_days, dry_run)
    if output is not Output.table:
        print_rows(map(asdict, found), output, ("kind", "path", "bytes"))
        return
    sizes: dict[str, list[int]] = {}
    for garbage in found:
        sizes.setdefault(garbage.kind, []).append(garbage.bytes)
    if found:
        rows = [
            {"kind": k, "count": len(v), "MB": round(sum(v) / 1e6, 1)} for k, v in sizes.items()
        ]
        print_rows(rows, output)
    total = sum(garbage.bytes for garbage in found) / 1e6
    print(
        f"{'Would free' if dry_run else 'Freed'} {total:,.1f} MB." if found else "Nothing to free."
    )


@app.command()
def move(
    to: Annotated[
        str,
        typer.Argument(help="A URL such as s3://bucket/prefix, or a new folder to come back to."),
    ],
    workspace: WorkspaceOption = None,
) -> None:
    """Move the workspace to a bucket, or back. The original is closed, and not deleted."""
    from sorl_data import upkeep

    opened = open_workspace(workspace)
    location = upkeep.move(opened, to).location
    print(f"Moved to {location}. Set SORL_WORKSPACE to that, and restart any `sorl serve`.")
    print(f"{opened.location} is closed. Delete it once `sorl doctor` finds the new one sound.")
