"""Read-only SQL over every table of a workspace."""

from sorl_data.query.tables import connect, query

__all__ = ["connect", "query"]
