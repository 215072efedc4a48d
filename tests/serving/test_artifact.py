import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sorl_data.errors import SorlError
from sorl_data.registry import Registry, export
from sorl_data.registry.export import publish_to
from sorl_data.serving import ArtifactError, Policy, in_canary, load, load_rollout
from sorl_data.serving.artifact import write_artifact
from tests.serving.models import DAY, random_model, random_request, register

FILES = ["example.mjs", "manifest.json", "policy.onnx", "test_vectors.json", "weights-*.npz"]


@pytest.fixture
def ids(workspace):
    return [register(workspace, seed) for seed in range(2)]


@pytest.fixture
def folder(workspace, ids, tmp_path):
    export(workspace, tmp_path / "exported", ids[0])
    return tmp_path / "exported"


def test_an_export_decides_exactly_as_the_model_that_was_stored(folder, ids):
    stored, random = Policy(random_model(0), {"policy_id": ids[0]}), np.random.default_rng(0)
    exported = load(folder)
    for request in (random_request(stored, random) for _ in range(20)):
        assert exported.decide(**request) == stored.decide(**request)


def test_the_command_replaces_an_export_and_nothing_else(sorl, workspace, folder, ids):
    (folder / "notes.txt").write_text("mine")
    Registry(workspace).promote(ids[1], "a test")
    assert sorl.json("export", "--to", "exported")["policy_id"] == load(folder).policy_id == ids[1]
    assert [len(list(folder.glob(name))) for name in FILES] == [1] * len(FILES)
    assert len(list(folder.iterdir())) == len(FILES) + 1


def test_an_export_keeps_off_what_is_not_its_own(workspace, ids, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my web app"}')
    for target in (tmp_path, Registry(workspace).folder(ids[1]), workspace.inbox / "policy"):
        with pytest.raises(SorlError, match="Use another folder"):
            export(workspace, target, ids[0])
    assert "my web app" in (tmp_path / "manifest.json").read_text()


@pytest.mark.parametrize("name", FILES)
def test_a_changed_or_missing_file_is_refused_until_exported_again(workspace, ids, folder, name):
    (path,) = folder.glob(name)
    content = path.read_bytes()
    for damaged in (content.replace(b"007", b"008") + b" ", content[:-9], b""):
        path.write_bytes(damaged)
        with pytest.raises(ArtifactError, match=f"{path.name}.*damaged"):
            load(folder)
    export(workspace, folder, ids[0])
    assert load(folder).policy_id == ids[0]
    path.unlink()
    with pytest.raises(ArtifactError, match=path.name):
        load(folder)


def test_a_later_format_is_refused(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(ArtifactError, match=r"format version 99.*Upgrade"):
        load(folder)


def test_diverged_weights_and_another_state_are_refused(tmp_path):
    model = random_model()
    diverged = replace(model, critic=model.critic._replace(bias_3=np.full(3, np.nan)))
    for broken, changes, message in (
        (diverged, {}, "critic.bias_3 has diverged"),
        (model, {"features": ["moon_phase"]}, r"does not know \(moon_phase\). Upgrade"),
    ):
        manifest, files = broken.to_artifact()
        write_artifact(tmp_path, manifest | changes | {"policy_id": "p"}, files)
        with pytest.raises(ArtifactError, match=message):
            load(tmp_path)


@pytest.mark.slow
def test_readers_see_whole_publications_only(workspace, ids, folder):
    first, second = ids
    line_ups = [
        (first, None, 0.0),
        (first, second, 0.25),
        (second, None, 0.0),
        (second, first, 0.5),
    ]
    seen = set()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [publish_to(workspace, folder, *one) for one in line_ups * 6])
        while not writing.done():
            live = load_rollout(folder)
            canary_id = live.canary and live.canary.policy_id
            seen.add((live.champion.policy_id, canary_id, live.canary_share))
    assert len(writing.result()) == 24
    assert len(seen) > 1 and seen <= set(line_ups)


def test_a_publisher_killed_at_any_point_leaves_a_whole_policy(workspace, ids, folder, monkeypatch):
    rename, outcomes = Path.replace, []
    for survives in count():
        calls = count()

        def dying(source, target, calls=calls, survives=survives):
            if next(calls) == survives:
                raise KeyboardInterrupt
            return rename(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                publish_to(workspace, folder, ids[1])
                break
            except KeyboardInterrupt:
                outcomes.append(load(folder).policy_id)
        publish_to(workspace, folder, ids[0])
    assert set(outcomes) == set(ids)
    assert len(list(folder.iterdir())) == len(FILES)


def test_a_serving_folder_routes_its_canary_until_it_is_withdrawn(workspace, ids, folder):
    (folder / "canary-notes").mkdir()
    publish_to(workspace, folder, *ids, 0.5)
    rollout = load_rollout(folder)
    for campaign in map(str, range(30)):
        assert rollout.policy_for(campaign).policy_id == ids[in_canary(campaign, ids[1], 0.5)]
    assert load(folder).policy_id == ids[0]
    publish_to(workspace, folder, ids[0])
    assert load_rollout(folder).canary is None
    assert [path.name for path in folder.glob("canary-*")] == ["canary-notes"]


def test_a_larger_share_only_adds_campaigns():
    def taken(canary_id, share):
        return {n for n in range(4000) if in_canary(f"c{n}", canary_id, share)}

    assert set() == taken("a", 0) < taken("a", 0.1) < taken("a", 0.3) < taken("a", 1)
    assert len(taken("a", 1)) == 4000
    assert stats.binomtest(len(taken("a", 0.3)), 4000, 0.3).pvalue > 0.001
    assert stats.binomtest(len(taken("a", 0.3) & taken("b", 0.3)), 4000, 0.09).pvalue > 0.001


def modules_loaded_by(code, *arguments):
    script = (
        f"import sys; before = set(sys.modules); {code}; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    # The standard library's build settings are in a module that is named after the platform.
    loaded = {name for name in printed.split() if not name.startswith("_sysconfigdata")}
    return loaded - sys.stdlib_module_names


def test_serving_imports_only_numpy_and_the_standard_library(folder):
    code = (
        "import datetime; from sorl_data.serving import load; policy = load(sys.argv[1]); "
        f"policy.decide('007', {DAY!r}, 1); policy.decide_many(['007'], {DAY!r}, [1], [[]])"
    )
    assert modules_loaded_by(code, folder) == {"numpy", "sorl_data"}


def test_reading_the_registry_does_not_import_onnx():
    assert "onnx" not in modules_loaded_by("import sorl_data.registry")
