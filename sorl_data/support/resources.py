"""Finds the folders that ship beside the code: pipelines, schemas, sql and the sample."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folders inside the package; a checkout has them next to it.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def resource(relative_path: str) -> Path:
    return _ROOT / relative_path


@cache
def sql_text(name: str) -> str:
    """The query in `sql/<name>.sql`."""
    return resource(f"sql/{name}.sql").read_text(encoding="utf-8")
