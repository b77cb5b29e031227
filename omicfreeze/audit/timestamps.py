"""Parse RFC 3161 timestamp responses, and check them offline against a freeze id and trusted certificates."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from rfc3161_client import PKIStatus, TimeStampResponse, VerificationError, VerifierBuilder, decode_timestamp_response

from omicfreeze.errors import make_input_error, make_integrity_error
from omicfreeze.schemas.seals import MAX_SIGNER_LENGTH, Timestamp
from omicfreeze.store.filesystem import hash_bytes

SHA256_OID = x509.ObjectIdentifier("2.16.840.1.101.3.4.2.1")
MAX_RESPONSE_BYTES = 2**18
MAX_ROOT_FILE_BYTES = 2**22
CERTIFICATES_TAG = 0xA0
PARSE_ERRORS = (LookupError, TypeError, ValueError, x509.InvalidVersion, x509.DuplicateExtension, UnsupportedAlgorithm)


def load_roots(path: Path) -> list[x509.Certificate]:
    """Return the certificates in `path`: one or more in PEM, or one in DER."""
    if not path.is_file() or path.stat().st_size > MAX_ROOT_FILE_BYTES:
        message = f"is not a file of at most {MAX_ROOT_FILE_BYTES:,} bytes, which --timestamp-root requires."
        raise make_input_error("usage.timestamp_root", message, str(path))
    content = path.read_bytes()
    try:
        is_pem = b"-----BEGIN" in content
        return x509.load_pem_x509_certificates(content) if is_pem else [x509.load_der_x509_certificate(content)]
    except PARSE_ERRORS:
        message = "holds no X.509 certificate; expected the authority's root certificate, in PEM or DER."
        raise make_input_error("usage.timestamp_root", message, str(path)) from None


def split_der(element: bytes) -> Iterator[bytes]:
    """Yield the encoding of each child of the constructed DER `element`."""
    offset, end = _locate_content(element, 0)
    while offset < min(end, len(element)):
        start, offset = offset, _locate_content(element, offset)[1]
        yield element[start:offset]


def _locate_content(der: bytes, offset: int) -> tuple[int, int]:
    """Return the start and the end of the content of the element at `offset`."""
    if (length := der[offset + 1]) < 0x80:
        return offset + 2, offset + 2 + length
    start = offset + 2 + length - 0x80
    return start, start + int.from_bytes(der[offset + 2 : start])


def parse_response(content: bytes) -> TimeStampResponse:
    """Parse `content` with its certificates, which are not signed, sorted as DER requires. OpenSSL does not sort."""
    with suppress(IndexError, ValueError):  # The parser describes a response of another structure.
        _, token = split_der(content)
        _, wrapper = split_der(token)
        (signed_data,) = split_der(wrapper)
        (field,) = (each for each in split_der(signed_data) if each[0] == CERTIFICATES_TAG)
        certificates = list(split_der(field))
        content = content.replace(b"".join(certificates), b"".join(sorted(certificates)), 1)
    return decode_timestamp_response(content)


def validate_timestamp(content: bytes, freeze_id: str, roots: Sequence[x509.Certificate], file: str = "") -> Timestamp:
    """Return what the response `content` attests. Raise `IntegrityError` on `file` unless it dates `freeze_id`.

    Without `roots`, the signature is checked only if the response has a root certificate of its own. That detects
    corruption, and authenticates nobody.
    """
    try:
        response = parse_response(content)
        if response.status != PKIStatus.GRANTED:
            raise ValueError(f"its status is {PKIStatus(response.status).name} {' '.join(response.status_string)}")
        certificates = list(map(x509.load_der_x509_certificate, response.signed_data.certificates))
        timestamp = Timestamp(
            sha256=hash_bytes(content),
            time=response.tst_info.gen_time.astimezone(UTC).isoformat(timespec="seconds"),
            signer=_find_signer(response, certificates).subject.rfc4514_string()[:MAX_SIGNER_LENGTH],
        )
        imprint = response.tst_info.message_imprint
        if (imprint.hash_algorithm, imprint.message.hex()) != (SHA256_OID, freeze_id):
            message = f"dates the digest {imprint.message.hex():.128}; expected the SHA-256 freeze id {freeze_id}."
            raise make_integrity_error("timestamp.other_freeze", message, file)
        if anchors := list(roots) or [each for each in certificates if each.subject == each.issuer]:
            VerifierBuilder(roots=anchors).build().verify(response, imprint.message)
    except PARSE_ERRORS as error:
        message = f"is not a granted RFC 3161 timestamp ({str(error).strip():.200})."
        raise make_integrity_error("timestamp.invalid", message, file) from None
    except VerificationError:
        anchor = "a root certificate in --timestamp-root" if roots else "its own root certificate"
        message = (
            f"names the signer {timestamp.signer!r}, but has no valid timestamping signature that chains to {anchor}. "
            "It was altered, or is from another authority."
        )
        raise make_integrity_error("timestamp.signature", message, file) from None
    return timestamp


def _find_signer(response: TimeStampResponse, certificates: list[x509.Certificate]) -> x509.Certificate:
    """A second certificate with the signer's issuer and serial number could give the signature a false name."""
    identities = [(info.issuer, info.serial_number) for info in response.signed_data.signer_infos]
    signers = [each for each in certificates if (each.issuer, each.serial_number) in identities]
    if len(signers) != 1:
        raise ValueError(f"it has {len(signers)} certificates of a signer; expected 1")
    return signers[0]
