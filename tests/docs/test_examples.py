"""Each page's examples run from top to bottom, for a reader who has run nights on the sample.

`test_names.py` checks those that cannot run here, and `test_tutorial.py` runs the tutorial.
"""

import os
import re
import shutil
import subprocess
from datetime import date
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sorl_data.cli.app import app
from sorl_data.ingest import ingest
from sorl_data.query import query
from sorl_data.registry import Registry, export
from sorl_data.rollout import promote
from sorl_data.workspace import Workspace
from tests.conftest import TRAINING_SEED
from tests.docs.commands import command_in
from tests.docs.pages import MANUAL, ROOT, statements, words_of
from tests.nightly.faults import quick_night

pytestmark = pytest.mark.slow

BRIEF_TRAINING = f"""
[learn]
seed = {TRAINING_SEED}
seeds = 1
rounds = 1
updates_per_round = 30
replayed_days = 20
width = 8
"""
# These start a server, Prefect's included, or take minutes.
ENDLESS_COMMANDS = {"serve", "schedule", "nightly", "demo", "simulate", "experiment"}
ENDLESS_CALLS = re.compile(r"\b(serve|schedule|run_flow|run_demo|simulate)\(")


def examples_of(page):
    """(language, text) of what can run in a test: a whole block, or one command of the shell."""
    in_own_workspace = False
    for language, text in page.examples("python", "sql", "sh"):
        for part in statements(text) if language == "sh" else [text]:
            in_own_workspace |= language == "sh" and "SORL_WORKSPACE=" in part
            if in_own_workspace or ENDLESS_CALLS.search(part):
                continue
            if language != "sh":
                if "://" not in part:
                    yield language, part
            elif can_run(words_of(part)):
                yield language, part
    yield from (("sh", span) for span in page.spans() if span.startswith('sorl sql "FROM '))


def can_run(words):
    if not words or any("://" in word for word in words):
        return False
    return words[0] == "cat" or (words[0] == "sorl" and words[1] not in ENDLESS_COMMANDS)


def ingests_the_readers_own_logs(words):
    if words[1] != "ingest":
        return False
    command, arguments = command_in(words[1:])
    paths = command.make_context(command.name, arguments).params["paths"]
    return not any(path.startswith("data/") or Path(path).exists() for path in paths)


def run_in_shell(statement):
    words = words_of(statement)
    if words[0] != "sorl":
        subprocess.run(["bash", "-e", "-c", statement], check=True)
    elif not ingests_the_readers_own_logs(words):
        result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{statement}\n{result.output}"


@pytest.fixture(scope="session")
def readers_folder(tmp_path_factory):
    """`sorl-workspace` after two nights, with earlier champions to go back to, and `exported`."""
    folder = tmp_path_factory.mktemp("reader")
    workspace = with_brief_training(folder / "sorl-workspace")
    ingest(workspace, sorted(ROOT.glob("data/sample/impressions-*")))
    ingest(workspace, [ROOT / "data/sample/campaigns.csv"], "campaigns")
    candidates = [quick_night(workspace, day).candidate for day in (date(2026, 3, 8), None)]
    export(workspace, folder / "exported", candidates[-1])
    # Whatever the gate found, both become former champions, which the pages go back to.
    oldest = next(iter(Registry(workspace).statuses()))
    for policy_id in (*candidates, oldest):
        promote(workspace, policy_id, "to give the registry a past", force=True)
    return folder


def with_brief_training(folder):
    folder.mkdir()
    (folder / "sorl.toml").write_text(BRIEF_TRAINING)
    return Workspace.open(folder)


@pytest.mark.parametrize("page", [page for page in MANUAL if any(examples_of(page))], ids=str)
def test_the_examples_run(page, readers_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(readers_folder, tmp_path / "reader")
    (folder / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(folder)
    for name in [name for name in os.environ if name.startswith("SORL_")]:
        monkeypatch.delenv(name)

    names = {}
    for language, text in examples_of(page):
        if language == "python":
            for opened in re.findall(r'Workspace\.open\("([\w-]+)"\)', text):
                if not (folder / opened).exists():
                    with_brief_training(folder / opened)
            exec(compile(text, f"an example in {page}", "exec"), names)
        elif language == "sql":
            query(Workspace.open(), text)
        else:
            run_in_shell(text)
