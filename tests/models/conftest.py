import pytest

import omicfreeze
from omicfreeze.fault_injection.processes import run_units_in_process
from tests.studies import write_cohort, write_study

DESIGN = "folds = 2\nrepeats = 1\ninner_folds = 2\nbootstraps = 20\nsign_flips = 19\npermutations = 0\n"
METHODS = """
[methods.prepared]
builtin = "early_linear"
prepare = ["impute_neighbours", "combat"]

[methods.tuned]
estimator = "sklearn.pipeline.Pipeline"
parameters.steps = [
    { estimator = "sklearn.decomposition.PCA" },
    { estimator = "sklearn.linear_model.LogisticRegression" },
]
grid = { pca__n_components = [2, 4] }

[methods.custom]
file = "custom.py"
object = "Custom"
"""
CUSTOM_CLASS = """
import numpy as np
from slopes import SLOPE

class Custom:
    def fit(self, layers, y, context):
        self.centre = np.nanmean(layers["rna"][:, 0])

    def predict(self, layers):
        return 1 / (1 + np.exp(-SLOPE * np.nan_to_num(layers["rna"][:, 0] - self.centre)))
"""


@pytest.fixture(scope="package")
def study(tmp_path_factory):
    """A finished study with the cohort `main` and its holdout `new`."""
    directory = tmp_path_factory.mktemp("models") / "study"
    holdout = write_cohort(directory, "new", seed=1, keys='trained_on = "main"\ncovariates = ["age", "sex"]')
    (directory / "custom.py").write_text(CUSTOM_CLASS)
    (directory / "slopes.py").write_text("SLOPE = 2\n")
    keys, methods = (
        'batch = "site"\ncovariates = ["age", "sex"]',
        '["late_fusion", "single_linear", "blend", "masked_fusion"]',
    )
    write_study(directory, methods=methods, design=DESIGN, keys=keys, extra_toml=holdout + METHODS)
    omicfreeze.freeze(directory)
    with run_units_in_process():
        omicfreeze.run(directory, jobs=1)
    return directory


@pytest.fixture(scope="package")
def model(study):
    return omicfreeze.fit(study, cohort="main", method="late_fusion", out=study.parent / "late_fusion.zip")
