"""Read a freeze, its sealed run and its results. Every file is checked against its pin before it is parsed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from omicfreeze.errors import make_input_error, make_integrity_error
from omicfreeze.schemas.manifest import Manifest, Opening
from omicfreeze.schemas.seals import ResultsSeal, RunSeal
from omicfreeze.store import layout
from omicfreeze.store.disclosure import list_withheld_files, open_manifest
from omicfreeze.store.filesystem import hash_bytes, hash_file
from omicfreeze.store.layout import LEDGER_FILE, MANIFEST_FILE, OPENING_FILE, RESULTS_SEAL_FILE, RUN_SEAL_FILE
from omicfreeze.store.ledger import get_latest_entry, read_ledger
from omicfreeze.store.serialization import parse_record, parse_table, read_pinned_file, read_study_file
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task


@dataclass(frozen=True)
class Freeze:
    """The `freeze/` under `directory`, which is a study directory or `history/ID/`."""

    directory: Path
    id: str
    manifest: Manifest
    """The complete manifest. Only a deposit's is the concealed one."""

    @classmethod
    def from_directory(cls, directory: Path, expected_id: str | None = None) -> Freeze:
        content = read_study_file(directory, MANIFEST_FILE)
        if expected_id not in (None, hash_bytes(content)):
            raise make_integrity_error(
                "manifest.changed", f"is not the manifest of freeze {expected_id}.", MANIFEST_FILE
            )
        manifest = parse_record(Manifest, content, MANIFEST_FILE)
        if manifest.opening:
            opening = read_study_file(directory, OPENING_FILE)
            manifest = open_manifest(manifest, parse_record(Opening, opening, OPENING_FILE), hash_bytes(opening))
        return cls(directory, hash_bytes(content), manifest)

    def get_task(self, cohort: str) -> Task:
        return self.manifest.cohorts[cohort].summary.get_task()

    def read_samples(self, cohort: str) -> pd.DataFrame:
        return self._read_table(layout.get_samples_file(cohort))

    def read_training_samples(self, cohort: str) -> pd.DataFrame:
        """Return the training rows of `cohort` with their masks. For a holdout, they are its training cohort's."""
        if self.manifest.protocol.cohorts[cohort].trained_on is None:
            return self.read_samples(cohort)
        return self._read_table(layout.get_training_file(cohort))

    def read_partition(self, cohort: str, partition_set: str) -> pd.DataFrame:
        return self._read_table(layout.get_partition_file(cohort, partition_set))

    def read_resource(self, analysis: str) -> bytes:
        """Return the JSON that `analysis` prepared before the freeze."""
        return read_pinned_file(self.directory, layout.get_resource_file(analysis), self.manifest.files)

    def _read_table(self, name: str) -> pd.DataFrame:
        return parse_table(read_pinned_file(self.directory, name, self.manifest.files), name)


@dataclass(frozen=True)
class SealedRun:
    """The `run/` under `directory`. A smoke run has fewer cohorts, the first repeat only and no permutations."""

    freeze: Freeze
    directory: Path
    digest: str
    seal: RunSeal

    @classmethod
    def from_directory(cls, freeze: Freeze, directory: Path) -> SealedRun:
        content = read_study_file(directory, RUN_SEAL_FILE)
        seal = parse_record(RunSeal, content, RUN_SEAL_FILE)
        if seal.freeze != freeze.id:
            raise make_integrity_error(
                "run.foreign", f"belongs to freeze {seal.freeze}, not {freeze.id}.", RUN_SEAL_FILE
            )
        return cls(freeze, directory, hash_bytes(content), seal)

    def has_table(self, table: str, cohort: str) -> bool:
        return layout.get_run_file(table, cohort) in self.seal.files

    def read_table(self, table: str, cohort: str) -> pd.DataFrame:
        """Return `table` of `cohort`. Fits and predictions are sorted by method, permutation, repeat, fold or row."""
        return self.read_file_table(layout.get_run_file(table, cohort))

    def read_file_table(self, name: str) -> pd.DataFrame:
        return parse_table(read_pinned_file(self.directory, name, self.seal.files), name)


@dataclass(frozen=True)
class SealedAnalysis:
    """One mechanism analysis of a sealed run."""

    run: SealedRun
    name: str

    @property
    def spec(self) -> Any:
        return self.run.freeze.manifest.protocol.mechanisms[self.name]

    @property
    def resource(self) -> Any:
        return json.loads(self.run.freeze.read_resource(self.name))

    @property
    def stream(self) -> RandomStream:
        """The random stream for the draws that aggregation makes."""
        return RandomStream(self.run.freeze.manifest.protocol.seed, "mechanism summary", self.name)

    def read_table(self, table: str) -> pd.DataFrame:
        """Return `units` or one of `spec.sealed_tables`, in unit order. The table may be empty."""
        name = layout.get_analysis_file(self.name, table)
        if name not in self.run.seal.files and table != "units":
            return pd.DataFrame(columns=["unit", *self.spec.sealed_tables[table].model_fields])
        return self.run.read_file_table(name)


def is_frozen(study: Path) -> bool:
    return any((study / name).exists() for name in (LEDGER_FILE, MANIFEST_FILE, RUN_SEAL_FILE))


def require_frozen(study: Path) -> None:
    if not is_frozen(study):
        raise make_input_error("study.not_frozen", "has no freeze yet. Run `omicfreeze freeze` first.", str(study))


def load_current_freeze(study: Path) -> Freeze:
    """Return the freeze of `study`, after checking its id against the ledger and its files against their pins."""
    require_frozen(study)
    freeze = Freeze.from_directory(study, read_ledger(study)[-1].freeze)
    withheld = list_withheld_files(freeze.manifest)  # An unpacked audit archive lacks these.
    for name in freeze.manifest.files:
        if name not in withheld or (study / name).exists():
            read_pinned_file(study, name, freeze.manifest.files)
    return freeze


def load_sealed_run(study: Path, freeze: Freeze) -> SealedRun:
    """Return the definitive run of `freeze`, after checking its seal against the ledger and its files."""
    entry = get_latest_entry(read_ledger(study), "seal", freeze.id)
    if entry is None and not (freeze.directory / RUN_SEAL_FILE).exists():
        raise make_input_error("study.not_run", "has no finished run yet. Run `omicfreeze run` first.", str(study))
    run = SealedRun.from_directory(freeze, freeze.directory)
    if entry is None or entry.seal != run.digest:
        raise make_integrity_error("run.seal_changed", "is not the seal that the ledger records.", RUN_SEAL_FILE)
    for name in run.seal.files:
        read_pinned_file(run.directory, name, run.seal.files)
    return run


def read_timestamps(freeze: Freeze) -> dict[str, bytes]:
    """Return the timestamp files of the current `freeze` by name, after checking them against the ledger."""
    contents = {}
    for entry in read_ledger(freeze.directory):
        if entry.timestamp and entry.freeze == freeze.id:
            name = layout.get_timestamp_file(freeze.id, entry.timestamp.sha256)
            contents[name] = read_study_file(freeze.directory, name)
            if hash_bytes(contents[name]) != entry.timestamp.sha256:
                raise make_integrity_error("timestamp.ledger", "is not the timestamp that the ledger records.", name)
    return contents


def iter_freezes(study: Path) -> Iterator[Freeze]:
    """Yield the current freeze of `study` and each freeze in its history."""
    history = (study / layout.HISTORY_DIRECTORY).glob(f"*/{layout.FREEZE_DIRECTORY}")
    return map(Freeze.from_directory, (study, *(path.parent for path in history)))


def iter_previous_runs(study: Path) -> Iterator[SealedRun]:
    """Yield the sealed runs in the history of `study`, oldest first. The current freeze must have no sealed run."""
    for entry in read_ledger(study):
        if entry.event == "seal":
            yield load_sealed_run(study, Freeze.from_directory(layout.get_history_directory(study, entry.freeze)))


def has_run_tables(directory: Path) -> bool:
    return any((directory / layout.RUN_DIRECTORY).glob("*/*.parquet"))


def read_recorded_results(study: Path, run: SealedRun) -> dict[str, bytes]:
    """Return the result files of `run` that the ledger records, or an empty dict if they must still be written."""
    entry, path = get_latest_entry(read_ledger(study), "aggregate", run.freeze.id), study / RESULTS_SEAL_FILE
    if entry is None or not path.is_file() or hash_file(path) != entry.seal:
        return {}
    pins = parse_record(ResultsSeal, path.read_bytes(), RESULTS_SEAL_FILE).files
    return {name: read_pinned_file(study, name, pins) for name in pins}
