"""Parse blocks of cells as numbers. Arrow casts the plain numbers, and `cells` parses each distinct other cell."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.readers import cells
from omicfreeze.readers.table import Block, Table
from omicfreeze.schemas.file_formats import DecimalMark

_PLAIN_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_BYTES = np.arange(256, dtype=np.uint8)
_IS_DIGIT = np.isin(_BYTES, list(b"0123456789"))
_IS_NUMBER_START = np.isin(_BYTES, list(b"0123456789-."))
_SWAP_MARKS = np.frombuffer(bytes.maketrans(b".,", b",."), np.uint8)
_MAX_SAMPLED_CELLS = 2000


@dataclass(frozen=True)
class ParsedCells:
    values: Floats
    """NaN where a cell is missing or is text."""
    text_indices: Ints
    texts: pa.Array
    marker_indices: dict[str, Ints]
    """The indices of the cells that hold each missing-value marker other than a blank."""


def _get_buffers(strings: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    _, offsets, content = strings.buffers()
    return np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset), np.frombuffer(content, np.uint8)


def _mask_plain_numbers(strings: pa.Array) -> Bools:
    """Estimate the mask from the first and last byte of each cell, which is much faster than a regular expression."""
    offsets, content = _get_buffers(strings)
    if not len(content):
        return np.zeros(len(strings), bool)
    first, last = content.take(offsets[:-1], mode="clip"), content.take(offsets[1:] - 1, mode="clip")
    is_plain: Bools = _IS_NUMBER_START.take(first) & _IS_DIGIT.take(last) & (offsets[1:] > offsets[:-1])
    return is_plain


def _swap_decimal_marks(strings: pa.Array) -> pa.Array:
    offsets, content = _get_buffers(strings)
    return pa.StringArray.from_buffers(len(strings), pa.py_buffer(offsets), pa.py_buffer(_SWAP_MARKS[content]))


def _cast_to_float(strings: pa.Array, is_plain: Bools) -> Floats:
    """Cast the cells where `is_plain`, and return NaN elsewhere. A validity bitmap avoids copying `strings`."""
    valid = pa.py_buffer(np.packbits(is_plain, bitorder="little"))
    offsets, _ = _get_buffers(strings)
    masked = pa.StringArray.from_buffers(len(strings), pa.py_buffer(offsets), strings.buffers()[2], valid)
    values: Floats = masked.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    return values


def parse_cells(
    strings: pa.Array, decimal: DecimalMark, markers: Collection[str] = cells.MISSING_MARKERS
) -> ParsedCells:
    normalized = _swap_decimal_marks(strings) if decimal == "," else strings
    is_plain = _mask_plain_numbers(normalized)
    try:
        values = _cast_to_float(normalized, is_plain)
    except pa.ArrowInvalid:
        is_plain = pc.match_substring_regex(normalized, _PLAIN_NUMBER).to_numpy(zero_copy_only=False)
        values = _cast_to_float(normalized, is_plain)
    other_indices = np.flatnonzero(~is_plain)
    encoded = strings.take(other_indices).dictionary_encode()
    codes = encoded.indices.to_numpy()
    distinct_cells = [cells.clean_cell(cell) for cell in encoded.dictionary.to_pylist()]
    distinct_values = [cells.parse_cell(cell, decimal, markers) for cell in distinct_cells]
    values[other_indices] = np.array(distinct_values, np.float64)[codes]
    is_text = np.array([value is None for value in distinct_values], bool)[codes]
    marker_codes: dict[str, list[int]] = {}
    for code, cell in enumerate(distinct_cells):
        if cell and cell in markers:
            marker_codes.setdefault(cell, []).append(code)
    marker_indices = {marker: other_indices[np.isin(codes, group)] for marker, group in marker_codes.items()}
    texts = pa.array(distinct_cells, pa.string()).take(codes[is_text])
    return ParsedCells(values, other_indices[is_text], texts, marker_indices)


def _has_thousands_points(block: Block) -> bool:
    """Return whether a column mixes 987 with 1.234, as counts with thousands separators do."""

    def mask_matching_columns(pattern: str) -> Bools:
        is_match = pc.match_substring_regex(block.cells, pattern).to_numpy(zero_copy_only=False)
        return np.asarray(is_match.reshape(len(block.line_numbers), -1).any(axis=0))

    return bool((mask_matching_columns(r"^[1-9]\d{0,2}$") & mask_matching_columns(r"^[1-9]\d{0,2}\.\d{3}$")).any())


def detect_block_decimal_mark(block: Block, table: Table) -> DecimalMark | None:
    """Return the decimal mark of `block`, if any. The first column is tried last: it may hold ids such as 1.10."""
    offsets, content = _get_buffers(block.cells)
    mark_offsets = np.flatnonzero((content == ord(".")) | (content == ord(",")))
    mark_offsets = mark_offsets[(mark_offsets >= offsets[0]) & (mark_offsets < offsets[-1])]
    cell_indices = np.searchsorted(offsets, mark_offsets, side="right") - 1
    last_bytes = content[offsets[cell_indices + 1] - 1]
    cell_indices = cell_indices[_IS_DIGIT[last_bytes] | (last_bytes == ord(" "))]
    in_first_column = cell_indices % (len(block.cells) // len(block.line_numbers)) == 0
    separator = table.dialect.separator

    def should_assume_point() -> bool:
        return separator == "," or (separator != ";" and not _has_thousands_points(block))

    for indices in (cell_indices[~in_first_column], cell_indices[in_first_column]):
        sampled_cells = block.cells.take(indices[:: len(indices) // _MAX_SAMPLED_CELLS + 1]).to_pylist()
        if mark := cells.detect_decimal_mark(sampled_cells, table.file_name, should_assume_point=should_assume_point):
            return mark
    return None
