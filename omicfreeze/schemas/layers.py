"""The schema of a protocol's `[cohorts.NAME.layers]` tables."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from omicfreeze.schemas.file_formats import Orientation
from omicfreeze.schemas.input_files import Pattern, Source, StringList, coerce_to_list
from omicfreeze.schemas.samples import Key, list_key_columns

Rank = Literal["domain", "kingdom", "phylum", "class", "order", "family", "genus", "species", "strain"]
MAX_RAREFACTION_DEPTH = 1_000_000_000


def _coerce_to_sources(value: Any) -> Any:
    return [{"path": item} if isinstance(item, str) else item for item in coerce_to_list(value)]


class Layer(Source):
    """A matrix of measurements, such as one omics assay."""

    append: Annotated[tuple[Source, ...], BeforeValidator(_coerce_to_sources), Field(max_length=1000)] = ()
    """Further files with other samples of this layer, each a path or a table of source keys. The layer's keys apply to
    all of them.
    """
    orientation: Orientation | None = None
    """Whether rows are samples or features. By default, the axis whose labels match the sample ids is the sample axis.
    """
    id: Key | None = None
    """With samples in rows, the column of sample ids, or the columns of a key such as subject and visit. `"@row"`
    matches by position. By default, the sample table's key columns if it has several, or else the column that matches
    the most samples.
    """
    id_pattern: Pattern | None = None
    """A regular expression whose first group is the sample id. Labels that do not match are omitted."""
    feature_id: str | None = None
    """With features in rows, the column of feature ids; for AnnData, a column of `var`. By default, the first column or
    the index. In a long table, the column that names the measured feature.
    """
    value: str | None = None
    """The column of measurements in a long table, which has one row per sample and feature. Requires `id` and
    `feature_id`.
    """
    feature_pattern: Pattern | None = None
    """A regular expression whose first group is the feature id. A label that does not match is unchanged."""
    duplicates: Literal["refuse", "drop", "first", "mean", "sum"] = "refuse"
    """How to treat features that share an id; `"drop"` omits all of them. Any value but `"refuse"` also omits features
    without an id.
    """
    prefix: str | None = None
    """Selects the features whose labels start with this text, in addition to `columns`."""
    suffix: str | None = None
    """Selects the features whose labels end with this text, in addition to `columns`. With `prefix`, both must match.
    """
    columns: StringList = ()
    """Selects features by their labels in the file. Without `columns`, `prefix` and `suffix`, all are selected."""
    keep: StringList = ()
    """The ids of features to keep although they look like clinical variables, totals, ids or counters."""
    rank: Rank | Literal["all"] | None = None
    """The taxonomic rank to keep, for lineages such as `k__Bacteria|p__Firmicutes`. By default, a table that stacks
    nested ranks is reduced to its species, or else to the lineages without descendants.
    """
    ignore: StringList = ()
    """The labels of features to omit."""
    categories: StringList = ()
    """Features to one-hot encode although they contain numbers or many levels (up to 1,000)."""
    variant_classes: StringList = ()
    """For a MAF file, the values of `Variant_Classification` to count. By default, the nine non-synonymous classes."""
    missing_values: Annotated[StringList, Field(max_length=50)] = ()
    """Cell values that mean missing, such as `-999` or `"<LOD"`, in addition to the standard markers."""
    zero_values: Annotated[StringList, Field(max_length=50)] = ()
    """Cell values that mean zero among numbers, such as `"NA"` in a pivoted table of counts, or `"<LOD"`."""
    levels: StringList = ()
    """Standard markers that are categories or ids in this layer, such as `"NA"`. Among numbers they stay missing."""
    scale: Literal["linear", "log2", "log10", "discrete"] | None = None
    """The scale of the values in the file. A layer on a log scale cannot have a `transform`."""
    transform: Literal["log2p1", "clr", "log_cpm"] | None = None
    """A per-sample transform: `log2p1` for abundances, `log_cpm` for raw counts or `clr` for compositions."""
    rarefy: Annotated[int, Field(ge=1, le=MAX_RAREFACTION_DEPTH)] | None = None
    """Subsamples the counts of each sample to this total, before `transform`. Samples with fewer counts are dropped."""
    depth: Literal["refuse", "keep"] = "refuse"
    """`"keep"` states that the total counts are meant as signal. Otherwise counts are rejected if their sequencing
    depth follows the outcome, and `transform` and `rarefy` do not remove it.
    """
    negatives: Literal["refuse", "missing"] = "refuse"
    """`"missing"` treats negative values as missing. Otherwise a `transform` rejects them."""
    zeros: Literal["measured", "missing"] = "measured"
    """`"missing"` treats zeros as not measured, as in MaxQuant's intensities. It applies before `duplicates`."""
    blanks: Literal["missing", "zero"] | None = None
    """What a blank cell, or a pair without a row in a long table, means. By default it is missing, but counts and
    compositions with many blanks and no zero are rejected until this key is set.
    """
    absent: Literal["missing", "zero"] = "missing"
    """`"zero"` keeps all training features and fills those that a holdout lacks with zero. Otherwise both cohorts keep
    only their shared features. The same rule applies between the files of `append`.
    """

    @property
    def id_columns(self) -> tuple[str, ...]:
        return list_key_columns(self.id)

    @property
    def selects_all(self) -> bool:
        return not (self.columns or self.prefix or self.suffix)

    @model_validator(mode="after")
    def _reject_conflicting_keys(self) -> Self:
        if self.value and not (self.id and self.feature_id):
            raise ValueError("`value` needs `id` and `feature_id`, the columns that name each row's sample and feature")
        if self.blanks == "zero" and self.zeros == "missing":
            raise ValueError('blanks = "zero" contradicts zeros = "missing". Remove one of them')
        if self.zero_values and (self.zeros == "missing" or set(self.zero_values) & set(self.missing_values)):
            raise ValueError('`zero_values` contradicts `missing_values` or zeros = "missing". Remove one of them')
        return self

    @model_validator(mode="after")
    def _reject_double_logarithm(self) -> Self:
        if self.transform and self.scale in ("log2", "log10"):
            raise ValueError(
                f"the scale is declared as {self.scale}, so transform = {self.transform!r} would take a second "
                "logarithm. Remove the transform, or correct the scale"
            )
        return self
