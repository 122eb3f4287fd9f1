import hashlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from cil_jax import InputError
from cil_jax.core import cache
from cil_jax.data import files
from cil_jax.networks import feature_cache

CONTENT = b"split" * 1000


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It answers with its `faults` in turn, each a status or `"cut"`, and then with the file."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            fault = httpd.faults.pop(0) if httpd.faults else 200
            self.send_response_only(200 if fault == "cut" else fault)
            self.send_header("Content-Length", len(CONTENT))
            self.end_headers()
            self.wfile.write(CONTENT[:99] if fault == "cut" else CONTENT)

    monkeypatch.setenv("CIL_CACHE", str(tmp_path))
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.faults = 0, []
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


def download(server):
    url = f"http://127.0.0.1:{server.server_port}/file"
    return files.download(url, hashlib.sha256(CONTENT).hexdigest(), "some/file", "data.splits").read_bytes()


def test_a_busy_server_and_a_broken_connection_are_tried_again(server):
    server.faults = [503, "cut", 429]
    assert (download(server), server.requests) == (CONTENT, 4)


@pytest.mark.parametrize(("faults", "requests"), [([404], 1), ([503] * 9, 4)])
def test_a_download_gives_up(server, faults, requests):
    server.faults = faults
    with pytest.raises(InputError, match=f"set data.splits.*{faults[0]}"):
        download(server)
    assert server.requests == requests


def test_of_several_that_start_together_one_downloads(server):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(download, [server] * 4)) == [CONTENT] * 4
    assert server.requests == 1


@pytest.mark.parametrize(("kind", "databases"), [("ext4", 1), ("nfs4", 2), ("lustre", 2)])
def test_machines_that_share_a_cache_share_no_database(kind, databases, tmp_path, monkeypatch):
    (mounts := tmp_path / "mounts").write_text(f"server:/ / nfs rw 0 0\nx {tmp_path}/my\\040home {kind} rw 0 0\n")
    monkeypatch.setattr(cache, "_MOUNTS", mounts)
    monkeypatch.setenv("CIL_CACHE", str(tmp_path / "my home" / "cache"))
    for machine in ("node1", "node2"):
        monkeypatch.setattr(feature_cache.socket, "gethostname", lambda machine=machine: machine)
        with closing(feature_cache.FeatureCache("encoder")) as features:
            features.put({b"key": np.ones(3)})
    assert len(list(tmp_path.rglob("*.sqlite"))) == databases
