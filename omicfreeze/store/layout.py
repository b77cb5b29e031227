"""The path of every file of a study. A `*_file` name is relative to the study directory, as seals list it."""

import os
import re
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

import platformdirs

from omicfreeze.store.filesystem import hash_bytes

PROTOCOL_FILE = "protocol.toml"
ARCHIVE_INDEX_FILE = "omicfreeze-archive.json"
LEDGER_FILE = "ledger.jsonl"
MANIFEST_FILE = "freeze/manifest.json"
OPENING_FILE = "freeze/opening.json"
LINKS_FILE = "freeze/links.parquet"
METHOD_FILES_PREFIX = "freeze/methods/"
RUN_SEAL_FILE = "run/seal.json"
RESULTS_SEAL_FILE = "results/seal.json"
REPORT_FILE = "results/report.html"

STAGE_DIRECTORIES = FREEZE_DIRECTORY, RUN_DIRECTORY, RESULTS_DIRECTORY = ("freeze", "run", "results")
HISTORY_DIRECTORY = "history"
SMOKE_DIRECTORY = "smoke"
SEALED_DIRECTORIES = (*STAGE_DIRECTORIES, HISTORY_DIRECTORY, SMOKE_DIRECTORY)
TIMESTAMP_DIRECTORY = "timestamps"
"""Not sealed: the ledger lists each timestamp, and other files in it are ignored."""
UNITS_DIRECTORY = "run/units"
WORK_DIRECTORY = ".work/omicfreeze"
"""Temporary files, which are never trusted, sealed or exported. Other paths under `.work/` may belong to the user."""
LAYER_CACHE_DIRECTORY = f"{WORK_DIRECTORY}/layers"
LOCK_FILE = f"{WORK_DIRECTORY}/lock"

UNIT_SUFFIX = ".unit"
UNIT_FILE_PATTERN = re.compile(r"run/units/[0-9a-f]{64}\.unit")
TIMESTAMP_FILE_PATTERN = re.compile(r"timestamps/[0-9a-f]{12}-[0-9a-f]{12}\.tsr")
RUN_TABLE_PATTERN = re.compile(
    r"run/(predictions|fits|costs|importance|scrambled|subsampled|mechanisms)/[^/]+\.parquet"
)

MAX_PATH_BYTES = 800
MAX_COMPONENT_BYTES = 255
MAX_STEM_LENGTH = 200
"""Leaves room for suffixes within `MAX_COMPONENT_BYTES`."""


def encode_file_stem(name: str) -> str:
    """Encode the user-defined `name` as one path component without separators or dots."""
    stem = quote(name, safe="").replace(".", "%2E")
    return stem if len(stem) <= MAX_STEM_LENGTH else f"{stem[:100]}~{hash_bytes(name.encode())}"


def is_safe_path(name: str) -> bool:
    """Return whether `name` is a normalized relative path that stays inside its directory on every platform."""
    return (
        not re.search(r"[\x00-\x1f\\\ud800-\udfff]", name)
        and len(name.encode()) <= MAX_PATH_BYTES
        and all(
            part.strip(". ") and len(part.encode()) <= MAX_COMPONENT_BYTES and not PureWindowsPath(part).drive
            for part in name.split("/")
        )
    )


def get_partition_file(cohort: str, partition_set: str) -> str:
    return f"freeze/partitions/{encode_file_stem(cohort)}.{partition_set}.csv"


def get_samples_file(cohort: str) -> str:
    return f"freeze/samples/{encode_file_stem(cohort)}.parquet"


def get_training_file(holdout: str) -> str:
    return f"freeze/training/{encode_file_stem(holdout)}.parquet"


def get_resource_file(analysis: str) -> str:
    return f"freeze/mechanisms/{encode_file_stem(analysis)}.json"


def get_run_file(table: str, cohort: str) -> str:
    return f"run/{table}/{encode_file_stem(cohort)}.parquet"


def get_analysis_file(analysis: str, table: str) -> str:
    return f"run/mechanisms/{encode_file_stem(analysis)}.{table}.parquet"


def get_result_table_file(table: str) -> str:
    return f"results/{table}.csv"


def get_report_file(name: str) -> str:
    """Return the file of the report page or figure `name`."""
    return f"results/{name}"


def get_timestamp_file(freeze_id: str, response_digest: str) -> str:
    return f"{TIMESTAMP_DIRECTORY}/{freeze_id:.12}-{response_digest:.12}.tsr"


def get_history_directory(study: Path, freeze_id: str) -> Path:
    return study / HISTORY_DIRECTORY / freeze_id


def get_staging_directory(study: Path) -> Path:
    return study / WORK_DIRECTORY / "staged"


def get_staged_smoke_directory(study: Path) -> Path:
    return get_staging_directory(study) / SMOKE_DIRECTORY


def get_cache_directory() -> Path:
    """Return the user's cache of downloads and compiled code, which all studies share."""
    return Path(os.environ.get("OMICFREEZE_CACHE") or platformdirs.user_cache_dir("omicfreeze"))
