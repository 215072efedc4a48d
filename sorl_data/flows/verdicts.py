"""A night's outcome, as Prefect hears of it."""

import logging
import re
from typing import Any, TypeVar

from sorl_data.flows.running import PartlyFailedError
from sorl_data.nightly import Night, read_nights
from sorl_data.records.nights import UNFINISHED
from sorl_data.records.notices import notify
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


def show_verdict(night: Night) -> None:
    """Shows it in Prefect's UI, as an artifact of the flow run."""
    from prefect.artifacts import create_markdown_artifact
    from prefect.context import FlowRunContext

    context = FlowRunContext.get()
    if context and context.flow_run and context.flow_run.deployment_id:
        # No command is there to print it.
        logger.info(f"{night.day}: {night.verdict}: {night.reason}")
    summary = as_markdown(night)
    create_markdown_artifact(summary, "sorl-verdict", summary.partition("\n")[0].lstrip("# "))


def as_markdown(night: Night) -> str:
    details = night.details
    lines = [
        f"# {night.day or 'No day'}: {night.verdict}",
        "",
        _text(night.reason),
        "",
        f"Champion: {_text(night.champion or 'none')}",
        "",
    ]
    if ratios := details.get("test_ratios"):
        lines += ["| Policy | Share of the best single multiplier on the test days |", "|---|---|"]
        lines += [f"| {_text(policy)} | {ratio:.4f} |" for policy, ratio in ratios.items()] + [""]
    notes = [
        *details["failures"],
        *(
            f"{check['day']} failed {check['name']}: {check['finding']}"
            for check in details["health"]
            if not check["passed"]
        ),
        *(
            f"{name}: {part['verdict']}: {part['reason']}"
            for name, part in (("Canary", details["rollout"]), ("Impact model", details["impact"]))
            if part
        ),
    ]
    return "\n".join(lines + [f"- {_text(note)}" for note in notes])


def unless_partly_failed(result: Result, nights: list[Night]) -> Result:
    """Fails the flow run if any part of a night failed, and still hands its result over."""
    if failures := [failure for night in nights for failure in night.details["failures"]]:
        raise PartlyFailedError(" ".join(dict.fromkeys(failures)), result)
    return result


def report_crash(_flow: Any, run: Any, _state: Any) -> None:
    """Tells the webhook of a killed run. Prefect calls it in the process that started the run."""
    workspace = Workspace.open(run.parameters["workspace"])
    for night in read_nights(workspace)[-1:]:
        if night.reason == UNFINISHED:
            logger.error(f"{night.reason}.")
            notify(workspace, "failed", night.reason, day=night.day)


def _text(text: str) -> str:
    """Escapes Markdown, so that a name from a log cannot become a link, an image or a tag."""
    return re.sub(r"[\\`*_\[\]<>|&#!~@:]", r"\\\g<0>", " ".join(text.split()))
