"""Writes NAME.json: what the commit that made a sample finds in it. It is never written again.

That commit's code must come before this checkout's:

    git archive COMMIT sorl_data pipelines schemas sql | tar -x -C RELEASE
    PYTHONPATH=RELEASE:. python -P -m tests.formats.record_sample NAME COMMIT
"""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sorl_data.workspace import Workspace
from tests.formats import contents, samples


def main(name, commit):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sample-")))
        samples.unpack(name, folder)
        location = folder / "workspace"
        if samples.is_in_bucket(name):
            location = samples.restore(
                folder / "objects", stack.enter_context(samples.own_bucket())
            )
        workspace = Workspace.open(location)
        found = {
            "commit": commit,
            "lake": contents.lake(workspace),
            "registry": contents.registry(workspace),
            "nights": contents.nights(workspace),
            "impact_bid": contents.impact_bid(folder),
            "scores": contents.scores(workspace),
        }
        if workspace.settings.serving.folder:
            found["routing"] = contents.routing(workspace)
    with (samples.HERE / f"{name}.json").open("x") as file:
        print(json.dumps(found, indent=1), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
