"""The light wheel, built as `make dist` builds it and run with nothing else of the project."""

import json
import os
import re
import subprocess
import sys
from email import message_from_bytes
from pathlib import Path
from zipfile import ZipFile

import httpx
import numpy as np
import pytest
import tzdata
from hatchling.builders.wheel import WheelBuilder

from sorl_data.serving import load
from sorl_data.serving.artifact import write_artifact
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from tests.server.live import running
from tests.serving.models import DAY, random_model

ROOT = Path(__file__).parents[2]
LIBRARIES = Path(np.__file__).parents[1]


def build(project, folder):
    (built,) = WheelBuilder(str(project)).build(directory=str(folder), versions=["standard"])
    return Path(built)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(ROOT / "packaging/serving", tmp_path_factory.mktemp("dist"))


def with_libraries(program, *first):
    """A command that finds what is in `first` and the libraries, but not this source tree."""
    path = [*map(str, first), str(LIBRARIES)]
    return [sys.executable, "-S", "-E", "-c", f"import sys\nsys.path += {path}\n{program}"]


@pytest.fixture
def exported(tmp_path):
    manifest, files = random_model().to_artifact()
    write_artifact(tmp_path / "exported", manifest | {"policy_id": "p"}, files)
    return tmp_path / "exported"


def run_with_only_numpy(program, wheel, folder, environment):
    packages = folder / "packages"
    packages.mkdir()
    for part in LIBRARIES.glob("numpy*"):
        (packages / part.name).symlink_to(part)
    return subprocess.check_output(
        [sys.executable, "-S", "-c", program],  # -S hides every installed package.
        env={"PYTHONPATH": os.pathsep.join([str(wheel), str(packages)])} | environment,
        cwd=folder,
    )


def test_it_needs_only_numpy_and_gives_the_same_decisions(wheel, exported, tmp_path):
    with ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        required = message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    assert wheel.name.startswith("sorl_serving-")
    assert [line for line in required if "extra ==" not in line] == ["numpy>=2.2"]

    program = """
import datetime, json, sorl_data.serving
decision = sorl_data.serving.load("exported").decide("007", datetime.date(2026, 3, 2), 1500)
print(json.dumps(decision.to_record()))
"""
    said = run_with_only_numpy(program, wheel, tmp_path, {})
    assert json.loads(said) == load(exported).decide("007", DAY, 1500).to_record()


def test_the_wheels_share_no_file_or_command_and_the_full_one_comes_first(wheel, tmp_path):
    full = build(ROOT, tmp_path)
    owned = []
    for each in (wheel, full):
        with ZipFile(each) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/entry_points.txt"))
            commands = re.findall(r"^(\S+) =", archive.read(name).decode(), re.MULTILINE)
            owned.append({name.partition("/")[0] for name in archive.namelist()} | set(commands))
    assert not owned[0] & owned[1]

    command = with_libraries("import sorl_data.errors; print(sorl_data.errors)", wheel, full)
    assert str(full) in subprocess.check_output(command, cwd=tmp_path, text=True)

    as_module = "import runpy; sys.argv[1:] = ['--version']; runpy._run_module_as_main('sorl_data')"
    assert subprocess.check_output(with_libraries(as_module, wheel, full), cwd=tmp_path).strip()


def test_its_bidder_needs_only_numpy_in_any_time_zone(wheel, tmp_path):
    manifest, files = random_model().to_artifact()
    about = {"policy_id": "p", "settings": {"timezone": "Asia/Tokyo"}}
    write_artifact(tmp_path / "exported", manifest | about, files)
    program = """
import sorl_data.serving
with sorl_data.serving.Bidder("exported", "records") as bidder:
    bidder.set_terms("007", 1500)
    bidder.bid("007", "a", 0.02, now=0)
"""
    zones = {"PYTHONTZPATH": str(Path(tzdata.__file__).parent / "zoneinfo")}
    run_with_only_numpy(program, wheel, tmp_path, zones)
    (records,) = tmp_path.glob("records/*.jsonl")
    assert json.loads(records.read_text())["step"] == 9


def test_its_server_needs_no_workspace_and_nothing_of_training(wheel, exported, tmp_path):
    hidden = ("duckdb", "polars", "pyarrow", "deltalake", "filelock", "typer", "onnx", "scipy")
    with ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/entry_points.txt"))
        module, function = re.search(
            r"sorl-serve = (.+):(\w+)", archive.read(name).decode()
        ).groups()
    program = f"""
sys.modules.update(dict.fromkeys({hidden}))
from {module} import {function}
{function}()
"""
    options = ["--folder", "exported", "--records", "records", "--port", "0", "--workers", "2"]
    with running([*with_libraries(program, wheel), *options], cwd=tmp_path) as (_, address):
        request = {"campaign_id": "007", "day": DAY.isoformat(), "budget": 1500}
        answer = httpx.post(f"{address}/decide", json=request, trust_env=False).json()
    assert answer["multiplier"] == load(exported).decide("007", DAY, 1500).multiplier
    (records,) = (tmp_path / "records").iterdir()
    assert json.loads(records.read_text())["multiplier"] == answer["multiplier"]
    assert {path.name for path in tmp_path.iterdir()} == {"exported", "records"}


def test_it_reads_a_bucket_with_its_extra_and_names_that_without(wheel, exported, bucket, tmp_path):
    for file in exported.iterdir():
        objects.write(locate(bucket, "A test") / file.name, file)
    program = f"""
import sorl_data.serving
sys.modules["obstore"] = None
try:
    sorl_data.serving.load({bucket!r})
except Exception as error:
    print(error)
del sys.modules["obstore"]
print(sorl_data.serving.load({bucket!r}).policy_id)
"""
    said = subprocess.check_output(with_libraries(program, wheel), cwd=tmp_path, text=True)
    assert said.endswith("`bucket` extra.\np\n")


def test_the_main_command_on_a_folder_makes_no_workspace(exported, tmp_path, monkeypatch):
    monkeypatch.delenv("SORL_WORKSPACE", raising=False)
    command = [sys.executable, "-m", "sorl_data", "serve", "--folder", "exported", "--port", "0"]
    with running(command, cwd=tmp_path) as (process, _):
        assert "no night learns from them" in process.said
    assert {path.name for path in tmp_path.iterdir()} == {"exported", "sorl-decisions"}
