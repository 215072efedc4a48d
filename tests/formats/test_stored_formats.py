"""What a released version stored must open whole, for ever."""

import json
import tarfile
from datetime import timedelta
from pathlib import Path

import pytest

from sorl_data.nightly import run_night
from sorl_data.upkeep import examine
from sorl_data.workspace import FORMAT_VERSION, Workspace
from tests.conftest import FIRST_DAY
from tests.formats.contents import contents, tiny_market


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_workspace_and_its_exports_open_whole_and_carry_on(version, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    stored, found = (
        json.loads((tmp_path / "contents.json").read_text()),
        contents(tmp_path, version),
    )
    assert found.pop("numbers") == pytest.approx(stored.pop("numbers"), rel=1e-9)
    assert found == stored
    assert min(stored["rows"].values()) > 0

    workspace, market = Workspace.open(tmp_path / "workspace"), tiny_market(version)
    assert [finding for finding in examine(workspace) if finding.state == "problem"] == []
    market.run_day(FIRST_DAY + timedelta(6), market.even_pacer()).write(workspace.inbox)
    night = run_night(workspace)
    assert night.candidate not in (None, *stored["statuses"])
    assert stored["statuses"][night.previous_champion] == "champion"
