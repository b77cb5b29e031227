"""Recognise a model file without importing model code."""

import zipfile
from pathlib import Path

HEADER_MEMBER, GRAPH_MEMBER = "model.json", "graph.json"
ZIP_NAME_OFFSET = 30


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a ZIP file with a model's header. A truncated file is recognised by its first member."""
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return not {HEADER_MEMBER, GRAPH_MEMBER}.isdisjoint(archive.namelist())
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        with path.open("rb") as file:
            return file.read(ZIP_NAME_OFFSET + len(HEADER_MEMBER))[ZIP_NAME_OFFSET:] == HEADER_MEMBER.encode()
