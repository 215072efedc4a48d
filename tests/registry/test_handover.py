"""The registry with the incumbent as champion, refreshes, and the faults that it must survive."""

import os
import shutil
from pathlib import Path

import pytest

from sorl_data.errors import SorlError
from sorl_data.nightly import Night, read_nights
from sorl_data.records.nights import end_run
from sorl_data.registry import Registry, export, publish
from sorl_data.report import status
from sorl_data.serving import load_rollout
from sorl_data.storage import reserve
from tests.nightly.faults import quick_night
from tests.nightly.logs import with_settings
from tests.registry.policies import weights_of
from tests.serving.models import DAY, register


@pytest.fixture
def serving(workspace):
    return with_settings(workspace, '[serving]\nfolder = "live"')


def champions(workspace, count):
    ids = [register(workspace, seed) for seed in range(count)]
    for policy_id in ids:
        Registry(workspace).promote(policy_id, "it passed")
    return ids


def served(workspace):
    found = load_rollout(workspace.root / "live")
    return tuple(each and each.policy_id for each in (found.champion, found.canary, found.shadow))


def test_from_shadow_to_canary_to_champion_and_back_to_the_incumbent(serving, tmp_path):
    workspace = with_settings(serving, '[incumbent]\ntags = ["pid"]')
    registry, first = Registry(workspace), register(workspace, 0)
    registry.start_shadow(first, "to watch it")
    assert served(workspace) == (None, None, first)
    registry.start_canary(first, 0.3, DAY, "to try it")
    assert served(workspace) == (None, first, None)
    registry.promote(first, "it did well")
    assert served(workspace) == (first, None, None)
    assert registry.rollback("CPA doubled")["champion"] is None
    assert served(workspace) == (None, None, None)
    assert [path.name for path in (workspace.root / "live").iterdir()] == ["manifest.json"]
    with pytest.raises(SorlError, match="nothing to roll back"):
        registry.rollback("again")
    with pytest.raises(SorlError, match=f"CPA doubled.*sorl export {first}"):
        export(workspace, tmp_path / "out")


def test_a_refresh_spares_the_canary_and_a_rollback_passes_over_refreshes(workspace):
    old, trained = champions(workspace, 2)
    registry = Registry(workspace)
    canary, monday, tuesday = (register(workspace, seed) for seed in (2, 3, 4))
    registry.start_canary(canary, 0.2, DAY, "to try it")
    for policy_id in (monday, tuesday):
        registry.refresh(policy_id, "new profiles")
    assert registry.live() == (tuesday, canary, 0.2)
    assert [registry.rollback("bad")["champion"] for _ in range(2)] == [tuesday, old]
    assert [registry.statuses()[each] for each in (old, trained)] == ["champion", "rolled_back"]
    with pytest.raises(SorlError, match="no earlier champion"):
        registry.rollback("forward", to=tuesday)
    assert registry.rollback("all of it", to="incumbent")["champion"] is None


@pytest.mark.parametrize("killed_at", ["manifest.json", "policy.onnx"])
@pytest.mark.parametrize("mend", [publish, lambda workspace: Registry(workspace).rollback("bad")])
def test_a_rollback_cut_short_is_reported_and_finished(serving, monkeypatch, killed_at, mend):
    _, previous, _ = champions(serving, 3)
    real = Path.replace

    def dying(source, target):
        if Path(target).name == killed_at:
            raise KeyboardInterrupt
        return real(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        Registry(serving).rollback("bad")
    assert "sorl policies publish" in status(serving)["attention"][0]
    mend(serving)
    assert served(serving)[0] == Registry(serving).champion() == previous
    assert status(serving)["attention"] == ["No night has run in this workspace."]


def test_a_rollback_on_a_full_disk_uses_the_reserve(serving, monkeypatch):
    previous, _ = champions(serving, 2)
    real = Path.write_bytes

    def write(path, content):
        if serving.reserve.exists():
            raise OSError(28, os.strerror(28))
        return real(path, content)

    assert serving.reserve.exists()
    monkeypatch.setattr(reserve, "free_bytes", lambda _: 0)
    monkeypatch.setattr(Path, "write_bytes", write)
    Registry(serving).rollback("bad")
    assert served(serving)[0] == previous


@pytest.mark.parametrize("lines_left", [None, 0, 3])
def test_a_lost_or_shortened_history_stops_the_night(serving, lines_left):
    _, champion = champions(serving, 2)
    end_run(serving, Night("2026-03-02", "promoted", "it passed", champion))
    history = serving.registry_history
    lines = history.read_bytes().splitlines(keepends=True)
    history.unlink()
    if lines_left is not None:
        history.write_bytes(b"".join(lines[:lines_left]))
    with pytest.raises(SorlError, match="is lost or incomplete"):
        quick_night(serving)
    assert read_nights(serving)[-1].verdict == "failed"
    assert "is lost or incomplete" in status(serving)["attention"][0]
    assert served(serving)[0] == champion

    for folder in (serving.registry, serving.nights):
        shutil.move(folder, folder.with_suffix(".lost"))
    with pytest.raises(SorlError, match="no impressions"):
        quick_night(serving)


def test_status_names_a_champion_whose_weights_are_missing(workspace):
    (champion,) = champions(workspace, 1)
    weights_of(workspace, champion).unlink()
    assert status(workspace)["attention"][0].startswith(f"The champion {champion} cannot be loaded")
