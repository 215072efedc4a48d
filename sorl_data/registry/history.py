"""The append-only history of the registry, and the standing that follows from it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.storage.files import write_atomically

Event = dict[str, Any]

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Canary:
    policy_id: str
    share: float
    after_day: date
    """The last day logged when it started. Only later days are evidence."""


@dataclass
class Standing:
    statuses: dict[str, str] = field(default_factory=dict)
    """By policy, oldest first. Removed ones are still here."""
    champions: list[str] = field(default_factory=list)
    """The champion comes last, after those that rollbacks would go back to."""
    canary: Canary | None = None
    crowned: set[str] = field(default_factory=set)
    """Every policy that has been champion."""
    served: set[str] = field(default_factory=set)
    """Those, and every canary."""
    removed: set[str] = field(default_factory=set)

    @classmethod
    def after(cls, events: Iterable[Event]) -> "Standing":
        standing = cls()
        for event in events:
            standing._apply(event)
        return standing

    @property
    def champion(self) -> str | None:
        return self.champions[-1] if self.champions else None

    def _apply(self, event: Event) -> None:
        policy_id = event["policy_id"]
        match event["event"]:
            case "registered":
                self.statuses.setdefault(policy_id, "candidate")
                self.removed.discard(policy_id)
            case "rejected":
                self.statuses[policy_id] = "rejected"
            case "removed":
                self.removed.add(policy_id)
            case "promoted":
                self._promote(policy_id)
            case "rolled_back":
                self.statuses[self.champions.pop()] = "rolled_back"
                self.statuses[self.champions[-1]] = "champion"
            case "canary_started":
                self._end_canary("retired")
                after_day = date.fromisoformat(event["after_day"])
                self.canary = Canary(policy_id, event["share"], after_day)
                self.statuses[policy_id] = "canary"
                self.served.add(policy_id)
            case "canary_stopped":
                self._end_canary("rolled_back")
            case unknown:
                raise ValueError(f"{unknown!r} is not an event")

    def _promote(self, policy_id: str) -> None:
        self._end_canary("retired")
        if self.champion:
            self.statuses[self.champion] = "retired"
        self.champions = [*(id_ for id_ in self.champions if id_ != policy_id), policy_id]
        self.statuses[policy_id] = "champion"
        self.crowned.add(policy_id)
        self.served.add(policy_id)

    def _end_canary(self, status: str) -> None:
        if self.canary:
            self.statuses[self.canary.policy_id] = status
            if status == "rolled_back" and self.canary.policy_id in self.champions:
                self.champions.remove(self.canary.policy_id)
        self.canary = None


def read_history(path: Path) -> list[Event]:
    events: list[Event] = []
    standing = Standing()
    for number, line in enumerate(_content(path).splitlines(), 1):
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
    """The caller holds the registry's lock."""
    entry = {"at": now(), **event}
    line = json.dumps(entry | {"format_version": _FORMAT_VERSION}, default=str).encode()
    # Rewritten whole, since an append that is cut short would leave half a line.
    write_atomically(path, b"\n".join([*_content(path).splitlines(), line, b""]))
    return entry


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
