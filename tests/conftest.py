import os
import socket
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests import weights

# Set before JAX starts, and inherited by the commands that tests start.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ |= {"TPU_SKIP_MDS_QUERY": "1", "NO_GCE_CHECK": "true", "NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="cil-tests-")
    os.environ["CIL_CACHE"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure():
    from cil_jax.devices import mesh

    mesh.prepare()


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def reference_data():
    if "CIL_TEST_DATA" not in os.environ:
        pytest.skip("CIL_TEST_DATA does not name a folder with the standard splits and reference outputs")
    return Path(os.environ["CIL_TEST_DATA"])


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a tiny DINOv2."""
    return weights.write("dinov2", tmp_path_factory.mktemp("dinov2"))
