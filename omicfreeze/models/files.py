"""Write and read a model file: a ZIP file of JSON and NumPy arrays, each pinned by `index.json`."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from omicfreeze.arrays import Floats
from omicfreeze.comparators.operators.catalogue import OPERATOR_PATHS, get_operator_class, get_operator_name
from omicfreeze.comparators.operators.graph import Operator, Values
from omicfreeze.comparators.plugins.contract import check_prediction
from omicfreeze.errors import make_input_error, make_integrity_error
from omicfreeze.models.card import render_card
from omicfreeze.models.detection import GRAPH_MEMBER, HEADER_MEMBER, is_model_file
from omicfreeze.models.limits import BoundedScope, ColumnBudget
from omicfreeze.models.model import PROBE_SAMPLE_COUNT, FittedModel
from omicfreeze.schemas.models import ModelHeader, ModelIndex, StoredGraph, StoredOperator
from omicfreeze.store.filesystem import hash_bytes
from omicfreeze.store.serialization import compute_pin, parse_record

FORMAT = 1
INDEX_MEMBER, CARD_MEMBER = "index.json", "MODEL_CARD.md"
BASE_UNPACKED_BYTES, MAX_COMPRESSION_RATIO = 2**28, 200
PROBE_TOLERANCE = 1e-5
"""Relative to the largest prediction."""
UPGRADE_ADVICE = "A later release of omicfreeze wrote it. Upgrade omicfreeze."


class _Encoder:
    """Collects arrays as members. Equal arrays are stored once."""

    def __init__(self, operators: list[Operator]) -> None:
        self.indices = {operator: index for index, operator in enumerate(operators)}
        self.names: dict[bytes, str] = {}

    def add_array(self, array: Values) -> str:
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        return self.names.setdefault(buffer.getvalue(), f"arrays/{len(self.names)}.npy")

    def encode_value(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(self.encode_value, value))
        if isinstance(value, Operator):
            return {"operator": self.indices[value]}
        if isinstance(value, np.ndarray):
            return {"array": self.add_array(value)}
        return value.item() if isinstance(value, np.generic) else value

    def encode_operator(self, operator: Operator) -> StoredOperator:
        values = {field.name: self.encode_value(getattr(operator, field.name)) for field in fields(operator)}
        return StoredOperator(operator=get_operator_name(operator), fields=values)


def write_model(file: BinaryIO, model: FittedModel) -> str:
    """Write `model` to `file`, and return its id. Equal models give equal bytes."""
    encoder = _Encoder(model.operators)
    graph = StoredGraph(
        operators=tuple(map(encoder.encode_operator, model.operators)),
        moments={name: encoder.add_array(moments) for name, moments in model.moments.items()},
        # A plug-in may reject the probe's values, and `verify` does not execute it.
        probe=encoder.add_array(
            np.zeros(0) if model.executes_code else model.predict_values(model.make_probe_layers())
        ),
    )
    members = {
        HEADER_MEMBER: model.header.to_canonical_json(),
        CARD_MEMBER: render_card(model).encode(),
        GRAPH_MEMBER: graph.to_canonical_json(),
        **{name: content for content, name in encoder.names.items()},
    }
    return write_members(file, members)


def write_members(file: BinaryIO, members: dict[str, bytes]) -> str:
    """Write `members` and their index, and return the digest of the index."""
    pins = {name: compute_pin(content) for name, content in members.items()}
    index = ModelIndex(format=FORMAT, files=pins).to_canonical_json()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | {INDEX_MEMBER: index}).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    return hash_bytes(index)


@contextmanager
def convert_format_errors(path: Path) -> Iterator[None]:
    """Convert the built-in exceptions that damaged or forged content can raise."""
    try:
        yield
    except (
        *(ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, StopIteration, TypeError, ValueError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        message = f"is damaged or has been altered ({error!r:.200}). Restore it from a copy."
        raise make_integrity_error("model.invalid", message, str(path)) from None


def read_members(path: Path) -> tuple[str, dict[str, bytes]]:
    """Return the model id and the members of the file `path`, after checking each against the index."""
    if not is_model_file(path):
        problem = "is not a model file" if path.exists() else "does not exist"
        raise make_input_error("model.not_found", f"{problem}. `omicfreeze fit` writes a model.", str(path))
    with convert_format_errors(path), zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        entries = archive.infolist()
        if sum(each.file_size for each in entries) > BASE_UNPACKED_BYTES + MAX_COMPRESSION_RATIO * path.stat().st_size:
            raise ValueError(f"it unpacks to over {MAX_COMPRESSION_RATIO} times its size")
        if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in entries):
            raise ValueError("a member has an unsupported compression method")
        members = {each.filename: archive.open(each).read(each.file_size + 1) for each in entries}
        if len(members) < len(entries):
            raise ValueError("two members have the same name")
        index = parse_record(ModelIndex, index_content := members.pop(INDEX_MEMBER), INDEX_MEMBER)
    if index.format > FORMAT:
        raise make_input_error("model.format", f"has format {index.format}. {UPGRADE_ADVICE}", str(path))
    pins = {name: compute_pin(content) for name, content in members.items()}
    if changed := sorted(name for name in {*pins, *index.files} if pins.get(name) != index.files.get(name)):
        message = f"its member {changed[0]!r:.100} was changed, added or removed after `fit`. Restore it from a copy."
        raise make_integrity_error("model.changed", message, str(path))
    return hash_bytes(index_content), members


def _decode_array(content: bytes) -> Values:
    """Parse a `.npy` member. Unlike `np.load`, this cannot allocate more than the size of `content`."""
    np.lib.format.read_magic(buffer := io.BytesIO(content))
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(buffer)
    if dtype.kind not in "biuf" or is_fortran or len(shape) > 2:
        raise ValueError(f"an array has an unsupported type, shape or order ({dtype}, {shape})")
    return np.frombuffer(content, dtype, offset=buffer.tell()).reshape(shape).astype(dtype.newbyteorder("="))


def _decode_value(value: Any, operators: list[Operator], get_array: Callable[[str], Values]) -> Any:
    if isinstance(value, list):
        return tuple(_decode_value(item, operators, get_array) for item in value)
    if isinstance(value, dict):
        return operators[value["operator"]] if "operator" in value else get_array(value["array"])
    return value


@dataclass(frozen=True)
class StoredModel:
    id: str
    model: FittedModel
    card: str


def read_model(path: Path) -> StoredModel:
    """Read and check the model file `path`. No code of the file is executed."""
    model_id, members = read_members(path)
    get_array = cache(lambda name: _decode_array(members[name]))  # A graph may refer to one member many times.
    with convert_format_errors(path):
        header = parse_record(ModelHeader, members[HEADER_MEMBER], HEADER_MEMBER)
        graph, operators = parse_record(StoredGraph, members[GRAPH_MEMBER], GRAPH_MEMBER), list[Operator]()
        for stored in graph.operators:
            if stored.operator not in OPERATOR_PATHS:
                message = f"has the unknown operator {stored.operator!r:.80}. {UPGRADE_ADVICE}"
                raise make_input_error("model.format", message, str(path))
            values = {name: _decode_value(value, operators, get_array) for name, value in stored.fields.items()}
            operators.append(get_operator_class(stored.operator)(**values))
        moments = {
            name: get_array(graph.moments[name]).reshape(2, len(layer.features))
            for name, layer in header.layers.items()
        }
        model = FittedModel(header, operators[-1], moments)
        if not model.executes_code:
            _check_probe(model, get_array(graph.probe), path)
        return StoredModel(model_id, model, members[CARD_MEMBER].decode())


def _check_probe(model: FittedModel, expected: Floats, path: Path) -> None:
    scope = BoundedScope(model.make_probe_layers(), PROBE_SAMPLE_COUNT, ColumnBudget(path.stat().st_size))
    actual = scope.evaluate(model.output).astype(np.float64)
    tolerance = PROBE_TOLERANCE * np.abs(expected).max() + 1e-12
    if check_prediction(actual, PROBE_SAMPLE_COUNT, model.task) or not np.allclose(actual, expected, 0, tolerance):
        message = "does not reproduce the predictions that `fit` recorded for its probe samples. It has been altered."
        raise make_integrity_error("model.probe", message, str(path))
