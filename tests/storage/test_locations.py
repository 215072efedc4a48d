import os
import pwd
from pathlib import Path

import pytest
from numba.core.caching import CacheImpl

from sorl_data import impact
from sorl_data.errors import SorlError
from sorl_data.flows.server import set_prefect_defaults
from sorl_data.ingest import ingest, preview
from sorl_data.registry import export
from sorl_data.replay import export_transitions
from sorl_data.server import create_app
from sorl_data.storage.locations import local_path
from sorl_data.support.compiled import compiled
from sorl_data.workspace import Workspace

URLS = ["ftp://models", "https://me:secret@host/x", "file:///tmp/x"]


def with_serving_folder(workspace, url):
    workspace.settings_file.write_text(f"[serving]\nfolder = '{url}'")
    return Workspace.open(workspace.root)


@pytest.mark.parametrize(
    "use",
    [
        ingest,
        lambda workspace, url: list(preview(workspace, url)),
        export,
        impact.export,
        export_transitions,
        create_app,
        with_serving_folder,
    ],
)
def test_an_unknown_scheme_is_refused_and_nothing_is_written(workspace, tmp_path, monkeypatch, use):
    monkeypatch.chdir(tmp_path)
    for url in [*URLS, *map(Path, URLS)]:
        with pytest.raises(SorlError, match="cannot be a URL") as refusal:
            use(workspace, url)
        assert "secret" not in str(refusal.value)
    assert not list(tmp_path.rglob("*:"))


def test_what_only_a_disk_can_hold_refuses_a_bucket(workspace, bucket):
    with pytest.raises(SorlError, match="only local files"):
        export_transitions(workspace, f"{bucket}/transitions.parquet")


@pytest.mark.parametrize("path", ["logs/10:00/a.csv", "at-10:00.csv", "/data/s3:/x", "C:/logs"])
def test_a_colon_does_not_make_a_url(path):
    assert local_path(path, "A source") == Path(path)


def test_a_user_with_no_name_and_no_home_gets_one_for_prefect(workspace, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    set_prefect_defaults(workspace)
    assert Path.home() == workspace.prefect_home


def test_loops_compile_where_numba_has_no_folder_for_its_cache(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert compiled(lambda x: x + 1)(1) == 2
