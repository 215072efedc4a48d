"""The `sorl-serve` command: the server on a published folder, with no workspace.

It is the light wheel's, so it imports nothing that training needs. With either wheel, it is also
`python -m sorl_data.server`.
"""

import argparse
import os
import sys

from sorl_data.errors import SorlError
from sorl_data.server.running import serve
from sorl_data.settings import read_settings
from sorl_data.storage.locations import local_path
from sorl_data.support.progress import log_to_stderr


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="sorl-serve",
        description="Answer decisions over HTTP from a serving folder or an export.",
        epilog="Beyond loopback it needs a bearer token, which it reads from SORL_TOKEN.",
    )
    parser.add_argument("--folder", required=True, help="The folder or URL to follow.")
    parser.add_argument("--records", required=True, help="The folder or URL for decision records.")
    parser.add_argument("--settings", help="A sorl.toml, whose [serving] table is used.")
    parser.add_argument("--host", default="127.0.0.1", help="Default: %(default)s.")
    parser.add_argument("--port", type=int, default=8000, help="Default: 8000. 0 picks a free one.")
    parser.add_argument("--workers", type=int, default=1, help="One for each core. Default: 1.")
    given = parser.parse_args()
    log_to_stderr()
    try:
        settings = None
        if given.settings:
            path = local_path(given.settings, "The settings file")
            if not path.is_file():
                raise SorlError(f"There is no settings file at {path}.")
            settings = read_settings(path).serving
        token = os.environ.get("SORL_TOKEN") or None
        serve(
            None,
            given.folder,
            given.host,
            given.port,
            token,
            records=given.records,
            settings=settings,
            workers=given.workers,
        )
    except (SorlError, OSError) as error:
        sys.exit(f"Error: {error}")
