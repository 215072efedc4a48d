from typing import Annotated

import typer

from sorl_data.cli.app import (
    FromOption,
    Output,
    OutputOption,
    ToOption,
    WorkspaceOption,
    app,
    day_of,
)
from sorl_data.cli.printing import print_object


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
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Bid on the logged auctions again, and total what would have been won."""
    if (multiplier is None) == (policy is None):
        raise typer.BadParameter("Give either --multiplier or --policy.")
    from sorl_data.errors import SorlError
    from sorl_data.registry import Registry
    from sorl_data.replay import replay
    from sorl_data.replay.logged import logged_totals, warn_of_overspend
    from sorl_data.workspace import Workspace

    opened, scope = Workspace.open(workspace), (campaign, day_of(first_day), day_of(last_day))
    if policy is None:
        print_object(replay(opened, multiplier or 0.0, *scope), output)
        return
    registry = Registry(opened)
    # A tag comes before the start of an id: `pacer` may be both.
    is_stored = policy in ("champion", "canary", "shadow", "latest", *registry.statuses())
    by_tag = {} if is_stored else logged_totals(opened, *scope)
    if policy in by_tag:
        warn_of_overspend(by_tag[policy])
        print_object(by_tag[policy], output)
        return
    try:
        stored = registry.policy(policy)
    except SorlError as error:
        tags = f" The logs' tags are {', '.join(sorted(by_tag)[:10])}." if by_tag else ""
        raise SorlError(f"{error}{tags}") from None
    print_object(replay(opened, stored, *scope), output)
