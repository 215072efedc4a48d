"""V-CQL's updates a second beside those of d3rlpy's CQL, on the sample's transitions.

    python benchmarks/training.py PEERS/bin/python

Both have one critic, two hidden layers and one thread. Ours draws its batches on the clock, and
d3rlpy's are drawn beforehand. It also shows that d3rlpy loads what `sorl dataset` writes.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from sorl_data.ingest import ingest
from sorl_data.learn.algorithms.vcql import VCQL
from sorl_data.learn.learner import SAMPLED_ACTIONS, Batch
from sorl_data.learn.training import one_thread
from sorl_data.replay import export_transitions
from sorl_data.settings.learn import LearnSettings
from sorl_data.support.resources import resource
from sorl_data.workspace import Workspace

SHAPES = [
    {"batch_size": batch_size, "width": width, "sampled_actions": SAMPLED_ACTIONS}
    for batch_size, width in ((512, 64), (200, 64), (200, 256))
]


def our_rate(file: Path, shape: dict[str, int], seconds: float) -> float:
    data = np.load(file)
    state, action, reward, done = (
        torch.from_numpy(data[name]).reshape(len(data["actions"]), -1)
        for name in ("observations", "actions", "rewards", "terminals")
    )
    unused = torch.zeros_like(action)
    table = Batch(state, action, action, reward, state.roll(-1, 0), done, unused, unused)
    settings = LearnSettings(batch_size=shape["batch_size"], width=shape["width"])
    learner = VCQL(settings, None, None, np.random.default_rng(0))

    def update() -> dict[str, torch.Tensor]:
        rows = torch.randint(len(state), (shape["batch_size"],))
        return learner.update(Batch(*(column.index_select(0, rows) for column in table)), 0.5)

    with one_thread():
        for _ in range(3):
            update()
        started, updates = time.process_time(), 0
        while time.process_time() - started < seconds:
            losses = update()
            updates += 1
        rate = updates / (time.process_time() - started)
    assert all(loss.isfinite() for loss in losses.values())
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python that has d3rlpy")
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        workspace, file = Workspace.open(name), Path(name, "transitions.npz")
        ingest(workspace, sorted(resource("data/sample").glob("*.csv*")), table=None)
        written = export_transitions(workspace, file)
        script = Path(__file__).parent / "peers" / "d3rlpy_cql.py"
        command = [options.peer, script, name, str(options.seconds), json.dumps(SHAPES)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        theirs = json.loads(Path(name, "d3rlpy.json").read_text())
        assert all(theirs[count] == written[count] for count in ("episodes", "transitions"))
        print(f"d3rlpy loaded all {written['transitions']:,} transitions")
        print("batch  width  V-CQL  d3rlpy  ratio   (updates a CPU second)")
        for shape, peer in zip(SHAPES, theirs["rates"], strict=True):
            ours = our_rate(file, shape, options.seconds)
            print(
                f"{shape['batch_size']:5}{shape['width']:7}{ours:7.0f}{peer:8.1f}{ours / peer:7.1f}"
            )


if __name__ == "__main__":
    main()
