"""The exported graph of every method and step, against the method's own `predict`."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import NO_BATCH
from omicfreeze.comparators.operators.catalogue import OPERATOR_PATHS, get_operator_class, get_operator_name
from omicfreeze.comparators.operators.graph import list_operators
from omicfreeze.comparators.operators.trees import AverageTrees
from omicfreeze.methods import BUILT_IN_METHODS
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.preparation import StepName
from tests.comparators.builders import TASKS, fit_method, make_rows, make_training_set, simulate_cohort

TRAIN, TEST = slice(50), slice(50, None)
RELEASED_FIELDS = Path(__file__).with_name("released_fields.json")


def simulate_layers(task):
    """Return a narrow, a wide and a binary layer, with missing cells and layers, and one sample without any."""
    layers, y = simulate_cohort(task, 70, (6, 60, 4), missing=True)
    layers["c"] = np.sign(layers["c"]).clip(0, 1)
    for values in layers.values():
        values[60] = np.nan
    return layers, y


def assert_graph_matches_model(model, layers):
    rows = replace(make_rows(layers, TEST), batches=np.full(20, NO_BATCH))
    output = model.export_operator()
    np.testing.assert_allclose(output(rows), model.predict(rows), rtol=1e-5, atol=2e-6)
    np.testing.assert_allclose(output(rows.take(slice(3, 4))), output(rows)[3:4], rtol=1e-9, atol=1e-12)
    assert all(get_operator_name(operator) for operator in list_operators(output))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", BUILT_IN_METHODS)
def test_the_graph_of_each_method_predicts_as_the_method(kind, task, tmp_path):
    layers, y = simulate_layers(task)
    sets = {"first": [f"b{index}" for index in range(12)], "second": ["a0", *(f"b{index}" for index in range(8, 30))]}
    (tmp_path / "sets.json").write_text(json.dumps({"gene_sets": {"sets": sets, "ignore_case": False}}))
    spec = MethodSpec(name=kind, kind=kind, layers=tuple(layers), parameters={"gene_sets": "sets.json"})
    model = catalogue.build_method(spec, tmp_path).fit(make_training_set(task, layers, y, TRAIN))
    assert_graph_matches_model(model, layers)


@pytest.mark.parametrize("steps", [*get_args(StepName), "drop_zeros+select_elastic_net+impute_bpca"])
def test_the_graph_of_each_step_predicts_as_the_step(steps):
    layers, y = simulate_layers("binary")
    assert_graph_matches_model(
        fit_method(f"{steps}+late_fusion", make_training_set("binary", layers, y, TRAIN)), layers
    )


@pytest.mark.parametrize(
    "kind", ["early_linear", "late_fusion", "joint_linear", "multi_ridge", "latent_pls", "factor_linear"]
)
def test_a_linear_graph_has_no_array_with_an_axis_of_training_samples(kind):
    layers, y = simulate_cohort("regression", 47, (6, 120))
    operators = list_operators(fit_method(kind, make_training_set("regression", layers, y)).export_operator())
    arrays = [value for each in operators for value in vars(each).values() if isinstance(value, np.ndarray)]
    assert arrays
    assert not any({46, 47} & set(array.shape) for array in arrays)
    assert not any(operator.disclosure for operator in operators)


@pytest.mark.parametrize("name", ["children", "columns"])
def test_a_tree_index_out_of_range_is_rejected_before_the_kernel_runs(name):
    layers, y = simulate_cohort("binary", 30)
    operators = list_operators(fit_method("forest", make_training_set("binary", layers, y)).export_operator())
    trees = next(each for each in operators if isinstance(each, AverageTrees))
    with pytest.raises(ValueError, match="out of range"):
        replace(trees, **{name: getattr(trees, name) + 10**6})(make_rows(layers))


def test_released_operators_keep_their_fields():
    """Model files store these names. Add a new operator to the JSON file, and never change an entry."""
    actual = {name: [field.name for field in fields(get_operator_class(name))] for name in OPERATOR_PATHS}
    assert actual == json.loads(RELEASED_FIELDS.read_text())
