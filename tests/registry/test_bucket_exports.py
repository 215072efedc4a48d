"""Exports and the serving folder in a bucket."""

import shutil
from itertools import count

import pytest

from sorl_data.errors import RetryableError, SorlError
from sorl_data.registry import Registry, export, publish
from sorl_data.registry.export import publish_to
from sorl_data.registry.publishing import serving_fault
from sorl_data.serving import load, load_rollout
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from sorl_data.workspace import Workspace
from tests.nightly.logs import with_settings
from tests.serving.models import DAY, register


@pytest.fixture
def live(bucket):
    return locate(f"{bucket}/live", "A test")


@pytest.fixture
def registry(workspace, live):
    """Two champions in turn, and a candidate."""
    registry = Registry(with_settings(workspace, f"[serving]\nfolder = '{live}'"))
    for policy_id in [register(workspace, seed) for seed in range(3)][:2]:
        registry.promote(policy_id, "a test")
    return registry


def names(prefix):
    return [found.url.relative_to(prefix) for found in objects.list_objects(prefix)]


def test_an_export_is_the_one_on_disk_and_spares_other_objects(workspace, live, tmp_path):
    policy_id = register(workspace, 0)
    objects.write(live / "notes.txt", b"mine")
    for to in (tmp_path / "disk", str(live), str(live)):
        export(workspace, to, policy_id)
    here, there = (load(at).decide("007", DAY, 1500) for at in (tmp_path / "disk", str(live)))
    assert here == there
    assert objects.read(live / "policy.onnx") == (tmp_path / "disk/policy.onnx").read_bytes()
    assert "notes.txt" in names(live) and len(names(live)) == 9
    objects.write(live / "manifest.json", b'{"name": "an app"}')
    with pytest.raises(SorlError, match="not a model's"):
        export(workspace, str(live), policy_id)


def test_a_canary_and_rollbacks_reach_the_bucket(registry, live):
    first, second, third = registry.statuses()
    registry.start_canary(third, 0.25, DAY, "a test")
    assert [policy.policy_id for policy in load_rollout(live).policies] == [second, third]
    registry.rollback("a test")
    registry.rollback("a test")
    assert [policy.policy_id for policy in load_rollout(live).policies] == [first]
    registry.rollback("a test", to="incumbent")
    assert (load_rollout(live).policies, names(live)) == ([], ["manifest.json"])


def test_a_publisher_that_stalls_anywhere_cannot_undo_a_newer_one(
    registry, workspace, live, tmp_path, monkeypatch
):
    """The newer one puts back the very model that the stalled one had set out to replace."""
    stalled = Workspace.open(workspace.root)
    newer = Workspace.open(shutil.copytree(workspace.root, tmp_path / "newer"))
    _, champion, other = registry.statuses()
    request, seen = objects.request, set()
    monkeypatch.setattr(objects, "in_parallel", lambda action, items: list(map(action, items)))
    for stall_at in count():
        requests, overtaken = count(), []

        def stalling(*arguments, stall_at=stall_at, requests=requests, overtaken=overtaken):
            if next(requests) == stall_at:
                monkeypatch.setattr(objects, "request", request)
                seen.add(load(live).policy_id)
                overtaken.append(publish(newer))
            return request(*arguments)

        def commit(self, overtaken=overtaken):
            if overtaken:
                raise RetryableError("The lease is lost.")

        monkeypatch.setattr(Workspace, "commit", commit)
        monkeypatch.setattr(objects, "request", stalling)
        try:
            publish_to(stalled, live, other)
        except RetryableError:
            assert overtaken
        if not overtaken:
            break
        assert serving_fault(newer) is None
    assert seen == {champion, other}
