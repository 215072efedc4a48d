"""What Prometheus scrapes. No label comes from a request, so the series stay few.

Spend is counted as sums over decisions, and not kept by campaign. So the figures of replicas add
up, whichever of them a campaign's requests go to.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)
_PACES = (0.1, 0.5, 0.8, 0.9, 1.1, 1.25, 2)
_STATUSES = (200, 400, 401, 403, 413, 415, 422, 500, 503)
TIMED_ROUTES = ("/decide", "/decide_many")

INCUMBENT = "incumbent"
"""The `policy_id` label of the user's own bidder, whose real tag comes from requests."""


class Counted(NamedTuple):
    """What the metrics take from a recorded decision."""

    decided_by: str
    bid_by: str
    """Differs where a shadow decided."""
    is_cold_start: bool
    spend: float
    planned_spend: float
    """Both are of the campaign's day so far, and 0 where no policy has a plan for it."""


class Share(NamedTuple):
    policy_id: str
    role: str
    of_campaigns: float


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"sorl_{name}", meaning, labels, registry=registry)

        self._requests = counter("requests", "Requests answered.", "route", "status")
        self._seconds = Histogram(
            "sorl_request_seconds",
            "Time to answer.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._decisions = counter("decisions", "Decisions recorded.", "policy_id")
        self._cold_starts = counter("cold_starts", "Of those, for campaigns new to the policy.")
        self._spend = counter(
            "spend_so_far", "The day's spend at each decision, summed.", "policy_id"
        )
        self._planned_spend = counter(
            "planned_spend_so_far", "What the plan had by then, summed.", "policy_id"
        )
        self._pace = Histogram(
            "sorl_pace",
            "The day's spend over the plan's, at each decision.",
            ["policy_id"],
            buckets=_PACES,
            registry=registry,
        )
        self._shares = Gauge(
            "sorl_policy_share",
            "Share of campaigns, by live policy.",
            ["policy_id", "role"],
            registry=registry,
        )
        self._stale = Gauge(
            "sorl_policy_stale", "1 while a live policy cannot load.", registry=registry
        )
        self._waiting = Gauge(
            "sorl_records_waiting", "1 while records cannot be stored.", registry=registry
        )
        # An alert on a counter's increase misses the first event unless the series starts at 0.
        for route in TIMED_ROUTES:
            self._seconds.labels(route)
            for status in _STATUSES:
                self._requests.labels(route, status)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_decisions(self, decisions: Iterable[Counted]) -> None:
        groups = defaultdict(list)
        for each in decisions:
            groups[each.decided_by, each.bid_by].append(each)
        for (decided_by, bid_by), group in groups.items():
            self._decisions.labels(decided_by).inc(len(group))
            self._cold_starts.inc(sum(each.is_cold_start for each in group))
            self._spend.labels(bid_by).inc(sum(each.spend for each in group))
            self._planned_spend.labels(bid_by).inc(sum(each.planned_spend for each in group))
            pace = self._pace.labels(bid_by)
            for each in group:
                if each.planned_spend:
                    pace.observe(each.spend / each.planned_spend)

    def page(self, shares: list[Share], is_stale: bool, are_records_waiting: bool) -> bytes:
        self._stale.set(is_stale)
        self._waiting.set(are_records_waiting)
        self._shares.clear()
        for share in shares:
            self._shares.labels(share.policy_id, share.role).set(share.of_campaigns)
        for policy_id in (INCUMBENT, *(share.policy_id for share in shares)):
            for by_policy in (self._decisions, self._spend, self._planned_spend, self._pace):
                by_policy.labels(policy_id)
        return generate_latest(self._registry)
