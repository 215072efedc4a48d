"""Keeps what a night's stages return, handles their failures, and writes the night's record."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from types import TracebackType
from typing import Any, Self, cast

from sorl_data.errors import NotEnoughDataError, RetryableError, SorlError, shown
from sorl_data.nightly import stages
from sorl_data.nightly.builds import discard_damaged
from sorl_data.nightly.health.campaigns import describe_faults
from sorl_data.nightly.runner import Inputs, Result, Runner, Stage
from sorl_data.records.details import CheckRecord, Details, IngestRecord
from sorl_data.records.nights import Night, begin_run, end_run, last_recorded
from sorl_data.records.notices import notify
from sorl_data.registry import Registry
from sorl_data.registry.integrity import require_whole_history
from sorl_data.rollout.decision import verdict_without_training
from sorl_data.storage.leftovers import clear_leftovers

logger = logging.getLogger(__name__)

_FILES_NAMED = 3


class Journal:
    """The context in which one night's stages are run. No stage reads it or writes to it.

    However the context is left, the night is recorded, as far as it got, and announced.
    """

    def __init__(self, runner: Runner, day: date | None, more_to_come: bool) -> None:
        """With `more_to_come`, logs that are too short are no failure."""
        self._runner, self._workspace = runner, runner.workspace
        self._asked, self._more_to_come = day, more_to_come
        self._results: dict[object, Any] = {}
        self._ingests: list[IngestRecord] = []
        self._champion_before: str | None = None
        self._policy_error: Exception | None = None
        self._failures: list[str] = []
        self._recorded: Night | None = None

    def __enter__(self) -> Self:
        try:
            require_whole_history(self._workspace)
            clear_leftovers(self._workspace)
            self._champion_before = Registry(self._workspace).champion()
            begin_run(self._workspace, self._asked, self._champion_before)
        except BaseException as error:
            self._fail(error)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if error is not None:
            self._fail(error)
        elif night := self._recorded:
            if night.details["failures"]:  # The report's own failure comes after the record.
                end_run(self._workspace, night, self._trained_in)
            self._runner.announce(night)

    @property
    def had_champion(self) -> bool:
        return self._champion_before is not None

    def run(self, stage: Stage[*Inputs, Result], *inputs: *Inputs) -> Result:
        """Runs a stage, and keeps its result for the record."""
        result = self._results[stage] = self._runner.run(stage, *inputs)
        return result

    def note_ingests(self, results: list[IngestRecord]) -> None:
        """Keeps the ingest stage's results, and raises the alarm for files that were not taken."""
        self._ingests = [result for result in results if not _is_being_served(result)]
        for result in self._ingests:
            if result["status"] in ("refused", "skipped", "waiting"):
                message = f"{result['file']!r} was NOT ingested. {result['message']}"
                logger.warning(message)
                if result["status"] == "refused":
                    notify(self._workspace, "file_refused", message, file=result["file"])

    @contextmanager
    def policy_part(self) -> Iterator[None]:
        """Holds back an error until `record`, so that the impact model is still refreshed."""
        try:
            yield
        except RetryableError as error:
            self._policy_error = error  # An outage is no reason to read every day for damage.
        except Exception as error:
            # A reader's own error would not say which file it choked on.
            checked = self._result_of(stages.health)
            builds = checked.builds if checked and self._result_of(stages.plan) else {}
            self._policy_error = discard_damaged(self._workspace, builds) or error

    @contextmanager
    def side_part(self, name: str) -> Iterator[None]:
        """Notes the failure of a stage that must not cost the night its other results."""
        try:
            yield
        except Exception as error:
            message = f"{name} failed: {_describe(error)}"
            self._failures.append(message)
            notify(self._workspace, "failed", message, day=self._day)

    def record(self) -> Night:
        """Stores and returns the night's record, or raises what `policy_part` held back."""
        night = self._with_details(self._outcome())
        is_news = self._is_news(night)
        end_run(self._workspace, night if is_news else None, self._trained_in)
        if is_news and (checked := self._result_of(stages.health)) and checked.faults:
            notify(self._workspace, "broken_day", night.reason, day=night.day)
        elif is_news and (jumped := [fault["campaign_id"] for fault in night.broken_campaigns]):
            notify(
                self._workspace, "broken_campaign", night.reason, day=night.day, campaigns=jumped
            )
        if is_news and (audit := night.details.get("audit")) and audit["alerts"]:
            message, alerts = " ".join(audit["alerts"]), audit["alerts"]
            notify(self._workspace, "attention", message, day=night.day, alerts=alerts)
        self._recorded = night
        return night

    def _result_of(self, stage: Callable[..., Result]) -> Result | None:
        """None if the stage has not finished."""
        return self._results.get(stage)

    @property
    def _day(self) -> date | None:
        checked = self._result_of(stages.health)
        return checked.day if checked else self._asked

    @property
    def _trained_in(self) -> Path | None:
        plan = self._result_of(stages.plan)
        return plan.folder if plan and plan.trains and self._result_of(stages.gate) else None

    def _outcome(self) -> Night:
        if error := self._policy_error:
            impact = self._result_of(stages.impact_model)
            has_result = self.had_champion or impact or self._more_to_come
            if isinstance(error, NotEnoughDataError) and has_result:
                return self._untrained("kept", str(error))
            raise error
        checked, plan = self._result_of(stages.health), self._result_of(stages.plan)
        if plan and not plan.trains:
            return self._untrained(plan.verdict, plan.reason)
        gated = self._result_of(stages.gate)
        assert checked
        assert gated
        left_out = f". The last day was left out: {checked.why_broken}" if checked.faults else ""
        return replace(gated, day=checked.day.isoformat(), reason=gated.reason + left_out)

    def _untrained(self, verdict: str, reason: str) -> Night:
        before, review = self._champion_before, self._result_of(stages.review_canary)
        found = verdict_without_training(self._workspace, verdict, reason, before, review)
        return Night(str(self._day or ""), *found)

    def _fail(self, error: BaseException) -> None:
        """Reports a failure in every way that still works. On a full disk, that is the webhook."""
        reason = _describe(error) if isinstance(error, Exception) else "the run was interrupted"
        notify(self._workspace, "failed", reason, day=self._day)
        with suppress(Exception):
            champion = before = self._champion_before
            with suppress(SorlError):  # The history may be the very thing that failed.
                champion = Registry(self._workspace).champion()
            day, reason = str(self._day or ""), reason.removesuffix(".")
            night = self._with_details(Night(day, "failed", reason, champion, None, before))
            with suppress(Exception):
                end_run(self._workspace, night)
                if isinstance(error, Exception):
                    stages.report(self._workspace, night)
            self._runner.announce(night)

    def _with_details(self, night: Night) -> Night:
        ingests, checked = self._ingests, self._result_of(stages.health)
        checks = checked.checks if checked else []
        if refused := [Path(result["file"]).name for result in ingests if was_refused(result)]:
            names = ", ".join(refused[:_FILES_NAMED]) + " and more" * (len(refused) > _FILES_NAMED)
            night = replace(night, reason=f"{night.reason}. The inbox has refused files: {names}")
        details = Details(
            ingests=ingests,
            health=[cast(CheckRecord, asdict(check)) for check in checks],
            rollout=self._result_of(stages.review_canary),
            impact=self._result_of(stages.impact_model),
            failures=self._failures,
        )
        if checked:
            details["campaign_faults"] = faults = checked.campaigns.faults
            if faults:
                night = replace(night, reason=f"{night.reason}. {describe_faults(faults)}")
        if audit := self._result_of(stages.audit):
            details["audit"] = audit
            if night.verdict not in ("failed", "unchanged"):
                lead = filter(None, [audit["live"]["finding"], audit["withdrawal"]])
                night = replace(night, reason=". ".join([*lead, _as_sentence(night)]))
        return replace(night, details=details | night.details)

    def _is_news(self, night: Night) -> bool:
        """False for a run that only repeats the last one. It leaves no record, and no alert."""
        impact, review = self._result_of(stages.impact_model), self._result_of(stages.review_canary)
        if (
            self._result_of(stages.gate)
            or self._failures
            or (impact and impact["verdict"] != "unchanged")
            or any(result["status"] == "refused" for result in self._ingests)
        ):
            return True
        last = last_recorded(self._workspace)
        if last is None or last.verdict == "failed" or last.details.get("failures"):
            return True
        if review and review["verdict"] != "waiting" and review != last.details.get("rollout"):
            return True
        if night.verdict == "unchanged":
            return False
        return (night.day, night.verdict, night.reason) != (last.day, last.verdict, last.reason)


def _as_sentence(night: Night) -> str:
    is_named = "incumbent" in night.details  # It then begins with a policy's id.
    return night.reason if is_named else night.reason[:1].upper() + night.reason[1:]


def was_refused(result: IngestRecord) -> bool:
    """Whether the file was refused, on this night or an earlier one."""
    return result["status"] in ("refused", "skipped")


def _is_being_served(result: IngestRecord) -> bool:
    """Whether it is the file that a running server appends to, which is no cause for an alert."""
    return result["status"] == "waiting" and Path(result["file"]).match("decisions/served-*.jsonl")


def _describe(error: Exception) -> str:
    expected = isinstance(error, SorlError | OSError)
    return shown(error if expected else f"{type(error).__name__}: {error}")
