from pathlib import Path

import pytest
from distributed import Client, LocalCluster

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes, started once. Tests that kill workers start their own."""
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture
def outside_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test data is absent")
    return folder


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of 120 values, so that small inputs have several."""
    monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", 120)
