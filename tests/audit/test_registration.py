"""`register` and `verify --timestamp-root`, with OpenSSL as the independent authority and verifier."""

import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import omicfreeze
from omicfreeze.audit import timestamps
from omicfreeze.fault_injection import http_server
from omicfreeze.fault_injection.resealing import edit_ledger
from omicfreeze.fault_injection.timestamp_authority import TimestampAuthority
from omicfreeze.store import layout
from omicfreeze.store.ledger import read_ledger
from tests.audit.forging import get_findings, read_members, repack_archive
from tests.prerequisites import skip_unless
from tests.studies import get_finding_codes, invoke_cli, read_file_tree, replace_text, write_study

DOI = "10.5281/zenodo.1234567"
OPENSSL_CONFIGURATION = """[tsa]
default_tsa = example
[example]
serial = serial
signer_cert = signer.pem
signer_key = key.pem
signer_digest = sha256
default_policy = 2.999.1
digests = sha256
"""


@pytest.fixture(scope="module")
def authority():
    return TimestampAuthority("Example <b>Timestamps")


@pytest.fixture(scope="module")
def url(authority):
    with authority.serve_requests() as address:
        yield address


@pytest.fixture
def root(authority, tmp_path):
    return authority.write_root(tmp_path / "root.pem")


@pytest.fixture
def frozen(tmp_path):
    omicfreeze.freeze(directory := write_study(tmp_path / "frozen"))
    return directory


@pytest.fixture
def run_openssl(authority, root, tmp_path):
    skip_unless(bool(shutil.which("openssl")), "needs the openssl program")
    (tmp_path / "tsa.cnf").write_text(OPENSSL_CONFIGURATION)
    (tmp_path / "signer.pem").write_bytes(authority.certificate.public_bytes(Encoding.PEM))
    (tmp_path / "key.pem").write_bytes(authority.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return lambda *arguments: subprocess.check_output(["openssl", "ts", *arguments, "-config", "tsa.cnf"], cwd=tmp_path)


def serve_openssl(run_openssl, directory, *options, change=bytes):
    def send_reply(request, _):
        (directory / "request").write_bytes(request.rfile.read(int(request.headers["Content-Length"])))
        http_server.send_content(request, change(run_openssl("-reply", "-queryfile", "request", *options)))

    return http_server.serve_content(b"", send_reply)


def test_a_timestamp_from_openssl_dates_the_freeze_id(frozen, run_openssl, root, tmp_path):
    with serve_openssl(run_openssl, tmp_path) as address:
        registration = omicfreeze.register(frozen, address, timestamp_root=root)
    assert abs(datetime.fromisoformat(registration.time) - datetime.now(UTC)) < timedelta(minutes=10)
    request = (tmp_path / "request").read_bytes()
    assert bytes.fromhex(registration.freeze_id) in request
    assert len(request) < 80
    arguments = ["-verify", "-digest", registration.freeze_id, "-in", registration.path, "-CAfile", root]
    assert b"Verification: OK" in run_openssl(*arguments)
    assert get_findings(frozen, timestamp_root=root) == set()


def test_a_corrupt_signature_is_refused_by_the_root_in_the_response(frozen, run_openssl, tmp_path):
    def corrupt_signature(response):
        return response[:-1] + bytes([response[-1] ^ 1])

    with serve_openssl(run_openssl, tmp_path, "-chain", "root.pem") as address:
        omicfreeze.register(frozen, address)
    with (
        serve_openssl(run_openssl, tmp_path, "-chain", "root.pem", change=corrupt_signature) as address,
        pytest.raises(omicfreeze.IntegrityError, match="its own root"),
    ):
        omicfreeze.register(frozen, address)


def test_the_report_and_both_archives_carry_a_registration(frozen, url, root, tmp_path):
    command = invoke_cli("register", frozen, "--authority", url, "--doi", f"https://doi.org/{DOI}")
    assert (command.returncode, DOI in command.stdout, "warning" in command.stderr) == (0, True, False)
    assert "signature is not checked" in command.stdout
    report = omicfreeze.run(frozen, jobs=1).report.read_text()
    assert f"existed at {read_ledger(frozen)[1].timestamp.time}. It was obtained before any fit" in report
    assert [text for text in (DOI, "does not prove", "&lt;b") if text not in report] == []
    foreign = TimestampAuthority().write_root(tmp_path / "foreign.pem")
    for kind in ("protocol", "audit"):
        archive = omicfreeze.export(frozen, kind=kind, out=tmp_path / f"{kind}.zip")
        assert invoke_cli("verify", archive, "--timestamp-root", root).returncode == 0
        assert {code for code, _ in get_findings(archive, timestamp_root=foreign)} == {"timestamp.signature"}
        assert url.encode() not in archive.read_bytes()


def test_without_a_root_the_signer_is_listed_as_not_checked(frozen, url):
    omicfreeze.register(frozen, url)
    verification = omicfreeze.verify(frozen)
    assert verification.ok
    assert ["attests" in "".join(lines) for lines in (verification.checked, verification.skipped)] == [False, True]


def test_an_amendment_needs_its_own_timestamp_and_keeps_the_first(frozen, url, root, authority, tmp_path):
    first = omicfreeze.register(frozen, url)
    replace_text(frozen / layout.PROTOCOL_FILE, "seed = 7", "seed = 8")
    omicfreeze.amend(frozen, "Another seed")
    members = read_members(omicfreeze.export(frozen, kind="protocol", out=tmp_path / "deposit.zip"))
    assert get_findings(tmp_path / "deposit.zip", timestamp_root=root) == {("timestamp.missing", layout.MANIFEST_FILE)}
    name = first.path.relative_to(frozen).as_posix()
    swapped = repack_archive(tmp_path / "swapped.zip", members | {name: first.path.read_bytes()})
    assert get_findings(swapped) == {("timestamp.other_freeze", name)}
    with (other := TimestampAuthority("Other")).serve_requests() as other_url:
        omicfreeze.register(frozen, other_url)
    root.write_bytes(other.root.public_bytes(Encoding.DER))
    assert get_findings(frozen, timestamp_root=root) == {("timestamp.signature", name)}
    root.write_bytes(b"".join(each.root.public_bytes(Encoding.PEM) for each in (authority, other)))
    assert get_findings(frozen, timestamp_root=root) == set()
    first.path.unlink()
    assert get_findings(frozen) == {("file.missing", name)}


def test_a_late_timestamp_is_reported_as_late_wherever_the_ledger_has_it(study, url, root):
    assert "This freeze has no timestamp" in (study / layout.REPORT_FILE).read_text()
    assert "warning" in invoke_cli("register", study, "--authority", url).stderr
    assert "It was obtained after fitting had begun." in (study / layout.REPORT_FILE).read_text()
    assert get_findings(study, timestamp_root=root) == set()
    with edit_ledger(study) as entries:
        entries.insert(1, entries.pop(-2))
        entries[2]["time"] = (datetime.now(UTC) - timedelta(hours=1)).isoformat(timespec="seconds")
    assert [entry.event for entry in read_ledger(study)[1:3]] == ["register", "start"]
    assert "It was obtained after fitting had begun." in omicfreeze.aggregate(study).report.read_text()


def test_a_changed_byte_never_changes_what_a_trusted_timestamp_attests(frozen, url, authority):
    registration, statements = omicfreeze.register(frozen, url), set()
    content = registration.path.read_bytes()
    for index in range(len(content)):
        changed = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        try:
            timestamp = timestamps.validate_timestamp(changed, registration.freeze_id, [authority.root])
            statements.add((timestamp.time, timestamp.signer))
        except omicfreeze.IntegrityError:
            statements.add(None)
    assert statements | {(registration.time, registration.signer)} == {None, (registration.time, registration.signer)}


def send_status(status, body, request, _):
    request.rfile.read(int(request.headers["Content-Length"]))
    http_server.send_response(request, status, {"Location": "/other"}, body)


@pytest.mark.parametrize(
    ("responder", "exit_status", "expected"),
    [
        (partial(send_status, 200, http_server.ERROR_PAGE), 2, "not a granted RFC 3161 timestamp"),
        (partial(send_status, 200, bytes.fromhex("30053003020102")), 2, "REJECTION"),
        (partial(send_status, 200, bytes(2 * timestamps.MAX_RESPONSE_BYTES)), 2, "sent over"),
        (partial(send_status, 307, b""), 2, "status 307"),
        (partial(send_status, 503, b""), 4, "status 503"),
        (http_server.reset_connection, 4, "did not respond"),
    ],
)
def test_a_failing_authority_changes_nothing_and_its_login_is_not_shown(study, responder, exit_status, expected):
    before = read_file_tree(study)
    with http_server.serve_content(b"", responder) as address:
        command = invoke_cli("register", study, "--authority", address.replace("//", "//user:hunter2@"))
    assert (command.returncode, expected in command.stderr, "hunter2" in command.stderr) == (exit_status, True, False)
    assert read_file_tree(study) == before


def test_invalid_arguments_and_a_linked_directory_record_nothing(frozen, url, tmp_path):
    def get_error_codes(**options):
        with pytest.raises(omicfreeze.OmicfreezeError) as raised:
            omicfreeze.register(frozen, **{"authority": url} | options)
        return get_finding_codes(raised)

    for address in ("", "authority", "file:///root.pem", "http://"):
        assert get_error_codes(authority=address) == {"usage.authority"}
    for doi in ("", "zenodo.1", "10.5281/a b", f"{DOI}\nx"):
        assert get_error_codes(doi=doi) == {"usage.doi"}
    for path in (tmp_path / "absent.pem", frozen / layout.PROTOCOL_FILE):
        assert get_error_codes(timestamp_root=path) == {"usage.timestamp_root"}
    foreign = TimestampAuthority().write_root(tmp_path / "foreign.pem")
    assert get_error_codes(timestamp_root=foreign) == {"timestamp.signature"}
    (frozen / layout.TIMESTAMP_DIRECTORY).symlink_to(tmp_path)
    assert get_error_codes() == {"study.link"}
    assert len(read_ledger(frozen)) == 1
