import shutil
from pathlib import Path

import pytest

from tests.frameworks.django_project import Project


@pytest.fixture
def start(programs):
    return programs.start


@pytest.fixture
def python(programs):
    return programs.python


@pytest.fixture
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples"


@pytest.fixture
def project(python, examples, tmp_path):
    shutil.copytree(examples / "django", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("db.*"))
    shutil.copytree(Path(__file__).with_name("probe"), tmp_path / "probe")
    return Project(python, tmp_path)
