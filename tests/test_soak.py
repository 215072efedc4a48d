"""A short run of benchmarks/soak.py."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SOAK = Path(__file__).parents[1] / "benchmarks/soak.py"
# Writes the history in place, and not under a staging name.
BREAK_A_COMMIT = f"""
import sys
sys.path.insert(0, {str(SOAK.parent)!r})
import soak
from sorl_data.registry import history
history.write_atomically = lambda path, content: path.write_bytes(content)
soak.main()
"""


def soak(program, options):
    command = [sys.executable, *program, *options.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_faults_on_disk_and_in_a_bucket_leave_no_trace():
    run = soak([SOAK], "--jobs ingest promotion --kills 1 --errors 2")
    assert run.stdout.endswith("12 faults, of which 0 ended wrongly.\n"), run.stdout + run.stderr


def test_the_soak_catches_a_commit_that_is_not_atomic():
    run = soak(["-c", BREAK_A_COMMIT], "--stores disk --jobs rollback --kills 0 --errors 28")
    assert run.returncode == 1
    assert "(open registry/history.jsonl): The rerun failed" in run.stdout, run.stdout + run.stderr
