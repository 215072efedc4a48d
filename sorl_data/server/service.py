"""Decides with the live policies and records it. Nothing here knows of HTTP."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sorl_data.errors import RetryableError
from sorl_data.server.following import Follower, Source
from sorl_data.server.journal import Journal
from sorl_data.server.messages import Answer, DecisionRequest, Health
from sorl_data.server.metrics import Metrics
from sorl_data.serving import Decision, Policy, Rollout
from sorl_data.settings.serving import ServingSettings

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, source: Source, records: Path, settings: ServingSettings) -> None:
        self._follower = Follower(source)
        self._journal = Journal(records)
        self._poll_seconds = settings.poll_seconds
        self._recording_problem: str | None = None
        self.metrics = Metrics(self._follower)

    def decide(self, requests: Sequence[DecisionRequest], record: bool) -> list[Answer]:
        rollout = self._follower.rollout  # Read once, so that a batch never straddles a change.
        bidders = [rollout.policy_for(request.campaign_id) for request in requests]
        groups: dict[tuple[Policy, bool], list[int]] = defaultdict(list)
        for position, (bidder, request) in enumerate(zip(bidders, requests, strict=True)):
            if bidder:
                groups[bidder, request.explore].append(position)
            elif rollout.shadow:
                groups[rollout.shadow, False].append(position)
        decided: dict[int, Decision] = {}
        for (policy, explore), positions in groups.items():
            group = _decide(policy, [requests[position] for position in positions], explore)
            decided.update(zip(positions, group, strict=True))
        if record and decided:
            self._record([decided[position] for position in sorted(decided)], rollout)
        return [
            Answer.model_validate(decided[position]) if bidder else _not_mine(request)
            for position, (bidder, request) in enumerate(zip(bidders, requests, strict=True))
        ]

    def health(self) -> Health:
        rollout, stale = self._follower.rollout, self._follower.problem
        return Health(
            status="failing" if self._recording_problem else "degraded" if stale else "ok",
            policy_id=rollout.champion.policy_id if rollout.champion else None,
            canary_id=rollout.canary.policy_id if rollout.canary else None,
            canary_share=rollout.canary_share,
            shadow_id=rollout.shadow.policy_id if rollout.shadow else None,
            steps_per_day=next((policy.steps_per_day for policy in rollout.policies), None),
            problem=self._recording_problem or stale,
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile follows the live policies, and flushes the records to disk."""
        stopping = threading.Event()

        def tend() -> None:
            while not stopping.wait(self._poll_seconds):
                self._follower.refresh()
                self._sync()

        thread = threading.Thread(target=tend, name="sorl-follower", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
            self._sync()

    def _record(self, decisions: list[Decision], rollout: Rollout) -> None:
        try:
            self._journal.append(decisions)
        except OSError as error:
            raise RetryableError(self._note_recording_problem(error)) from None
        self._recording_problem = None
        live = {policy.policy_id: policy for policy in rollout.policies}
        for decision in decisions:
            policy = live[decision.policy_id]
            self.metrics.decisions.labels(policy.policy_id).inc()
            if not policy.knows(decision.campaign_id):
                self.metrics.cold_starts.inc()

    def _sync(self) -> None:
        try:
            self._journal.sync()
        except OSError as error:
            self._note_recording_problem(error)

    def _note_recording_problem(self, error: OSError) -> str:
        problem = f"Decisions cannot be recorded: {error.strerror}."
        if problem != self._recording_problem:
            logger.error(problem)
        self._recording_problem = problem
        return problem


def _not_mine(request: DecisionRequest) -> Answer:
    step = len(request.history)
    return Answer(mine=False, campaign_id=request.campaign_id, day=request.day, step=step)


def _decide(policy: Policy, requests: list[DecisionRequest], explore: bool) -> list[Decision]:
    if len(requests) == 1:
        (one,) = requests
        steps = one.steps()
        return [policy.decide(one.campaign_id, one.day, one.budget, steps, explore, one.cpa_target)]
    return list(
        policy.decide_many(
            [request.campaign_id for request in requests],
            [request.day for request in requests],
            [request.budget for request in requests],
            [request.steps() for request in requests],
            explore,
            [request.cpa_target for request in requests],
        )
    )
