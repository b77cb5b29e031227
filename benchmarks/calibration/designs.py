"""The scenarios and the pairs of methods on which intervals are calibrated."""

from benchmarks.calibration.populations import Scenario

DEVELOPMENT_SCENARIOS = {
    "regression, split": Scenario("regression", 120, (0.15, 0.15, 0.15)),
    "regression, small gain": Scenario("regression", 150, (0.3, 0.1)),
    "regression, equal weak layers": Scenario("regression", 150, (0.08, 0.08)),
    "regression, useless layer": Scenario("regression", 100, (0.4, 0), features=60),
    "regression, sparse and strong": Scenario("regression", 60, (0.4, 0.4), informative=3),
    "regression, covariate": Scenario("regression", 120, (0.08,), covariate=0.5),
    "regression, 25 groups": Scenario("regression", 25, (0.5, 0.25), sizes=(4,), varies=True, folds=3),
    "regression, batches": Scenario("regression", 120, (0.2, 0.2), batch_count=4),
    "regression, real features": Scenario("regression", 120, (0.3, 0.15), features=60, real_cohort="he_infants"),
    "binary, split": Scenario("binary", 150, (0.25, 0.25)),
    "binary, weak": Scenario("binary", 60, (0.12, 0.12)),
    "binary, useless layer": Scenario("binary", 120, (0.5, 0), features=100, informative=3),
    "binary, redundant and missing": Scenario("binary", 160, (0.5, 0), is_redundant=True, missing=0.3),
    "binary, rare": Scenario("binary", 200, (0.35, 0.15), prevalence=0.12),
    "binary, large": Scenario("binary", 500, (0.4, 0.08), features=20),
    "binary, 40 groups": Scenario("binary", 40, (0.4, 0.4), sizes=(1, 2, 3, 4, 5)),
    "binary, unequal groups, no signal": Scenario("binary", 63, (0, 0), features=20, sizes=(30, 20, 10, *[1] * 60)),
    "binary, batches, no signal": Scenario("binary", 120, (0, 0), batch_count=6),
    "multiclass, split": Scenario("multiclass", 120, (0.3, 0.3)),
    "multiclass, useless layer": Scenario("multiclass", 100, (0.3, 0)),
    "survival, split": Scenario("survival", 100, (0.3, 0.25)),
    "survival, covariate": Scenario("survival", 150, (0.1, 0), covariate=0.3),
}
"""The scenarios on which the rule may be developed."""

REPORTING_SCENARIOS = {
    "regression 140, two layers": Scenario("regression", 140, (0.3, 0.2), features=30),
    "regression 100, three layers": Scenario("regression", 100, (0.22, 0.22, 0.22), features=25, informative=8),
    "regression 240, small gain": Scenario("regression", 240, (0.35, 0.15), features=30),
    "regression 90, useless layer": Scenario("regression", 90, (0.45, 0), features=50),
    "regression 150, redundant layer": Scenario("regression", 150, (0.5, 0), features=30, is_redundant=True),
    "regression 35 groups": Scenario("regression", 35, (0.35, 0.35), features=25, sizes=(2, 3, 4), varies=True),
    "regression 130, covariate and batches": Scenario("regression", 130, (0.15,), covariate=0.4, batch_count=3),
    "regression 110, real features": Scenario("regression", 110, (0.3, 0.3), features=50, real_cohort="franzosa_ibd"),
    "binary 170, two layers": Scenario("binary", 170, (0.3, 0.3), features=30),
    "binary 120, three layers": Scenario("binary", 120, (0.25, 0.25, 0.25), features=25, informative=8),
    "binary 70, weak": Scenario("binary", 70, (0.15, 0.15), features=35),
    "binary 180, rare, 8 folds": Scenario("binary", 180, (0.4, 0.3), features=25, prevalence=0.18, folds=8),
    "binary 110, useless wide layer": Scenario("binary", 110, (0.55, 0), features=120, informative=6),
    "binary 220, redundant and missing": Scenario("binary", 220, (0.55, 0), 30, is_redundant=True, missing=0.25),
    "binary 55 unequal groups, no signal": Scenario("binary", 55, (0, 0), 25, sizes=(20, 12, 8, *[2] * 12, *[1] * 40)),
    "binary 160, batches": Scenario("binary", 160, (0.35, 0.35), features=25, batch_count=4),
    "multiclass 140": Scenario("multiclass", 140, (0.33, 0.33), features=30),
    "survival 130": Scenario("survival", 130, (0.3, 0.3), features=30),
    "survival 120, covariate and useless layer": Scenario("survival", 120, (0,), covariate=0.4),
}
"""These were added later, and give the figures of the manual."""
SLOW_FAMILY_SCENARIOS = {
    "forest": ("regression 140, two layers", "binary 70, weak", "survival 130"),
    "networks": ("regression 35 groups", "binary 170, two layers", "multiclass 140", "survival 130"),
}
"""The reporting scenarios in which the slower families are fitted."""

FAMILIES = {
    "default": (("joint_linear", "best_layer"),),
    "layers": (("best_layer:a", "best_layer:b"), ("selected_ridge", "joint_linear")),
    "released": (("late_fusion", "single_linear"),),
    "forest": (("forest:a", "forest:b"), ("forest", "joint_linear")),
    "networks": (("masked_fusion", "early_neural"),),
}
"""The pairs that are fitted together. `KIND:LAYER` is a method on one layer. With covariates, the default pair is
`covariates_plus_omics` and `covariates_only`.
"""
