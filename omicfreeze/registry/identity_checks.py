"""Design checks of who a sample is: rows matched by position, subjects split across groups, and TCGA sample types."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from omicfreeze.errors import make_input_error
from omicfreeze.readers.annotations import read_annotations
from omicfreeze.readers.cells import is_number, normalize_label
from omicfreeze.readers.formats import open_table
from omicfreeze.readers.labels import encode_levels, format_value_counts
from omicfreeze.registry.cohort import RawCohort
from omicfreeze.registry.ids import get_patient_key, get_sample_type, normalize_id_loosely
from omicfreeze.registry.outcome_checks import MAX_P_VALUE, compute_explained_variance
from omicfreeze.registry.sample_table import OpenedSource, SampleTable
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.summaries import Note

LEADING_COLUMN_COUNT = 20
MIN_KEY_LEVELS = 8
"""A column with fewer values is a category, and not a key or a subject id."""
MIN_SUBJECT_VARIANCE = 0.25

_SUBJECT_NAME = re.compile(
    r"(?i)(subj(ect)?|patient|participant|donor|individual|person|volunteer|infant|mouse|animal"
    r"|(?<![a-z])(pt|pat|rat|family|household|twin.?pair|litter|cage))[\W_]*(id|no|nr|num(ber)?|code|barcode)?$"
)
_OTHER_ID_NAME = re.compile(r"(?i)(?!.*(batch|plate|run|site|cent(er|re)|chip|lane|acid$|oid$|lipid$)).*id$")


def is_subject_name(name: str) -> bool:
    return bool(_SUBJECT_NAME.search(name))


def is_id_name(name: str) -> bool:
    return is_subject_name(name) or bool(_OTHER_ID_NAME.match(name))


def _read_labels(opened: OpenedSource, is_selected: Callable[[int, str], bool]) -> dict[str, list[str]]:
    """Return the labels of the columns whose index and name satisfy `is_selected`."""
    table = open_table(opened.located.path, opened.located.name, opened.source)
    indices = [index for index, name in enumerate(table.columns) if is_selected(index, name)]
    blocks = table.iter_blocks(np.array(indices, dtype=np.int64)) if indices else ()
    cells = [normalize_label(cell) for block in blocks for cell in block.cells.to_pylist()]
    return {table.columns[index]: cells[offset :: len(indices)] for offset, index in enumerate(indices)}


def _read_possible_keys(opened: OpenedSource) -> dict[str, list[str]]:
    """Return the leading and id-like columns that hold text or integers, normalised for comparison."""
    keys = {}
    for name, cells in _read_labels(opened, lambda i, name: i < LEADING_COLUMN_COUNT or is_id_name(name)).items():
        if not any(is_number(cell) and not cell.isdecimal() for cell in set(cells)):
            key_by_cell = {cell: normalize_id_loosely(cell) for cell in set(cells)}
            keys[name] = [key_by_cell[cell] for cell in cells]
    return keys


def _is_same_key(name: str, cells: list[str], other_name: str, other_cells: list[str]) -> bool:
    """Return whether two columns hold one variable. Integers overlap by chance, so they need the same counts."""
    levels, other_levels = set(cells) - {""}, set(other_cells) - {""}
    is_same_name, shared = name.casefold() == other_name.casefold(), levels & other_levels
    if len(shared) < (2 if is_same_name else MIN_KEY_LEVELS):
        return False
    if all(map(str.isdecimal, shared)) and not (is_id_name(name) and is_id_name(other_name)):
        return Counter(cells) == Counter(other_cells)
    return 2 * len(shared) > min(len(levels), len(other_levels))


def reject_misaligned_rows(table: SampleTable, samples: OpenedSource, other: OpenedSource) -> None:
    """Reject matching `other` to `samples` by position, if a column that both files have contradicts that order."""
    is_same_table = samples.located.pin == other.located.pin and other.source.selects_table(
        table.sources["samples"].dialect
    )
    if table.is_frozen or is_same_table:
        return
    other_keys = _read_possible_keys(other)
    mismatches = [
        (name, other_name, sum(bool(a and b and a != b) for a, b in zip(cells, other_cells, strict=True)))
        for name, cells in _read_possible_keys(samples).items()
        for other_name, other_cells in other_keys.items()
        if len(cells) == len(other_cells) and _is_same_key(name, cells, other_name, other_cells)
    ]
    # Two columns of ids, such as a subject and its relative, may share values although a third pair agrees.
    agreeing = [(name, other_name) for name, other_name, count in mismatches if not count]
    for name, other_name, count in mismatches:
        if count and not any(name == first or other_name == second for first, second in agreeing):
            raise make_input_error(
                "ids.misaligned",
                f'With "@row", rows are matched by position, but its column {other_name!r} differs from {name!r} of '
                f"{table.file_name} in {count} of {len(table.ids)} rows. Set `id` of both tables to the column or "
                'columns that identify a sample, as in id = ["subject", "visit"].',
                other.located.name,
            )


def read_subject_columns(table: SampleTable, spec: CohortSpec, samples: OpenedSource) -> dict[str, list[str]]:
    """Return all cells of each column that is named like an id, and has no role in `spec`."""
    roles = (*spec.ungrouped, spec.group, spec.batch, *spec.covariates, *spec.subgroups)
    exempt = {name.casefold() for name in (*roles, *(spec.outcome.table_columns if spec.outcome else ())) if name}
    names = {name for name in table.headers if is_id_name(name) and name.casefold() not in exempt}
    if not names - {table.id_column}:
        return {}
    dialect = table.sources["samples"].dialect
    frame = read_annotations(samples.located.path, table.file_name, dialect, columns=names).table
    return {name: frame[name].tolist() for name in frame.columns if name in names}


def check_subject_columns(table: SampleTable, cohort: RawCohort, columns: dict[str, list[str]]) -> list[Note]:
    """Reject one of `columns` whose values span several groups and predict the outcome. Warn of other splits."""
    spec, ids = cohort.spec, cohort.ids
    subjects = {name: [cells[row] for row in table.rows] for name, cells in columns.items()}
    if table.id_column not in spec.ungrouped and all(map(get_sample_type, ids)):
        subjects[table.id_column] = list(map(get_patient_key, ids))
    notes = []
    for name, cells in subjects.items():
        row_by_group: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for row, (subject, group) in enumerate(zip(cells, cohort.groups, strict=True)):
            if subject:
                row_by_group[subject].setdefault(group, row)
        split_count = sum(len(groups) > 1 for groups in row_by_group.values())
        if not split_count or len(row_by_group) < MIN_KEY_LEVELS:
            continue
        is_barcode = name == table.id_column
        message = (
            f"{split_count} of the {len(row_by_group)} {'TCGA patients in' if is_barcode else 'values of'} the column "
            f"{name!r} have samples in several groups, so one subject can be in both training and test folds."
        )
        remedy = "Set `group` to a column of patients" if is_barcode else f'Set group = "{name}"'
        advice = f'{remedy}, or ungrouped = ["{name}"] if those samples are independent.'
        rows = [row for groups in row_by_group.values() for row in groups.values()]
        codes = encode_levels([cells[row] for row in rows])[1]
        for target in spec.get_task().from_class_count(len(cohort.classes)).compute_targets(cohort.y).T:
            variance, p = compute_explained_variance(target[rows], codes)
            if variance > MIN_SUBJECT_VARIANCE and p < MAX_P_VALUE and split_count >= MIN_KEY_LEVELS:
                message += f" They explain {variance:.0%} of the outcome's variance. {advice}"
                raise make_input_error("group.split_subjects", message, table.file_name)
        if is_barcode or is_subject_name(name):
            notes.append(Note(code="group.split_subjects", message=f"{message} {advice}", warning=True))
    return notes


def check_sample_types(cohort: RawCohort) -> list[Note]:
    """Warn of normal tissues among TCGA tumours, unless the protocol selects types or the outcome is the tissue."""
    codes = list(map(get_sample_type, cohort.ids))
    is_normal = np.array([code >= "10" for code in codes])
    is_tumour = np.array([bool(code) for code in codes]) & ~is_normal
    if not (is_normal.any() and is_tumour.any()) or (cohort.spec.samples and cohort.spec.samples.tcga_sample_types):
        return []
    if cohort.spec.get_task().from_class_count(len(cohort.classes)).class_count:
        labels = cohort.y[:, 0]
        if not np.isin(labels[is_normal], labels[is_tumour]).any():
            return []
    message = (
        f"{is_normal.sum()} of the {len(codes)} TCGA barcodes are normal tissue or controls, which carry the outcome "
        f"of the patient. The sample types are {format_value_counts(filter(None, codes))}. Set tcga_sample_types = "
        '["01"] in the sample table\'s keys to keep primary tumours, or list every type that is meant.'
    )
    return [Note(code="samples.mixed_tissues", message=message, warning=True)]
