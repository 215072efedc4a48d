from dataclasses import asdict
from typing import Annotated

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app
from sorl_data.cli.printing import print_rows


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
    from sorl_data.workspace import Workspace

    found = collect_garbage(Workspace.open(workspace, create=False), keep_days, dry_run)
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
