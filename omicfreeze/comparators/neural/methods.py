"""The gated fusion network and its three ablations."""

from dataclasses import replace

from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import TrainingSet
from omicfreeze.comparators.linear.basis import list_observed_layers
from omicfreeze.comparators.linear.ridge import BestLayerModel
from omicfreeze.comparators.neural.features import MAX_FEATURES, prepare_inputs, select_features
from omicfreeze.comparators.neural.fitting import NetworkModel, fit_network


def _fit_fusion(training: TrainingSet, *, imputed: bool) -> NetworkModel:
    key = ("fusion network", imputed, *training.rows.layers)
    return training.get_or_fit(key, lambda: fit_network(training, imputed=imputed, pooled=True))


def _estimate_network_cost(name: str, shape: TrainingShape) -> Cost:
    feature_count = sum(min(width, MAX_FEATURES) for width in shape.widths.values())
    fit_seconds = 5e-4 + shape.row_count * (2e-6 + 2e-6 * len(shape.widths) + 2e-8 * feature_count)
    return shape.make_cost(name, 1e-9 * shape.cell_count, fit_seconds, 6 * shape.row_count * feature_count)


class MaskedFusion:
    """Gated fusion of the layers that a sample has, each pooled over its observed features."""

    def fit(self, training: TrainingSet) -> NetworkModel:
        return _fit_fusion(training, imputed=False)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [_estimate_network_cost("masked", shape)]


class UnmaskedFusion:
    """The network, seed and training of `MaskedFusion`, on input imputed with the training medians."""

    def fit(self, training: TrainingSet) -> NetworkModel:
        # On complete training rows this fit equals the masked one. Test rows may still need imputation.
        complete = prepare_inputs(training.rows, select_features(training.rows), imputed=False, pooled=True).is_complete
        return replace(_fit_fusion(training, imputed=not complete), imputed=True)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [_estimate_network_cost("masked" if shape.complete else "filled", shape)]


class EarlyNeural:
    """A dense network of the same size as `MaskedFusion`, on the same features imputed and concatenated."""

    def fit(self, training: TrainingSet) -> NetworkModel:
        return fit_network(training, imputed=True, pooled=False)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [_estimate_network_cost("dense", shape)]


class SingleNeural:
    """The fusion network on the layer with the lowest loss on the first inner fold. Ties go to the first name."""

    def fit(self, training: TrainingSet) -> BestLayerModel:
        layers = list_observed_layers(training.rows)
        models = {name: _fit_fusion(training.select_layers([name]), imputed=False) for name in layers}
        best_layer = min(models, key=lambda name: models[name].inner_loss)
        return BestLayerModel(models[best_layer], best_layer, tuple(training.rows.layers))

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [_estimate_network_cost("masked", layer) for layer in shape.split_by_layer()]
