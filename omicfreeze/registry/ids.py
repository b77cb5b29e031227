"""Match the labels of a layer or a joined table to the ids of the sample table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from omicfreeze.arrays import Bools, Ints
from omicfreeze.errors import make_input_error
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.input_files import ID_SEPARATOR

_INTEGER = re.compile(r"0*(\d+)(?:\.0+)?")
_PUNCTUATION = re.compile(r"[\W_]")
_INNER_SPACE = re.compile(r"(?<=\S) (?=\S)")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_BARCODE = re.compile(r"(tcga\.\w\w\.\w{4})(?:\.(\d\d).*)?")


def normalize_id(label: str) -> str:
    """Return a key that ignores case, whitespace and the difference between `007`, `7` and `7.0`."""
    folded = "".join(unicodedata.normalize("NFKC", label).casefold().split())
    number = _INTEGER.fullmatch(folded)
    return number[1] if number else folded


def normalize_id_loosely(label: str) -> str:
    """Like `normalize_id`, but also invariant to R's `make.names`: dots for punctuation, and X before a digit."""
    if ID_SEPARATOR in label:
        return ".".join(map(normalize_id_loosely, label.split(ID_SEPARATOR)))
    dotted = _PUNCTUATION.sub(".", normalize_id(_INNER_SPACE.sub(".", label)))
    return normalize_id(dotted[1:]) if dotted[:1] == "x" and dotted[1:2].isdecimal() else dotted


def get_patient_key(label: str) -> str:
    """Return the patient part of a TCGA barcode, or `normalize_id_loosely(label)` for any other label."""
    key = normalize_id_loosely(label)
    barcode = _BARCODE.fullmatch(key)
    return barcode[1] if barcode else key


def get_sample_type(label: str) -> str:
    """Return the two-digit sample type of a TCGA barcode, or "" if `label` has none."""
    barcode = _BARCODE.fullmatch(normalize_id_loosely(label)) if ID_SEPARATOR not in label else None
    return (barcode and barcode[2]) or ""


def count_similar_ids(labels: Iterable[str], ids: Iterable[str]) -> int:
    """Return how many `labels` equal one of `ids` apart from punctuation, zero padding and one prefix or suffix."""

    def split_tokens(label: str) -> tuple[str, ...]:
        return tuple(map(normalize_id, _TOKEN.findall(label)))

    def count_affixed(longer: set[tuple[str, ...]], shorter: set[tuple[str, ...]]) -> int:
        return sum(
            any(tokens[:size] in shorter or tokens[-size:] in shorter for size in range(1, len(tokens[:20]) + 1))
            for tokens in longer
        )

    label_tokens, id_tokens = set(map(split_tokens, labels)), set(map(split_tokens, ids))
    return max(count_affixed(label_tokens, id_tokens), count_affixed(id_tokens, label_tokens))


class IdMatcher:
    """Matches labels to `ids`: exactly, else by `normalize_id_loosely`, else by a common TCGA barcode prefix."""

    def __init__(self, ids: Iterable[str], pattern: str | None = None) -> None:
        self._ids = set(ids) - {""}
        self._pattern = re.compile(pattern) if pattern else None
        self._is_composite = all(ID_SEPARATOR in sample_id for sample_id in self._ids)
        self._by_patient: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for sample_id in sorted(self._ids):
            self._by_patient[get_patient_key(sample_id)].append((normalize_id_loosely(sample_id), sample_id))

    def _extract_id(self, label: str) -> str:
        if self._pattern is None:
            return label.strip()
        match = self._pattern.search(label.strip())
        if match and self._is_composite and self._pattern.groups:
            return ID_SEPARATOR.join(match.groups(""))
        return (match[1 if self._pattern.groups else 0] or "") if match else ""

    def find_candidates(self, label: str) -> list[str]:
        label = self._extract_id(label)
        if label in self._ids:
            return [label]
        if not (entries := self._by_patient.get(get_patient_key(label))):
            return []
        key = normalize_id_loosely(label)
        equal_ids = [sample_id for other_key, sample_id in entries if other_key == key]
        if equal_ids or self._is_composite:
            return equal_ids
        return [sample_id for other_key, sample_id in entries if other_key.startswith(key) or key.startswith(other_key)]

    def match_labels(self, labels: Sequence[str]) -> Bools:
        return np.array([bool(self.find_candidates(label)) for label in labels], dtype=bool)

    def resolve_labels(self, labels: Sequence[str], needed: Collection[str], file: str) -> list[str]:
        """Return each label's id, or "" if it has none. An ambiguous match to one of `needed` raises `InputError`."""
        candidates = [self.find_candidates(label) for label in labels]
        for label, ids in zip(labels, candidates, strict=True):
            if len(ids) > 1 and any(sample_id in needed for sample_id in ids):
                message = f"The id {label!r} could be any of {format_examples(ids)}. Spell it as the sample table does."
                raise make_input_error("ids.ambiguous", message, file)
        if not any(candidates):
            raise make_input_error(
                "ids.unmatched",
                f"None of its ids ({format_examples(labels)}) is in the sample table "
                f"({format_examples(sorted(self._ids))}). Name the id column with `id`, or map the ids with "
                "`id_pattern`, a regular expression whose first group is the id.",
                file,
            )
        resolved = [ids[0] if len(ids) == 1 else "" for ids in candidates]
        self._reject_mixed_tissues([pair for pair in zip(labels, resolved, strict=True) if pair[1] in needed], file)
        return resolved

    def _reject_mixed_tissues(self, pairs: list[tuple[str, str]], file: str) -> None:
        """Reject a mix of tumours and normal tissues (sample type 10 and up) among barcodes matched by patient."""
        label_by_tissue = {}
        for label, sample_id in pairs:
            barcode = _BARCODE.fullmatch(normalize_id_loosely(self._extract_id(label)))
            if barcode and barcode[2] and normalize_id_loosely(sample_id) == barcode[1]:
                label_by_tissue[barcode[2] < "10"] = label
        if len(label_by_tissue) > 1:
            raise make_input_error(
                "ids.ambiguous",
                f"The sample table names patients, but this file has both tumours and normal tissues "
                f"({format_examples(list(label_by_tissue.values()))}). "
                f"To take primary tumours, set id_pattern = '^(.{{12}}).01'.",
                file,
            )


def find_id_indices(labels: Sequence[str], resolved: Sequence[str], ids: Sequence[str], file: str) -> Ints:
    """Return the index of each of `ids` in `resolved`, or -1. A repeated id raises `InputError`."""
    counts = Counter(resolved)
    if repeated := [sample_id for sample_id in dict.fromkeys(ids) if sample_id and counts[sample_id] > 1]:
        variants = [label for label, sample_id in zip(labels, resolved, strict=True) if sample_id == repeated[0]]
        raise make_input_error(
            "ids.repeated",
            f"{len(repeated)} ids occur more than once ({format_examples(repeated)}; the first as "
            f"{format_examples(variants)}). Keep one of each, or choose among a layer's ids with `id_pattern`. "
            "A long table, with a row for each measurement, needs the layer keys `id`, `feature_id` and `value`.",
            file,
        )
    index_by_id = {sample_id: index for index, sample_id in enumerate(resolved) if sample_id}
    return np.array([index_by_id.get(sample_id, -1) for sample_id in ids], dtype=np.int64)
