"""A file format is added with one module and one registration."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import omicfreeze
from omicfreeze.readers import formats
from omicfreeze.schemas.file_formats import FileFormat

TRIAL_MODULE = '''
"""The magic bytes, followed by a JSON object of tables, each an object of columns."""

import json

from omicfreeze.errors import make_input_error
from omicfreeze.readers.table import Reader, Table, TableEntry, make_block
from omicfreeze.schemas.file_formats import Dialect

MAGIC = b"TRIAL"


def read_tables(path, file_name):
    try:
        return json.loads(path.read_bytes().removeprefix(MAGIC))
    except ValueError:
        raise make_input_error("file.damaged", "is truncated.", file_name) from None


class TrialTable(Table):
    def __init__(self, path, file_name, dialect):
        self.file_name, self.dialect = file_name, Dialect(format="trial", decimal=".", sheet=dialect.sheet)
        self._cells = read_tables(path, file_name)[dialect.sheet]
        self.columns = list(self._cells)

    def iter_blocks(self, column_indices):
        yield make_block([self._cells[self.columns[index]] for index in column_indices], ".")


def list_tables(path, file_name, dialect):
    return [TableEntry({"sheet": name}, name) for name in read_tables(path, file_name)]


READER = Reader(open_table=TrialTable, suffixes=(".json",), magic=MAGIC, list_tables=list_tables)
'''

SCRIPT = """
import json, sys, tomllib
from pathlib import Path

from omicfreeze.drafting.draft import draft_protocol
from omicfreeze.readers.matrices import read_matrix
from omicfreeze.schemas.layers import Layer

study = Path(sys.argv[1])
draft = draft_protocol(study).text
layer = Layer(path="tables", format="trial", sheet="rna")
matrix = read_matrix(study / "tables", "tables", layer, is_sample_id=lambda ids: [id.startswith("S") for id in ids])
print(json.dumps([draft, tomllib.loads(draft)["cohorts"]["study"], matrix.dialect.format, matrix.values.tolist()]))
"""


def test_each_format_module_is_registered():
    module_names = {path.stem for path in Path(formats.__file__).parent.glob("[!_]*.py")}
    assert set(formats.load_readers()) == set(get_args(FileFormat)) == module_names


def test_registered_trial_format_is_detected_validated_surveyed_and_read(tmp_path):
    package = shutil.copytree(Path(omicfreeze.__file__).parent, tmp_path / "omicfreeze")
    (package / "readers/formats/trial.py").write_text(TRIAL_MODULE)
    registry = package / "schemas/file_formats.py"
    registry.write_text(registry.read_text().replace('"h5mu"', '"h5mu", "trial"', 1))

    ids = ["S1", "S2", "S3", "S4"]
    tables = {"samples": {"id": ids, "status": ["ill", "healthy"] * 2}, "rna": {"id": ids, "TP53": [1.5, 2, 3, 4]}}
    (study := tmp_path / "study").mkdir()
    (study / "tables").write_text("TRIAL" + json.dumps(tables))
    (study / "truncated.json").write_text("TRIAL{")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, study], cwd=tmp_path)

    draft, cohort, file_format, values = json.loads(output)
    assert cohort["samples"] == {"path": "tables", "sheet": "samples", "id": "id"}
    assert cohort["layers"] == {
        "rna": {"path": "tables", "sheet": "rna", "orientation": "samples_in_rows"},
        "truncated": {"path": "truncated.json"},  # Without the registered suffix, it would be skipped.
    }
    assert "file.damaged" in draft
    assert (file_format, values) == ("trial", [[1.5], [2], [3], [4]])
