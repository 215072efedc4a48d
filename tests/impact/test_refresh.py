import json
import subprocess
import sys
from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from sorl_data import impact
from sorl_data.errors import SorlError
from sorl_data.registry import export
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.serving.impact import load_impact
from sorl_data.workspace import Workspace
from tests.impact.logs import deliver, estimates, simulated_table

MONDAY, TUESDAY, WEDNESDAY = (date(2026, 3, day) for day in (2, 3, 4))


def on(day, table):
    return table.append_column("day", pa.array([day] * len(table)))


def statuses(workspace):
    return [row["status"] for row in impact.models(workspace)]


def test_with_no_journeys_nothing_happens_and_little_is_imported(workspace):
    script = (
        "import sys; from sorl_data import impact; from sorl_data.workspace import Workspace; "
        "workspace = Workspace.open(sys.argv[1]); "
        "assert impact.refresh(workspace) is impact.current(workspace) is None; "
        "assert not {'scipy', 'torch', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, workspace.root], check=True)
    assert impact.models(workspace) == []


def test_nights_in_order_a_backfill_and_an_undo(workspace, tmp_path):
    deliver(workspace, on(MONDAY, simulated_table(300)))
    deliver(workspace, on(TUESDAY, simulated_table(4000, seed=1, first_customer=300)))
    assert impact.refresh(workspace, date(2026, 3, 1)) is None

    first = impact.refresh(workspace, MONDAY)
    assert (first["verdict"], first["last_day"]) == ("promoted", "2026-03-02")
    assert first["customers"] + first["evidence"]["customers"] == 300
    second = impact.refresh(workspace, TUESDAY)
    assert (second["verdict"], second["parent"]) == ("promoted", first["model_id"])
    assert estimates(second["carry_over"]) == pytest.approx([0.8, 0.4], abs=0.04)
    json.dumps(second, allow_nan=False)
    assert impact.current(workspace)["fatigue"] == second["fatigue"]

    quiet = impact.refresh(workspace, WEDNESDAY)
    assert (quiet["verdict"], quiet["model_id"]) == ("unchanged", second["model_id"])
    deliver(workspace, on(MONDAY, simulated_table(50, seed=2, first_customer=5000)))
    assert impact.refresh(workspace, MONDAY)["verdict"] == "rejected"
    assert statuses(workspace) == ["retired", "champion", "rejected"]

    impact.promote(workspace, first["model_id"])
    assert statuses(workspace) == ["champion", "retired", "rejected"]
    impact.export(workspace, tmp_path / "model")
    model = load_impact(tmp_path / "model")
    assert model.model_id == first["model_id"]
    assert model.manifest["lake_versions"].keys() == {"journeys"}
    with pytest.raises(SorlError, match="no impact model"):
        impact.promote(workspace, "../elsewhere")
    with pytest.raises(SorlError, match="inside the workspace's registry"):
        impact.export(workspace, ImpactModels(workspace).folder(second["model_id"]))


@pytest.mark.parametrize(
    ("column", "part"), [("conversions", "conversions"), ("market_price", "prices")]
)
def test_a_model_that_learned_from_bad_rows_is_kept_out(workspace, column, part):
    deliver(workspace, simulated_table(2000))
    good = impact.refresh(workspace)
    bad = simulated_table(2000, seed=1, first_customer=2000)
    bad = bad.set_column(bad.column_names.index(column), column, pc.divide(bad[column], 4))
    learned_from = duckdb.sql("FROM bad WHERE md5_number_lower(customer_id) % 5 > 0")
    deliver(workspace, learned_from.to_arrow_table())
    result = impact.refresh(workspace)
    assert (result["verdict"], result["current_id"]) == ("rejected", good["model_id"])
    assert result["evidence"]["log_likelihood_gain"][part]["high"] < 0


def test_a_log_that_cannot_value_an_ad_gives_no_model(workspace, tmp_path):
    deliver(workspace, simulated_table(500, median_bid=1e6))
    result = impact.refresh(workspace)
    assert (result["verdict"], result["current_id"]) == ("rejected", None)
    assert "not identified" in result["reason"]
    with pytest.raises(SorlError, match="No impact model"):
        impact.export(workspace, tmp_path / "model")


def test_a_new_column_and_a_new_limit_reach_the_model(workspace, tmp_path):
    table = simulated_table(1000)
    deliver(workspace, table.drop_columns("x_02"))
    impact.refresh(workspace)
    deliver(workspace, table)
    assert impact.refresh(workspace)["verdict"] == "promoted"
    (workspace.root / "sorl.toml").write_text("[impact]\nmax_bid = 0.5")
    workspace = Workspace.open(workspace.root)
    assert impact.refresh(workspace)["verdict"] == "promoted"
    impact.export(workspace, tmp_path / "model")
    assert load_impact(tmp_path / "model").decide({"x_01": 1, "x_02": 1}).bid == 0.5


def test_neither_kind_of_export_replaces_the_other(workspace, trained_workspace, tmp_path):
    deliver(workspace, simulated_table(1000))
    model_id = impact.refresh(workspace)["model_id"]
    impact.export(workspace, tmp_path / "impact")
    export(trained_workspace, tmp_path / "policy")
    with pytest.raises(SorlError, match="another kind"):
        export(trained_workspace, tmp_path / "impact")
    with pytest.raises(SorlError, match="another kind"):
        impact.export(workspace, tmp_path / "policy")
    with pytest.raises(SorlError, match="inbox"):
        impact.export(workspace, workspace.inbox / "model")
    assert load_impact(tmp_path / "impact").model_id == model_id


def test_a_run_that_died_before_the_ledger_is_redone(workspace):
    deliver(workspace, simulated_table(500))
    first = impact.refresh(workspace)
    (workspace.registry / "impact" / "ledger.json").unlink()
    again = impact.refresh(workspace)
    assert (again["verdict"], again["current_id"]) == ("promoted", first["model_id"])
