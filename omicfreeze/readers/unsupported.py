"""Recognize content that is not a supported table, and say how to convert it."""

import re

from omicfreeze.errors import InputError, make_input_error

_WRITE_TABLE = "and write the table as CSV or Parquet"
_PROCESS_RAW_DATA = "Process it into a table of samples and features first"
_SIGNATURES = (
    (rb"\$FL[23]@", "an SPSS file", f"Load it with pandas.read_spss(), {_WRITE_TABLE}"),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", f"Load it with pandas.read_sas(), {_WRITE_TABLE}"),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0", "a Stata file", f"Load it with pandas.read_stata(), {_WRITE_TABLE}"),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", "Export it with writetable()"),
    (rb"SQLite format 3\0", "an SQLite database", "Export the table with `sqlite3 -header -csv`"),
    (rb"\x93NUMPY", "a NumPy array", f"Add sample and feature ids in a DataFrame, {_WRITE_TABLE}"),
    (rb"\x80[\x02-\x05]", "a Python pickle, which can run code", f"If you trust it, load it, {_WRITE_TABLE}"),
    (rb"FEA1\0", "a Feather file of version 1", "Write it again with write_feather() of the R package arrow"),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", f"Load it with xarray.open_dataset(), {_WRITE_TABLE}"),
    (rb"%%MatrixMarket", "a Matrix Market file", "Load it with its ids in anndata, and write it as .h5ad"),
    (rb"%PDF-", "a PDF document", "Obtain the table as CSV or as a workbook"),
    (rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", "a tar, 7z or RAR archive", "Unpack it, and set `path` to the table"),
    (rb"##fileformat=VCF|BCF\x02", "a VCF or BCF file", "Convert it with `plink2 --export A`, or to MAF with vcf2maf"),
    (rb"\x6c\x1b[\x01\x10]", "a PLINK genotype file", "Export it with `plink2 --export A`"),
    (rb"\^(DATABASE|SERIES|DATASET|SAMPLE) = ", "a GEO SOFT file", "Download the series matrix instead"),
    (rb"BAM\x01|CRAM[\x02-\x04]|@HD\tVN:", "a file of sequence alignments", _PROCESS_RAW_DATA),
    (rb"[>@][^\n]*\n[ACGTUN]{20,}\r?\n", "a FASTA or FASTQ file", _PROCESS_RAW_DATA),
    (rb"FCS\d\.\d {4}", "an FCS file of cytometry events", _PROCESS_RAW_DATA),
    (rb"IDAT.\0|\[CEL\]|\x40\0\0\0\x04\0\0\0|\x3b\x01\0\0", "a raw microarray file (IDAT or CEL)", _PROCESS_RAW_DATA),
    (rb"<\?xml.{,500}<(indexedmzML|mzML|mzXML)", "a file of mass spectra", _PROCESS_RAW_DATA),
    (rb"<\?xml.{,500}urn:schemas-microsoft-com:office:spreadsheet", "an Excel 2003 XML file", "Save it as xlsx"),
    (rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:', "a JSON file", f"Load it with pandas.read_json(), {_WRITE_TABLE}"),
)


def make_unsupported_error(description: str, remedy: str, file_name: str) -> InputError:
    return make_input_error("file.unsupported", f"is {description}. omicfreeze does not read it. {remedy}.", file_name)


def check_supported(head: bytes, file_name: str) -> None:
    """Raise `InputError` if the first bytes `head` identify a format that has no reader."""
    for signature, description, remedy in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            raise make_unsupported_error(description, remedy, file_name)
