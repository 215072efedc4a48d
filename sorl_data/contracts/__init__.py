"""What each table holds, as declared in schemas/. Importing this loads no data library."""

from sorl_data.contracts.tables import (
    AUCTION_TABLES,
    DELIVERED_TABLES,
    EVENT_TABLES,
    TABLES,
    TERMS_TABLES,
    Column,
    Contract,
    contract,
)

__all__ = [
    "AUCTION_TABLES",
    "DELIVERED_TABLES",
    "EVENT_TABLES",
    "TABLES",
    "TERMS_TABLES",
    "Column",
    "Contract",
    "contract",
]
