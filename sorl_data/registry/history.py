"""The append-only history of the registry, and the standing that follows from it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.storage.files import content_of, write_atomically

Event = dict[str, Any]

# Format 2 adds refreshes and shadows, and canaries and rollbacks that involve the incumbent.
# Format 3 adds rollbacks to an earlier champion's networks with current profiles.
_FORMAT_VERSION = 3

CHANGES = {
    "promoted": "{policy_id} is now the champion: {reason}",
    "refreshed": "{policy_id} is now the champion: {reason}",
    "rolled_back": "{policy_id} is rolled back, and {champion} is the champion again: {reason}",
    "canary_started": "{policy_id} is now the canary, on {share:.0%} of campaigns: {reason}",
    "canary_stopped": "The canary {policy_id} is stopped, and {champion} has its campaigns "
    "again: {reason}",
    "shadow_started": "{policy_id} now decides in shadow, while the incumbent bids: {reason}",
    "shadow_stopped": "{policy_id} no longer decides in shadow: {reason}",
}
"""The events that change what serves, each with the sentence that announces it."""


@dataclass(frozen=True)
class Canary:
    policy_id: str
    share: float
    after_day: date
    """The last day logged when it started. Only later days are evidence."""


@dataclass
class Standing:
    """Who serves, after some events. With no champion, the user's own bidder does."""

    statuses: dict[str, str] = field(default_factory=dict)
    """By policy, oldest first. Removed ones are still here."""
    champions: list[str] = field(default_factory=list)
    """The champion comes last, after those that rollbacks would go back to."""
    canary: Canary | None = None
    crowned: set[str] = field(default_factory=set)
    """Every policy that has been champion."""
    served: set[str] = field(default_factory=set)
    """Those, and every canary and shadow."""
    removed: set[str] = field(default_factory=set)
    shadow: str | None = None
    refreshed: dict[str, str | None] = field(default_factory=dict)
    """For each refreshed version, the policy that its networks were trained as."""

    @classmethod
    def after(cls, events: Iterable[Event]) -> "Standing":
        standing = cls()
        for event in events:
            standing._apply(event)
        return standing

    @property
    def champion(self) -> str | None:
        return self.champions[-1] if self.champions else None

    def networks_of(self, policy_id: str | None) -> str | None:
        """The policy that a version's networks were trained as: itself, unless it is a refresh."""
        return self.refreshed.get(policy_id or "", policy_id)

    @property
    def way_back(self) -> str | None:
        """The latest earlier champion with other networks, which a rollback returns to."""
        networks = self.networks_of(self.champion)
        return next(
            (id_ for id_ in reversed(self.champions) if self.networks_of(id_) != networks), None
        )

    @property
    def spent_refreshes(self) -> set[str]:
        """The refreshed versions that neither serve nor are what a rollback would return to."""
        in_use = self.champion, self.way_back, self.canary and self.canary.policy_id, self.shadow
        return self.refreshed.keys() - set(in_use)

    def _apply(self, event: Event) -> None:
        policy_id = event["policy_id"]
        match event["event"]:
            case "registered":
                self.statuses.setdefault(policy_id, "candidate")
                self.removed.discard(policy_id)
            case "rejected":
                self.statuses[policy_id] = "rejected"
            case "held_back":
                pass
            case "removed":
                self.removed.add(policy_id)
                self.champions = [id_ for id_ in self.champions if id_ != policy_id]
            case "promoted":
                self._end_canary("retired")
                self._end_shadow()
                self._crown(policy_id)
            case "refreshed":
                self.refreshed[policy_id] = self.networks_of(event["previous"])
                self._crown(policy_id)
            case "rolled_back":
                self._roll_back_to(event.get("networks_of", event["champion"]))
                if "networks_of" in event:
                    self.refreshed[event["champion"]] = self.networks_of(event["networks_of"])
                    self._crown(event["champion"])
            case "canary_started":
                self._end_canary("retired")
                self._end_shadow()
                after_day = date.fromisoformat(event["after_day"])
                self.canary = Canary(policy_id, event["share"], after_day)
                self._serve(policy_id, "canary")
            case "canary_stopped":
                self._end_canary("rolled_back")
            case "shadow_started":
                self._end_shadow()
                self.shadow = policy_id
                self._serve(policy_id, "shadow")
            case "shadow_stopped":
                self._end_shadow()
            case unknown:
                raise ValueError(f"{unknown!r} is not an event")

    def _serve(self, policy_id: str, status: str) -> None:
        self.statuses[policy_id] = status
        self.served.add(policy_id)

    def _crown(self, policy_id: str) -> None:
        if self.champion:
            self.statuses[self.champion] = "retired"
        self.champions = [*(id_ for id_ in self.champions if id_ != policy_id), policy_id]
        self.crowned.add(policy_id)
        self._serve(policy_id, "champion")

    def _roll_back_to(self, restored: str | None) -> None:
        if self.canary and self.canary.policy_id == restored:
            self.canary = None
        self._end_canary("rolled_back")
        while self.champion != restored:
            self.statuses[self.champions.pop()] = "rolled_back"
        if restored:
            self.statuses[restored] = "champion"

    def _end_canary(self, status: str) -> None:
        if self.canary:
            self.statuses[self.canary.policy_id] = status
            if status == "rolled_back" and self.canary.policy_id in self.champions:
                self.champions.remove(self.canary.policy_id)
        self.canary = None

    def _end_shadow(self) -> None:
        if self.shadow:
            self.statuses[self.shadow] = "retired"
        self.shadow = None


def read_history(path: Path) -> list[Event]:
    """The events in a history file, or none if there is no such file."""
    events: list[Event] = []
    standing = Standing()
    for number, line in enumerate(content_of(path).splitlines(), 1):
        try:
            event = json.loads(line)
            if event.pop("format_version", _FORMAT_VERSION) > _FORMAT_VERSION:
                raise SorlError(f"{path} was written by a later release. Upgrade sorl-data.")
            standing._apply(event)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SorlError(f"Line {number} of {path} is damaged. Restore the file.") from None
        events.append(event | {"by": event.get("by", "gate")})
    return events


def append_event(path: Path, event: Event) -> Event:
    """Adds an event with its time, and returns it. The caller holds the registry's lock."""
    entry = {"at": now(), **event}
    line = json.dumps(entry | {"format_version": _FORMAT_VERSION}, default=str).encode()
    # Rewritten whole, since an append that is cut short would leave half a line.
    write_atomically(path, b"\n".join([*content_of(path).splitlines(), line, b""]))
    return entry


def announcement(event: Event) -> str:
    """A change to what serves, in a sentence."""
    champion = event.get("champion") or "the incumbent"
    return CHANGES[event["event"]].format_map(event | {"champion": champion})


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
