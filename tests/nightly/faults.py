"""Runs a night in its own process, which meets a fault as it renames a file to a given path."""

import multiprocessing
import os
import re
import resource
import signal
import sys
from unittest import mock

from sorl_data.errors import SorlError
from sorl_data.nightly import run_night, stages
from sorl_data.workspace import Workspace

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["torch._dynamo", "sorl_data.learn.training", __name__])


def replacing(**instead):
    """Replaces stages by name, and always the report, which is most of a small night's time."""
    return mock.patch.multiple(stages, report=lambda workspace, night: None, **instead)


def quick_night(workspace, day=None, scheduled=False, **instead):
    with replacing(**instead):
        return run_night(workspace, day, scheduled=scheduled)


def gate_then(error, real=stages.gate):
    """A gate that settles who bids, and then fails."""

    def gate(workspace, plan):
        real(workspace, plan)
        raise error

    return gate


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """From here on the system refuses every write to a file, whichever library makes it."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def night_with(fault, workspace, pattern, occurrence=1):
    """Returns the exit code, and the error that the command would have printed."""
    errors, sender = _PROCESSES.Pipe(duplex=False)
    arguments = (fault, workspace.root, pattern, occurrence, sender)
    process = _PROCESSES.Process(target=_night, args=arguments)
    process.start()
    process.join()
    return process.exitcode, errors.recv() if errors.poll() else None


def _night(fault, root, pattern, occurrence, errors):
    seen = []

    def watch(event, arguments):
        if event == "os.rename" and re.search(pattern, str(arguments[1])):
            seen.append(event)
            if len(seen) == occurrence:
                fault()

    sys.stderr = open(os.devnull, "w")  # noqa: SIM115, PTH123
    sys.addaudithook(watch)
    try:
        quick_night(Workspace.open(root))
    except (SorlError, OSError) as error:
        errors.send(str(error))
        sys.exit(1)
