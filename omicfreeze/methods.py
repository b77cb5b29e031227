"""The registration of every built-in method. It imports no model code, so the plan and the report can read it."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class MethodRegistration:
    """What the package knows about a built-in method without importing it."""

    class_path: str
    """`MODULE:CLASS` of a class with `fit` and a static `estimate_costs`."""
    description: str
    """A noun phrase that defines the method in the report."""
    _: KW_ONLY
    engine: str = "linear"
    """Methods with the same engine share preprocessing, fits or compiled code, and are scheduled together."""
    single_layer_kind: str | None = None
    """The same learner on one layer. Only a contrast with it isolates the effect of fusion."""
    factory_path: str | None = None
    """`MODULE:FUNCTION` that builds the method from `(spec, study_directory)`, if it needs files of the study."""


BUILT_IN_METHODS = {
    "best_layer": MethodRegistration(
        "omicfreeze.comparators.linear.joint:BestLayer",
        "a Bayesian ridge regression on the best layer that a sample has",
    ),
    "best_layer_alone": MethodRegistration(
        "omicfreeze.comparators.linear.joint:BestLayerAlone",
        "a Bayesian ridge regression on the best layer, which predicts an average for a sample that lacks it",
    ),
    "blend": MethodRegistration(
        "omicfreeze.comparators.ensemble.blend:Blend",
        "a calibrated, weighted mean of ridge regressions, a forest and boosted trees",
    ),
    "block_pls": MethodRegistration(
        "omicfreeze.comparators.latent.block_pls:BlockPls",
        "sparse multi-block partial least squares, which links the layers to each other and to the outcome",
    ),
    "early_linear": MethodRegistration(
        "omicfreeze.comparators.linear.ridge:EarlyLinear",
        "an L2-penalised linear model on concatenated layers",
        single_layer_kind="single_linear",
    ),
    "early_neural": MethodRegistration(
        "omicfreeze.comparators.neural.methods:EarlyNeural",
        "a dense neural network on concatenated layers",
        engine="networks",
    ),
    "elastic_net": MethodRegistration(
        "omicfreeze.comparators.linear.elastic_net:ElasticNet",
        "a linear model with L1 and L2 penalties on concatenated layers",
    ),
    "factor_linear": MethodRegistration(
        "omicfreeze.comparators.latent.factor_linear:FactorLinear",
        "an L2-penalised linear model on factors that the layers share or hold alone",
    ),
    "forest": MethodRegistration(
        "omicfreeze.comparators.ensemble.forest:Forest", "a forest of extremely randomised trees on screened features"
    ),
    "intercept_only": MethodRegistration(
        "omicfreeze.comparators.linear.intercept:InterceptOnly", "the same prediction for every sample, from no feature"
    ),
    "joint_linear": MethodRegistration(
        "omicfreeze.comparators.linear.joint:JointLinear",
        "a Bayesian ridge regression on all layers together, with one penalty per layer",
        single_layer_kind="best_layer",
    ),
    "late_fusion": MethodRegistration(
        "omicfreeze.comparators.ensemble.late_fusion:LateFusion",
        "a non-negatively weighted combination of one linear model per layer",
        single_layer_kind="single_linear",
    ),
    "latent_pls": MethodRegistration(
        "omicfreeze.comparators.latent.pls:LatentPls", "partial least squares on block-scaled layers"
    ),
    "masked_fusion": MethodRegistration(
        "omicfreeze.comparators.neural.methods:MaskedFusion",
        "a gated neural network that masks missing values and layers",
        engine="networks",
        single_layer_kind="single_neural",
    ),
    "missingness_only": MethodRegistration(
        "omicfreeze.comparators.linear.derived:MissingnessOnly",
        "a linear model that sees only which values are missing",
    ),
    "multi_ridge": MethodRegistration(
        "omicfreeze.comparators.linear.multi_ridge:MultiRidge",
        "a ridge regression with one penalty per layer, chosen by marginal likelihood",
    ),
    "pathway_neural": MethodRegistration(
        "omicfreeze.comparators.neural.autoencoder:PathwayNeural",
        "a linear model on the pathway units of an autoencoder",
        engine="plugin",
        factory_path="omicfreeze.comparators.neural.autoencoder:build",
    ),
    "priority_lasso": MethodRegistration(
        "omicfreeze.comparators.linear.elastic_net:PriorityLasso",
        "one lasso per layer, each on what the narrower layers left unexplained",
    ),
    "single_linear": MethodRegistration(
        "omicfreeze.comparators.linear.ridge:SingleLinear", "an L2-penalised linear model on one layer"
    ),
    "single_neural": MethodRegistration(
        "omicfreeze.comparators.neural.methods:SingleNeural", "the gated neural network on one layer", engine="networks"
    ),
    "unmasked_fusion": MethodRegistration(
        "omicfreeze.comparators.neural.methods:UnmaskedFusion",
        "the gated neural network on median-filled input",
        engine="networks",
        single_layer_kind="single_neural",
    ),
}
"""The keys are the names that protocols use. They are stored in manifests, and never change."""
