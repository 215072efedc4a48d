import re
from pathlib import Path

from sorl_data.registry import export
from tests.serving.models import random_shading, register


def test_the_guide_runs_from_top_to_bottom(workspace, tmp_path, monkeypatch):
    export(
        workspace, tmp_path / "exported", register(workspace, 0, steps=96, shading=random_shading())
    )
    monkeypatch.chdir(tmp_path)
    guide = (Path(__file__).parents[2] / "docs/guides/serving.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(example, names)
    assert (names["second"].step, names["bids"].shape) == (1, (2,))
    assert names["decision"].policy_id == "pid-v3"
