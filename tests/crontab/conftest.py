from pathlib import Path

import pytest

from duly.crontab import Crontab


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes `crontab` in a fresh working directory, and reads it."""
    monkeypatch.chdir(tmp_path)

    def write_and_read(text, **options):
        Path("crontab").write_bytes(text.encode() if isinstance(text, str) else text)
        return Crontab("crontab", **options)

    return write_and_read
