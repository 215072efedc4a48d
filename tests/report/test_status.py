from dataclasses import replace

from sorl_data.ingest import ingest
from sorl_data.nightly import Night, read_nights
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.report import status
from tests.registry.policies import add_champions, copy_of


def test_a_new_workspace_says_how_to_start(sorl):
    assert "sorl nightly" in sorl("status").stdout


def test_the_morning_after_a_bad_night(workspace, trained_workspace, sorl):
    workspace = copy_of(trained_workspace, workspace)
    champion = Registry(workspace).champion()
    (logged,) = query(workspace, "SELECT count(*) FROM impressions")[0].to_pylist()
    first = status(workspace)
    assert first["attention"] == []
    assert {row["table"]: row["rows_stored"] for row in first["arrivals"]}["impressions"] == logged

    log = workspace.root.parent / "late.csv"
    good = [f"2026-03-11 00:{minute:02}:00,c,0.1,1,0,0" for minute in range(60)] * 4
    log.write_text("\n".join(["ts,campaign_id,value,bid,won,cost", "2026-03-11,c,x,1,0,0", *good]))
    ingest(workspace, [log])
    (bad,) = add_champions(workspace, trained_workspace, "bad")
    Registry(workspace).rollback("CPA \x1b[31m doubled")
    refused = {"file": "/inbox/torn.gz", "status": "refused", "message": "It is truncated."}
    night = Night("2026-03-11", "failed", "disk full", champion, details={"ingests": [refused]})
    night.save(workspace.nights / "2026-03-11")

    found = sorl.json("status")
    assert found["attention"] == [
        "The last night failed: disk full",
        "torn.gz was not taken. It is truncated.",
    ]
    assert found["champion"]["policy_id"] == champion
    assert found["champion"]["reason"].startswith(f"{bad} was rolled back: CPA")
    assert [night["verdict"] for night in found["nights"]] == ["failed", "promoted"]
    assert [(row["rows_stored"], row["quarantined"]) for row in found["arrivals"]] == [(240, 1)]
    assert [(row["file"], row["line"]) for row in found["quarantined"]] == [("late.csv", 2)]
    screen = sorl("status").stdout
    assert "\x1b" not in screen
    assert len(screen.splitlines()) <= 24

    Night("2026-03-11", "kept", "run again", champion).save(workspace.nights / "2026-03-11b")
    assert [row["file"] for row in status(workspace)["quarantined"]] == ["late.csv"]


def test_a_schedule_that_has_stopped_is_noticed(workspace, trained_workspace):
    (night,) = read_nights(trained_workspace)
    kept = replace(night, verdict="kept", champion=None, candidate=None, details={})
    replace(kept, finished_at="2020-01-01T00:00:00+00:00").save(workspace.nights / "2020")
    assert "No night has been recorded for" in status(workspace)["attention"][0]


def test_rows_set_aside_are_counted_by_cause_whatever_their_cells(workspace, tmp_path):
    rows = [f"2026-03-11,c,{value},1,0,0" for value in ["x", "y", "z", *[1] * 1000]]
    (tmp_path / "log.csv").write_text("\n".join(["ts,campaign_id,value,bid,won,cost", *rows]))
    ingest(workspace, [tmp_path / "log.csv"])
    assert [(row["rows"], row["line"]) for row in status(workspace)["quarantined"]] == [(3, 2)]
