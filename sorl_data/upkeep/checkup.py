"""Reads everything that a workspace stores, and says what is wrong and what to do about it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sorl_data.errors import shown
from sorl_data.nightly.plan import PLAN, NightPlan
from sorl_data.records.nights import RECORD, Night
from sorl_data.serving.artifact import read_artifact
from sorl_data.storage.leftovers import find_leftovers
from sorl_data.storage.reserve import free_bytes
from sorl_data.upkeep.bucket_checks import check_bucket
from sorl_data.upkeep.data_checks import check_derived, check_lake
from sorl_data.upkeep.model_checks import check_impact, check_registry, check_serving
from sorl_data.upkeep.remarks import READ_ERRORS, Remark, State, fault_of
from sorl_data.workspace import Workspace

# Chosen by hand.
_MIN_FREE_BYTES = 10**9


@dataclass(frozen=True)
class Finding:
    """What `examine` found in one area. A `problem` needs mending; a `warning` may pass."""

    area: str
    state: State
    finding: str
    advice: str


def examine(workspace: Workspace) -> list[Finding]:
    """Checks every stored file of a workspace, and changes nothing.

    Args:
        workspace: The workspace to check.

    Returns:
        At least one finding for each area. Damage is a finding, never an error.
    """
    areas: dict[str, tuple[Callable[[Workspace], Iterator[Remark]], str]] = {
        "lake": (check_lake, "no commit is lost, and every data file matches its checksum"),
        "derived": (check_derived, "every derived file is intact"),
        "registry": (
            check_registry,
            "the history is whole, and every policy and its data is there",
        ),
        "impact": (check_impact, "every impact model matches its checksums"),
        "serving": (check_serving, "the serving folder, if set, holds what the registry says"),
        "nights": (_check_nights, "every plan, training run and record can be read"),
        "disk": (_check_disk, "there is room"),
    }
    if workspace.bucket:
        areas["bucket"] = (check_bucket, "every object that the commit log names is there")
    findings = []
    for area, (check, all_well) in areas.items():
        remarks: list[Remark] = []
        try:
            remarks.extend(check(workspace))
        except READ_ERRORS as error:
            remarks.append(("problem", str(error), "Mend this, and run `sorl doctor` again."))
        findings += [
            Finding(area, state, shown(finding), shown(advice))
            for state, finding, advice in remarks or [("ok", all_well, "")]
        ]
    return findings


def _check_nights(workspace: Workspace) -> Iterator[Remark]:
    for record in sorted(workspace.nights.glob(f"*/{RECORD}")):
        if fault := fault_of(Night.read, record.parent):
            yield "problem", fault, "Delete it. Only that night's record is lost."
    folders = sorted(path.parent for path in workspace.nights.glob(f"*/{PLAN}"))
    for folder in folders:
        if fault := fault_of(NightPlan.read, folder):
            yield "problem", fault, ""
        for trial in sorted(folder.glob("trials/[!.]*")):
            if fault := fault_of(read_artifact, trial):
                yield "problem", fault, f"Delete {trial}. A rerun of that night trains it again."
    newest = max(folders, key=lambda folder: (folder / PLAN).stat().st_mtime, default=None)
    if newest and not (newest / RECORD).exists():
        advice = "If it is not running, see `sorl status`. `sorl nightly` resumes it."
        yield "warning", f"The night {newest.name} has not finished.", advice


def _check_disk(workspace: Workspace) -> Iterator[Remark]:
    if (free := free_bytes(workspace)) < _MIN_FREE_BYTES:
        yield "warning", f"Only {free / 1e6:,.0f} MB are free.", "Run `sorl gc`."
    if leftovers := find_leftovers(workspace):
        finding = f"Killed runs left {len(leftovers):,} staging files, such as {leftovers[0]}."
        yield "warning", finding, "`sorl gc` clears them, and so does the next night."
