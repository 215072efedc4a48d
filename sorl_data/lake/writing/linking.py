"""Files each win, loss and conversion under the day of its bid.

An event's time is its own, so only its bid can say which day it belongs to. Until that comes, the
event waits under no day. Its place depends on the stored rows alone, not on their order of arrival:
when bids come, the stored events that carry their ids are placed afresh.
"""

import glob
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl

from sorl_data import lake
from sorl_data.contracts.dtypes import DTYPES
from sorl_data.errors import SorlError
from sorl_data.lake.writing.editing import TableEdit
from sorl_data.lake.writing.staging import by_day, lies_apart, read_stored, span
from sorl_data.storage.cache import fetch
from sorl_data.support.resources import sql_text
from sorl_data.support.zones import known_zone, local_days
from sorl_data.workspace import Workspace

# An event may seem to come before its bid by as much as two logs' time zones can differ.
_MAX_LEAD = timedelta(days=1)
_MICROSECOND = timedelta(microseconds=1)
_COUNTS = {
    True: ". Such an order counts once, for the latest ad.",
    False: ", with another ts or revenue. Each of those counts as an order of its own.",
}
_LINK = ["auction_ts", "ambiguous"]


class Linker:
    """Links one table's events to the rows of `auctions`, as those edits have them."""

    def __init__(
        self, workspace: Workspace, events: TableEdit, auctions: Sequence[TableEdit]
    ) -> None:
        self._workspace, self._events, self._auctions = workspace, events, auctions
        self._zone = workspace.settings.timezone
        self._max_delay = timedelta(days=events.table.max_delay_days or 0)

    def linked(self, unplaced: list[Path]) -> Iterator[pl.DataFrame]:
        """The rows of staged files, each with its `auction_ts` and `day`."""
        links = self._links("events_to_link", events=unplaced)
        for path in unplaced:
            yield self._with_links(self._events.read(path), next(links))

    def relink(self, new_auctions: list[Path], first: datetime, last: datetime) -> None:
        """Moves the stored events that belong to new bids, made from `first` to `last`."""
        earliest, latest = first - _MAX_LEAD, last + self._max_delay
        stored = {
            path: day
            for day in [None, *self._days_of_bids(earliest, latest)]
            for path in self._events.files.get(day, ())
            if not lies_apart(path, earliest, latest)
        }
        if not stored:
            return
        found = self._links("events_to_relink", events=list(stored), new_auctions=new_auctions)
        for (path, day), links in zip(stored.items(), found, strict=True):
            if links.is_empty():
                continue
            before = self._events.read(path)
            rows = self._with_links(before, links)
            if not rows.select(_LINK).equals(before.select(_LINK)):
                self._events.drop(day, [path])
                for new_day, part in by_day(rows, self._events.table, self._zone):
                    self._events.write(part, new_day)
        self._events.flush()

    def settle_orders(self, first_id: int) -> list[tuple[int, str]]:
        """Marks the conversions whose order counts for another ad. Returns each ingest's notes."""
        edit = self._events
        if not (changed := [file.path for file in edit.added]):
            return []
        first, last = span(pl.concat(read_stored(path, edit.table, ["ts"]) for path in changed))
        near = first - self._max_delay, last + self._max_delay
        days = {
            p: day for day, paths in edit.files.items() for p in paths if not lies_apart(p, *near)
        }
        with lake.connect(self._workspace) as connection:
            paths = {"changed": _escaped(changed), "events": _escaped(days)}
            orders = connection.sql(sql_text("ingest/orders"), params=paths).pl()
        for path, day in days.items():
            own = orders.filter("is_changed", file=path.name).sort("position")
            if own.height:
                rows = edit.read(path)
                marks = rows["superseded"].clone().scatter(own["position"], own["superseded"])
                edit.drop(day, [path])
                edit.write(rows.with_columns(superseded=marks), day)
        edit.flush()
        new = orders.filter(pl.col("ingest_id") >= first_id).sort("conversion_id")
        examples = new.group_by("ingest_id", "is_shared").agg(pl.first("conversion_id"))
        return [
            (ingest_id, f"The conversion_id {id!r} is listed against several ads{_COUNTS[shared]}")
            for ingest_id, shared, id in examples.iter_rows()
        ]

    def _links(self, chosen: str, **files: list[Path]) -> Iterator[pl.DataFrame]:
        """For each file of `events` in turn, the links of those that the query `chosen` picks."""
        try:
            with lake.connect(self._workspace) as connection:
                paths = {name: _escaped(each) for name, each in files.items()}
                connection.execute(f"CREATE TABLE events AS {sql_text(f'ingest/{chosen}')}", paths)
                has_links = self._create_links(connection)
                for path in files["events"]:
                    if not has_links:
                        yield pl.DataFrame()
                        continue
                    links = connection.sql("FROM links WHERE file = ?", params=[path.name])
                    yield pl.DataFrame(links.to_arrow_table())
        except duckdb.InvalidInputException as error:
            raise SorlError(f"A file of the lake is damaged: {error} Run `sorl doctor`.") from None

    def _create_links(self, connection: duckdb.DuckDBPyConnection) -> bool:
        """Makes the table `links`, unless there are no events or no bids for them."""
        ((first, last),) = connection.execute("SELECT min(us), max(us) FROM events").fetchall()
        if first is None:
            return False
        days = self._days_of_bids(*(datetime.fromtimestamp(us / 1e6, UTC) for us in (first, last)))
        auctions = [p for edit in self._auctions for day in days for p in edit.files.get(day, ())]
        if auctions:
            parameters = {
                "auctions": _escaped(auctions),
                "max_lead_us": _MAX_LEAD // _MICROSECOND,
                "max_delay_us": self._max_delay // _MICROSECOND,
            }
            connection.execute(
                f"CREATE TABLE links AS {sql_text('ingest/link_events')}", parameters
            )
        return bool(auctions)

    def _days_of_bids(self, first: datetime, last: datetime) -> list[date]:
        """The days whose bids could have an event from `first` to `last`."""
        start, end = (
            time.astimezone(known_zone(self._zone)).date()
            for time in (first - self._max_delay, last + _MAX_LEAD)
        )
        return [start + timedelta(days) for days in range((end - start).days + 1)]

    def _with_links(self, rows: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
        times, ambiguous = rows["auction_ts"].dt.epoch("us"), rows["ambiguous"].clone()
        if links.height:
            links = links.sort("position")
            times = times.scatter(links["position"], links["auction_us"])
            ambiguous = ambiguous.scatter(links["position"], links["ambiguous"])
        days = local_days(times.fill_null(0).cast(DTYPES["timestamp"]), self._zone)
        return rows.with_columns(
            auction_ts=times.cast(DTYPES["timestamp"]),
            ambiguous=ambiguous,
            day=pl.when(times.is_not_null()).then(days),
        )


def _escaped(paths: Iterable[Path]) -> list[str]:
    return [glob.escape(str(path)) for path in fetch(paths)]
