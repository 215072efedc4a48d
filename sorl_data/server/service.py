"""Decides with the live policies and records it. Nothing here knows of HTTP."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sorl_data.bidding.caps import Caps
from sorl_data.errors import RetryableError
from sorl_data.server.answering import answer, decide_all
from sorl_data.server.messages import Answer, DecisionRequest, Health, ShadingAnswer
from sorl_data.server.metrics import INCUMBENT, Metrics
from sorl_data.serving import Decision, Rollout
from sorl_data.serving.following import Follower, Source
from sorl_data.serving.journal import Journal
from sorl_data.serving.repeating import repeating
from sorl_data.serving.uploads import Uploads
from sorl_data.settings.serving import ServingSettings
from sorl_data.storage.locations import Url

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, source: Source, records: Path | Url, settings: ServingSettings) -> None:
        self._follower = Follower(source, Caps(**settings.caps))
        self._records = (
            Uploads(records, settings.upload_seconds)
            if isinstance(records, Url)
            else Journal(records, settings.poll_seconds)
        )
        self._poll_seconds = settings.poll_seconds
        self._recording_problem: str | None = None
        self.metrics = Metrics(self._follower)

    def decide(self, requests: Sequence[DecisionRequest], record: bool) -> list[Answer]:
        rollout = self._follower.rollout  # Read once, so that a batch never straddles a change.
        decisions = decide_all(rollout, requests)
        if record:
            self._record([decision for decision in decisions if decision], rollout)
        return [answer(rollout, *pair) for pair in zip(requests, decisions, strict=True)]

    def shading(self, policy_id: str, campaign_id: str) -> ShadingAnswer | None:
        """The table of a live policy for a campaign, if it has one."""
        for policy in self._follower.rollout.policies:
            shading = policy.model.shading
            if (
                policy.policy_id == policy_id
                and shading
                and (table := shading.table_of(campaign_id))
            ):
                arrays = {name: np.asarray(part).tolist() for name, part in table._asdict().items()}
                return ShadingAnswer(**shading.segments._asdict(), **arrays)
        return None

    def health(self) -> Health:
        rollout, stale = self._follower.rollout, self._follower.problem
        unrecorded = self._recording_problem or self._records.problem
        return Health(
            status="failing" if unrecorded else "degraded" if stale else "ok",
            policy_id=rollout.champion.policy_id if rollout.champion else None,
            canary_id=rollout.canary.policy_id if rollout.canary else None,
            canary_share=rollout.canary_share,
            shadow_id=rollout.shadow.policy_id if rollout.shadow else None,
            steps_per_day=next((policy.steps_per_day for policy in rollout.policies), None),
            problem=unrecorded or stale,
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile follows the live policies, and flushes or uploads the records."""
        with self._records.running(), repeating(self._follower.refresh, self._poll_seconds):
            yield

    def _record(self, decisions: list[Decision], rollout: Rollout) -> None:
        if not decisions:
            return
        lines = "".join(json.dumps(decision.to_record()) + "\n" for decision in decisions)
        try:
            self._records.append(lines.encode())
        except OSError as error:
            raise RetryableError(self._note_recording_problem(error)) from None
        self._recording_problem = None
        live = {policy.policy_id: policy for policy in rollout.policies}
        for decision in decisions:
            policy = live.get(decision.policy_id)
            self.metrics.decisions.labels(policy.policy_id if policy else INCUMBENT).inc()
            if policy and not policy.knows(decision.campaign_id):
                self.metrics.cold_starts.inc()

    def _note_recording_problem(self, error: OSError) -> str:
        problem = f"Decisions cannot be recorded: {error.strerror}."
        if problem != self._recording_problem:
            logger.error(problem)
        self._recording_problem = problem
        return problem
