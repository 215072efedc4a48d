"""What Prometheus scrapes. No label comes from a request, so the series stay few."""

from collections.abc import Iterator
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sorl_data.serving.following import Follower

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)
_STATUSES = (200, 400, 401, 403, 413, 415, 422, 500, 503)
_TIMED_ROUTES = ("/decide", "/decide_many")

INCUMBENT = "incumbent"
"""The `policy_id` label of the user's own bidder, whose real tag comes from requests."""


class Metrics(Collector):
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "sorl_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "sorl_request_seconds",
            "Time to answer.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.decisions = Counter(
            "sorl_decisions", "Decisions recorded.", ["policy_id"], registry=registry
        )
        self.cold_starts = Counter(
            "sorl_cold_starts", "Of those, for campaigns new to the policy.", registry=registry
        )
        # An alert on a counter's increase misses the first event unless the series starts at 0.
        for route in _TIMED_ROUTES:
            self.seconds.labels(route)
            for status in _STATUSES:
                self.requests.labels(route, status)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        rollout = self._follower.rollout
        shares = GaugeMetricFamily(
            "sorl_policy_share", "Share of campaigns, by live policy.", labels=["policy_id", "role"]
        )
        champion_id = rollout.champion.policy_id if rollout.champion else INCUMBENT
        shares.add_metric([champion_id, "champion"], 1 - rollout.canary_share)
        if rollout.canary:
            shares.add_metric([rollout.canary.policy_id, "canary"], rollout.canary_share)
        if rollout.shadow:
            shares.add_metric([rollout.shadow.policy_id, "shadow"], 0)
        yield shares
        # This collector is registered first, so the same scrape shows a new policy's count.
        for policy_id in (INCUMBENT, *(policy.policy_id for policy in rollout.policies)):
            self.decisions.labels(policy_id)
        stale = self._follower.problem is not None
        yield GaugeMetricFamily("sorl_policy_stale", "1 while a live policy cannot load.", stale)


class Timed:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in _TIMED_ROUTES:
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, note_status)
        finally:
            self._metrics.requests.labels(scope["path"], status).inc()
            self._metrics.seconds.labels(scope["path"]).observe(perf_counter() - started)
