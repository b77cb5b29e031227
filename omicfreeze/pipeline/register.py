"""`register`: obtain an RFC 3161 timestamp of the freeze id, and record it in the ledger."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote

import requests
from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

from omicfreeze.audit.registrations import Roots
from omicfreeze.audit.timestamps import MAX_RESPONSE_BYTES, load_roots, parse_response, validate_timestamp
from omicfreeze.errors import Finding, IntegrityError, MachineError, make_input_error, make_integrity_error
from omicfreeze.pipeline.aggregate import aggregate_run
from omicfreeze.redaction import redact_url
from omicfreeze.schemas.seals import DOI_PATTERN, Timestamp
from omicfreeze.store import layout
from omicfreeze.store.filesystem import write_atomically
from omicfreeze.store.ledger import append_entry, get_latest_entry, has_fits, read_ledger
from omicfreeze.store.locking import lock_study, require_no_links
from omicfreeze.store.sealed import load_current_freeze, load_sealed_run
from omicfreeze.store.serialization import read_study_file

TIMEOUT_SECONDS = 30
DOI_PREFIX = re.compile(r"(?i)(?P<url>(https?://)?(dx\.|www\.)?doi\.org/)|doi:\s*|")


@dataclass(frozen=True)
class Registration:
    """The result of `register`.

    Attributes
    ----------
    freeze_id : str
        The id that the timestamp dates.
    time : str
        The time that the authority attests, in ISO 8601 and UTC.
    signer : str
        The subject of the certificate that signed the timestamp.
    doi : str or None
        The DOI that was recorded with it.
    path : Path
        The authority's response, in DER.
    results_existed : bool
        Whether the ledger records an earlier run or smoke run, of this freeze or another.
    is_authenticated : bool
        Whether the signature was checked against `timestamp_root`. Otherwise `signer` is only the response's claim.
    """

    freeze_id: str
    time: str
    signer: str
    doi: str | None
    path: Path
    results_existed: bool
    is_authenticated: bool


def register_study(study: Path, authority: str, doi: str | None, timestamp_root: Path | None) -> Registration:
    doi = None if doi is None else _parse_doi(doi)
    roots = load_roots(timestamp_root) if timestamp_root else ()
    with lock_study(study):
        require_no_links(study, [study / layout.TIMESTAMP_DIRECTORY])
        freeze, entries = load_current_freeze(study), read_ledger(study)
        run = load_sealed_run(study, freeze) if get_latest_entry(entries, "aggregate", freeze.id) else None
        content, timestamp = _obtain_timestamp(authority, read_study_file(study, layout.MANIFEST_FILE), roots)
        # The ledger entry commits the file, which is otherwise ignored.
        write_atomically(path := study / layout.get_timestamp_file(freeze.id, timestamp.sha256), content)
        append_entry(study, "register", freeze.id, timestamp=timestamp, doi=doi)
        if run:
            aggregate_run(study, run)  # The report states each registration.
    return Registration(freeze.id, timestamp.time, timestamp.signer, doi, path, has_fits(entries), bool(roots))


def _parse_doi(text: str) -> str:
    """Return the DOI in `text`, which may have the prefix `doi:` or be a doi.org URL."""
    prefix = DOI_PREFIX.match(text := text.strip())
    doi = text[prefix.end() :] if prefix else text
    doi = unquote(doi) if prefix and prefix["url"] else doi
    if not re.fullmatch(DOI_PATTERN, doi):
        raise make_input_error("usage.doi", f"doi is {text!r:.100}; expected a DOI such as 10.5281/zenodo.1234567.")
    return doi


def _obtain_timestamp(authority: str, manifest: bytes, roots: Roots) -> tuple[bytes, Timestamp]:
    """Return the validated response of `authority`. The request has the SHA-256 of `manifest` and a nonce."""
    request = TimestampRequestBuilder(manifest, HashAlgorithm.SHA256).build()
    content, subject = _post_request(authority, request.as_bytes()), f"the response of {redact_url(authority)}"
    try:
        timestamp = validate_timestamp(content, request.message_imprint.message.hex(), roots, subject)
    except IntegrityError as error:
        if (finding := error.findings[0]).code == "timestamp.invalid":
            raise make_input_error("timestamp.authority", finding.message, subject) from None
        raise
    if parse_response(content).tst_info.nonce != request.nonce:
        raise make_integrity_error("timestamp.replayed", "does not have the nonce of the request.", subject)
    return content, timestamp


def _post_request(authority: str, request: bytes) -> bytes:
    headers, content = {"Content-Type": "application/timestamp-query"}, b""
    try:
        with requests.post(
            authority, request, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as response:
            _require_success(response.status_code, authority)
            for chunk in response.iter_content(MAX_RESPONSE_BYTES):
                if len(content := content + chunk) > MAX_RESPONSE_BYTES:
                    message = f"sent over {MAX_RESPONSE_BYTES:,} bytes; expected an RFC 3161 timestamp."
                    raise make_input_error("timestamp.authority", message, authority)
    except ValueError:  # The exceptions of `requests` for a malformed URL derive from it.
        message = f"authority is {redact_url(authority)!r:.200}; expected an http:// or https:// URL."
        raise make_input_error("usage.authority", message) from None
    except requests.RequestException as error:
        message = f"did not respond ({type(error).__name__}). Nothing was recorded: check the URL, and repeat."
        raise MachineError(Finding("timestamp.unreachable", message, authority)) from None
    return content


def _require_success(status: int, authority: str) -> None:
    message = f"responded with HTTP status {status}; expected 200. Nothing was recorded:"
    if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise MachineError(Finding("timestamp.unreachable", f"{message} repeat the command later.", authority))
    if status != HTTPStatus.OK:
        raise make_input_error("timestamp.authority", f"{message} check the URL.", authority)
