"""The recipes of the architecture page, each as the edits that a developer would make."""

import re

from tests.docs.pages import ROOT

PAGE = ROOT / "docs/reference/architecture.md"


def table_under(heading):
    """The cells of each row of the table in one section of the page."""
    section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in re.findall(r"(?m)^\| .*", section)[1:]]


class Recipe:
    """It can change only the files that its row names, in the copy of the source under `root`."""

    def __init__(self, root, instructions):
        self.files = [
            root / name if name.startswith(("schemas/", "sql/")) else root / "sorl_data" / name
            for name in re.findall(r"`(\w+/[\w/]+\.\w+)`", instructions)
        ]
        self.changed = set()

    def after(self, anchor, addition):
        found = [path for path in self.files if anchor in path.read_text()]
        assert found, f"{anchor!r} is in none of the files that the page names: {self.files}"
        for path in found:
            path.write_text(path.read_text().replace(anchor, anchor + addition))
        self.changed.update(found)

    def append(self, name, text):
        for path in (path for path in self.files if path.match(name)):
            path.write_text(path.read_text() + text)
            self.changed.add(path)

    def new_file(self, name, text):
        self.files[0].with_name(name).write_text(text)


def a_feature(recipe):
    recipe.after("*FORMAT_1_FEATURES,", ' "half_time_left",')
    recipe.after('"time_left": time_left,', ' "half_time_left": time_left / 2,')


_TIGHTER_OF_THREE = """
_of_two = Terms.max_cost_per_value

def _of_three(self, rates, ops=ARRAYS):
    others, own = _of_two(self, rates, ops), self.cpv_target
    return ops.where(own > 0, ops.where(others > 0, ops.minimum(others, own), own), others)

Terms.max_cost_per_value = _of_three
"""


def a_target(recipe):
    """`cpv_target` is the most that a unit of predicted value may cost."""
    recipe.append("*.toml", '\n[columns.cpv_target]\nsince = 2\ntype = "number"\nmin = 0\n')
    own = "nullif(coalesce(campaigns.cpv_target, planned.cpv_target), 0) AS cpv_target,"
    recipe.after("AS roas_target,", own)
    recipe.after("    max_bid: Value = math.inf\n", "    cpv_target: Value = 0.0\n")
    recipe.after("TARGETS = (", '"cpv_target", ')
    recipe.append("terms.py", _TIGHTER_OF_THREE)
    recipe.after("    roas_target: Floats\n", "    cpv_target: Floats\n")
    recipe.after("roas_target: float | None = None,", " cpv_target: float | None = None,")
    recipe.after("roas_target: OneOrEach[float] = None,", " cpv_target: OneOrEach[float] = None,")
    recipe.after(
        "    roas_target: Amount | None = None\n", "    cpv_target: Amount | None = None\n"
    )
    for path in recipe.files:
        passed_on = re.sub(r"(Terms\(\w+, cpa_t[^)]*max_bid)", r"\1, cpv_target", path.read_text())
        path.write_text(passed_on)


def a_profile_field(recipe):
    recipe.after("    log_highest: Floats\n", "    log_markup: Floats\n")
    recipe.after("known=0 * one,", " log_markup=0 * one,")
    recipe.after('"value_swing": 0 * ones,', ' "log_markup": 0 * ones,')
    recipe.after('"log_reference": log_best,', ' "log_markup": 0 * log_best + 0.125,')


_SHIFT = """
@dataclass(frozen=True)
class Shift:
    by: float

    def act(self, state, profiles, ops=ARRAYS):
        return 0 * state.anchor + self.by + profiles.log_markup

    def as_network(self):
        return linear_actor(self.by)

    def to_arrays(self, features):
        return {"by": np.array(self.by)}

    @classmethod
    def from_arrays(cls, arrays, features):
        return cls(float(arrays["by"]))

ACTOR_KINDS["shift"] = Shift
"""


def a_kind_of_policy(recipe):
    """It reads the new field of the profile."""
    recipe.append("actor.py", f"import numpy as np\n{_SHIFT}")
    fitted = (
        'from sorl_data.bidding.actor import Shift\nCONTROLLERS["shift"] = lambda _: Shift(0.0625)'
    )
    recipe.append("training.py", fitted)
    recipe.after("Algorithm = Literal[", '"shift",')


_CLONING = """
from sorl_data.learn.learner import Learner

class AbsoluteCloning(Learner):
    learns_q = False

    def trained_nets(self):
        return [self.actor]

    def losses(self, batch):
        return {"actor": (self.actor(batch.state) - batch.behaviour_action).abs().mean()}
"""


def a_learner(recipe):
    recipe.new_file("absolute.py", _CLONING)
    listed = "from .absolute import AbsoluteCloning\nLEARNERS['absolute'] = AbsoluteCloning"
    recipe.append("__init__.py", listed)
    recipe.after("Algorithm = Literal[", '"absolute",')


_STREAM_READER = """
import pyarrow as pa
from sorl_data.ingest.readers.arrow import ArrowReader

def stream_reader(content, paths):
    table = pa.ipc.open_stream(b"".join(content.chunks())).read_all()
    return ArrowReader("Arrow stream", table.schema, lambda _: table.to_batches(), paths)
"""
_CHOOSING_IT = r"""
    if content.head.startswith(b"\xff\xff\xff\xff"):
        from sorl_data.ingest.readers.stream import stream_reader
        return stream_reader(content, format.sources)
"""


def a_file_format(recipe):
    recipe.new_file("stream.py", _STREAM_READER)
    recipe.after("return ParquetReader(content, format.sources, scratch)", _CHOOSING_IT)


RECIPES = {
    "A state feature": a_feature,
    "A target that limits cost per value": a_target,
    "A field of the profile": a_profile_field,
    "A kind of policy": a_kind_of_policy,
    "A learner": a_learner,
    "A file format": a_file_format,
    "A source that is not a file": lambda recipe: None,
}
