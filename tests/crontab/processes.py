from pathlib import Path

import psutil

from tests.support.servers import wait_until


def pid_in(name):
    return int(wait_until(lambda: Path(name).exists() and Path(name).read_text()))


def ended(pid):
    """An orphan stays a zombie where the machine's first process does not collect it."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
