import pytest

from tests.support.timing import Cluster


@pytest.fixture
def cluster(url):
    with Cluster(url) as cluster:
        yield cluster
