from dataclasses import replace

import numpy as np
import pytest

import omicfreeze
from omicfreeze.execution.fits import run_fit
from omicfreeze.execution.inputs import load_inputs
from omicfreeze.schemas.protocol import Design
from tests.studies import list_fit_batches, write_study


@pytest.fixture(scope="module", params=["binary", "regression"])
def batch(request, tmp_path_factory):
    study = write_study(tmp_path_factory.mktemp("inputs"), task=request.param, methods=None)
    omicfreeze.freeze(study)
    batches = [batch for batch in list_fit_batches(study) if (batch.repeat, batch.fold) == (0, 0)]
    return replace(batches[0], units=tuple(unit for batch in batches for unit in batch.units))


def predict_test_rows(batch, method):
    inputs = load_inputs(batch)
    (spec,) = (unit.method for unit in batch.units if unit.method.name == method)
    fit = run_fit(spec, batch.study, inputs.trainings[0], inputs.test_rows, probe=False)
    assert fit.status == "estimated"
    return fit.prediction


@pytest.mark.parametrize("method", Design().methods)
def test_held_out_outcomes_and_other_held_out_rows_change_no_prediction(batch, method, tmp_path):
    layers = {name: tmp_path / f"{name}.npy" for name in batch.test.layers}
    for name, path in layers.items():
        values = np.load(batch.test.layers[name])
        values[batch.test.rows[1:]] = np.where(np.arange(values.shape[1]) % 2, 1000, np.nan)
        np.save(path, values)
    test = replace(batch.test, layers=layers, outcomes=1 - batch.test.outcomes)
    changed = replace(batch, test=test, training=replace(batch.training, layers=layers))
    before, after = predict_test_rows(batch, method), predict_test_rows(changed, method)
    assert before[0] == after[0]
    assert not np.array_equal(before[1:], after[1:])


def test_a_methods_input_cannot_be_made_writeable(batch):
    training = load_inputs(batch).trainings[0]
    for values in (training.rows.layers["rna"], training.y, training.inner_folds, training.groups):
        with pytest.raises(ValueError, match="WRITEABLE"):
            values.flags.writeable = True
