import gzip
import socket
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import pytest

from omicfreeze.errors import IntegrityError
from omicfreeze.registry import fetching
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.record import Pin
from omicfreeze.store import filesystem
from tests.registry.builders import assert_rejected
from tests.registry.servers import serve_http

DATA = gzip.compress(b"".join(b"S%d,%d\n" % (row, row * row) for row in range(2000)), mtime=0)
PIN = Pin(sha256=filesystem.hash_bytes(DATA), size=len(DATA))
BODIES = {
    "changed": DATA[:-1] + b"?",
    "short": DATA[:100],
    "page": b"\n<!DOCTYPE html><title>Quota exceeded</title>",
    "pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
}


class ScenarioHandler(BaseHTTPRequestHandler):
    """The first segment of the request path selects the scenario."""

    def log_message(self, *_):
        pass

    def send_head(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        scenario = self.path.split("/")[1]
        self.request_log.append(scenario)
        if scenario == "flaky":
            scenario = "503" if len(self.request_log) < 3 else "good"
        if scenario.isdigit():
            self.send_head(int(scenario), Location="/good/data.gz")
        elif scenario == "endless":
            self.send_endless_body()
        elif scenario in ("cut", "stall", "trickle", "reset"):
            self.send_partial_body(scenario)
        else:
            self.send_head(**({"Content_Encoding": "gzip"} if scenario == "labelled" else {}))
            self.wfile.write(BODIES.get(scenario, DATA))

    def send_endless_body(self):
        self.send_head()
        try:
            for _ in range(1000):
                self.wfile.write(bytes(1 << 20))
            self.request_log.append("read to the end")
        except ConnectionError:
            pass

    def send_partial_body(self, scenario):
        self.send_head(Content_Length=len(DATA))
        self.wfile.write(DATA[:500])  # Too few bytes to count as progress.
        if scenario == "stall":
            self.shutdown_event.wait()
        while scenario == "trickle" and not self.shutdown_event.wait(0.01):
            with suppress(ConnectionError):
                self.wfile.write(b"0")
        if scenario == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("OMICFREEZE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("omicfreeze.registry.download.endpoints.time.sleep", lambda _: None)
    return tmp_path / "cache" / "sources"


@pytest.fixture
def server():
    handler = type("ScenarioHandler", (ScenarioHandler,), {"request_log": [], "shutdown_event": threading.Event()})
    with serve_http(handler) as handler.base_url:
        yield handler
        handler.shutdown_event.set()


def make_source(server, scenario, **keys):
    return Source(url=f"{server.base_url}/{scenario}/data.gz", **dict(PIN), **keys)


@pytest.mark.parametrize("scenario", ["good", "302", "labelled", "flaky"])
def test_download_is_cached_by_checksum_and_not_repeated(tmp_path, cache_directory, server, scenario):
    located = Fetcher(tmp_path).locate_source(make_source(server, scenario))
    assert (located.path, located.name, located.pin) == (cache_directory / PIN.sha256, "data.gz", PIN)
    assert located.path.read_bytes() == DATA
    server.request_log.clear()
    assert Fetcher(tmp_path / "another study").locate_source(make_source(server, scenario)) == located
    assert server.request_log == []


@pytest.mark.parametrize(
    ("scenario", "code", "attempts"),
    [
        ("changed", "source.changed", 1),
        ("endless", "source.changed", 1),
        ("short", "source.truncated", 3),
        ("cut", "source.truncated", 3),
        ("reset", "source.reset", 3),
        ("page", "source.error_page", 3),
        ("pointer", "source.lfs_pointer", 1),
        ("404", "source.http_status", 1),
        ("503", "source.http_status", 3),
    ],
)
def test_failed_download_has_code_and_advice_and_is_not_cached(
    tmp_path, cache_directory, server, scenario, code, attempts
):
    source = make_source(server, scenario)
    with assert_rejected(code, "data.gz", f"Fetch {source.url} by hand", PIN.sha256, "--mirror"):
        Fetcher(tmp_path).locate_source(source)
    assert server.request_log == [scenario] * attempts
    assert not (cache_directory / PIN.sha256).exists()


@pytest.mark.parametrize("scenario", ["stall", "trickle"])
def test_a_stalled_download_times_out(tmp_path, cache_directory, server, monkeypatch, scenario):
    monkeypatch.setenv("OMICFREEZE_DOWNLOAD_TIMEOUT", "0.1")
    with assert_rejected("source.stalled", "0.1 seconds"):
        Fetcher(tmp_path).locate_source(make_source(server, scenario))
    assert not (cache_directory / PIN.sha256).exists()


def test_a_server_that_does_not_listen_is_unreachable(tmp_path):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with assert_rejected("source.unreachable", "--mirror"):
            Fetcher(tmp_path).locate_source(
                Source(url=f"http://127.0.0.1:{unlistening.getsockname()[1]}/data", **dict(PIN))
            )


def test_a_damaged_cache_entry_is_replaced(tmp_path, cache_directory, server):
    filesystem.write_atomically(cache_directory / PIN.sha256, b"torn")
    assert Fetcher(tmp_path).locate_source(make_source(server, "good")).path.read_bytes() == DATA


def test_progress_shows_the_name_as_text(tmp_path, server, capsys):
    Fetcher(tmp_path, progress=True).locate_source(make_source(server, "good", name="[/bold].gz"))
    assert "[/bold].gz" in capsys.readouterr().err


def test_a_mirror_is_searched_by_size_and_checksum_without_the_network(tmp_path, server, monkeypatch):
    filesystem.write_atomically(tmp_path / "mirror/deep/down/renamed", DATA)
    filesystem.write_atomically(tmp_path / "mirror/another size", b"other")
    hashed = []
    monkeypatch.setattr(fetching, "hash_file", lambda path: hashed.append(path.name) or filesystem.hash_file(path))
    fetcher = Fetcher(tmp_path, tmp_path / "mirror")
    assert fetcher.locate_source(make_source(server, "good")).path.name == "renamed"
    assert fetcher.locate_source(Source(path="deleted.gz"), PIN).name == "deleted.gz"
    with assert_rejected("source.not_in_mirror", "by hand"):
        fetcher.locate_source(Source(url=f"{server.base_url}/good/other", sha256="0" * 64, size=3))
    assert (hashed, server.request_log) == (["renamed"], [])


def test_changed_mirror_copy_is_reported_despite_valid_cache_entry(tmp_path, cache_directory, server):
    filesystem.write_atomically(cache_directory / PIN.sha256, DATA)
    filesystem.write_atomically(tmp_path / "mirror/data.gz", BODIES["changed"])
    with assert_rejected("source.changed", "data.gz"):
        Fetcher(tmp_path, tmp_path / "mirror").locate_source(make_source(server, "good"))


@pytest.mark.parametrize(
    ("scenario", "code"),
    [("changed", "changed"), ("short", "truncated"), ("page", "error_page"), ("pointer", "lfs_pointer")],
)
def test_local_file_is_verified_against_its_pin(tmp_path, scenario, code):
    filesystem.write_atomically(tmp_path / "in/data.gz", BODIES[scenario])
    with assert_rejected(f"source.{code}", "in/data.gz") as raised:
        Fetcher(tmp_path).locate_source(Source(path="in/data.gz"), PIN)
    assert raised.type is IntegrityError


def test_swapped_files_are_both_reported(tmp_path):
    (tmp_path / "a").write_bytes(b"b")
    (tmp_path / "b").write_bytes(b"a")
    with pytest.raises(IntegrityError) as raised:
        Fetcher(tmp_path).locate_sources(
            (Source(path=name, sha256=filesystem.hash_bytes(name.encode())), None) for name in "ab"
        )
    assert [(item.code, item.file) for item in raised.value.findings] == [
        ("source.swapped", "a"),
        ("source.swapped", "b"),
    ]


def test_missing_file_or_mirror_is_reported(tmp_path):
    (tmp_path / "protein.csv").touch()
    with assert_rejected("source.missing", "Did you mean 'protein.csv'"):
        Fetcher(tmp_path).locate_source(Source(path="protien.csv"))
    with assert_rejected("source.no_mirror", "nowhere"):
        Fetcher(tmp_path, tmp_path / "nowhere")
