"""Shows how files would be read, and stores nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from sorl_data.ingest.checking import check
from sorl_data.ingest.deliveries import FileDelivery, OpenDelivery
from sorl_data.ingest.drafts import draft_mapping
from sorl_data.ingest.finding import requested
from sorl_data.ingest.mappings import ColumnRule
from sorl_data.ingest.results import RefusedError
from sorl_data.storage.files import temporary_folder
from sorl_data.workspace import Workspace

_ROWS_SHOWN = 5


@dataclass(frozen=True)
class Preview:
    file: str
    table: str | None
    status: Literal["readable", "refused"]
    rows_read: int = 0
    quarantined: int = 0
    read_as: dict[str, str] = field(default_factory=dict)
    """The file's kind and conventions."""
    columns: dict[str, str] = field(default_factory=dict)
    """Where each column comes from."""
    ignored: list[str] = field(default_factory=list)
    first_rows: list[dict[str, Any]] = field(default_factory=list)
    message: str = ""
    suggested_mapping: str = ""
    filtered: int = 0


def preview(
    workspace: Workspace,
    paths: str | Path | Iterable[str | Path],
    table: str | None = "impressions",
    format: str | Path | None = None,
    *,
    max_bad_share: float | None = None,
    **options: Any,
) -> list[Preview]:
    """Reads and checks whole files as `ingest` would, and stores nothing.

    The arguments are those of `ingest`. Rows are not compared with the lake.

    Returns:
        A `Preview` for each file. One that `ingest` would refuse has the status `refused` and
        the reason. One that lacks columns of ours, or has others, has a suggested mapping.

    Raises:
        SorlError: The table, the format or an option is not valid.
    """
    formats, files = requested(workspace, paths, table, format, options)
    asked = (
        FileDelivery(s, table=table, formats=formats, max_bad_share=max_bad_share) for s in files
    )
    previews = []
    for file in (each for whole in asked for each in whole.for_each_table(workspace)):
        with temporary_folder(workspace.scratch) as scratch:
            seen = _preview(workspace, file, scratch)
            previews.append(
                replace(seen, suggested_mapping=draft_mapping(workspace, file, scratch))
            )
    return previews


def _preview(workspace: Workspace, file: FileDelivery, scratch: Path) -> Preview:
    try:
        file.opened = opened = file.open(workspace.settings.timezone, scratch)
    except RefusedError as refusal:
        return Preview(file.name, file.table, "refused", message=str(refusal))
    plan, file.rows_shown = opened.plan, _ROWS_SHOWN
    (checked,) = check(workspace, scratch, [file], 0)
    origins = {name: _origin(plan.rules[name]) for name in plan.supplied if name in plan.rules}
    origins |= {name: f"the constant {value.item()}" for name, value in plan.constants.items()}
    return Preview(
        file.name,
        plan.table,
        "refused" if checked.refusal else "readable",
        checked.rows_read,
        checked.quarantined,
        _read_as(opened),
        origins,
        plan.ignored,
        checked.first_rows,
        checked.refusal or " ".join(checked.notes),
        filtered=checked.filtered,
    )


def _read_as(opened: OpenDelivery) -> dict[str, str]:
    plan = opened.plan
    facts = {
        "kind": plan.reader.kind,
        "compression": opened.content and opened.content.compression,
        "format": plan.format.name,
        "delimiter": plan.reader.delimiter,
        "decimal": plan.style.decimal,
        "date_order": plan.style.date_order,
        "log_timezone": plan.style.zone,
    }
    return {name: str(value) for name, value in facts.items() if value}


def _origin(rule: ColumnRule) -> str:
    details = rule.model_dump(exclude_defaults=True, exclude={"source", "sql"})
    source = rule.sql or " + ".join(rule.source)
    return ", ".join([source, *(f"{key} {value}" for key, value in details.items())])
