"""The `sorl` command.

Each module in `commands` registers its commands when imported, and imports the library only
inside them, so that a command pays for no import that it does not use.
"""

import os
import pkgutil
import sys
import zoneinfo
from importlib import import_module

from sorl_data.cli import commands
from sorl_data.cli.app import app
from sorl_data.cli.printing import print_note
from sorl_data.errors import SorlError
from sorl_data.support.allocators import allow_tuning
from sorl_data.support.progress import log_to_stderr

__all__ = ["main"]


def main() -> None:
    # The matrices here are small, and idle BLAS threads spin on the cores that the work needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow prints times, and Prefect schedules runs, by the rules that zoneinfo finds. With no
    # path to search, those are the tzdata package's, as in sorl_data.support.zones.
    os.environ["PYTHONTZPATH"] = ""
    zoneinfo.reset_tzpath()
    log_to_stderr()
    allow_tuning()
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    try:
        app(prog_name="sorl")
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SorlError, OSError) as error:
        print_note(f"Error: {error}")
        sys.exit(1)
