"""The seals of `run/` and `results/`, the ledger that chains them, and the index of an archive."""

from typing import Annotated, Literal

from pydantic import Field

from omicfreeze.schemas.record import Count, Digest, Format, Pin, Record

ArchiveKind = Literal["protocol", "audit"]
FIT_EVENTS = ("smoke", "start")
"""The ledger events that precede a fit."""
DOI_PATTERN = r"^10\.[0-9][0-9.]{3,20}/[!-~]{1,300}$"
MAX_SIGNER_LENGTH = 500


class ArchiveIndex(Record):
    """`omicfreeze-archive.json`: every other member, on one line. As in the ledger, `hash` covers all other fields."""

    format: Format = 1
    kind: ArchiveKind
    freeze: Digest
    files: dict[str, Pin]
    hash: Digest


class RunSeal(Record):
    format: Format = 1
    freeze: Digest
    smoke: bool
    cohorts: tuple[str, ...]
    files: dict[str, Pin]
    supplied: dict[str, Pin] = Field(default_factory=dict)
    """The files of external predictions, by method."""


class ResultsSeal(Record):
    format: Format = 1
    freeze: Digest
    run: Digest
    """The digest of the run's seal."""
    files: dict[str, Pin]


class Timestamp(Record):
    """What a stored RFC 3161 response attests."""

    sha256: Digest
    """The digest of the response."""
    time: Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\+00:00$")]
    signer: Annotated[str, Field(max_length=MAX_SIGNER_LENGTH)]
    """The subject of the signing certificate, as RFC 4514 formats it."""


class LedgerEntry(Record):
    """One line of `ledger.jsonl`. `hash` covers every other field, and `previous` is the hash of the line before."""

    format: Format = 1
    index: Count
    time: str
    event: Literal["freeze", "amend", "register", "smoke", "smoke_seal", "start", "seal", "aggregate"]
    freeze: Digest
    protocol: Digest | None = None
    """The digest of `protocol.toml` (freeze, amend, smoke, start)."""
    seal: Digest | None = None
    """The digest of the run's seal (seal) or of the results' seal (aggregate, smoke_seal)."""
    holdouts: dict[str, Digest] = Field(default_factory=dict)
    """The holdouts that this run predicts, each with its identity (smoke, start)."""
    amends: Digest | None = None
    reason: str | None = None
    changes: tuple[str, ...] = ()
    results_existed: bool | None = None
    timestamp: Timestamp | None = Field(default=None, exclude_if=lambda value: value is None)
    """The timestamp of `freeze` (register)."""
    doi: Annotated[str, Field(pattern=DOI_PATTERN)] | None = Field(default=None, exclude_if=lambda value: value is None)
    """Where the authors say that they deposited `freeze` (register)."""
    previous: Digest | None
    hash: Digest
