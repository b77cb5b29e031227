"""Downloads against scripted servers on loopback."""

import gzip
import json
import os
import random
import subprocess
import sys
import threading
import time
import traceback
import zlib
from compression import zstd
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from omicfreeze.fault_injection.http_server import ERROR_PAGE, send_range, send_response
from omicfreeze.registry.download import endpoints, transfer
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.input_files import Source
from omicfreeze.store import filesystem, layout
from tests.registry.builders import assert_rejected
from tests.registry.servers import serve_http

CONTENT = random.Random(0).randbytes(10_000).hex().encode()
SHA256, SIZE = filesystem.hash_bytes(CONTENT), len(CONTENT)
GZIP = {"Content-Encoding": "gzip"}
LFS_MEDIA_TYPE = "application/vnd.git-lfs+json"


def make_response(status=200, headers=None, body=b""):
    return lambda request: send_response(request, status, headers or {}, body)


def make_range_response(content=CONTENT, max_size=None):
    return partial(send_range, content=content, max_size=max_size)


def make_raw_response(head, body=b""):
    return lambda request: request.wfile.write(f"HTTP/1.1 {head}\r\n\r\n".encode() + body)


def make_batch_response(**fields):
    return make_response(body=json.dumps({"objects": [{"oid": SHA256, "size": SIZE, **fields}]}).encode())


SEND_FILE = make_range_response()


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("OMICFREEZE_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "sources/partial").mkdir(parents=True)
    return tmp_path / "sources"


@pytest.fixture
def partial_path(cache_directory):
    return cache_directory / "partial" / SHA256


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """Replace the retry loop's clock with one that advances only by sleeping."""
    delays = []
    monkeypatch.setattr(endpoints, "time", SimpleNamespace(sleep=delays.append, monotonic=lambda: sum(delays)))
    return delays


@pytest.fixture
def start_server():
    """Return a function that starts a server, which sends its responses in order and then repeats the last."""

    def start_server(*responses):
        server = SimpleNamespace(requests=[], ranges=[])

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append(self)
                server.ranges.append(self.headers["Range"])
                responses[min(len(server.requests), len(responses)) - 1](self)

            def do_POST(self):
                self.do_GET()

        server.origin = stack.enter_context(serve_http(Handler))
        server.url = f"{server.origin}/data"
        return server

    with ExitStack() as stack:
        yield start_server


def assert_download_succeeds(url, content=CONTENT, *, progress=False, **keys):
    source = Source(**{"url": url, "sha256": filesystem.hash_bytes(content), "size": len(content)} | keys)
    path = Fetcher(layout.get_cache_directory(), progress=progress).locate_source(source).path
    assert path.read_bytes() == content
    assert [entry.suffix for entry in (path.parent / "partial").iterdir()] in ([], [".lock"])


def assert_download_fails(url, code, *phrases, **keys):
    with assert_rejected(code, *phrases) as raised:
        assert_download_succeeds(url, **keys)
    return raised.value


@pytest.mark.parametrize(("status", "request_count"), [(202, 3), (201, 1), (204, 1), (205, 1), (304, 1), (416, 1)])
def test_status_without_content_is_not_taken_for_the_file(start_server, status, request_count):
    server = start_server(make_response(status))
    assert_download_fails(server.url, "source.http_status", f"status {status}")
    assert len(server.requests) == request_count


def test_accepted_request_is_polled(start_server, delays):
    server = start_server(make_response(202, {"Retry-After": "7"}), make_response(202), SEND_FILE)
    assert_download_succeeds(server.url)
    assert delays == [7, 2]


@pytest.mark.parametrize(
    ("retry_after", "expected_delay"),
    [
        ("300", 300),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 37),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 37),
        ("Sun Nov  6 08:49:37 1994", 37),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 1),
        ("Sun, 06 Nov 99999999999 08:00:00 GMT", 1),
        ("-5", 1),
        ("soon", 1),
    ],
)
def test_retry_after_is_relative_to_server_clock(start_server, delays, retry_after, expected_delay):
    head = f"503 Unavailable\r\nDate: Sun, 06 Nov 1994 08:49:00 GMT\r\nRetry-After: {retry_after}"
    assert_download_succeeds(start_server(make_raw_response(head), SEND_FILE).url)
    assert delays == [expected_delay]


def test_retry_after_date_without_date_header_uses_local_clock(start_server, delays):
    head = f"429 Too Many Requests\r\nRetry-After: {time.asctime(time.gmtime(time.time() + 100))}"
    assert_download_succeeds(start_server(make_raw_response(head), SEND_FILE).url)
    assert delays == [pytest.approx(100, abs=10)]


def test_retry_after_above_limit_abandons_url(start_server, delays):
    server = start_server(make_response(429, {"Retry-After": "3600"}))
    assert_download_fails(server.url, "source.http_status", "3,600 seconds", "limit of 300")
    assert (len(server.requests), delays) == (1, [])


def test_fallback_is_tried_before_waiting(start_server, delays):
    server = start_server(make_response(429, {"Retry-After": "60"}))
    assert_download_succeeds(server.url, fallback=start_server(SEND_FILE).url)
    assert delays == []


@pytest.mark.parametrize("size", [SIZE, None])
def test_attempts_with_progress_do_not_count(start_server, delays, size):
    server = start_server(make_range_response(max_size=2000))
    assert_download_succeeds(server.url, size=size)
    assert server.ranges == [None, *(f"bytes={offset}-" for offset in range(2000, SIZE, 2000))]
    assert delays == []


def test_progress_resets_failure_count(start_server):
    responses = [make_response(503), make_response(503), make_range_response(max_size=5000)] * 4
    assert_download_succeeds(start_server(*responses).url)


def test_negligible_progress_counts_as_failure(start_server):
    server = start_server(make_range_response(max_size=1))
    assert_download_fails(server.url, "source.truncated")
    assert len(server.requests) == 3


def test_later_command_resumes_through_redirect(start_server):
    server = start_server(make_range_response(max_size=5000), make_response(404), SEND_FILE)
    redirect = start_server(make_response(302, {"Location": server.url}))
    assert_download_fails(redirect.url, "source.http_status", "resumes after the 5,000 bytes")
    assert_download_succeeds(redirect.url)
    assert server.ranges == [None, "bytes=5000-", "bytes=5000-"]


def test_body_without_content_length_is_resumed(start_server):
    server = start_server(make_raw_response("200 OK", CONTENT[:5000]), SEND_FILE)
    assert_download_succeeds(server.url)
    assert server.ranges == [None, "bytes=5000-"]


@pytest.mark.parametrize("complete_length", [SIZE, "*"])
def test_overlapping_and_short_ranges_are_combined(start_server, partial_path, complete_length):
    partial_path.write_bytes(CONTENT[:5000])
    response = make_response(206, {"Content-Range": f"bytes 4096-8191/{complete_length}"}, CONTENT[4096:8192])
    server = start_server(response, SEND_FILE)
    assert_download_succeeds(server.url)
    assert server.ranges == ["bytes=5000-", "bytes=8192-"]


def test_server_that_ignores_range_needs_one_request(start_server, partial_path):
    partial_path.write_bytes(CONTENT[:5000])
    server = start_server(make_response(body=CONTENT))
    assert_download_succeeds(server.url)
    assert server.ranges == ["bytes=5000-"]


@pytest.mark.parametrize(
    "content_range",
    [
        "",
        "bytes 6000-19999/20000",
        "bytes 5000-4000/20000",
        "bytes 5000-20000/20000",
        "bytes 5000-9999/10000",
        "x 0-1/2",
    ],
)
def test_invalid_content_range_is_not_combined(start_server, partial_path, content_range):
    partial_path.write_bytes(CONTENT[:5000])
    server = start_server(make_response(206, {"Content-Range": content_range}, bytes(2000)), make_response(404))
    assert_download_fails(server.url, "source.http_status", "404")
    assert server.ranges == ["bytes=5000-", None]
    assert partial_path.read_bytes() == CONTENT[:5000]


@pytest.mark.parametrize("size", [SIZE, None])
@pytest.mark.parametrize("stale_size", [5000, SIZE, 3 * SIZE])
def test_stale_partial_file_is_replaced(start_server, partial_path, stale_size, size):
    partial_path.write_bytes(bytes(stale_size))
    server = start_server(SEND_FILE)
    assert_download_succeeds(server.url, size=size)
    assert server.ranges == [f"bytes={stale_size}-", None]


@pytest.mark.parametrize("size", [SIZE, None])
def test_complete_partial_file_is_not_downloaded_again(start_server, partial_path, size):
    partial_path.write_bytes(CONTENT)
    server = start_server(SEND_FILE)
    assert_download_succeeds(server.url, size=size)
    assert server.ranges == [f"bytes={SIZE}-"]


@pytest.mark.parametrize(
    "response",
    [make_response(body=ERROR_PAGE), make_response(body=bytes(SIZE)), make_range_response(CONTENT[:100])],
    ids=["error page", "other content", "416"],
)
def test_faulty_server_does_not_destroy_partial_file(start_server, partial_path, response):
    partial_path.write_bytes(CONTENT[:5000])
    fallback = start_server(SEND_FILE)
    assert_download_succeeds(start_server(response).url, fallback=fallback.url)
    assert fallback.ranges == ["bytes=5000-"]


def test_changed_file_with_interruptions_terminates(start_server, partial_path):
    server = start_server(make_range_response(bytes(SIZE), max_size=7000))
    assert_download_fails(server.url, "source.changed")
    assert not partial_path.exists()


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_partial_and_complete_files_are_private(start_server, cache_directory, partial_path):
    encoded_response = make_response(200, GZIP, gzip.compress(CONTENT))
    server = start_server(make_range_response(max_size=5000), make_response(404), encoded_response)
    assert_download_fails(server.url, "source.http_status")
    assert partial_path.stat().st_mode & 0o777 == 0o600
    assert_download_succeeds(server.url)
    assert (cache_directory / SHA256).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_killed", [False, True])
def test_second_process_waits_for_first(start_server, cache_directory, partial_path, is_killed):
    release = threading.Event()

    def send_with_pause(request):
        send_range(request, CONTENT, max_size=5000)
        if release.wait(60) and not is_killed:
            request.wfile.write(CONTENT[5000:])

    server = start_server(send_with_pause, SEND_FILE)
    script = (
        "from pathlib import Path; from omicfreeze.registry.fetching import Fetcher, Source;"
        f"Fetcher(Path(), progress=True).locate_source(Source(url={server.url!r}, sha256={SHA256!r}))"
    )
    start_process = partial(subprocess.Popen, [sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
    with start_process() as first:
        while first.poll() is None and not (partial_path.exists() and partial_path.stat().st_size == 5000):
            time.sleep(0.01)
        with start_process() as second:
            assert "waiting for another process" in second.stderr.readline()
            if is_killed:
                first.kill()
                first.wait()
            release.set()
            assert second.wait(60) == 0
    assert (cache_directory / SHA256).read_bytes() == CONTENT
    assert server.ranges == ([None, "bytes=5000-"] if is_killed else [None])


@pytest.mark.parametrize("has_size", [True, False])
@pytest.mark.parametrize("is_pin_compressed", [True, False])
def test_stored_gzip_is_resumed_and_gives_pinned_bytes(start_server, is_pin_compressed, has_size):
    encoded = gzip.compress(CONTENT)
    content_range = {"Content-Range": f"bytes 5000-{len(encoded) - 1}/{len(encoded)}"}
    server = start_server(
        make_response(200, GZIP | {"Content-Length": str(len(encoded))}, encoded[:5000]),
        make_response(206, GZIP | content_range, encoded[5000:]),
    )
    content = encoded if is_pin_compressed else CONTENT
    assert_download_succeeds(server.url, content, size=len(content) if has_size else None)
    assert server.ranges == [None, "bytes=5000-"]
    assert server.requests[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize("content", [CONTENT, gzip.compress(CONTENT), b"x"], ids=["plain", "gzip", "one byte"])
@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
)
def test_compression_in_transit_is_undone(start_server, content, coding, compress):
    server = start_server(make_raw_response(f"200 OK\r\nContent-Encoding: {coding}", compress(content)))
    assert_download_succeeds(server.url, content)


def test_encoded_prefix_with_identity_remainder_restarts(start_server):
    server = start_server(
        make_raw_response("200 OK\r\nContent-Encoding: gzip", gzip.compress(CONTENT)[:5000]), SEND_FILE
    )
    assert_download_succeeds(server.url)
    assert server.ranges == [None, "bytes=5000-", None]


@pytest.mark.parametrize(
    ("body", "code"), [(gzip.compress(ERROR_PAGE), "error_page"), (bytes(SIZE), "changed")], ids=["page", "not gzip"]
)
def test_encoded_mismatch_is_classified(start_server, body, code):
    assert_download_fails(start_server(make_response(200, GZIP, body)).url, f"source.{code}")


@pytest.mark.parametrize("size", [SIZE, None])
def test_decoding_stops_at_size_limit(start_server, monkeypatch, size):
    hashed_sizes = []
    monkeypatch.setattr(transfer, "MAX_UNDECLARED_SIZE", SIZE)
    monkeypatch.setattr(filesystem, "hash_file", lambda path: hashed_sizes.append(path.stat().st_size) or "0" * 64)
    server = start_server(make_response(200, GZIP, gzip.compress(bytes(10_000_000))))
    assert_download_fails(server.url, "source.changed", "20,000", size=size)
    assert max(hashed_sizes) < 2 * SIZE


def test_lfs_request_follows_batch_api(start_server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    objects = start_server(make_range_response(max_size=SIZE // 2))
    action = {"href": objects.url, "header": {"Authorization": "Bearer 1", "X-Key": "2"}, "expires_in": 60}
    batch = start_server(make_batch_response(actions={"download": action}))
    missing = start_server(make_response(404))
    assert_download_succeeds(missing.url, fallback=f"{missing.origin}/fallback", lfs=batch.url)

    assert [request.path for request in missing.requests] == ["/data", "/fallback"]
    assert [request.command for request in batch.requests] == ["POST", "POST"]
    request = batch.requests[0]
    assert request.headers["Accept"] == request.headers["Content-Type"] == LFS_MEDIA_TYPE
    expected_body = {"operation": "download", "transfers": ["basic"], "objects": [{"oid": SHA256, "size": SIZE}]}
    assert json.loads(request.body) == expected_body
    assert [(sent.headers["Authorization"], sent.headers["X-Key"]) for sent in objects.requests] == [
        ("Bearer 1", "2")
    ] * 2
    assert objects.ranges == [None, "bytes=10000-"]


@pytest.mark.parametrize(
    ("response", "reason", "request_count"),
    [
        (make_batch_response(error={"code": 410, "message": "Removed"}), "status 410 (Gone) for the object", 1),
        (make_batch_response(error={"code": 503, "message": "Busy"}), "status 503", 3),
        (make_batch_response(), "no download action", 1),
        (make_batch_response(oid="0" * 64, error={"code": 404}), "no download action", 1),
        (make_batch_response(actions={"download": {"href": "data"}}), "not a valid Git LFS", 3),
        (make_response(body=ERROR_PAGE), "not a valid Git LFS", 3),
        (make_response(429, {"Retry-After": "301"}), "301 seconds", 1),
    ],
)
def test_lfs_failure_is_reported_with_other_failures(start_server, response, reason, request_count):
    batch, server = start_server(response), start_server(make_response(body=ERROR_PAGE))
    assert_download_fails(server.url, "source.error_page", "web page", reason, lfs=batch.url)
    assert len(batch.requests) == request_count


def test_error_and_progress_omit_credentials(start_server, capsys):
    server = start_server(make_response(503))
    redirect = start_server(make_response(302, {"Location": "http://user:[SECRET]@127.0.0.1/"}))
    batch = start_server(make_batch_response(error={"code": 403, "message": f"{server.url}?token=SECRET"}))
    keys = {
        "fallback": [f"{url}?token=SECRET#SECRET" for url in (server.url, redirect.url)],
        "lfs": f"{batch.url}?SECRET",
    }
    error = assert_download_fails(server.url, "source.http_status", progress=True, **keys)
    output = capsys.readouterr().err
    assert "retrying 127.0.0.1" in output
    assert "SECRET" not in output + "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("url", "suffix"),
    [
        ("https://figshare.com/ndownloader/files/12", "12"),
        ("https://plus.figshare.com/ndownloader/files/12/Model.csv", "12"),
        ("https://ndownloader.figshare.com/files/12?private_link=ab&other=1", "12?private_link=ab"),
        ("https://api.figshare.com/v2/file/download/12", "12"),
        ("https://figshare.com/articles/dataset/title/34?file=12", "12"),
        ("https://figshare.com/ndownloader/articles/34/versions/1", None),
        ("https://notfigshare.com/files/12", None),
        ("https://figshare.com.example.org/files/12", None),
    ],
)
def test_figshare_urls_are_derived_from_file_id(url, suffix):
    expected = [
        f"https://ndownloader.figshare.com/files/{suffix}",
        f"https://api.figshare.com/v2/file/download/{suffix}",
    ]
    assert endpoints.list_figshare_urls(url) == (expected if suffix else [])


def test_figshare_source_falls_back_to_api(start_server, monkeypatch):
    server = start_server(make_response(202), SEND_FILE)
    monkeypatch.setattr(endpoints, "FIGSHARE_DOMAIN", "127.0.0.1")
    monkeypatch.setattr(endpoints, "FIGSHARE_URL_TEMPLATES", [server.origin + "/files/{}", server.origin + "/api/{}"])
    assert_download_succeeds(f"{server.origin}/files/12")
    assert [request.path for request in server.requests] == ["/files/12", "/api/12"]
