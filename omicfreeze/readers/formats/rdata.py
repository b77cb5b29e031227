"""Read data frames and matrices from R's .rds and .RData files. No R code is run.

The library's parse tree is converted here, because its own converter drops repeated column names, dates and the names
of a character matrix, and fails on a whole workspace for one object that it does not know.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.readers import files, limits
from omicfreeze.readers.columnar import ArrowTable
from omicfreeze.readers.table import Reader, TableEntry, format_examples
from omicfreeze.readers.unsupported import make_unsupported_error
from omicfreeze.schemas.file_formats import Dialect

type _Node = Any
"""An `rdata.parser.RObject`."""

_REMEDY = "In R, save a data frame or matrix with saveRDS(), such as assay(x) and as.data.frame(colData(x))"
_ATOMIC_TYPES = ("LGL", "INT", "REAL", "CPLX", "STR")
_LATIN1_FLAG = 4


def _decode_string(node: _Node) -> str | None:
    if node.value is None:
        return None
    try:
        return str(node.value.decode("cp1252" if node.info.gp & _LATIN1_FLAG else "utf-8"))
    except UnicodeDecodeError:
        return str(node.value.decode("latin-1"))


def _read_pairlist(node: _Node) -> dict[str, _Node]:
    items = {}
    while node is not None and node.info.type.name == "LIST":
        if node.tag is not None:
            items[_decode_string((node.tag.referenced_object or node.tag).value) or ""] = node.value[0]
        node = node.value[1]
    return items


def _read_strings(node: _Node) -> list[str]:
    return [] if node is None or node.value is None else [_decode_string(item) or "" for item in node.value]


def _get_classes(node: _Node) -> list[str]:
    return _read_strings(_read_pairlist(node.attributes).get("class"))


def _convert_vector(node: _Node) -> pa.Array:
    if node.info.type.name == "STR":
        return pa.array(map(_decode_string, node.value), pa.string())
    if node.info.type.name == "CPLX":
        return pa.array(map(str, node.value), pa.string())
    classes, values = _get_classes(node), np.ma.getdata(node.value)
    if "integer64" in classes:
        return pa.array(values.view(np.int64), mask=values.view(np.int64) == np.iinfo(np.int64).min)
    array = pa.array(values, mask=np.ma.getmask(node.value) if np.ma.is_masked(node.value) else None, from_pandas=True)
    if "factor" in classes:
        return pa.array([None, *_read_strings(_read_pairlist(node.attributes)["levels"])], pa.string()).take(array)
    if "Date" in classes:
        return array.cast(pa.int32(), safe=False).cast(pa.date32())
    return array.cast(pa.int64(), safe=False).cast(pa.timestamp("s")) if "POSIXct" in classes else array


def _convert_matrix(node: _Node, limit: limits.Limit, file_name: str) -> tuple[list[str], list[pa.Array], list[str]]:
    """Return the column names, the columns and the row names of a dense matrix or a dgCMatrix."""
    attributes = {name.lower(): value for name, value in _read_pairlist(node.attributes).items()}
    row_count, column_count = attributes["dim"].value.tolist()
    limits.check_shape(row_count, column_count, file_name)
    row_names, names = map(_read_strings, attributes["dimnames"].value if "dimnames" in attributes else (None, None))
    if node.info.type.name == "S4":
        from scipy import sparse

        limit.check_count(row_count * column_count * np.float32().itemsize, file_name)
        matrix = sparse.csr_array(tuple(attributes[slot].value for slot in "xip"), (column_count, row_count))
        matrix.check_format(full_check=True)
        cells = pa.array(matrix.astype(np.float32).toarray().ravel())
    else:
        cells = _convert_vector(node)
    if len(cells) != row_count * column_count:
        raise ValueError("a matrix has fewer values than its dimensions")
    columns = [cells.slice(index * row_count, row_count) for index in range(column_count)]
    return names or [f"V{index + 1}" for index in range(column_count)], columns, row_names


def _convert_frame(node: _Node, limit: limits.Limit, file_name: str) -> tuple[list[str], list[pa.Array], list[str]]:
    """Return the same of a data frame. A matrix column, such as a Surv object, becomes columns `name.column`."""
    attributes = _read_pairlist(node.attributes)
    row_names = _convert_vector(attributes["row.names"]).to_pylist()
    is_automatic = len(row_names) == 2 and row_names[0] is None
    row_count = abs(row_names[1]) if is_automatic else len(row_names)
    limits.check_shape(row_count, len(node.value), file_name)
    names, columns = [], []
    for name, column in zip(_read_strings(attributes.get("names")), node.value, strict=True):
        if column.info.type.name not in _ATOMIC_TYPES:
            names.append(name)
            columns.append(pa.nulls(row_count, pa.list_(pa.null())))
        elif _is_matrix(column) and len(column.value) != row_count:
            matrix_names, matrix_columns, _ = _convert_matrix(column, limit, file_name)
            names += [f"{name}.{matrix_name}" for matrix_name in matrix_names]
            columns += matrix_columns
        else:
            names.append(name)
            columns.append(_convert_vector(column))
    return names, columns, [] if is_automatic else [str(name) for name in row_names]


def _is_matrix(node: _Node) -> bool:
    dimensions = _read_pairlist(node.attributes).get("dim")
    return node.info.type.name in _ATOMIC_TYPES and dimensions is not None and len(dimensions.value) == 2


def _iter_tables(node: _Node, element: str) -> Iterator[tuple[str, _Node]]:
    """Yield each data frame and matrix in a workspace or in nested lists, with its path of names."""
    if _is_matrix(node) or {"data.frame", "dgCMatrix"}.intersection(_get_classes(node)):
        yield element, node
        return
    children = _read_pairlist(node)
    if node.info.type.name == "VEC":
        names = _read_strings(_read_pairlist(node.attributes).get("names")) or [""] * len(node.value)
        for index, (name, child) in enumerate(zip(names, node.value, strict=True), 1):
            children[name if name and name not in children else f"{name}@{index}"] = child
    for name, child in children.items():
        yield from _iter_tables(child, f"{element}/{name}" if element else name)


@contextmanager
def _open_tables(path: Path, file_name: str) -> Iterator[dict[str, _Node]]:
    from rdata import parser

    content = b"".join(files.iter_chunks(path, file_name, limits.R_DATA))

    def limit_sequence(constructor: Any) -> Any:
        def expand_sequence(state: _Node) -> Any:
            limits.ROWS.check_count(int(state.value[0]), file_name)
            return constructor(state)

        return expand_sequence

    constructors = {
        name: limit_sequence(constructor) if name.startswith(b"compact_") else constructor
        for name, constructor in parser.DEFAULT_ALTREP_MAP.items()
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern the file's suffix.
            root = parser.parse_data(content, altrep_constructor_dict=constructors).object
        del content
        if not (tables := dict(_iter_tables(root, ""))):
            classes = [name for node in (root, *_read_pairlist(root).values()) for name in _get_classes(node)]
            suffix = f" (its objects have the classes {format_examples(classes)})" if classes else ""
            raise make_unsupported_error(f"an R file with no data frame or matrix{suffix}", _REMEDY, file_name)
        yield tables
    except (NotImplementedError, RecursionError, KeyError) as error:
        raise make_unsupported_error(f"an R file with an unsupported object ({error})", _REMEDY, file_name) from None
    except (ValueError, TypeError, IndexError, AttributeError, AssertionError, OverflowError) as error:
        message = f"is a truncated or invalid R file ({error}). Copy or save it again."
        raise make_input_error("file.damaged", message, file_name) from None


def _open_table(path: Path, file_name: str, dialect: Dialect) -> ArrowTable:
    with _open_tables(path, file_name) as tables:
        element = next(iter(tables)) if dialect.element is None and len(tables) == 1 else dialect.element
        if element not in tables:
            message = f"has the tables {format_examples(list(tables), 20)}. Set `element` to the one to read."
            raise make_input_error("table.element", message + suggest_closest(element or "", list(tables)), file_name)
        convert = _convert_frame if "data.frame" in _get_classes(tables[element]) else _convert_matrix
        names, columns, row_names = convert(tables[element], limits.get_expansion_limit(path, dialect), file_name)
        if row_names:
            names, columns = ["", *names], [pa.array(row_names), *columns]
        table = ArrowTable(pa.table(columns, names), path, file_name, dialect, "rdata")
    table.dialect = table.dialect.model_copy(update={"element": element or None})
    return table


def _list_tables(path: Path, file_name: str, _: Dialect) -> list[TableEntry]:
    with _open_tables(path, file_name) as tables:
        entries = [TableEntry({"element": element}, element.replace("/", "_")) for element in tables]
    return entries if len(entries) > 1 else [TableEntry()]


READER = Reader(
    open_table=_open_table,
    suffixes=(".rds", ".rdata", ".rda"),
    magic=rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]|B\n[\x02\x03]\0\0\0|A\r?\n[23]\r?\n\d{6}\r?\n",
    supports_compression=True,
    list_tables=_list_tables,
)
