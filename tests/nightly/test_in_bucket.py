"""A workspace in a bucket, with every step taken on a machine that has nothing."""

import json
import re
import shlex
import tarfile
from importlib import import_module
from pathlib import Path

import pytest
from deltalake import DeltaTable

from sorl_data.datasets.builder import build
from sorl_data.errors import LockHeldError, SorlError
from sorl_data.nightly import read_nights, run_night, stages
from sorl_data.nightly.builds import discard_damaged
from sorl_data.query import query
from sorl_data.registry import Registry, export
from sorl_data.report import status
from sorl_data.server.registry_source import RegistrySource
from sorl_data.serving import load
from sorl_data.storage import objects
from sorl_data.storage.bucket import LeaseLostError
from sorl_data.storage.cache import is_placeholder
from sorl_data.storage.locations import locate
from sorl_data.upkeep import collect_garbage, examine, move
from sorl_data.workspace import Workspace
from tests.formats import contents as formats
from tests.nightly.faults import quick_night
from tests.nightly.logs import copy_of, day, deliver, outcome
from tests.simulation.tiny import sorl_json
from tests.storage.test_commits import expire_leases


@pytest.fixture
def url(bucket):
    return locate(f"{bucket}/ws", "The workspace")


def amiss(workspace):
    return [each.finding for each in examine(workspace) if each.state != "ok"]


def downloaded(workspace):
    """The names of the large files that this machine has fetched or written."""
    files = workspace.bucket.state.files
    large = [name for name, file in files.items() if file.packed is None]
    return [name for name in large if not is_placeholder(workspace.root / name)]


def test_nights_end_as_on_disk_though_the_first_is_frozen_and_taken_over(
    ingested, trained, new_machine, url, tmp_path
):
    move(copy_of(ingested, tmp_path / "moved"), str(url))

    def frozen(workspace, plan, real=stages.gate):
        with pytest.raises(LockHeldError, match="Another night"):
            run_night(new_machine())
        expire_leases(workspace)
        assert "did not finish" in read_nights(new_machine())[-1].reason
        quick_night(new_machine(), gate=real)
        return real(workspace, plan)

    with pytest.raises(LeaseLostError):
        quick_night(new_machine(), gate=frozen)
    assert outcome(new_machine()) == outcome(trained)

    deliver(trained, [day(6)])
    for file in trained.inbox.glob(f"*-{day(6)}.parquet"):
        objects.write(url / "inbox" / file.name, file)
    assert run_night(new_machine()).verdict == run_night(trained).verdict
    assert outcome(new_machine()) == outcome(trained)

    rows = "SELECT count(*), sum(auctions) FROM episodes"
    assert query(new_machine(), rows) == query(trained, rows)
    table = DeltaTable(str(url / "lake/impressions"), storage_options={"allow_http": "true"})
    assert (
        table.to_pyarrow_dataset().to_table().num_rows
        == query(trained, "FROM impressions").num_rows
    )
    assert b"<html" in objects.read(url / "reports/latest.html")
    assert amiss(new_machine()) == []
    records = json.dumps([vars(night) for night in read_nights(new_machine())])
    assert "sorl-cache" not in records + json.dumps(status(new_machine()), default=str)


def test_an_export_a_rollback_and_a_server_fetch_only_policies(trained, new_machine, url, tmp_path):
    move(trained, str(url))
    serving, exporting, rolling = new_machine(), new_machine(), new_machine()
    source = RegistrySource(serving)
    first = source.champion().policy_id
    assert export(exporting, tmp_path / "out") == load(tmp_path / "out").policy_id == first
    other = next(name for name in Registry(rolling).statuses() if name != first)
    Registry(new_machine()).promote(other, "by hand")
    serving.refresh()
    assert source.champion().policy_id == other
    Registry(rolling).rollback("it overspends")
    serving.refresh()
    assert source.champion().policy_id == first
    for workspace in (serving, exporting, rolling):
        assert {name.split("/")[0] for name in downloaded(workspace)} == {"registry"}


def test_commands_print_what_they_do_on_disk(trained, new_machine, url):
    counts = "SELECT count(*) FROM policies, campaigns, episodes, outcomes"
    without_rows = ["status", f"sql '{counts}'", "sql 'SELECT count(*) FROM win_rates'"]
    commands = [*without_rows, "forecast c01", "replay --policy champion", "policies show champion"]

    def printed(command, location):
        import_module(f"sorl_data.cli.commands.{command.split()[0]}")
        text = json.dumps(sorl_json(*shlex.split(command), "-w", location)).replace(location, "")
        # The last digits of a sum depend on how its threads took turns.
        return json.loads(text, parse_float=lambda number: f"{float(number):.9g}")

    on_disk = {command: printed(command, trained.location) for command in commands}
    move(trained, str(url))
    for command in commands:
        workspace = new_machine()
        assert printed(command, str(url)) == on_disk[command]
        rows = [name for name in downloaded(workspace) if re.search("impressions-|auctions-", name)]
        assert not (rows and command in without_rows)


def test_doctor_and_gc_cover_the_bucket(trained, new_machine, url, monkeypatch):
    files = move(trained, str(url)).bucket.state.files
    orphan, commit = url / "_store/files/left.npz", url / "lake/campaigns/_delta_log"
    objects.write(orphan, b"left by a killed commit")
    derived = next(name for name in files if "/transitions-" in name)
    objects.delete(url / files[derived].key)
    objects.delete(url / "reports/latest.html")
    found = " ".join(amiss(new_machine()))
    assert f"The object of {derived} is missing" in found
    assert "Other tools do not see 1 files" in found

    objects.write(commit / f"{9:020d}.json", b"{}")
    with pytest.raises(SorlError, match="lacks some of the lake's commits"):
        collect_garbage(new_machine())
    objects.delete(commit / f"{9:020d}.json")
    assert [each.kind for each in collect_garbage(new_machine())] == ["damaged derived data"]
    trials = [url / file.key for name, file in files.items() if "/trials/" in name and file.key]
    collect_garbage(new_machine(), keep_days=0)
    assert trials
    assert not any(map(objects.stat, trials))
    assert objects.stat(orphan), "it may belong to a commit that is under way"
    monkeypatch.setattr("sorl_data.upkeep.bucket_checks.ORPHAN_SECONDS", 0)
    collect_garbage(new_machine())
    assert not objects.stat(orphan)
    assert amiss(new_machine()) == []


def test_a_search_for_damage_finds_it_and_keeps_no_days_auctions(
    ingested, new_machine, url, tmp_path
):
    build(move(copy_of(ingested, tmp_path / "moved"), str(url)), [day(1), day(2)])
    workspace = new_machine()
    builds, files = build(workspace, [day(1), day(2)]), workspace.bucket.state.files
    auctions = sorted(name for name in files if "auctions-" in name)
    objects.write(url / files[auctions[1]].key, b"other bytes")
    assert f"{day(2)} is damaged" in str(discard_damaged(workspace, builds))
    assert is_placeholder(workspace.root / auctions[0])
    assert [folder.name for folder in new_machine().derived_days.iterdir()] == [builds[day(1)].name]


def test_a_format_1_workspace_moves_to_a_bucket_and_back_whole(new_machine, url, tmp_path):
    with tarfile.open(Path(formats.__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    source = Workspace.open(tmp_path / "workspace")
    (source.inbox / "waiting.csv").write_text("not taken yet")

    def files_of(root):
        paths = (path for path in root.rglob("*") if path.is_file() and path.parent.name != "locks")
        return {path.relative_to(root): path.read_bytes() for path in paths}

    before = files_of(source.root)
    move(source, str(url))
    with pytest.raises(SorlError, match=f"has moved to {url}"):
        Workspace.open(source.root)
    source.moved_to.unlink()
    move(source, str(url))  # As after a move that was killed at its last step.
    with pytest.raises(SorlError, match="holds another workspace"):
        move(Workspace.open(tmp_path / "other"), str(url))
    assert Registry(new_machine()).statuses() == Registry(source).statuses()

    assert files_of(move(new_machine(), tmp_path / "back").root) == before
    with pytest.raises(SorlError, match="has moved to"):
        new_machine()
