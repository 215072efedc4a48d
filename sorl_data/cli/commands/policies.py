"""`sorl policies`, and `sorl export`."""

from typing import Annotated, Any

import typer

from sorl_data.cli.app import (
    Output,
    OutputOption,
    PolicyArgument,
    WorkspaceOption,
    app,
    open_workspace,
)
from sorl_data.cli.printing import print_object, print_rows, readable
from sorl_data.errors import SorlError

policies = typer.Typer(help="The registry of policies.", no_args_is_help=True)
app.add_typer(policies, name="policies")

ReasonOption = Annotated[str | None, typer.Option(help="Why. It is kept in the history.")]
_EVENT_COLUMNS = ("at", "event", "policy_id", "by", "reason")
_ANCESTORS_SHOWN = 5
_SOURCES_SHOWN = 40


@policies.command("list")
def list_policies(output: OutputOption = Output.table, workspace: WorkspaceOption = None) -> None:
    """Every version, oldest first."""
    from sorl_data.registry import Registry

    rows = Registry(open_workspace(workspace)).rows()
    if not rows and output is Output.table:
        print("There is no policy yet. Ingest some logs and run `sorl nightly`.")
        return
    print_rows(rows, output)


@policies.command()
def show(
    reference: PolicyArgument = "champion",
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """One version: the gate's evidence, its history, and its lineage down to the source files."""
    from sorl_data.registry import describe

    policy = describe(open_workspace(workspace), reference)
    if output is Output.table:
        _print_policy(policy)
    else:
        print_object(policy, output)


@policies.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="[REF]", help="The old policy.")] = "latest",
    new: Annotated[str | None, typer.Argument(metavar="[REF]", help="The new policy.")] = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """What differs between two versions.

    One alone, by default the latest, is set against the champion; the champion, against its parent.
    """
    from sorl_data import registry

    rows = registry.diff(open_workspace(workspace), old, new)
    if output is Output.table:
        rows = [{name: readable(cell) for name, cell in row.items()} for row in rows]
    print_rows(rows, output, ("field", "old", "new"))


@policies.command()
def history(output: OutputOption = Output.table, workspace: WorkspaceOption = None) -> None:
    """What changed, when and why, oldest first."""
    from sorl_data.registry import Registry

    print_rows(Registry(open_workspace(workspace)).history(), output, _EVENT_COLUMNS)


@policies.command()
def promote(
    reference: Annotated[
        str, typer.Argument(metavar="REF", help="A policy's id or its start, canary, or latest.")
    ],
    canary: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Only try it, on this share of campaigns, such as 0.2."),
    ] = None,
    shadow: Annotated[
        bool,
        typer.Option("--shadow", help="Only record its decisions, while your own bidder bids."),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Promote against the evidence. Needs --reason.")
    ] = False,
    reason: ReasonOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Make a version the champion, a canary or the shadow."""
    from sorl_data import rollout

    event = rollout.promote(open_workspace(workspace), reference, reason, force, canary, shadow)
    _print_change(event, output)


@policies.command()
def rollback(
    to: Annotated[
        str | None,
        typer.Option(metavar="REF", help="An earlier champion, or `incumbent`: your own bidder."),
    ] = None,
    reason: ReasonOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Stop the canary or the shadow or, if there is none, go back to the last different policy."""
    from sorl_data.registry import Registry

    registry = Registry(open_workspace(workspace))
    _print_change(registry.rollback(reason or "no reason given", to=to), output)


@policies.command()
def publish(workspace: WorkspaceOption = None) -> None:
    """Bring the serving folder up to date. Promotions and rollbacks do this themselves."""
    from sorl_data import registry

    opened = open_workspace(workspace)
    catalog = registry.Registry(opened)
    champion = catalog.champion() if catalog.standing().served else catalog.resolve("champion")
    if not (folder := registry.publish(opened)):
        raise SorlError("There is no serving folder. Set `folder` under [serving] in sorl.toml.")
    print(f"{folder} serves {champion or 'no champion: your own bidder bids'}.")


def _print_change(event: dict[str, Any] | None, output: Output) -> None:
    from sorl_data.registry.history import announcement

    if output is not Output.table:
        print_object(event or {"event": None}, output)
    else:
        print(readable(f"{announcement(event)}." if event else "That is so already."))


def _print_policy(policy: dict[str, Any]) -> None:
    from sorl_data.registry.lineage import span

    ancestors, safety = policy["ancestors"], policy["safety"]
    line = " < ".join(ancestors[:_ANCESTORS_SHOWN]) or "none"
    if older := ancestors[_ANCESTORS_SHOWN:]:
        line += f" < {len(older)} more"
    versions = policy["lake_versions"].items()
    summary = {
        "Policy": policy["policy_id"],
        "Status": policy["status"],
        "Built": f"{policy['created_at']}, by sorl-data {policy['package_version']}",
        "Algorithm": f"{policy['algorithm']}, seed {policy['seed']}",
        "Ancestors": line,
        **{use.capitalize(): span(days) for use, days in policy["days"].items()},
        "Lake": ", ".join(f"{table} version {n}" for table, n in versions if n is not None),
        "Test share": f"{policy['test_ratio']:.4f}",
        "Exploring": f"loses {safety['measured_loss']:.2%}; {safety['allowed_loss']:.2%} allowed",
    }
    if source := policy.get("networks_from"):
        summary["Networks"] = f"those of {source}, with refreshed profiles"
    if against := policy.get("incumbent"):
        summary["Incumbent"] = f"it {against['finding']}"
    print_object(summary, Output.table)
    if gate := policy["gate"]:
        print(f"\nThe gate, against {policy['parent']} on {gate['episodes']:,} campaign-days")
        for check in gate["checks"]:
            print(f"  {'pass' if check['passed'] else 'FAIL'}  {readable(check['finding'])}")
    print()
    print_rows(policy["history"], Output.table, _EVENT_COLUMNS)
    if sources := policy["sources"]:
        print()
        shown = [source | {"sha256": source["checksum"][:12]} for source in sources]
        print_rows(shown[:_SOURCES_SHOWN], Output.table, ("table", "rows_used", "sha256", "file"))
    more = f"all {len(sources):,} source files and " if (sources or [])[_SOURCES_SHOWN:] else ""
    print(f"\nFor {more}the settings, add --output json.")


@app.command()
def export(
    to: Annotated[str, typer.Option(help="The folder or URL to write.")],
    reference: PolicyArgument = "champion",
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a policy as a self-contained artifact, with an ONNX file and test vectors."""
    from sorl_data.registry import export

    policy_id = export(open_workspace(workspace), to, reference)
    print_object({"policy_id": policy_id, "folder": to}, output)
