"""Read the sample table, with its filters and joins."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from omicfreeze.arrays import Bools
from omicfreeze.errors import make_input_error
from omicfreeze.readers.annotations import Annotations, make_row_ids, read_annotations
from omicfreeze.readers.axes import ROW_NUMBER_COLUMN
from omicfreeze.readers.cells import normalize_label
from omicfreeze.readers.labels import encode_labels, format_value_counts, make_label_key
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.identity_checks import reject_misaligned_rows
from omicfreeze.registry.ids import IdMatcher, get_sample_type
from omicfreeze.registry.markers import check_markers, get_column_setting, resolve_cells
from omicfreeze.registry.sample_table import Column, OpenedSource, SampleTable, find_column, require_same_length
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.input_files import ID_SEPARATOR
from omicfreeze.schemas.samples import Join, Samples, list_key_columns
from omicfreeze.schemas.summaries import FlowStep, Note, PinnedSource


def read_samples(spec: CohortSpec, open_source: Callable[[str], OpenedSource]) -> SampleTable:
    """Read the columns that `spec` uses, and sort the rows by id. Ids may still repeat."""
    samples = spec.samples
    assert samples
    keys = [name for join in samples.join for key in (join.on, join.id) for name in list_key_columns(key)]
    used = (*spec.used_columns, *samples.missing_values, *samples.levels, *samples.fill_blanks)
    names = {*list_key_columns(samples.id), *keys, *used} - {ROW_NUMBER_COLUMN}
    opened = open_source("samples")
    table = SampleTable(ID_SEPARATOR.join(list_key_columns(samples.id)), opened.frozen_source is not None)
    table.columns, annotations = _read_columns(table, opened, names, spec)
    table.headers, table.sources["samples"] = list(annotations.columns), table.columns[0].file
    table.columns.append(id_column := _combine_columns(list(map(table.get_column, list_key_columns(samples.id)))))
    table.id_column = table.id_column if isinstance(samples.id, str) else id_column.name
    table.ids = id_column.cells
    table.rows = sorted(range(len(table.ids)), key=table.ids.__getitem__)
    table.flow += _list_reading_steps(annotations)
    table.filter_rows(np.array([bool(sample_id) for sample_id in table.get_cells(table.id_column)]), "no id")
    if sample_types := samples.tcga_sample_types:
        codes = list(map(get_sample_type, table.get_cells(table.id_column)))
        detail = f"The ids have the sample types {format_value_counts(codes)}."
        table.filter_rows(np.isin(codes, sample_types), f"TCGA sample type is not {' or '.join(sample_types)}", detail)
    local_headers = {header.casefold() for header in table.headers}
    # Filter before joining, so that repeated or ambiguous ids in excluded rows raise no error.
    _apply_where(table, samples, [name for name in samples.where if name.casefold() in local_headers])
    for index, join in enumerate(samples.join):
        joined = open_source(f"join.{index}")
        if (join.on or samples.id) == ROW_NUMBER_COLUMN:
            reject_misaligned_rows(table, opened, joined)
        columns, annotations = _read_columns(table, joined, names, spec)
        table.sources[f"join.{index}"] = columns[0].file
        _join_table(table, spec, join, columns, annotations)
    _apply_where(table, samples, [name for name in samples.where if name.casefold() not in local_headers])
    for name in used:
        table.get_column(name)
    return table


def _read_columns(
    table: SampleTable, opened: OpenedSource, names: Collection[str], spec: CohortSpec
) -> tuple[list[Column], Annotations]:
    """Return the file's first column, its columns among `names` and its row numbers. Markers are noted in `table`."""
    located, source, _ = opened
    annotations = read_annotations(located.path, located.name, source, columns=names)
    pinned = PinnedSource(**dict(located.pin), name=located.name, dialect=annotations.dialect)
    new_names = {name.casefold() for name in spec.used_columns} - {column.name.casefold() for column in table.columns}
    columns = []
    table.notes += [
        note.model_copy(update={"message": f"{located.name}: {note.message}"}) for note in annotations.notes
    ]
    for name, verbatim in annotations.verbatim.items():
        columns.append(Column(name, pinned, resolve_cells(name, verbatim, annotations.dialect.decimal or ".", spec)))
        if name.casefold() in new_names and not table.is_frozen:
            table.notes += (notes := check_markers(name, verbatim, columns[-1].cells, spec, located.name))
            table.note_columns |= {note.message: name for note in notes}
    return [*columns, Column(ROW_NUMBER_COLUMN, pinned, make_row_ids(len(annotations.table)))], annotations


def _combine_columns(columns: Sequence[Column]) -> Column:
    """Return the composite key of `columns`. It is blank in a row where any of them is."""
    rows = zip(*(column.cells for column in columns), strict=True)
    cells = [ID_SEPARATOR.join(row) if all(row) else "" for row in rows]
    return Column(ID_SEPARATOR.join(column.name for column in columns), columns[0].file, cells)


def _count_skipped_rows(annotations: Annotations) -> dict[str, int]:
    counts = {"starts with '# '": annotations.comment_row_count, "is a footer": annotations.footer_row_count}
    return {reason: count for reason, count in counts.items() if count}


def _list_reading_steps(annotations: Annotations) -> list[FlowStep]:
    skipped = _count_skipped_rows(annotations)
    steps = [
        FlowStep(reason="in the sample table", dropped=0, remaining=len(annotations.table) + sum(skipped.values()))
    ]
    for reason, count in skipped.items():
        steps.append(FlowStep(reason=f"the row {reason}", dropped=count, remaining=steps[-1].remaining - count))
    return steps


def _normalize_filter_values(samples: Samples, name: str) -> list[str]:
    levels = get_column_setting(samples.levels, name, ())
    values = samples.where.get(name) or get_column_setting(samples.where, name, ())
    return [value if value in levels else normalize_label(value) for value in values]


def _match_filter(samples: Samples, name: str, cells: list[str]) -> Bools:
    return np.asarray(encode_labels(cells, dict.fromkeys(_normalize_filter_values(samples, name), 1), 0) == 1)


def _apply_where(table: SampleTable, samples: Samples, names: list[str]) -> None:
    for name in sorted(names):
        cells, values = table.get_cells(name), samples.where[name]
        reason, detail = f"{name} is not {' or '.join(values)}", f"The column holds {format_value_counts(cells)}."
        table.filter_rows(_match_filter(samples, name, cells), reason, detail)
        present = set(map(make_label_key, table.get_column(name).cells))
        labels = zip(values, _normalize_filter_values(samples, name), strict=True)
        if absent := [value for value, label in labels if make_label_key(label) not in present]:
            message = f"`where` lists {format_examples(absent)} for {name}, and no row has that. Check the spelling."
            table.notes.append(Note(code="samples.unseen_value", message=message, warning=True))


def _find_join_key(join: Join, on: list[Column], columns: list[Column], headers: list[str]) -> list[Column]:
    file, names = columns[0].file.name, list_key_columns(join.id) or [column.name for column in on]
    if len(names) != len(on):
        message = f"The join's `id` has {len(names)} columns and its `on` has {len(on)}. Give both the same number."
        raise make_input_error("samples.join_key", message, file)
    if join.id or len(on) > 1:
        return [find_column(name, columns, headers, file) for name in names]
    return ([column for column in columns if column.name.casefold() == names[0].casefold()] or columns)[:1]


def _join_table(
    table: SampleTable, spec: CohortSpec, join: Join, columns: list[Column], annotations: Annotations
) -> None:
    samples = spec.samples
    assert samples
    file = columns[0].file.name
    on_columns = list(map(table.get_column, list_key_columns(join.on or samples.id)))
    key_columns = _find_join_key(join, on_columns, columns, list(annotations.columns))
    on, labels = _combine_columns(on_columns), _combine_columns(key_columns).cells
    if on.name == ROW_NUMBER_COLUMN:
        require_same_length(table, len(labels), file)
    existing = {column.name: column for column in reversed(table.columns)}
    filter_names = {name.casefold() for name in samples.where}
    filters = [column for column in columns if column.name not in existing and column.name.casefold() in filter_names]
    keys = IdMatcher(on.cells).resolve_labels(labels, {on.cells[row] for row in table.rows}, file)
    rows_by_key = _index_rows(keys, [_match_filter(samples, column.name, column.cells) for column in filters])
    if absent := sum(on.cells[row] not in rows_by_key for row in table.rows):
        message = f"{absent} of {len(table.rows)} samples have no row in {file}, so its columns are blank for them."
        table.notes.append(Note(code="samples.unjoined", message=message))
    for reason, count in _count_skipped_rows(annotations).items():
        message = f"{count} rows of {file} are left out, because each {reason}."
        table.notes.append(Note(code="samples.skipped_rows", message=message))
    used_names = {name.casefold() for name in (*spec.used_columns, *_list_join_columns(samples))}
    for column in columns:
        cells, differing_keys = _gather_cells(column, rows_by_key, on, is_filter=column.name.casefold() in filter_names)
        is_used = column.name.casefold() in used_names
        if column.name not in existing:
            table.columns.append(Column(column.name, column.file, cells))
            if is_used:
                conflicting_rows = (row for row in table.rows if on.cells[row] in differing_keys)
                table.join_conflicts |= dict.fromkeys(conflicting_rows, (file, column.name))
        elif is_used and column not in (*key_columns, columns[-1]):
            _note_shadowed_column(table, existing[column.name], cells, file)
    table.headers += annotations.columns


def _index_rows(keys: list[str], masks: list[Bools]) -> dict[str, list[int]]:
    """Return the rows of each key that are in all `masks`. If none is, return one row, which `where` then drops."""
    rows_by_key = defaultdict(list)
    for row, key in enumerate(keys):
        rows_by_key[key].append(row)
    return {
        key: [row for row in rows if all(mask[row] for mask in masks)] or rows[:1]
        for key, rows in rows_by_key.items()
        if key
    }


def _list_join_columns(samples: Samples) -> list[str]:
    return [name for join in samples.join for name in list_key_columns(join.on)]


def _gather_cells(
    column: Column, rows_by_key: dict[str, list[int]], on: Column, *, is_filter: bool
) -> tuple[list[str], set[str]]:
    """Return the cell of `column` for each key in `on`, and the keys whose rows differ in it.

    Differing cells are concatenated, so that the sample is not dropped for a blank or excluded outcome in one of them.
    """
    variants = {
        key: list({make_label_key(cell): cell for cell in sorted(column.cells[row] for row in rows)}.values())
        for key, rows in rows_by_key.items()
    }
    cell_by_key = {key: cells[0] if is_filter else ID_SEPARATOR.join(cells) for key, cells in variants.items()}
    return [cell_by_key.get(key, "") for key in on.cells], {key for key, cells in variants.items() if len(cells) > 1}


def _note_shadowed_column(table: SampleTable, first: Column, cells: list[str], file: str) -> None:
    if any(cells[row] and make_label_key(first.cells[row]) != make_label_key(cells[row]) for row in table.rows):
        message = f"The column {first.name!r} differs between {first.file.name} and {file}. The first is used."
        table.notes.append(Note(code="samples.shadowed_column", message=message, warning=True))
