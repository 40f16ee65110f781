from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client

from tests.cluster.harness import PATIENCE, Cluster, PausingJob, Processes
from tests.cluster.network import Network


@pytest.fixture
def processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("processes")) as started:
        yield started


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers, for the tests that do them no harm."""
    with Processes(tmp_path_factory.mktemp("cluster")) as started:
        shared = Cluster(started)
        shared.workers = [shared.add_worker(), shared.add_worker()]
        with Client(shared.address, set_as_default=False) as waiting:
            waiting.wait_for_workers(2, PATIENCE)
        yield shared


@pytest.fixture
def client(cluster):
    with Client(cluster.address) as connected:
        yield connected


@pytest.fixture
def job(tmp_path):
    pausing = PausingJob(tmp_path).prepare()
    yield pausing
    pausing.carry_on()


@pytest.fixture
def background():
    """Runs a job on a thread, while the test disturbs it."""
    pool = ThreadPoolExecutor(1)
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def network():
    with Network() as hosts:
        yield hosts
