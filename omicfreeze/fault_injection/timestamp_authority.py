"""An RFC 3161 timestamp authority with its own root certificate, on the loopback address."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from omicfreeze.audit.timestamps import split_der
from omicfreeze.fault_injection.http_server import send_content, serve_content

INTEGER, OCTET_STRING, GENERALIZED_TIME, SEQUENCE, SET, CONTEXT_0 = 0x02, 0x04, 0x18, 0x30, 0x31, 0xA0
# Object identifiers and algorithm identifiers in DER.
SIGNED_DATA = bytes.fromhex("06092a864886f70d010702")
TST_INFO = bytes.fromhex("060b2a864886f70d0109100104")
CONTENT_TYPE = bytes.fromhex("06092a864886f70d010903")
MESSAGE_DIGEST = bytes.fromhex("06092a864886f70d010904")
EXAMPLE_POLICY = bytes.fromhex("0603883701")
SHA256 = bytes.fromhex("300b0609608648016503040201")
ECDSA_WITH_SHA256 = bytes.fromhex("300a06082a8648ce3d040302")
VALIDITY = timedelta(days=1)


def _encode_der(tag: int, *parts: bytes) -> bytes:
    length = len(content := b"".join(parts))
    length_bytes = length.to_bytes((length.bit_length() + 7) // 8 or 1)
    return bytes([tag] if length < 0x80 else [tag, 0x80 | len(length_bytes)]) + length_bytes + content


def _encode_integer(value: int) -> bytes:
    return _encode_der(INTEGER, value.to_bytes(value.bit_length() // 8 + 1))


class TimestampAuthority:
    """Signs as `CN=name`, with a new key. Its tokens hold the signer's certificate, and not the root."""

    def __init__(self, name: str = "Example Timestamps") -> None:
        self._root_key, self.key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._root_name = f"{name} Root"
        self.root = self._issue_certificate(self._root_name, self._root_key, x509.BasicConstraints(True, None))
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING])
        self.certificate = self._issue_certificate(name, self.key, usage)

    def _issue_certificate(
        self, name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
    ) -> x509.Certificate:
        issuer, subject = (x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, n)]) for n in (self._root_name, name))
        now, serial_number = datetime.now(UTC), x509.random_serial_number()
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), serial_number, now - VALIDITY, now + VALIDITY
        )
        return builder.add_extension(extension, critical=True).sign(self._root_key, hashes.SHA256())

    def write_root(self, path: Path) -> Path:
        path.write_bytes(self.root.public_bytes(Encoding.PEM))
        return path

    def create_response(self, request: bytes) -> bytes:
        """Return the TimeStampResp for the TimeStampReq `request`."""
        version, imprint, *options = split_der(request)
        time = _encode_der(GENERALIZED_TIME, datetime.now(UTC).strftime("%Y%m%d%H%M%SZ").encode())
        nonce = (option for option in options if option[0] == INTEGER)
        info = _encode_der(SEQUENCE, version, EXAMPLE_POLICY, imprint, _encode_integer(1), time, *nonce)
        signed_data = _encode_der(
            SEQUENCE,
            _encode_integer(3),
            _encode_der(SET, SHA256),
            _encode_der(SEQUENCE, TST_INFO, _encode_der(CONTEXT_0, _encode_der(OCTET_STRING, info))),
            _encode_der(CONTEXT_0, self.certificate.public_bytes(Encoding.DER)),
            _encode_der(SET, self._create_signer_info(info)),
        )
        token = _encode_der(SEQUENCE, SIGNED_DATA, _encode_der(CONTEXT_0, signed_data))
        return _encode_der(SEQUENCE, _encode_der(SEQUENCE, _encode_integer(0)), token)

    def _create_signer_info(self, info: bytes) -> bytes:
        values = {CONTENT_TYPE: TST_INFO, MESSAGE_DIGEST: _encode_der(OCTET_STRING, hashlib.sha256(info).digest())}
        attributes = [_encode_der(SEQUENCE, name, _encode_der(SET, value)) for name, value in values.items()]
        signature = self.key.sign(_encode_der(SET, *attributes), ec.ECDSA(hashes.SHA256()))
        issuer, serial_number = self.certificate.issuer.public_bytes(), self.certificate.serial_number
        return _encode_der(
            SEQUENCE,
            _encode_integer(1),
            _encode_der(SEQUENCE, issuer, _encode_integer(serial_number)),
            SHA256,
            _encode_der(CONTEXT_0, *attributes),
            ECDSA_WITH_SHA256,
            _encode_der(OCTET_STRING, signature),
        )

    @contextmanager
    def serve_requests(self) -> Iterator[str]:
        """Yield the URL at which this authority responds."""

        def send_timestamp(request: BaseHTTPRequestHandler, content: bytes) -> None:
            send_content(request, self.create_response(request.rfile.read(int(request.headers["Content-Length"]))))

        with serve_content(b"", send_timestamp) as url:
            yield url
