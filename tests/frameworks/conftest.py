import pytest


@pytest.fixture
def start(programs):
    return programs.start


@pytest.fixture
def python(programs):
    return programs.python


@pytest.fixture
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples"
