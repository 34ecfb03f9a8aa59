from types import SimpleNamespace

import pytest

from duly.console import create
from duly.testing import Simulation
from tests.console.support import START, client_of, shop


@pytest.fixture
def world():
    """The shop after ten and a quarter minutes on the virtual clock, at 08:10:45."""
    app, report = shop()
    client = client_of(create(app, authorize=lambda request: True))
    with Simulation(app, START) as sim:
        report.schedule("tenant-1", "0 9 * * * (Asia/Tokyo)", tenant=1)
        report.schedule("tenant-2", "*/4 * * * *", tenant=2)
        sim.advance(615)
        yield SimpleNamespace(app=app, sim=sim, client=client, report=report)
