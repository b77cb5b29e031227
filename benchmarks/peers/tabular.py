"""LightGBM, random forests and ridge models for all four tasks, as plug-in classes.

This file does not import omicfreeze, so a copy in a study's directory can be the `file` of a `[methods.NAME]` table.
"""

import lightgbm
import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.nonparametric import nelson_aalen_estimator

MAX_LAYER_FEATURES = 2000
LIGHTGBM_OBJECTIVES = {"binary": "binary", "multiclass": "multiclass", "regression": "l2", "survival": "poisson"}
LIGHTGBM_GRID = ({"num_leaves": 3, "min_data_in_leaf": 20}, {"num_leaves": 12, "min_data_in_leaf": 10})
RIDGE_PENALTIES = np.geomspace(100, 0.1, 7)
"""In units of a sample's mean squared norm."""


class TabularPeer:
    """Concatenate the standardised, most variable features of each layer, with 0 for a missing value."""

    def fit(self, layers, y, context):
        self.task, self.scalings = context.task, {}
        for name, values in layers.items():
            observed = np.ma.masked_invalid(values)
            mean, deviation = observed.mean(axis=0).filled(0), observed.std(axis=0).filled(0)
            columns = np.argsort(-deviation, kind="stable")[: min(MAX_LAYER_FEATURES, (deviation > 1e-6).sum())]
            self.scalings[name] = columns, mean[columns], deviation[columns]
        self.model = self.fit_model(self.standardize_layers(layers), y, context)

    def standardize_layers(self, layers):
        parts = [(layers[name][:, columns] - mean) / scale for name, (columns, mean, scale) in self.scalings.items()]
        return np.nan_to_num(np.hstack(parts)).clip(-5, 5)

    def predict(self, layers):
        return self.predict_features(self.model, self.standardize_layers(layers))

    def predict_features(self, model, features):
        if not hasattr(model, "predict_proba"):
            return model.predict(features)
        probabilities = model.predict_proba(features)
        return probabilities[:, 1] if self.task == "binary" else probabilities


class LightGbm(TabularPeer):
    """The inner folds select the tree size and the round count.

    Survival is a Poisson model of events, offset by the log of the Nelson-Aalen cumulative hazard.
    """

    def fit_model(self, features, y, context):
        parameters = {
            "objective": LIGHTGBM_OBJECTIVES[self.task],
            "num_class": context.classes if self.task == "multiclass" else 1,
            "learning_rate": 0.08,
            "feature_fraction": min(max(0.1, 30 / features.shape[1]), 1),
            "max_bin": 31,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "num_threads": 1,
            "seed": context.seed,
            "verbosity": -1,
        }
        offsets = None
        if self.task == "survival":
            times, hazard = nelson_aalen_estimator(y["event"], y["time"])
            y, offsets = y["event"], np.log(np.maximum(hazard[np.searchsorted(times, y["time"])], 1e-6))
        dataset, results = lightgbm.Dataset(features, y, init_score=offsets, params=parameters, free_raw_data=False), []
        for candidate in (parameters | settings for settings in LIGHTGBM_GRID):
            callbacks = [lightgbm.early_stopping(15, verbose=False)]
            history = lightgbm.cv(candidate, dataset, 300, folds=context.splits, callbacks=callbacks)
            (losses,) = (values for key, values in history.items() if key.endswith("-mean"))
            results.append((losses[-1], len(losses), candidate))
        _, round_count, best = min(results, key=lambda result: result[0])
        return lightgbm.train(best, dataset, round_count)


class RandomForest(TabularPeer):
    """Untuned. A split tries the square root of the feature count."""

    def fit_model(self, features, y, context):
        if self.task == "survival":
            forest = RandomSurvivalForest(100, min_samples_leaf=15, low_memory=True)
        else:
            forest = (RandomForestClassifier if context.classes else RandomForestRegressor)(300, min_samples_leaf=2)
        return forest.set_params(max_features="sqrt", random_state=context.seed).fit(features, y)


class TunedRidge(TabularPeer):
    """Linear, logistic or Cox regression on the principal axes. The inner folds select the L2 penalty."""

    def make_model(self, penalty, row_count):
        if self.task == "survival":
            # Coxnet divides the likelihood by the row count, and requires a positive `l1_ratio`.
            return CoxnetSurvivalAnalysis(alphas=[penalty / row_count], l1_ratio=1e-6, tol=1e-5, max_iter=200)
        return Ridge(penalty) if self.task == "regression" else LogisticRegression(C=1 / penalty, max_iter=500)

    def compute_loss(self, y, predictions, class_count):
        if self.task == "survival":
            return -concordance_index_censored(y["event"], y["time"], predictions)[0]
        return (
            log_loss(y, predictions, labels=range(class_count)) if class_count else mean_squared_error(y, predictions)
        )

    def fit_model(self, features, y, context):
        self.rotation = np.linalg.svd(features, full_matrices=False)[2].T
        coordinates = (features @ self.rotation).astype(np.float64)

        def sum_losses(penalty):
            total = 0
            for train, test in context.splits:
                try:
                    model = self.make_model(penalty, len(train)).fit(coordinates[train], y[train])
                except ArithmeticError:  # Coxnet diverges if `penalty` is too small.
                    return np.inf
                total += self.compute_loss(y[test], self.predict_features(model, coordinates[test]), context.classes)
            return total

        penalty = min(RIDGE_PENALTIES * features.shape[1], key=sum_losses)
        return self.make_model(penalty, len(y)).fit(coordinates, y)

    def predict(self, layers):
        return self.predict_features(self.model, self.standardize_layers(layers).astype(np.float64) @ self.rotation)


class ClinicalModel(TabularPeer):
    """Linear, logistic or Cox regression for a few covariates, with a penalty that only resolves collinearity."""

    def fit_model(self, features, y, context):
        if self.task == "survival":
            return CoxPHSurvivalAnalysis(alpha=0.01).fit(features, y)
        return (LogisticRegression(C=100, max_iter=500) if context.classes else Ridge(0.01)).fit(features, y)
