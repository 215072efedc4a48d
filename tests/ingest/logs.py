"""Small logs, and the lake read back."""

import io

import pyarrow as pa
from pyarrow import parquet

from sorl_data import lake
from sorl_data.ingest import ingest, preview
from sorl_data.workspace import Workspace

HEADER = "ts,campaign_id,impression_id,value,bid,market_price,won,cost,conversions"
BUDGETS = "day,campaign_id,budget\n2026-03-02,007,1500\n"


def row(number=0, **cells):
    defaults = {
        "ts": f"2026-03-02T10:{number // 60 % 60:02d}:{number % 60:02d}Z",
        "campaign_id": "007",
        "impression_id": f"i{number}",
        "value": 0.01,
        "bid": 1200.5,
        "market_price": 0.25,
        "won": "true",
        "cost": 0.25,
        "conversions": 0,
    }
    return ",".join(map(str, (defaults | cells).values()))


def log(*rows):
    return "\n".join([HEADER, *rows]) + "\n"


def rows(count):
    return [row(number) for number in range(count)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def deliver(workspace, content, name=None, **options):
    """Ingests the content as a new file beside the workspace."""
    folder = workspace.root.parent
    path = write(folder / (name or f"file-{len(list(folder.iterdir()))}.csv"), content)
    (result,) = ingest(workspace, path, **options)
    assert (
        result.rows_read
        == result.rows_stored + result.duplicates + result.quarantined + result.filtered
    )
    return result


def previewed(workspace, paths, **options):
    """The first rows of each file as they would be stored, less their empty cells."""
    previews = preview(workspace, paths, **options)
    for seen in previews:
        assert (seen.status, seen.quarantined) == ("readable", 0), seen.message
    rows = (row for seen in previews for row in seen.first_rows)
    return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]


def first_rows(workspace, content, name="log", mapping=None, **options):
    folder = workspace.root.parent
    format = mapping and write(folder / "mapping.toml", mapping)
    return previewed(workspace, write(folder / name, content), format=format, **options)


def refusal(workspace, content, name="log", mapping=None, **options):
    folder = workspace.root.parent
    format = mapping and write(folder / "mapping.toml", mapping)
    (seen,) = preview(workspace, write(folder / name, content), format=format, **options)
    assert seen.status == "refused"
    return seen.message


def parquet_of(rows, **options):
    file = io.BytesIO()
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    parquet.write_table(table, file, **options)
    return file.getvalue()


def query(workspace, sql):
    with lake.connect(workspace) as connection:
        for table in lake.TABLES:
            if table in sql:
                lake.create_view(connection, lake.snapshot(workspace, table))
        return connection.execute(sql).fetchall()


def column(workspace, name, table="impressions"):
    return [
        cell for (cell,) in query(workspace, f"SELECT {name} FROM {table} ORDER BY ingest_id, line")
    ]


def configured(workspace, settings):
    write(workspace.root / "sorl.toml", settings)
    return Workspace.open(workspace.root)


def versions(workspace):
    return [lake.snapshot(workspace, table).version for table in lake.TABLES]
