"""Read the wide and long exports of Olink's software, from text, a workbook or Parquet."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from omicfreeze.arrays import Bools
from omicfreeze.errors import make_input_error
from omicfreeze.readers import limits
from omicfreeze.readers.annotated import FrameTable, TextMatrixTable, make_row_splitter, report_controls
from omicfreeze.readers.layouts import Layout
from omicfreeze.readers.long_tables import (
    count_repeats,
    encode_keys,
    find_first_rows,
    pivot_cells,
    read_columns,
    separate_repeats,
)
from omicfreeze.readers.sheets import CELL_DELIMITER, Sheet
from omicfreeze.readers.table import Table
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note

_MAX_HEADER_ROWS = 12
_VALUE_COLUMNS = ("npx", "quantifiedvalue")
_QC_COLUMNS = ("qcwarning", "sampleqc")
_CONTROL_ASSAY = r"(?i)((inc|det|ext|amp) ctrl|(incubation|detection|extension|amplification) control)\b"
_STATISTIC_ROW = re.compile(
    r"(?i)(max|plate)? ?LOD|[LU]LOQ|Missing Data freq\.?|Normalization|Assay warning|Lowest quantifiable level"
)


@dataclass(frozen=True)
class _Export:
    """The arguments of `TextMatrixTable`. `assays` is indexed by OlinkID."""

    samples: pd.DataFrame
    assays: pd.DataFrame
    get_cells: Callable[[slice], pa.Array]
    notes: list[Note]


def _normalize_name(name: str) -> str:
    """Return a key that is equal for the spellings of different software versions: `Sample_Type` and `SampleType`."""
    return re.sub(r"[ _]", "", name).casefold()


def _index_columns(table: Table) -> dict[str, int]:
    return {_normalize_name(name): index for index, name in enumerate(table.columns[:100])}


def _is_long(table: Table) -> bool:
    columns = _index_columns(table)
    return {"sampleid", "olinkid", "assay"} <= set(columns) and any(name in columns for name in _VALUE_COLUMNS)


def _read_wide_header(table: Table) -> dict[str, tuple[int, str]]:
    """Return the rows that describe the assays by their first cell, or nothing if `table` is not a wide export."""
    rows = islice(table.iter_rows(), _MAX_HEADER_ROWS) if isinstance(table, Sheet) else ()
    header = {row[1].partition(CELL_DELIMITER)[0].strip(): row for row in rows}
    names = [name for name in ("Panel", "Assay", "Uniprot ID", "OlinkID", "Unit") if name in header]
    return {name: header[name] for name in names} if {"Assay", "OlinkID"} <= set(names) else {}


def _report_qc_flags(flags: pd.Series[bool]) -> list[Note]:
    """Return a note about the samples, which index `flags`, that have a flag."""
    count = flags.index[flags].nunique()
    message = f"Samples with an Olink QC warning or failure, which are kept: {count:,}."
    return [Note(code="table.qc_warning", message=message, warning=True)] if count else []


def _is_qc_flag(cells: pd.Series[str]) -> pd.Series[bool]:
    return cells.str.contains("warn|fail", case=False)


def _read_wide(table: Sheet) -> _Export:
    header = _read_wide_header(table)
    fields = pd.DataFrame({name: pd.Series(text.split(CELL_DELIMITER)) for name, (_, text) in header.items()})
    fields = fields.fillna("").map(str.strip).rename(columns={"Uniprot ID": "UniProt"})
    is_control = fields["Assay"].str.match(_CONTROL_ASSAY).to_numpy()
    is_assay = fields["OlinkID"].str.match(r"OID\d").to_numpy() & ~is_control
    annotation_indices = [0, *np.flatnonzero(~is_assay & ~is_control & (fields["Assay"] != ""))[1:].tolist()]
    last_header_line, rows, annotations = max(number for number, _ in header.values()), [], []
    for number, text in table.iter_rows():
        cells = text.split(CELL_DELIMITER)
        if (
            number <= last_header_line
            or not text.strip(CELL_DELIMITER + " ")
            or _STATISTIC_ROW.fullmatch(cells[0].strip())
        ):
            continue
        if len(cells) != len(fields):
            message = f"{table.row_term} {number} has {len(cells)} cells, but the row of assays has {len(fields)}."
            raise make_input_error("table.ragged", f"{message} Export the file again.", table.file_name)
        rows.append(text)
        annotations.append([cells[index].strip() for index in annotation_indices])
        limits.check_shape(len(rows), len(fields), table.file_name)
    names = ["SampleID", *fields["Assay"].iloc[annotation_indices[1:]]]
    samples = pd.DataFrame(annotations, columns=names, dtype=str).set_index("SampleID")
    flags = samples.loc[:, [_normalize_name(name) in _QC_COLUMNS for name in names[1:]]].apply(_is_qc_flag)
    notes = report_controls("assays", fields["Assay"][is_control].tolist()) + _report_qc_flags(flags.any(axis=1))
    return _Export(
        samples, fields[is_assay].set_index("OlinkID"), make_row_splitter(rows, CELL_DELIMITER, is_assay), notes
    )


def _read_long_frame(table: Table, dialect: Dialect) -> tuple[pd.DataFrame, pa.ChunkedArray]:
    """Return the categorical annotations under their normalized names, and the values. A layer needs few columns."""
    indices = _index_columns(table)
    value_index = indices.pop(next(name for name in _VALUE_COLUMNS if name in indices))
    if isinstance(dialect, Layer):
        names = {"sampleid", "sampletype", "olinkid", "assay", "assaytype", *_QC_COLUMNS}
        names |= {_normalize_name(name) for name in (*dialect.id_columns, dialect.feature_id) if name}
        indices = {name: index for name, index in indices.items() if name in names}
    values, *columns = read_columns(table, [value_index, *indices.values()])
    return pd.DataFrame({name: columns.pop(0).to_pandas() for name in indices}), values


def _mask_controls(frame: pd.DataFrame) -> tuple[Bools, list[Note]]:
    """Return a mask of the rows of control samples and control assays, and their notes."""
    is_assay = frame["assay"].str.match(_CONTROL_ASSAY)
    if "assaytype" in frame:
        is_assay |= frame["assaytype"].str.endswith("ctrl")
    notes = report_controls("assays", frame[is_assay].drop_duplicates("olinkid")["assay"].tolist())
    # Without the type SAMPLE the column is the study's own, and "Control" is a group of participants.
    if "sampletype" not in frame or not frame["sampletype"].str.fullmatch("sample", case=False).any():
        return is_assay.to_numpy(), notes
    is_sample = frame["sampletype"].str.contains("control|calibrator", case=False)
    notes += report_controls("samples", frame[is_sample].drop_duplicates("sampleid")["sampletype"].tolist())
    return (is_assay | is_sample).to_numpy(), notes


def _read_long(table: Table, dialect: Dialect) -> _Export:
    frame, values = _read_long_frame(table, dialect)
    headers = {name: table.columns[index] for name, index in _index_columns(table).items()}
    is_control, notes = _mask_controls(frame)
    if is_control.all():
        raise make_input_error("table.empty", "has only control samples and control assays.", table.file_name)
    if is_control.any():
        frame, values = frame[~is_control].reset_index(drop=True), values.filter(~is_control)
    for name in frame.columns.intersection(list(_QC_COLUMNS)):
        notes += _report_qc_flags(_is_qc_flag(frame.set_index("sampleid")[name]))
    id_columns = dialect.id_columns if isinstance(dialect, Layer) else ()
    keys = ["sampleid", *frame.columns.intersection([_normalize_name(name) for name in id_columns])]
    rows, columns = encode_keys([frame[key] for key in keys])[0], encode_keys([frame["olinkid"]])[0]
    # A repeated measurement starts another row with the same id, which is an error only if the cohort uses that id.
    rows = separate_repeats(rows, count_repeats(rows, columns, table.file_name))
    samples, assays = (frame.iloc[find_first_rows(codes)] for codes in (rows, columns))
    if not isinstance(dialect, Layer):
        is_constant = [(samples[name].array[rows] == frame[name].array).all() for name in frame.columns]
        samples = samples.loc[:, is_constant | (frame.columns == "sampleid")]
    return _Export(
        samples.astype(str).rename(columns=headers).set_index(headers["sampleid"]),
        assays.astype(str).rename(columns=headers | {"assay": "Assay", "olinkid": "OlinkID"}).set_index("OlinkID"),
        pivot_cells(rows, columns, values, table.file_name),
        notes,
    )


def _convert_table(table: Table, dialect: Dialect) -> Table:
    export = _read_wide(table) if isinstance(table, Sheet) and not _is_long(table) else _read_long(table, dialect)
    resolved = table.dialect.model_copy(update={"format": "olink"})
    if not isinstance(dialect, Layer):
        return FrameTable(export.samples, table.file_name, resolved)
    # Panels share some assays, such as IL6. Their measurements are separate features.
    assays = export.assays.reset_index()
    assays.index = pd.Index(
        assays["Assay"].mask(assays["Assay"].duplicated(keep=False), assays["Assay"] + "_" + assays["OlinkID"])
    ).rename(None)
    return TextMatrixTable(export.samples, assays, export.get_cells, dialect, table.file_name, resolved, export.notes)


READER = Layout(is_match=lambda table: _is_long(table) or bool(_read_wide_header(table)), convert_table=_convert_table)
