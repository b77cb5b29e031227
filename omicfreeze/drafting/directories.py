"""Find the cohorts of a directory tree, name them and their layers, and pair holdouts with their training cohort."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from omicfreeze.drafting.cohorts import DraftCohort, draft_from_sample_table, merge_layers
from omicfreeze.drafting.survey import SurveyedTable
from omicfreeze.drafting.table_roles import MAX_NARROW_WIDTH, is_annotation_table, is_named_sample_table, score_name
from omicfreeze.drafting.wide_tables import draft_from_wide_table, find_affixes
from omicfreeze.schemas.cohorts import ADDED_LAYERS

_TRAINING_WORDS = r"train(ing)?|discovery|development|derivation"
_HOLDOUT_WORDS = r"test(ing)?|validation|valid|val|holdout|external|replication"
_MAX_NAME_LENGTH, _MAX_FALLBACK_WIDTH = 40, 3

type _CohortFinder = Callable[[list[SurveyedTable]], list[DraftCohort]]


def _is_pure_sample_table(table: SurveyedTable) -> bool:
    """Return whether `table` is named as a sample table, and has no block of measurements."""
    return len(table.header) <= MAX_NARROW_WIDTH and not find_affixes(table.header[1:]) and is_named_sample_table(table)


def _find_unused(tables: list[SurveyedTable], cohorts: list[DraftCohort]) -> list[SurveyedTable]:
    return [table for table in tables if not any(table in cohort.used_tables for cohort in cohorts)]


def _find_by_sample_table(requested: Collection[str], tables: list[SurveyedTable]) -> list[DraftCohort]:
    cohorts: list[DraftCohort] = []
    while cohort := draft_from_sample_table(tables, requested):
        if cohorts and not score_name(cohort.table) and cohort.table.header != cohorts[0].table.header:
            break  # It could be a table of features, which matches the other axis of a layer.
        cohorts.append(cohort)
        tables = _find_unused(tables, [cohort])
    return cohorts


def _find_by_wide_table(requested: Collection[str], tables: list[SurveyedTable]) -> list[DraftCohort]:
    cohorts: list[DraftCohort] = []
    for table in (table for table in tables if table.preview and table.is_annotation is None):
        unused_tables = _find_unused(tables, cohorts)
        if table in unused_tables and (cohort := draft_from_wide_table(table, unused_tables, requested)):
            cohorts.append(cohort)
    return cohorts


def _find_by_fallback(requested: Collection[str], tables: list[SurveyedTable]) -> list[DraftCohort]:
    """Allow absent or mismatched ids, and a sample table that has only an id and a number."""
    narrow_tables = [table for table in tables if table.preview and len(table.header) <= _MAX_FALLBACK_WIDTH]
    if len(narrow_tables) == 1 and not any(map(is_annotation_table, tables)):
        narrow_tables[0].is_annotation = True
    cohort = draft_from_sample_table(tables, requested, require_overlap=False)
    return [cohort] if cohort else []


def _search_directories(root: Path, tables: list[SurveyedTable], finder: _CohortFinder) -> list[DraftCohort]:
    """Apply `finder` to each directory bottom-up. Unused tables are passed on to the parent directory."""
    pending: defaultdict[Path, list[SurveyedTable]] = defaultdict(list)
    for table in tables:
        pending[table.path.parent].append(table)
    cohorts: list[DraftCohort] = []
    while pending:
        directory = min(pending, key=lambda path: (-len(path.parts), path))
        local_tables = pending.pop(directory)
        local_cohorts = finder(local_tables)
        directory_name = root.resolve().name if directory == root else directory.relative_to(root).as_posix()
        for cohort in local_cohorts:
            cohort.name = cohort.table.stem if len(local_cohorts) > 1 else directory_name
        cohorts += local_cohorts
        if directory != root:
            pending[directory.parent] += _find_unused(local_tables, local_cohorts)
    return cohorts


def _compile_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)(?<![a-z])({pattern})(?![a-z])")


def _make_unique_names(raw_names: Iterable[str], default: str, reserved: Iterable[str] = ()) -> list[str]:
    """Return names that differ case-insensitively, and need no quotes in a protocol or on a command line."""
    used_names, names = set(reserved), []
    for raw_name in raw_names:
        stem = re.sub(r"[^A-Za-z0-9-]+", "_", raw_name)[:_MAX_NAME_LENGTH].strip("_-") or default
        name, number = stem, 1
        while name.casefold() in used_names:
            number += 1
            name = f"{stem}_{number}"
        used_names.add(name.casefold())
        names.append(name)
    return names


def _assign_holdouts(cohorts: list[DraftCohort]) -> None:
    holdouts = [cohort for cohort in cohorts if _compile_words(_HOLDOUT_WORDS).search(cohort.name)]
    candidates = [cohort for cohort in cohorts if cohort not in holdouts]
    candidates = [cohort for cohort in candidates if _compile_words(_TRAINING_WORDS).search(cohort.name)] or candidates
    if len(candidates) != 1:
        return
    (training,) = candidates
    scaling = {layer.name: layer.scaling for layer in training.layers}
    for holdout in holdouts:
        holdout.trained_on = training.name
        if len(holdout.layers) == len(scaling) == 1:
            holdout.layers[0].name = training.layers[0].name
        for layer in holdout.layers:
            # Both cohorts must use one transform. If only one needs any, the other is already log-transformed.
            if layer.scaling and scaling.get(layer.name):
                layer.scaling = scaling[layer.name]


def find_cohorts(root: Path, tables: list[SurveyedTable], requested: Collection[str]) -> list[DraftCohort]:
    """Return the named cohorts that the `tables` under the directory `root` form, with holdouts last.

    `requested` has the case-folded names of the columns that the user gave as outcome or group.
    """
    finders = [_find_by_sample_table, _find_by_wide_table, _find_by_fallback]
    if any(map(_is_pure_sample_table, tables)):  # Otherwise its numeric columns would be drafted as the layer.
        finders = [_find_by_sample_table, _find_by_fallback, _find_by_wide_table]
    results = (_search_directories(root, tables, partial(finder, requested)) for finder in finders)
    cohorts = next(filter(None, results), [])
    for cohort, name in zip(cohorts, _make_unique_names((cohort.name for cohort in cohorts), "cohort"), strict=True):
        cohort.name = name
        merge_layers(cohort)
        stop_words = _compile_words(f"{_TRAINING_WORDS}|{_HOLDOUT_WORDS}|^data")
        raw_names = (stop_words.sub("", layer.name) for layer in cohort.layers)
        for layer, layer_name in zip(cohort.layers, _make_unique_names(raw_names, "layer", ADDED_LAYERS), strict=True):
            layer.name = layer_name
    _assign_holdouts(cohorts)
    return sorted(cohorts, key=lambda cohort: bool(cohort.trained_on))
