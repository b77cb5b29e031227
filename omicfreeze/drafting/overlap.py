"""Measure the overlap of a table's labels with sample ids, which may be embedded as in `LFQ intensity S01`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from omicfreeze.drafting.survey import SurveyedTable
from omicfreeze.registry.ids import IdMatcher, normalize_id_loosely

MIN_OVERLAP_FRACTION = 0.1
_MAX_LABELS, _MAX_LABEL_LENGTH = 5000, 300
_PREFERRED_QUANTITIES = ("lfq", "corrected", "intensity", "abundance", "area", "count", "tpm")
"""In order of preference, for a tool that reports several quantities per sample."""


@dataclass(frozen=True)
class Overlap:
    count: int = 0
    """The number of previewed labels that match, and at most the number of ids."""
    in_header: bool = False
    patterns: tuple[str, ...] = ()
    """Candidates for `id_pattern`, the most probable first, if the ids need one."""


def find_word_boundaries(text: str) -> set[int]:
    return {0, len(text), *(boundary for match in re.finditer(r"[\W_]", text) for boundary in match.span())}


def _generalize_digits(text: str) -> str:
    """Escape `text` and match any number in it: numbers such as sequencing lanes vary, and may identify a sample."""
    return re.sub(r"\d+", r"\\d+", re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text))


def _build_id_pattern(before: str, after: str) -> str:
    """Return a pattern for an id between `before` and `after`. It omits directory names: a protocol is published."""
    *parents, before = re.split(r"[/\\]", before)
    after, *children = re.split(r"[/\\]", after)
    start, end = r"[/\\]" if parents else "^", r"[/\\][^/\\]*$" * bool(children) or "$"
    return start + _generalize_digits(before) + (r"([^/\\]+)" if parents else "(.+)") + _generalize_digits(after) + end


def _rank_pattern(pattern: str) -> tuple[list[bool], int]:
    return [word not in pattern.lower() for word in _PREFERRED_QUANTITIES], len(pattern)


class SampleIds:
    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = set(ids) - {""}
        self._matcher = IdMatcher(self.ids)
        # A bare number would match inside `OTU_12`.
        self._keys = {normalize_id_loosely(label) for label in self.ids if not label.isdecimal()}
        self._lengths = {len(label) for label in self.ids if not label.isdecimal()}

    def measure_overlap(self, table: SurveyedTable) -> Overlap:
        axes = [list(dict.fromkeys(filter(None, axis))) for axis in (table.header[1:_MAX_LABELS], *table.row_labels)]
        counts = [self._count_matches(labels, self._matcher) for labels in axes]
        if any(counts):
            return Overlap(max(counts), counts[0] > 0)
        for axis, labels in enumerate(axes):
            if patterns := self._infer_patterns(labels):
                return Overlap(self._count_matches(labels, IdMatcher(self.ids, patterns[0])), axis == 0, patterns)
        return Overlap()

    def _count_matches(self, labels: list[str], matcher: IdMatcher) -> int:
        """Return the number of `labels` that match, or 0 if it is small enough to be chance."""
        count = min(int(np.count_nonzero(matcher.match_labels(labels))), len(self.ids))
        return count if count >= max(2, MIN_OVERLAP_FRACTION * min(len(labels), len(self.ids))) else 0

    def _infer_patterns(self, labels: list[str]) -> tuple[str, ...]:
        """Return the patterns that extract the most ids from `labels`, if that is at least half."""
        ids_by_pattern: defaultdict[str, set[str]] = defaultdict(set)
        for label in labels:
            for start, end in self._iter_id_spans(label):
                ids_by_pattern[_build_id_pattern(label[:start], label[end:])].add(label[start:end])
        max_count = max(map(len, ids_by_pattern.values()), default=0)
        if max_count < max(3, min(len(labels), len(self.ids)) / 2):
            return ()
        patterns = [pattern for pattern, ids in ids_by_pattern.items() if len(ids) == max_count]
        return tuple(sorted(patterns, key=_rank_pattern))

    def _iter_id_spans(self, label: str) -> Iterator[tuple[int, int]]:
        boundaries = find_word_boundaries(label) if len(label) <= _MAX_LABEL_LENGTH else set()
        for start in sorted(boundaries):
            for end in boundaries.intersection(start + length for length in self._lengths):
                if normalize_id_loosely(label[start:end]) in self._keys:
                    yield start, end
