import pytest

from omicfreeze.errors import InputError
from omicfreeze.protocol.loading import load_protocol, parse_protocol
from tests.studies import get_finding_codes

VALID = """
title = "t"
seed = 1
[cohorts.a]
task = "binary"
synthetic = {}
"""


@pytest.mark.parametrize(
    ("text", "code", "phrase"),
    [
        (VALID + "[design]\nfold = 3", "protocol.unknown_key", "design.fold is not a known key. Did you mean 'folds'?"),
        (VALID + "layers.path.tranform = 1", "protocol.unknown_key", "Did you mean 'transform'?"),
        (VALID + "[[contrasts]]\na = 'x'\nb = 'y'\nPrimary = true", "protocol.unknown_key", "contrasts.1.Primary"),
        (VALID + "[design]\nfolds = 1", "protocol.bad_value", "design.folds: it should be greater than or equal to 2"),
        (VALID + "[design]\nrepeats = true", "protocol.bad_value", "but is True"),
        (VALID.replace("seed = 1", ""), "protocol.missing_key", "seed is required"),
        (VALID + 'batch = "C:\\data"', "protocol.syntax", "write / for"),
        (VALID + "[cohorts.b]\nlike = 'A'", "protocol.bad_reference", "Did you mean 'a'?"),
        (VALID + "[cohorts.A]\nlike = 'a'", "protocol.bad_name", "differ only in case"),
        (VALID.replace(".a", "." + "a" * 75) + 'analyses = ["leave_batch_out"]', "protocol.bad_name", "longer than 80"),
        (VALID + "[methods.m]\nfile = '../m.py'", "protocol.bad_value", "inside the study directory"),
        (VALID + "[methods.m]\nlayers = []", "protocol.bad_value", "exactly one of"),
        ("x = " + "[" * 30 + "]" * 30, "protocol.too_deep", "nested"),
        ("x = " + "[" * 5000 + "]" * 5000, "protocol.too_deep", "nested"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_protocol_gives_code_and_message(text, code, phrase):
    with pytest.raises(InputError) as raised:
        parse_protocol(text.encode())
    assert get_finding_codes(raised) == {code}
    assert phrase in str(raised.value)


def test_crlf_and_byte_order_mark_are_ignored():
    assert parse_protocol(VALID.replace("\n", "\r\n").encode("utf-8-sig")) == parse_protocol(VALID.encode())


def test_an_absent_or_oversized_protocol_is_rejected(tmp_path):
    with pytest.raises(InputError, match="omicfreeze init"):
        load_protocol(tmp_path)
    (tmp_path / "protocol.toml").write_text("#" * 1_000_001)
    with pytest.raises(InputError, match="larger than the limit"):
        load_protocol(tmp_path)


def get_error_message(text):
    with pytest.raises(InputError) as raised:
        parse_protocol(text.encode())
    return str(raised.value).removeprefix("protocol.toml: ")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "".join(f"[cohorts.c{index}]\nlike = 'a'\n" for index in range(5000)),
            "cohorts: it should have at most 5,000 key(s), but has 5,001.",
        ),
        ("[[contrasts]]\na = 'x'\nb = 'y'\n" * 1001, "contrasts: it should have at most 1,000 item(s), but has 1,001."),
        ("[design]\nmethods = []", "design.methods: it should have at least 1 item(s), but has 0."),
        ("[design]\nmethods = [1]", "design.methods.1: it should be a valid string, but is 1."),
        ("[[design]]\nfolds = 3", "design: it should be a table, but is a list of 1 item(s)."),
        ("[contrasts]\na = 'x'", "contrasts: it should be a valid list, but is a table with 1 key(s)."),
        ("[mechanisms]\nm = [1, 2]", "mechanisms.m: it should be a table, but is a list of 2 item(s)."),
        (f"like = '{'x' * 5000}'", "cohorts.a.like: it should have at most 80 character(s), but has 5,000."),
        (
            f"[design]\nfolds = 0x{'f' * 5000}",
            "design.folds: it should be less than or equal to 100, but is an integer of more than 80 digits.",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_error_reports_size_instead_of_content(text, expected):
    assert get_error_message(VALID + text) == expected


@pytest.mark.parametrize(
    "template", ["{} = 1", "role = '{}'", "[methods.m]\nfile = '/{}'", "[{0}]\n[{0}]", "role = '?{}'"]
)
def test_error_length_is_bounded(template):
    assert len(get_error_message(VALID + template.format("x" * 100_000))) < 1100


@pytest.mark.parametrize(
    "url",
    [
        "https://user:SECRET@example.org/data",
        "https://SECRET@example.org/data",
        "https://example.org/data?SECRET",
        "https://example.org/data#SECRET",
        "https://user:SECRET#1@example.org/data",
        "https://user:SECRET\u2100@example.org/data",
        "https://user:[SECRET]@example.org/data",
        "user:SECRET@example.org/data",
        "example.org/data?token=SECRET",
    ],
)
@pytest.mark.parametrize(
    "template",
    [
        "samples = '{}'",
        "samples = [{{ url = '{}' }}]",
        "samples = {{ id = 'id', url = '{}' }}",
        "samples = {{ id = 'id', url = ['{}'] }}",
        "samples = {{ id = 'id', fallback = '{}' }}",
        "samples = {{ id = 'id', path = 'x', sha256 = '{}' }}",
        "'{}' = 1",
        "[cohorts.b]\nlike = '{}'",
        "[methods.m]\nfile = '/{}'",
    ],
)
def test_error_omits_url_credentials(template, url):
    assert "SECRET" not in get_error_message(VALID + template.format(url))


def test_advice_about_url_schemes_is_not_redacted():
    assert "with http:// or https://. For" in get_error_message(VALID + "samples = { id = 'id', url = 'data.csv' }")
