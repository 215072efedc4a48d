from typing import Literal

from pydantic import Field, field_validator

from sorl_data.settings.section import Section
from sorl_data.support.zones import known_zone


class ReadingOptions(Section):
    """How to read a file. Also the top-level keys of a mapping file, and options of the command."""

    encoding: str = "utf-8"
    """The text encoding, such as cp1252 or utf-16."""
    delimiter: str | None = Field(None, pattern=r"^[\x01-\t\x0b\x0c\x0e-!#-~]$")
    """The character between cells. Unset: comma, tab, semicolon, bar or Ctrl-A, as found."""
    quoted: bool = True
    """Whether double quotes enclose cells. False reads them as ordinary characters."""
    backslash_escapes: bool = False
    """Whether a backslash escapes a delimiter, a quote or a line break, as in Spark's CSV."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Unset: as the file's first rows show, and refused if they do not."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in 03/04/26. Unset: refused unless the file shows it."""
    log_timezone: str | None = None
    """The zone of times written without an offset. Unset: the workspace's."""
    nulls: tuple[str, ...] = ()
    """More spellings of an empty cell, such as "-1"."""
    constants: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Values for columns that a file lacks, such as { value = 0.001 }."""
    keep: tuple[str, ...] = ()
    """Columns of your own to store, such as "exchange", which becomes x_exchange."""
    last_row_wins: bool = False
    """Whether the last counts, of a file's rows that share a key and differ."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not an encoding such as cp1252") from None
        return name

    @field_validator("log_timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        return name and known_zone(name).key


class IngestSettings(ReadingOptions):
    """Reading log files into the lake."""

    format: str | None = None
    """A built-in format, or a mapping file (relative to the workspace), for the inbox and for
    `sorl ingest` without --format. Files already in the lake's own columns are still taken."""
    max_bad_share: float = Field(0.05, ge=0, le=1)
    """A file with a larger share of bad rows is refused whole."""
    match_rows_without_id: bool = True
    """Whether impressions with no id can repeat stored ones, where their file overlaps an earlier
    one. False keeps every row of every new file."""
    settle_seconds: float = Field(2.0, ge=0, le=3600)
    """An inbox file is taken once it has not changed for this long."""
