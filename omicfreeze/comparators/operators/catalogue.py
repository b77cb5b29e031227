"""The stored name of every operator. A model file can instantiate no other class."""

from pkgutil import resolve_name

from omicfreeze.comparators.operators.graph import Operator

PACKAGE = "omicfreeze.comparators"
OPERATOR_PATHS = {
    "add": "operators.arithmetic:Add",
    "affine": "operators.arithmetic:Affine",
    "aggregate_columns": "preprocessing.genes:AggregateColumns",
    "average_trees": "operators.trees:AverageTrees",
    "concatenate": "operators.graph:Concatenate",
    "constant": "operators.graph:Constant",
    "count_observed": "operators.networks:CountObserved",
    "encode_ranks": "operators.trees:EncodeRanks",
    "fill_missing": "operators.networks:FillMissing",
    "fuse": "operators.arithmetic:Fuse",
    "gelu": "operators.networks:Gelu",
    "if_observed": "operators.arithmetic:IfObserved",
    "impute_bpca": "preprocessing.imputation:ImputeBpca",
    "impute_means": "preprocessing.imputation:ImputeMeans",
    "impute_neighbours": "preprocessing.imputation:ImputeNeighbours",
    "inverse_link": "operators.arithmetic:InverseLink",
    "is_missing": "operators.arithmetic:IsMissing",
    "layer_norm": "operators.networks:LayerNorm",
    "masked_softmax": "operators.networks:MaskedSoftmax",
    "multiply": "operators.arithmetic:Multiply",
    "normalize_quantiles": "preprocessing.normalisation:NormalizeQuantiles",
    "pickled_plugin": "plugins.pickling:PickledPlugin",
    "project_factors": "operators.factors:ProjectFactors",
    "read_layer": "operators.graph:ReadLayer",
    "replace_layers": "operators.graph:ReplaceLayers",
    "select_columns": "operators.graph:SelectColumns",
    "sparse_affine": "operators.networks:SparseAffine",
    "stack_weights": "linear.joint:StackWeights",
    "standardize": "operators.arithmetic:Standardize",
}
"""`MODULE:CLASS` within `PACKAGE`. A class may move or be renamed; its key and its fields may not."""
_NAME_BY_PATH = {f"{PACKAGE}.{path}": name for name, path in OPERATOR_PATHS.items()}


def get_operator_class(name: str) -> type[Operator]:
    operator_class: type[Operator] = resolve_name(f"{PACKAGE}.{OPERATOR_PATHS[name]}")
    return operator_class


def get_operator_name(operator: Operator) -> str:
    return _NAME_BY_PATH[f"{type(operator).__module__}:{type(operator).__name__}"]
