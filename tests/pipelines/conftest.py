import pytest

from tests.support.timing import DAY, Cluster


@pytest.fixture
def cluster(url):
    """Everything is looked at again once in each lease. With a long one, a lost wakeup shows."""
    with Cluster(url, lease=10 * DAY) as cluster:
        yield cluster
