"""What a crontab takes from the machine: its time zone and its users."""

import os
import sys
import time
import warnings
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from duly.cron.zones import find_zone
from duly.errors import ConfigError

if sys.platform != "win32":  # The command line imports this module there too.
    import pwd

CRON_PATH = "/usr/bin:/bin"
_WEEK = 7 * 86400


def machine_zone() -> tzinfo:
    """The zone that `date` shows. A container's copied /etc/localtime may have no name, or a stale one."""
    from tzlocal import reload_localzone

    now = int(time.time())
    offsets = {t: timedelta(seconds=time.localtime(t).tm_gmtoff) for t in range(now, now + 53 * _WEEK, _WEEK)}
    with suppress(LookupError, ValueError, OSError), warnings.catch_warnings(action="ignore"):
        named = find_zone(reload_localzone()).tzinfo
        if all(datetime.fromtimestamp(t, named).utcoffset() == offset for t, offset in offsets.items()):
            return named
    if len(set(offsets.values())) == 1:
        return timezone(offsets[now])
    raise ConfigError(
        "this machine's time zone changes its clocks but has no name that duly can find; "
        "add a line such as CRON_TZ=Europe/Paris above this one, or set TZ=Europe/Paris for duly"
    )


@lru_cache(maxsize=4096)
def is_user(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


@lru_cache(maxsize=64)
def programs_in(path: str) -> frozenset[str]:
    """The names in the folders of a PATH."""
    names: set[str] = set()
    for folder in path.split(os.pathsep):
        with suppress(OSError):
            names.update(os.listdir(folder or "."))
    return frozenset(names)


def no_such_user(name: str) -> str:
    return f"this machine has no user `{name}`; if that is the program, pass --no-system"


def forget_lookups() -> None:
    """Users and programs may have been added since the last reading."""
    is_user.cache_clear()
    programs_in.cache_clear()


def account(name: str) -> "pwd.struct_passwd":
    """The user to run a command as. Raises `ConfigError` if this process cannot become them."""
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise ConfigError(no_such_user(name)) from None
    if os.geteuid() not in (0, user.pw_uid):
        raise ConfigError(f"only root can run a command as `{name}`; run duly as root, or as that user")
    return user
