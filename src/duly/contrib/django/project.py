"""The project's one app, made from the `DULY` setting."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS
from django.utils.module_loading import import_string

from duly.app import App
from duly.contrib.django.host import DjangoHost
from duly.errors import ConfigError, did_you_mean

_KEYS = (
    "NAME",
    "DATABASE",
    "CONCURRENCY",
    "QUEUES",
    "LEASE",
    "GRACE",
    "KEEP",
    "LIFESPAN",
    "SCHEMA",
    "MIGRATE",
    "AUTHORIZE",
)


def _build(setting: object) -> tuple[App, DjangoHost, Any]:
    if not isinstance(setting, Mapping):
        raise ConfigError('it must be a dict, such as {"CONCURRENCY": 4}')
    for key in setting.keys() - _KEYS:
        raise ConfigError(f"unknown key `{key}`{did_you_mean(str(key).upper(), _KEYS)}")
    options = {key.lower(): value for key, value in setting.items()}
    alias = options.pop("database", DEFAULT_DB_ALIAS)
    aliases = list(settings.DATABASES) or [DEFAULT_DB_ALIAS]
    if alias not in aliases:  # The value is not quoted: it may be a URL with a password.
        raise ConfigError(f"`DATABASE` must be an alias in DATABASES: {', '.join(aliases)}")
    if isinstance(path := options.get("lifespan"), str):
        options["lifespan"] = lambda: import_string(path)()  # Late, so that its module may import models.
    authorize = options.pop("authorize", None)
    if not (callable(authorize) or isinstance(authorize, str | None)):
        raise ConfigError(f"`AUTHORIZE` must be a function of the request or its path, not {authorize!r}")
    host = DjangoHost(alias)
    return App(options.pop("name", "django"), host=host, **options), host, authorize


try:
    app, host, authorize = _build(getattr(settings, "DULY", {}))
except ConfigError as error:
    raise ImproperlyConfigured(f"the DULY setting: {error}") from None
