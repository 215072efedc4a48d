import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sorl_data.errors import SorlError
from sorl_data.settings import Settings, read_settings, reference
from sorl_data.workspace import Workspace


def test_init_writes_the_defaults_and_keeps_an_existing_file(sorl, workspace):
    sorl("init")
    path = workspace.root / "sorl.toml"
    assert read_settings(path) == Settings()
    uncommented = re.sub(r"^# ([\w.]+ = \S.*)$", r"\1", path.read_text(), flags=re.MULTILINE)
    assert Settings.model_validate(tomllib.loads(uncommented)) == Settings()
    assert "learn.seeds = 3" in uncommented.splitlines()
    path.write_text("steps_per_day = 48")
    assert "Kept" in sorl("init").stdout
    assert path.read_text() == "steps_per_day = 48"


def test_a_table_can_be_appended_to_what_init_wrote(sorl, workspace):
    sorl("init")
    with workspace.settings_file.open("a") as settings:
        settings.write('[serving]\nfolder = "live"\n')
    assert Workspace.open(workspace.root).settings.serving.folder == "live"


def test_the_settings_page_is_current():
    page = Path(__file__).parents[2] / "docs/reference/settings.md"
    assert page.read_text() == reference.markdown()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[learn]\nseds = 2", "learn.seds: unknown setting"),
        ("timezone = 'Paris'", "not a time zone"),
        ("[gate]\nconfidence = 95", "gate.confidence"),
        ("steps_per_day: 4", "not valid"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "sorl.toml").write_text(text)
    with pytest.raises(SorlError, match=message):
        Workspace.open(tmp_path)


def test_a_workspace_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format_version": 99}')
    with pytest.raises(SorlError, match="Upgrade"):
        Workspace.open(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "doctor",
        "report",
        "gc",
        "serve",
        "sql SELECT",
        "explain shoes",
        "forecast shoes",
        "replay --multiplier 1",
        "export --to out",
        "policies list",
        "policies rollback --reason why",
        "impact fit",
    ],
)
def test_a_command_that_needs_a_workspace_makes_none(sorl, tmp_path, command):
    ran = sorl(*command.split(), "-w", "typo", code=1)
    assert f"There is no workspace at {tmp_path / 'typo'}" in ran.stderr
    assert not (tmp_path / "typo").exists()


def test_a_workspace_that_was_begun_by_hand_is_one(tmp_path):
    (tmp_path / "sorl.toml").write_text("steps_per_day = 48")
    assert Workspace.open(tmp_path, create=False).settings.steps_per_day == 48


def test_a_workspace_in_a_bucket_is_there_once_it_has_settings_or_data(bucket):
    for name, write in {
        "settings": lambda made: made.write_settings_template(),
        "data": lambda made: (made.require_format(2), made.commit()),
    }.items():
        with pytest.raises(SorlError, match=f"no workspace at {bucket}/{name}"):
            Workspace.open(f"{bucket}/{name}", create=False)
        write(Workspace.open(f"{bucket}/{name}"))
        assert Workspace.open(f"{bucket}/{name}", create=False).location == f"{bucket}/{name}"


def test_a_dry_run_needs_no_workspace_and_makes_none(sorl, tmp_path):
    (tmp_path / "budgets.csv").write_text("day,campaign_id,budget\n2026-03-02,shoes,5\n")
    ran = sorl("ingest", "budgets.csv", "--table", "campaigns", "--dry-run", "-w", "new")
    assert "shoes" in ran.stdout
    assert "uses the default settings" in ran.stderr
    assert not (tmp_path / "new").exists()


def test_an_ingest_of_many_files_is_summed_up_but_for_those_refused(sorl, tmp_path):
    for n in range(12):
        (tmp_path / f"{n}.csv").write_text(f"day,campaign_id,budget\n2026-03-02,c{n},5\n")
    (tmp_path / "wrong.csv").write_text("day,campaign_id\n2026-03-02,shoes\n")
    command = "ingest", "*.csv", "--table", "campaigns", "-w", "new"
    summed, refused = (line.split() for line in sorl(*command, code=1).stdout.splitlines()[2:])
    assert summed == ["12", "files", "campaigns", "ingested", "12", "12", "0", "0", "0"]
    assert (refused[0], "refused" in refused) == ("wrong.csv", True)
    assert len(json.loads(sorl(*command, "-o", "json", code=1).stdout)) == 13


def test_wrong_usage_exits_2_and_failure_exits_1(sorl):
    sorl("replay", code=2)
    assert "sorl ingest" in sorl("replay", "--multiplier", 1, code=1).stderr
    assert "sorl nightly" in sorl("export", "--to", "out", code=1).stderr


@pytest.mark.parametrize("command", [["sql", "FROM impressions"], ["policies", "list"], ["status"]])
@pytest.mark.slow
def test_everyday_commands_import_nothing_slow(workspace, command):
    run = [sys.executable, "-X", "importtime", "-m", "sorl_data", "-w", workspace.root, *command]
    imports = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "prefect", "numba", "scipy", "matplotlib", "pandera"}
