from datetime import date
from pathlib import Path

import polars as pl
import pytest
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrors

from sorl_data.contracts import TABLES, contract
from sorl_data.contracts.reference import column_reference
from sorl_data.contracts.validation import faults
from sorl_data.errors import SorlError


def budgets(*values):
    return pl.DataFrame({"budget": values}, schema={"budget": pl.Float64}).select(
        day=date(2026, 3, 2),
        campaign_id=pl.lit("a"),
        budget="budget",
        cpa_target=pl.lit(None, pl.Float64),
        auction_type=pl.lit(None, pl.String),
        roas_target=pl.lit(None, pl.Float64),
        max_bid=pl.lit(None, pl.Float64),
        conversion_value=pl.lit(None, pl.Float64),
        **dict.fromkeys(("currency", "hours", "timezone"), pl.lit(None, pl.String)),
    )


def test_the_column_reference_is_current():
    page = Path(__file__).parents[2] / "docs/reference/tables.md"
    assert page.read_text(encoding="utf-8") == column_reference()


@pytest.mark.parametrize("table", TABLES)
def test_every_column_is_explained_and_every_key_is_a_column(table):
    columns = contract(table).columns
    assert all(column.meaning for column in columns.values())
    assert set(contract(table).key) <= set(columns)


def test_each_bad_row_gets_its_first_fault():
    assert faults(contract("campaigns"), budgets(0.0, 5.0)) is None
    assert faults(contract("campaigns"), budgets(1.0, -1.0, float("inf"), None)).to_list() == [
        None,
        "budget is negative",
        "budget is not finite",
        "budget is empty",
    ]


@pytest.mark.parametrize(
    "switch", [{"validation_enabled": False}, {"validation_depth": ValidationDepth.SCHEMA_ONLY}]
)
def test_a_program_that_turns_pandera_off_lets_no_bad_row_in(switch):
    with config_context(**switch):
        assert faults(contract("campaigns"), budgets(-1.0)).to_list() == ["budget is negative"]


def test_a_wrong_type_does_not_pass():
    with pytest.raises(SchemaErrors):
        faults(contract("campaigns"), budgets(1.0).with_columns(campaign_id=7))


def test_an_unknown_table_is_named():
    with pytest.raises(SorlError, match="no table 'clicks'"):
        contract("clicks")
