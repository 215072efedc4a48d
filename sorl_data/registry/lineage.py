"""Where a policy came from, and how two policies differ."""

import logging
from collections.abc import Mapping
from datetime import date
from typing import Any

from sorl_data.contracts import EVENT_TABLES
from sorl_data.errors import SorlError
from sorl_data.registry.store import Registry
from sorl_data.settings.migration import as_recorded
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_PLAIN_FACTS = (
    "algorithm",
    "day",
    "parent",
    "seed",
    "package_version",
    "validation_share",
    "test_ratio",
)
_NESTED_FACTS = ("lake_versions", "exploration", "response")


def describe(workspace: Workspace, reference: str = "champion") -> dict[str, Any]:
    """Says where a policy came from.

    Args:
        workspace: The workspace whose registry holds it.
        reference: An id or its start, `champion`, `canary`, `shadow` or `latest`.

    Returns:
        The manifest, with the policy's `status`, `history`, `ancestors` and `sources`. `sources` is
        None if the lake can no longer be read as the policy saw it.

    Raises:
        SorlError: The reference fits no policy, or a manifest is damaged.
    """
    registry = Registry(workspace)
    manifest = registry.manifest(reference)
    policy_id = manifest["policy_id"]
    return manifest | {
        "status": registry.statuses()[policy_id],
        "history": [e for e in registry.history() if policy_id in _concerned(e)],
        "ancestors": [each["policy_id"] for each in registry.lineage(manifest["parent"])],
        "sources": _sources(workspace, manifest),
    }


def diff(workspace: Workspace, old: str, new: str | None = None) -> list[dict[str, Any]]:
    """Lists what differs between the records of two policies.

    Args:
        workspace: The workspace whose registry holds them.
        old: A reference to the old policy. Without `new`, it is the new one, and the old is the
            champion or, for the champion itself, its parent.
        new: A reference to the new policy.

    Returns:
        A row of `field`, `old` and `new` for each difference.

    Raises:
        SorlError: A reference fits no policy, or there is nothing to compare with.
    """
    registry = Registry(workspace)
    if new is None:
        new, old = registry.resolve(old), registry.resolve("champion")
        if new == old:
            if not (parent := next(registry.lineage(registry.manifest(new)["parent"]), None)):
                raise SorlError(f"{new} has no parent to be compared with. Name two policies.")
            old = parent["policy_id"]
    before, after = (_facts(registry, reference) for reference in (old, new))
    return [
        {"field": name, "old": before.get(name), "new": after.get(name)}
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def days_used(manifest: Mapping[str, Any]) -> list[date]:
    return [date.fromisoformat(day) for days in manifest["days"].values() for day in days]


def span(days: list[str]) -> str:
    return f"{days[0]} to {days[-1]} ({len(days)} days)" if len(days) > 1 else "".join(days)


def _concerned(event: Mapping[str, Any]) -> set[str | None]:
    replaced = event.get("previous") or (event["event"] == "rolled_back" and event["champion"])
    return {event["policy_id"], replaced or None}


def _sources(workspace: Workspace, manifest: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    import duckdb

    from sorl_data import lake

    try:
        with lake.connect(workspace) as connection:
            for table, version in manifest["lake_versions"].items():
                unwritten = lake.Snapshot(table, None, {})
                seen = unwritten if version is None else lake.snapshot(workspace, table, version)
                lake.create_view(connection, seen.without_events(), days=days_used(manifest))
                for events in EVENT_TABLES if table == "impressions" else ():
                    lake.create_view(connection, seen.part(events), days=days_used(manifest))
            lake.create_view(connection, lake.snapshot(workspace, "ingests"))
            return list(connection.sql(sql_text("registry/sources")).to_arrow_table().to_pylist())
    except (SorlError, duckdb.Error) as error:
        logger.warning(f"the source files cannot be listed. {error} Run `sorl doctor`.")
        return None


def _facts(registry: Registry, reference: str) -> dict[str, Any]:
    manifest = registry.manifest(reference)
    policy_id, gate = manifest["policy_id"], manifest["gate"] or {}
    return {
        "policy_id": policy_id,
        "status": registry.statuses()[policy_id],
        **{name: manifest[name] for name in _PLAIN_FACTS},
        **{f"days.{use}": span(days) for use, days in manifest["days"].items()},
        "campaigns": len(manifest["campaigns"]),
        "gate.passed": gate.get("passed"),
        **_leaves("gate.gain", gate.get("gain", {})),
        "safety.measured_loss": manifest["safety"]["measured_loss"],
        **{k: v for name in _NESTED_FACTS for k, v in _leaves(name, manifest[name]).items()},
        **_leaves("settings", as_recorded(manifest["settings"])),
    }


def _leaves(path: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {path: value}
    return {k: v for name in value for k, v in _leaves(f"{path}.{name}", value[name]).items()}
