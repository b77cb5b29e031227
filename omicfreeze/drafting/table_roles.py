"""Tell tables that describe samples from tables of measurements, by their names and previews."""

import re

from omicfreeze.drafting.survey import SurveyedTable
from omicfreeze.readers.non_measurements import is_clinical_name

MAX_NARROW_WIDTH, _MAX_ANNOTATION_WIDTH = 30, 2000

_SAMPLE_TABLE_NAMES = (
    re.compile(r"(?i)sample|coldata"),
    re.compile(r"(?i)meta(?![bgpt])|pheno|design|outcome|(label|target)s?($|[\W_])|^y($|_)|^obs$"),
    re.compile(r"(?i)clinic|patient|subject|participant|survival|cohort|covariate"),
)
_FEATURE_TABLE_NAME = re.compile(
    r"(?i)(^|[\W_])(genes?|features?|probes?|map|taxonomy|compounds?|rowdata|var)($|[\W_])"
)
_ASSAY_NAME = re.compile(r"(?i)count|expr|rna|prot|metabol|lipid|methyl|cn[av]|abund|tpm|cytokine")
_SAMPLE_HEADER = re.compile(r"(?i)sample|subject|patient|participant")
_PARTITION_NAME = re.compile(r"(?i)(^|[\W_])(splits?|folds|partitions?)($|[\W_])")


def _describes_features(table: SurveyedTable) -> bool:
    return bool(_FEATURE_TABLE_NAME.search(table.stem)) and not any(map(_SAMPLE_HEADER.search, table.header[:1]))


def is_partition_table(table: SurveyedTable) -> bool:
    """Return whether `table` assigns samples to the folds of another analysis."""
    levels = [set(column) for column in list(table.preview.values())[1:]]
    return bool(_PARTITION_NAME.search(table.stem)) and all(len(values) <= 20 for values in levels)


def score_name(table: SurveyedTable) -> int:
    """Return how strongly the name of `table` indicates a sample table, from 0 (not at all) to 3."""
    if _describes_features(table):
        return 0
    matches = (rank for rank, pattern in enumerate(_SAMPLE_TABLE_NAMES) if pattern.search(table.stem))
    return len(_SAMPLE_TABLE_NAMES) - next(matches, len(_SAMPLE_TABLE_NAMES))


def is_annotation_table(table: SurveyedTable) -> bool:
    if table.is_annotation is not None:
        return table.is_annotation
    if not table.preview or len(table.header) > _MAX_ANNOTATION_WIDTH or table.text_rows or _describes_features(table):
        return False
    text_columns, names = set(table.text_columns) - {table.header[0]}, list(table.preview)[1:]
    is_narrow = len(table.header) <= MAX_NARROW_WIDTH and not _ASSAY_NAME.search(table.stem)
    if (score_name(table) and (text_columns or is_narrow)) or (is_narrow and len(table.header) == 2):
        return True
    return sum(name in text_columns or is_clinical_name(name) for name in names) * 4 >= len(names) > 0


def is_named_sample_table(table: SurveyedTable) -> bool:
    return score_name(table) > 0 and is_annotation_table(table)
