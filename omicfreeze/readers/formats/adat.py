"""Read SomaScan ADAT: the row metadata as a sample table, and the RFU matrix as a layer."""

import re
from itertools import dropwhile, islice
from pathlib import Path

import pandas as pd

from omicfreeze.errors import make_input_error
from omicfreeze.readers import files, limits
from omicfreeze.readers.annotated import FrameTable, TextMatrixTable, make_row_splitter, report_controls
from omicfreeze.readers.table import Reader, Table, TableEntry
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer

_FIRST_LINE = re.compile(r"!Checksum\t|\^HEADER\s")
_CONTROL_SAMPLE_TYPES = ("Buffer", "Calibrator", "QC")
_CONTROL_ANALYTE_TYPE = r"Hybridization Control|Non-Biotin|Non-Cleavable|Spuriomer"


def _read_table(path: Path, file_name: str, dialect: Dialect) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return the sample metadata, the analyte metadata, and each sample's tab-separated values.

    An analyte field's line is indented past the sample fields, and starts with its name. A header of the sample fields
    follows. Each sample's line has those fields, an empty cell below the analyte field names, and its values.
    """
    lines = dropwhile(
        lambda row: not row[1].startswith("^TABLE_BEGIN"), files.iter_lines(path, file_name, dialect.encoding)
    )
    analyte_fields: dict[str, list[str]] = {}
    header: list[str] = []
    sample_rows, value_rows, indent, analyte_count = [], [], 0, 0
    for number, line in islice(lines, 1, None):
        if not (line := line.rstrip("\n")).strip():
            continue
        if not header and line.startswith("\t"):
            indent = indent or len(line) - len(line.lstrip("\t"))
            name, *values = line[indent:].split("\t")
            analyte_count = analyte_count or len(line[indent:].rstrip("\t").split("\t")) - 1
            analyte_fields[name] = (values + [""] * analyte_count)[:analyte_count]
        elif not header:
            header = line.split("\t")[:indent]
        else:
            *fields, values_text = line.split("\t", indent + 1)
            values_text, *margin = values_text.rsplit("\t", max(0, values_text.count("\t") + 1 - analyte_count))
            if len(fields) != indent + 1 or values_text.count("\t") + 1 != analyte_count or any(margin):
                message = f"line {number} does not have {indent} sample fields and {analyte_count:,} values."
                raise make_input_error("table.ragged", f"{message} If it is truncated, copy it again.", file_name)
            sample_rows.append(fields[:indent])
            value_rows.append(values_text)
            limits.check_shape(len(value_rows), analyte_count, file_name)
    if "SeqId" not in analyte_fields or "SampleId" not in header or len(set(header)) != indent or not value_rows:
        message = "is an ADAT file without a line of SeqId, a SampleId column or samples below ^TABLE_BEGIN."
        raise make_input_error("table.header", f"{message} Copy or export it again.", file_name)
    samples = pd.DataFrame(sample_rows, columns=header).set_index("SampleId")
    return samples, pd.DataFrame(analyte_fields).set_index("SeqId"), value_rows


def _open_table(path: Path, file_name: str, dialect: Dialect) -> Table:
    samples, analytes, value_rows = _read_table(path, file_name, dialect)
    resolved = Dialect(format="adat", encoding=dialect.encoding, decimal=dialect.decimal or ".")
    sample_types = samples.get("SampleType", pd.Series("", samples.index))
    is_sample = ~sample_types.isin(_CONTROL_SAMPLE_TYPES).to_numpy()
    notes = report_controls("samples", sample_types[~is_sample].tolist())
    if not isinstance(dialect, Layer):
        return FrameTable(samples[is_sample], file_name, resolved, notes)
    analyte_types = analytes.get("Type", pd.Series("", analytes.index))
    is_analyte = ~analyte_types.str.match(_CONTROL_ANALYTE_TYPE).to_numpy()
    notes += report_controls("analytes", analyte_types[~is_analyte].tolist())
    get_cells = make_row_splitter(
        [row for row, keep in zip(value_rows, is_sample, strict=True) if keep], "\t", is_analyte
    )
    return TextMatrixTable(samples[is_sample], analytes[is_analyte], get_cells, dialect, file_name, resolved, notes)


READER = Reader(
    open_table=_open_table,
    suffixes=(".adat",),
    is_match=lambda path, file_name, dialect: bool(_FIRST_LINE.match(files.read_first_line(path, file_name, dialect))),
    supports_compression=True,
    list_tables=lambda *_: [TableEntry(is_annotation=False), TableEntry(is_annotation=True)],
)
