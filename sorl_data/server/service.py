"""Decides with the live policies and records it. Nothing here knows of HTTP."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.caps import Caps
from sorl_data.server.answering import answer, decide_all
from sorl_data.server.books import Books
from sorl_data.server.counting import count, shares_of
from sorl_data.server.messages import Answer, DecisionRequest, Health, ShadingAnswer
from sorl_data.server.metrics import Counted
from sorl_data.serving import Rollout
from sorl_data.serving.following import Follower, Source
from sorl_data.serving.recorder import line_of
from sorl_data.serving.repeating import repeating
from sorl_data.settings.serving import ServingSettings


class Outcome(NamedTuple):
    answers: list[Answer]
    lines: list[bytes]
    """Each request's record, which is empty if it has none."""
    counted: list[Counted]


def outcome_of(rollout: Rollout, requests: Sequence[DecisionRequest], record: bool) -> Outcome:
    pairs = list(zip(requests, decide_all(rollout, requests), strict=True))
    return Outcome(
        [answer(rollout, *pair) for pair in pairs],
        [line_of(decision) if decision and record else b"" for _, decision in pairs],
        count(rollout, [(request, decision) for request, decision in pairs if decision and record]),
    )


class Service:
    def __init__(self, source: Source, books: Books, settings: ServingSettings) -> None:
        self._follower = Follower(source, Caps(**settings.caps))
        self.books, self.settings = books, settings

    @property
    def rollout(self) -> Rollout:
        return self._follower.rollout

    async def record(self, lines: list[bytes], counted: list[Counted]) -> None:
        """Returns once the decisions may be answered, or raises `RetryableError`."""
        if counted:
            await self.books.record(b"".join(lines), counted)

    def shading(self, policy_id: str, campaign_id: str) -> ShadingAnswer | None:
        """The table of a live policy for a campaign, if it has one."""
        for policy in self.rollout.policies:
            shading = policy.model.shading
            if (
                policy.policy_id == policy_id
                and shading
                and (table := shading.table_of(campaign_id))
            ):
                arrays = {name: np.asarray(part).tolist() for name, part in table._asdict().items()}
                return ShadingAnswer(**shading.segments._asdict(), **arrays)
        return None

    async def health(self) -> Health:
        rollout, stale = self.rollout, self._follower.problem
        unrecorded = await self.books.problem()
        return Health(
            status="failing" if unrecorded else "degraded" if stale else "ok",
            policy_id=rollout.champion.policy_id if rollout.champion else None,
            canary_id=rollout.canary.policy_id if rollout.canary else None,
            canary_share=rollout.canary_share,
            shadow_id=rollout.shadow.policy_id if rollout.shadow else None,
            steps_per_day=next((policy.steps_per_day for policy in rollout.policies), None),
            problem=unrecorded or stale,
        )

    async def metrics(self) -> bytes:
        return await self.books.metrics(shares_of(self.rollout), self._follower.problem is not None)

    def following(self) -> AbstractContextManager[None]:
        """Meanwhile picks up promotions and rollbacks."""
        return repeating(self._follower.refresh, self.settings.poll_seconds)
