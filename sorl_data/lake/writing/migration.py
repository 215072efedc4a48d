"""Writes into `impressions` the corrections that format 2 kept aside, in the table `revisions`."""

import polars as pl

from sorl_data.lake.transactions import Transaction
from sorl_data.lake.writing.editing import TableEdit
from sorl_data.lake.writing.staging import conformed


def apply_revisions(writing: Transaction) -> bool:
    """Commits them, if there are any, and returns whether it did. The table reads as before."""
    if not writing.before("revisions").rows:
        return False
    impressions, revisions = (TableEdit(writing, name, 0) for name in ("impressions", "revisions"))
    impressions.widen(revisions.table.context)
    for day, paths in revisions.files.items():
        pending = pl.concat(map(revisions.read, paths)).sort("revised_by")
        pending = pending.unique(["file", "position"], keep="last")
        stored = {path.name: path for path in impressions.files[day]}
        for (name,), latest in pending.group_by("file", maintain_order=True):
            rows = impressions.read(stored[name])
            places = pl.int_range(rows.height, eager=True)
            places.scatter(
                latest["position"], rows.height + pl.int_range(latest.height, eager=True)
            )
            impressions.write(pl.concat([rows, conformed(latest, impressions.table)])[places], day)
            impressions.drop(day, [stored[name]])
        impressions.flush()
        revisions.drop(day, list(paths))
    revisions.finish()
    impressions.finish()
    writing.commit()
    return True
