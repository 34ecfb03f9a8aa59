import psutil


def ended(pid):
    """An orphan stays a zombie where the machine's first process does not collect it."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
