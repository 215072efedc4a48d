"""Ingests a file into copies of a workspace, and kills each run at another moment.

Run as `crashes.py WORKSPACE FILE RUNS`. Each run is a fork, which spares it the imports.
"""

import itertools
import os
import random
import shutil
import signal
import sys
from pathlib import Path

from sorl_data.ingest import ingest
from sorl_data.workspace import Workspace


def run(original, name, file, fatal_line=None):
    """Returns how many lines of the writing code an unharmed run goes through."""
    copy = shutil.copytree(original, original.with_name(name))
    count_file = original.with_name("lines")
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (0 if fatal_line is None else -signal.SIGKILL), status
        return int(count_file.read_text())
    lines = itertools.count()

    def trace(frame, event, _):
        code = frame.f_code
        if not code.co_filename.endswith(("transactions.py", "commits.py", "batching.py")):
            return None
        if code.co_name.startswith(("<", "_field", "_partition")):
            return None
        if event == "line" and next(lines) == fatal_line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    ingest(Workspace.open(copy), file)
    sys.settrace(None)
    count_file.write_text(str(next(lines)))
    os._exit(0)


if __name__ == "__main__":
    original, file, runs = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    total, draw = run(original, "undisturbed", file), random.Random(0)
    for number in range(runs):
        run(original, f"killed-{number}", file, int((number + draw.random()) * total / runs))
