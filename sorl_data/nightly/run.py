"""The order of a night's stages, and what each outcome leaves behind."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sorl_data.errors import NotEnoughDataError, SorlError
from sorl_data.nightly.stages import Stages
from sorl_data.notify import notify
from sorl_data.records.nights import RECORD, Night, begin_run, end_run, last_recorded
from sorl_data.registry import Registry

if TYPE_CHECKING:
    from sorl_data.nightly.day_selection import Survey

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


class Run:
    """One night. Its caller holds the nightly lock."""

    def __init__(
        self,
        steps: Stages,
        day: date | None,
        scheduled: bool = False,
        ingests: list[dict[str, Any]] | None = None,
        more_to_come: bool = False,
    ) -> None:
        self._steps, self._workspace = steps, steps.workspace
        self._asked = self._day = day
        self._scheduled, self._ingests, self._more_to_come = scheduled, ingests, more_to_come
        self._registry = Registry(self._workspace)
        self._before: str | None = None
        self._trained_in: Path | None = None
        self._day_is_broken = False
        self._broken_days: list[date] = []
        self._details: dict[str, Any] = {
            "ingests": [],
            "health": [],
            "rollout": None,
            "impact": None,
            "failures": [],
        }

    def night(self) -> Night:
        try:
            self._before = self._registry.champion()
            begin_run(self._workspace, self._day, self._before)
            self._ingest()
            night = self._both_models()
            self._aside("Publishing", self._steps.publish)
            return self._finish(night)
        except BaseException as error:
            self._fail(error)
            raise

    def _ingest(self) -> None:
        results = self._steps.ingest() if self._ingests is None else self._ingests
        results = [result for result in results if not _is_being_served(result)]
        self._details["ingests"] = results
        for result in results:
            if result["status"] in ("refused", "skipped", "waiting"):
                message = f"{result['file']!r} was NOT ingested. {result['message']}"
                logger.warning(f"{message}")
                if result["status"] == "refused":
                    notify(self._workspace, "file_refused", message, file=result["file"])

    def _both_models(self) -> Night:
        try:
            night = self._policy()
        except NotEnoughDataError as error:
            self._impact()
            if not (self._before or self._details["impact"] or self._more_to_come):
                raise
            return self._untrained("kept", str(error))
        except Exception:
            self._impact()
            self._aside("Publishing", self._steps.publish)
            raise
        self._impact()
        return night

    def _policy(self) -> Night:
        from sorl_data.nightly.builds import require_sound
        from sorl_data.nightly.day_selection import survey_days
        from sorl_data.nightly.plan import plan_night
        from sorl_data.nightly.trials import safe_trials, seed_trials
        from sorl_data.replay.builder import prune

        prune(self._workspace)
        survey = survey_days(self._workspace, self._asked, self._steps.build, self._scheduled)
        self._day, self._day_is_broken = survey.day, bool(survey.faults)
        self._broken_days = [date.fromisoformat(day) for day in survey.broken_days]
        self._details["health"] = [asdict(check) for check in survey.checks]
        if survey.broken_days:
            logger.warning(f"days left out as broken: {', '.join(survey.broken_days)}.")
        self._details["rollout"] = self._steps.review(survey.day, survey.healthy)
        if survey.faults and self._before and not self._first_night_was_cut_short(survey):
            return self._untrained("kept", f"nothing was trained, since {_why_broken(survey)}")

        plan = plan_night(self._workspace, survey)
        folder = plan.folder(self._workspace)
        if (folder / RECORD).exists():
            reason = "nothing is new since the last run, so nothing was trained"
            return self._untrained("unchanged", reason)
        plan.save(folder)
        try:
            for name in safe_trials(folder):
                self._steps.train(folder, [name])
            self._steps.train(folder, seed_trials(folder))
            night = self._steps.decide(folder)
        except Exception:
            # A reader's own error would not say which file it choked on.
            require_sound(survey.builds)
            raise
        self._trained_in = folder
        for caveat in night.details["caveats"]:
            logger.warning(caveat)
        left_out = f". The last day was left out: {_why_broken(survey)}" if survey.faults else ""
        return replace(night, day=survey.day.isoformat(), reason=night.reason + left_out)

    def _first_night_was_cut_short(self, survey: "Survey") -> bool:
        """It may have crowned its safe policy, and must still end as it would have."""
        from sorl_data.nightly.plan import PLAN, NightPlan, plan_night

        try:
            folder = plan_night(self._workspace, survey).folder(self._workspace)
        except NotEnoughDataError:
            return False
        unfinished = (folder / PLAN).exists() and not (folder / RECORD).exists()
        return unfinished and NightPlan.read(folder).parent is None

    def _impact(self) -> None:
        from_impressions = self._workspace.settings.impact.source == "impressions"
        if not (self._day_is_broken and from_impressions):
            through = self._day if from_impressions else self._asked
            self._details["impact"] = self._aside(
                "The impact model", lambda: self._steps.refresh_impact(through, self._broken_days)
            )

    def _aside(self, name: str, step: Callable[[], Result]) -> Result | None:
        """Does a step whose failure must not cost the night its other results."""
        try:
            return step()
        except Exception as error:
            message = f"{name} failed: {_describe(error)}"
            self._details["failures"].append(message)
            notify(self._workspace, "failed", message, day=self._day)
            return None

    def _untrained(self, verdict: str, reason: str) -> Night:
        champion, review = self._registry.champion(), self._details["rollout"]
        # A person may also have changed the champion meanwhile.
        won_trial = review and review["verdict"] == "promoted" and review["canary"] == champion
        if won_trial and champion != self._before and verdict != "failed":
            verdict, reason = "promoted", f"{champion} won its trial as the canary; {reason}"
        reason = reason.removesuffix(".")
        return Night(str(self._day or ""), verdict, reason, champion, None, self._before)

    def _finish(self, night: Night) -> Night:
        night = self._with_details(night)
        is_news = self._is_news(night)
        end_run(self._workspace, night if is_news else None, self._trained_in)
        if is_news and self._day_is_broken:
            notify(self._workspace, "broken_day", night.reason, day=night.day)
        if self._aside("The report", lambda: self._steps.report(night)) is None:
            end_run(self._workspace, night, self._trained_in)
        self._steps.announce(night)
        return night

    def _fail(self, error: BaseException) -> None:
        """Tells whom it can: on a full disk, the webhook may be the only one."""
        reason = _describe(error) if isinstance(error, Exception) else "the run was interrupted"
        notify(self._workspace, "failed", reason, day=self._day)
        with suppress(Exception):
            night = self._with_details(self._untrained("failed", reason))
            with suppress(Exception):
                end_run(self._workspace, night)
                if isinstance(error, Exception):
                    self._steps.report(night)
            self._steps.announce(night)

    def _with_details(self, night: Night) -> Night:
        refused = [Path(r["file"]).name for r in self._details["ingests"] if _is_refused(r)]
        if refused:
            names = ", ".join(refused[:3]) + (" and more" if len(refused) > 3 else "")
            night = replace(night, reason=f"{night.reason}. The inbox has refused files: {names}")
        return replace(night, details=self._details | night.details)

    def _is_news(self, night: Night) -> bool:
        """A run that only repeats the last one leaves no record and sends no alert."""
        impact, review = self._details["impact"], self._details["rollout"]
        if (
            self._trained_in
            or self._details["failures"]
            or (impact and impact["verdict"] != "unchanged")
            or any(result["status"] == "refused" for result in self._details["ingests"])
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


def _is_being_served(result: dict[str, Any]) -> bool:
    """A busy server's file of this hour is never at rest, which is no cause for an alert."""
    return result["status"] == "waiting" and Path(result["file"]).match("decisions/served-*.jsonl")


def _is_refused(result: dict[str, Any]) -> bool:
    return result["status"] in ("refused", "skipped")


def _why_broken(survey: "Survey") -> str:
    findings = "; ".join(f"{check.name}: {check.finding}" for check in survey.faults)
    return f"{survey.day} failed its checks ({findings})"


def _describe(error: Exception) -> str:
    expected = isinstance(error, SorlError | OSError)
    return str(error) if expected else f"{type(error).__name__}: {error}"
