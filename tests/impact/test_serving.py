import subprocess
import sys

import numpy as np
import pytest

from sorl_data import impact
from sorl_data.bidding.impact_planner import plan
from sorl_data.research.impact.environments import reference
from sorl_data.serving import ArtifactError, RequestError, load
from sorl_data.serving.impact import load_impact
from sorl_data.workspace import Workspace
from tests.impact.logs import deliver, simulated_table

HISTORIES = [[], [False], [True], [False, False], [True, False], [False, True], [True, True]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("impact")
    workspace = Workspace.open(root / "workspace")
    deliver(workspace, simulated_table(20_000))
    impact.refresh(workspace)
    impact.export(workspace, root / "model")
    return root / "model"


@pytest.fixture(scope="module")
def model(folder):
    return load_impact(folder)


@pytest.mark.parametrize("multiplier", [1.0, 0.3])
def test_values_and_bids_are_those_of_the_true_plan(model, multiplier):
    context = np.array([[0.7, 1.2]])
    best = plan(reference("B").outlook(context), multiplier=multiplier)
    decisions = [model.decide(context[0], history, multiplier) for history in HISTORIES]
    values = np.array([decision.value for decision in decisions])
    assert values == pytest.approx(np.hstack(best.values)[0].clip(0), abs=0.3)
    assert [decision.bid for decision in decisions] == pytest.approx(multiplier * values)


def test_a_batch_equals_single_decisions(model):
    contexts = np.random.default_rng(0).uniform(0.1, 2, (7, 2))
    for ids in (None, list("abcdefg")):
        batch = model.decide_batch(
            {"x_02": contexts[:, 1], "x_01": contexts[:, 0]}, HISTORIES, explore_ids=ids
        )
        singly = [
            model.decide(contexts[row], HISTORIES[row], explore_id=ids and ids[row]).bid
            for row in range(7)
        ]
        assert batch.bid == pytest.approx(singly)
    assert len(model.decide_batch([], []).bid) == 0


def test_exploration_scatters_around_the_best_bid(model):
    bids = model.decide_batch(
        [[1, 1]] * 300, [[]] * 300, explore_ids=list(map(str, range(300)))
    ).bid
    assert 0.01 < bids.std() < 0.3
    assert bids.mean() == pytest.approx(model.decide([1, 1]).bid, abs=0.03)


def test_odd_requests_get_a_safe_bid(model):
    assert model.decide([9, -9]) == model.decide([3, 0])
    assert model.decide([1e300, -np.inf]) == model.decide([None, None])
    assert model.decide([None, None]).bid == pytest.approx(model.decide([0.9, 0.9]).bid, rel=0.05)
    assert model.decide([1, 1], [True] * 9 + [True, False]) == model.decide([1, 1], [True, False])
    assert model.decide([1, 1], multiplier=0).bid == 0
    assert model.decide([1, 1], multiplier=1e300).bid == model.manifest["max_bid"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"context": {"x_01": 1}}, "lacks 'x_02'"),
        ({"context": [1]}, "2 number"),
        ({"context": ["one", 1]}, "numbers"),
        ({"context": [1, 1], "history": [1, 3]}, "True or False"),
        ({"context": [1, 1], "history": "won"}, "True or False"),
        ({"context": [1, 1], "history": 2}, "list"),
        ({"context": [1, 1], "multiplier": float("nan")}, "finite"),
    ],
)
def test_a_bad_request_is_named(model, request_, message):
    with pytest.raises(RequestError, match=message):
        model.decide(**request_)


def test_it_is_not_mistaken_for_a_policy(folder):
    with pytest.raises(ArtifactError, match="impact"):
        load(folder)


def test_it_needs_numpy_alone(folder):
    script = (
        "import sys; from sorl_data.serving.impact import load_impact; "
        "assert load_impact(sys.argv[1]).decide([1, 1]).bid > 0; "
        "assert not {'scipy', 'duckdb', 'pyarrow', 'pydantic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, folder], check=True)
