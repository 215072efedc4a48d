"""Shows how files would be read, and stores nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from sorl_data.ingest.content import Content
from sorl_data.ingest.deliveries import FileDelivery
from sorl_data.ingest.finding import requested
from sorl_data.ingest.mappings import ColumnRule
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.quarantine import Faults
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.rows import checked_rows
from sorl_data.ingest.suggestions import MissingColumnsError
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
        A `Preview` for each file. One that `ingest` would refuse has the status `refused`, the
        reason, and a suggested mapping if columns are missing.

    Raises:
        SorlError: The table, the format or an option is not valid.
    """
    formats, files = requested(workspace, paths, table, format, options)
    previews = []
    for source in files:
        file = FileDelivery(source, table=table, formats=formats, max_bad_share=max_bad_share)
        try:
            with temporary_folder(workspace.scratch) as scratch:
                previews.append(_preview(workspace, file, scratch))
        except RefusedError as refusal:
            mapping = refusal.mapping if isinstance(refusal, MissingColumnsError) else ""
            refused = Preview(file.name, table, "refused", message=str(refusal))
            previews.append(replace(refused, suggested_mapping=mapping))
    return previews


def _preview(workspace: Workspace, file: FileDelivery, scratch: Path) -> Preview:
    plan = file.open(workspace.settings.timezone, scratch)
    faults = Faults(workspace.settings.ingest, file.max_bad_share)
    first_rows: list[dict[str, Any]] = []
    origins = {
        name: _origin(rule)
        for name, rule in plan.rules.items()
        if rule.source[0] in plan.reader.names
    } | {name: f"the constant {value.item()}" for name, value in plan.constants.items()}
    for rows in checked_rows(plan):
        faults.count(rows)
        first_rows += rows.good.select(list(origins)).head(_ROWS_SHOWN - len(first_rows)).to_dicts()
    refusal = faults.refusal()
    return Preview(
        file.name,
        plan.table,
        "refused" if refusal else "readable",
        faults.rows_read,
        faults.bad_rows,
        _read_as(file.content, plan),
        origins,
        plan.ignored,
        first_rows,
        refusal or " ".join(plan.notes + faults.notes()),
    )


def _read_as(content: Content, plan: ReadingPlan) -> dict[str, str]:
    facts = {
        "kind": plan.reader.kind,
        "compression": content.compression,
        "format": plan.format.name,
        "delimiter": plan.reader.delimiter,
        "decimal": plan.style.decimal,
        "date_order": plan.style.date_order,
        "log_timezone": plan.style.zone,
    }
    return {name: value for name, value in facts.items() if value}


def _origin(rule: ColumnRule) -> str:
    details = rule.model_dump(exclude_defaults=True, exclude={"source"})
    return ", ".join([" + ".join(rule.source), *(f"{k} {v}" for k, v in details.items())])
